"""Opens an audio file and holds what comes out of it to the limits."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.file_warnings import FileWarning, Warnings
from hopline_dsp.audio_files.formats import SampleFormat, check_layout, check_track
from hopline_dsp.audio_files.read import no_samples, wav_header
from hopline_dsp.audio_files.read.containers import between_tags, identify, missing_bytes
from hopline_dsp.errors import DamagedFileError, InvalidAudioError, TooLongError

BLOCK_FRAMES = 32768
_SOX_AIFF_PLACEHOLDER = 0x7F000000

Source = str | os.PathLike[str] | IO[bytes]


class Decoder(Protocol):
    sample_rate: int
    channels: int
    sample_format: SampleFormat | None
    layout: str | None  # FFmpeg's name for the channels, if the decoder knows it
    tracks: int  # audio tracks in the file
    origin: float  # the time in the container of the first sample
    frames: int | None  # an estimate
    min_frames: int  # what the header promises, less any doubt

    def pieces(self, size: int) -> Iterator[Floats]:
        """The audio as [channels, n], with n no more than `size` or than one frame of the codec."""

    def close(self) -> None: ...


class AudioReader:
    """An open audio file; see `open_audio`.

    Attributes:
        sample_format: what `create_audio` needs to store samples as this file does; None if it is lossy.
        frames: an estimate of the samples per channel, for progress bars; None if the file gives no hint.
        warnings: what has been repaired or found missing in the audio read so far.
    """

    def __init__(self, decoder: Decoder, max_seconds: float | None, warnings: Warnings | None = None) -> None:
        check_layout(decoder.sample_rate, decoder.channels)
        self.sample_rate: int = decoder.sample_rate
        self.channels: int = decoder.channels
        self.sample_format: SampleFormat | None = decoder.sample_format
        self.frames: int | None = decoder.frames
        self.warnings: list[FileWarning] = warnings.found if warnings else []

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
def open_audio(
    path: Source, *, max_seconds: float | None = None, track: int | None = None, strict: bool = False
) -> Iterator[AudioReader]:
    """Open a file of any supported container, whatever its name. `path` may be an open binary file, which stays open.

    `track` counts audio tracks from 1; without it, the file's default track is read. Damage becomes silence, and a
    cut-off file gives the audio that it has, each with a warning. With `strict`, a warning is an error instead.

    Raises:
        UnsupportedFileError: the container, sample format, rate or channel count is not supported.
        DamagedFileError: the content is broken.
        TooLongError: the header states, or decoding finds, more than `max_seconds` of audio.
        InvalidAudioError: a sample is NaN or infinite.
        ParameterError: there is no such track.
        OSError: the file cannot be read.
    """
    warnings = Warnings(strict)
    with opened(path) as view, closing(open_decoder(view, identify(view), track, warnings)) as decoder:
        reader = AudioReader(decoder, max_seconds, warnings)
        if track is None and decoder.tracks > 1:
            warnings.add("left_out", f"{decoder.tracks - 1} of {decoder.tracks} audio tracks left out")
        try:
            yield reader
        finally:
            reader._closed = True


def read_audio(
    path: Source, *, max_seconds: float | None = None, track: int | None = None, strict: bool = False
) -> tuple[Floats, int]:
    """A whole file as [channels, n], and its sample rate. It raises as `open_audio`, and logs its warnings."""
    with open_audio(path, max_seconds=max_seconds, track=track, strict=strict) as reader:
        nothing = np.zeros((reader.channels, 0), np.float32)
        samples = np.concatenate([nothing, *reader.blocks()], axis=1)
    for warning in reader.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    return samples, reader.sample_rate


@contextmanager
def opened(path: Source) -> Iterator[FileView]:
    with ExitStack() as stack:
        file = stack.enter_context(Path(path).open("rb")) if isinstance(path, str | os.PathLike) else path
        if not file.seekable():
            # Every container is read out of order, so a pipe is kept on disk first.
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield FileView(file)


def open_decoder(view: FileView, container: str, track: int | None, warnings: Warnings) -> Decoder:
    """The libraries are imported here, as they would add tens of megabytes to a server that only streams."""
    start, end = between_tags(view)
    content = view.part(start, end if container in ("MP3", "AAC") else None)
    if container not in ("WAV", "AIFF", "AU"):
        return _compressed(content, container, track, warnings)

    from hopline_dsp.audio_files.sndfile_io import SndfileDecoder

    check_track(track, 1)
    decoder: Decoder
    if container == "WAV":
        samples = wav_header.find_samples(content)
        if samples.container is None:
            decoder = SndfileDecoder(samples.view, container, samples.unused_top_bits)
        else:
            decoder = _compressed(samples.view, samples.container, track, warnings)
        missing_seconds = samples.missing_seconds
    else:
        stated = int.from_bytes(content.read_at(4, 4), "big")
        if container == "AIFF" and _SOX_AIFF_PLACEHOLDER <= stated < content.size - 4096:
            raise DamagedFileError("the AIFF file holds more audio than its header can count; use WAV past 2 GB")
        decoder = SndfileDecoder(content, container)
        missing_seconds = (missing_bytes(content, container) or 0) / content.size * _seconds(decoder)
    if missing_seconds:
        with ExitStack() as on_error:
            on_error.callback(decoder.close)
            warnings.cut_off(_seconds(decoder), missing_seconds)
            on_error.pop_all()
    return decoder


def _seconds(decoder: Decoder) -> float:
    return (decoder.frames or 0) / max(decoder.sample_rate, 1)


def _compressed(view: FileView, container: str, track: int | None, warnings: Warnings) -> Decoder:
    from hopline_dsp.audio_files.read.ffmpeg_decoder import FfmpegDecoder

    try:
        return FfmpegDecoder(view, container, track, warnings)
    except DamagedFileError:
        if (empty := no_samples.recognise(view, container)) is None:
            raise
        return empty
