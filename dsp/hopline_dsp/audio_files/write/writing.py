"""Creates an audio file, which appears only once it is complete."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, get_args

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.atomic import replacing
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import FORMATS, OutputFormat, SampleFormat, output_format
from hopline_dsp.errors import InvalidAudioError, ParameterError

if TYPE_CHECKING:
    from hopline_dsp.audio_files.write.encoding import Encoding

_SLICE_FRAMES = 16384

Target = str | os.PathLike[str] | IO[bytes]


class AudioWriter:
    """An audio file being written; see `create_audio`."""

    def __init__(self, encode: Callable[[Floats], None], view: FileView, channels: int) -> None:
        self._encode: Callable[[Floats], None] | None = encode
        self._view = view
        self._channels = channels

    def write(self, samples: Floats) -> None:
        """Append [channels, n] of any length. Float sample formats keep values beyond ±1; all others clip them."""
        if self._encode is None:
            raise ValueError("the audio file is closed")
        if samples.ndim != 2 or len(samples) != self._channels or samples.dtype.kind != "f":
            raise ParameterError(
                f"samples must be floats of shape [{self._channels}, n], got {samples.dtype} of shape {samples.shape}"
            )
        for start in range(0, samples.shape[1], _SLICE_FRAMES):
            piece = samples[:, start : start + _SLICE_FRAMES].astype(np.float32, copy=False)
            if not np.isfinite(piece).all():
                raise InvalidAudioError("the audio to be written holds NaN or infinity")
            self._encode(piece)
            self._view.raise_pending()


@contextmanager
def create_audio(
    path: Target,
    *,
    sample_rate: int,
    channels: int,
    format: str | None = None,
    sample_format: SampleFormat | None = None,
) -> Iterator[AudioWriter]:
    """Write a file in one of `OUTPUT_FORMATS`, by default the one that the suffix names.

    Nothing changes at `path` unless the block succeeds, so it may be the path of the input being read.
    It may also be an empty, seekable binary file, which is written in place and left open.
    `sample_format` defaults to 16 bits. FLAC takes the nearer of 16 and 24 bits, and lossy formats ignore it.

    Raises:
        ParameterError: the format or sample format is unknown.
        UnsupportedFileError: the format cannot hold this many channels, or the rate is out of range.
        OSError: the file cannot be written, with ENOSPC for a full disk.
    """
    from hopline_dsp.audio_files.write.encoding import Encoding, choose_encoding

    spec = FORMATS[output_format(path if isinstance(path, str | os.PathLike) else "", format)]
    if sample_format not in (None, *get_args(SampleFormat)):
        raise ParameterError(f"sample_format must be one of {', '.join(get_args(SampleFormat))}, got {sample_format!r}")
    encoding = choose_encoding(spec, Encoding(sample_rate, channels, sample_format or "s16"))
    with created(path) as file, writing_sound(view := FileView(file), spec, encoding) as encode:
        writer = AudioWriter(encode, view, channels)
        try:
            yield writer
        finally:
            writer._encode = None


def created(path: Target) -> AbstractContextManager[IO[bytes]]:
    return replacing(Path(path)) if isinstance(path, str | os.PathLike) else nullcontext(path)


@contextmanager
def writing_sound(view: FileView, spec: OutputFormat, encoding: "Encoding") -> Iterator[Callable[[Floats], None]]:
    """A file of one track and nothing else. A codec of libsndfile's goes in its own container, whatever `spec`."""
    # Imported on first use, as the libraries would add tens of megabytes to a server that only streams.
    from hopline_dsp.audio_files.write.encoding import BY_LIBSNDFILE, SoundEncoder
    from hopline_dsp.audio_files.write.muxer import muxing

    if encoding.codec in BY_LIBSNDFILE:
        from hopline_dsp.audio_files.sndfile_io import SndfileEncoder

        format = encoding.codec, encoding.sample_rate, encoding.channels, encoding.bit_rate
        with closing(SndfileEncoder(view, *format)) as file:
            yield file.write
        view.raise_pending()
        return
    with muxing(view, spec, encoding) as container:
        encoder = SoundEncoder(container, encoding)
        container.start_encoding()
        yield lambda samples: container.mux(encoder.encode(samples))
        container.mux(encoder.flush())
