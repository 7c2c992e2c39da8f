"""Opens an audio file and holds what comes out of it to the limits."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.containers import Decoder, open_decoder
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import SampleFormat, check_layout
from hopline_dsp.errors import InvalidAudioError, TooLongError

BLOCK_FRAMES = 32768


class AudioReader:
    """An open audio file; see `open_audio`.

    Attributes:
        sample_format: what `create_audio` needs to store samples as this file does; None if it is lossy.
        frames: an estimate of the samples per channel, for progress bars; None if the file gives no hint.
    """

    def __init__(self, decoder: Decoder, max_seconds: float | None) -> None:
        check_layout(decoder.sample_rate, decoder.channels)
        self.sample_rate: int = decoder.sample_rate
        self.channels: int = decoder.channels
        self.sample_format: SampleFormat | None = decoder.sample_format
        self.frames: int | None = decoder.frames

        self._max_seconds = max_seconds
        self._check_length(decoder.min_frames)
        self._pieces = decoder.pieces(BLOCK_FRAMES)
        self._pending: list[Floats] = []
        self._decoded = 0
        self._closed = False

    def blocks(self) -> Iterator[Floats]:
        """The audio not yet read, as [channels, n] with 1 <= n <= BLOCK_FRAMES. It raises as `open_audio`."""
        while (block := self._next_block()) is not None:
            yield block

    def _next_block(self) -> Floats | None:
        if self._closed:
            raise ValueError("the audio file is closed")
        held = sum(piece.shape[1] for piece in self._pending)
        while held < BLOCK_FRAMES and (piece := next(self._pieces, None)) is not None:
            self._pending.append(piece)
            held += piece.shape[1]
            self._decoded += piece.shape[1]
            self._check_length(self._decoded)
        if not held:
            return None
        joined = np.concatenate(self._pending, axis=1)
        block, self._pending = np.ascontiguousarray(joined[:, :BLOCK_FRAMES]), [joined[:, BLOCK_FRAMES:]]
        finite = np.isfinite(block).all(axis=0)
        if not finite.all():
            raise InvalidAudioError(
                f"the file holds NaN or infinity at sample {self._decoded - held + finite.argmin()}"
            )
        return block

    def _check_length(self, frames: int) -> None:
        if self._max_seconds is not None and frames > self._max_seconds * self.sample_rate:
            raise TooLongError(f"the audio is longer than the limit of {self._max_seconds:g} seconds")


@contextmanager
def open_audio(path: str | os.PathLike[str] | IO[bytes], *, max_seconds: float | None = None) -> Iterator[AudioReader]:
    """Open a file of any supported container, whatever its name. A cut-off file gives the audio that it has.

    `path` may also be an open binary file, which is left open.

    Raises:
        UnsupportedFileError: the container, sample format, rate or channel count is not supported.
        DamagedFileError: the content is broken.
        TooLongError: the header states, or decoding finds, more than `max_seconds` of audio.
        InvalidAudioError: a sample is NaN or infinite.
        OSError: the file cannot be read.
    """
    with ExitStack() as stack:
        file = stack.enter_context(Path(path).open("rb")) if isinstance(path, str | os.PathLike) else path
        if not file.seekable():
            # Every container is read out of order, so a pipe is kept on disk first.
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        reader = AudioReader(stack.enter_context(closing(open_decoder(FileView(file)))), max_seconds)
        try:
            yield reader
        finally:
            reader._closed = True


def read_audio(path: str | os.PathLike[str] | IO[bytes], *, max_seconds: float | None = None) -> tuple[Floats, int]:
    """A whole file as [channels, n], and its sample rate. It raises as `open_audio`."""
    with open_audio(path, max_seconds=max_seconds) as reader:
        nothing = np.zeros((reader.channels, 0), np.float32)
        return np.concatenate([nothing, *reader.blocks()], axis=1), reader.sample_rate
