"""Creates an audio file, which appears only once it is complete."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Protocol, get_args

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.atomic import replacing
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import FORMATS, OutputFormat, SampleFormat, check_layout, output_format
from hopline_dsp.errors import InvalidAudioError, ParameterError, UnsupportedFileError

# libvorbis keeps a whole write on the stack, so a large one crashes the process.
_SLICE_FRAMES = 16384


class Encoder(Protocol):
    def write(self, samples: Floats) -> None: ...

    def finish(self) -> None:
        """Complete the file."""

    def close(self) -> None:
        """Release the library's resources, whether or not the file is complete."""


class AudioWriter:
    """An audio file being written; see `create_audio`."""

    def __init__(self, encoder: Encoder, view: FileView, channels: int) -> None:
        self._encoder: Encoder | None = encoder
        self._view = view
        self._channels = channels

    def write(self, samples: Floats) -> None:
        """Append [channels, n] of any length. Float sample formats keep values beyond ±1; all others clip them."""
        if self._encoder is None:
            raise ValueError("the audio file is closed")
        if samples.ndim != 2 or len(samples) != self._channels or samples.dtype.kind != "f":
            raise ParameterError(
                f"samples must be floats of shape [{self._channels}, n], got {samples.dtype} of shape {samples.shape}"
            )
        for start in range(0, samples.shape[1], _SLICE_FRAMES):
            piece = samples[:, start : start + _SLICE_FRAMES].astype(np.float32, copy=False)
            if not np.isfinite(piece).all():
                raise InvalidAudioError("the audio to be written holds NaN or infinity")
            self._encoder.write(piece)
            self._view.raise_pending()


@contextmanager
def create_audio(
    path: str | os.PathLike[str] | IO[bytes],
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
    name = output_format(path if isinstance(path, str | os.PathLike) else "", format)
    spec = FORMATS[name]
    check_layout(sample_rate, channels)
    if channels > spec.max_channels:
        raise UnsupportedFileError(f"{name} holds at most {spec.max_channels} channels, not {channels}; use wav")
    if sample_format not in (None, *get_args(SampleFormat)):
        raise ParameterError(f"sample_format must be one of {', '.join(get_args(SampleFormat))}, got {sample_format!r}")

    with replacing(Path(path)) if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        view = FileView(file)
        with closing(_open_encoder(view, spec, sample_rate, channels, sample_format or "s16")) as encoder:
            writer = AudioWriter(encoder, view, channels)
            try:
                yield writer
            finally:
                writer._encoder = None
            encoder.finish()
        view.raise_pending()


def _open_encoder(view: FileView, spec: OutputFormat, rate: int, channels: int, sample_format: SampleFormat) -> Encoder:
    # Imported on first use, as the libraries would add tens of megabytes to a server that only streams.
    if spec.encoder is None:
        from hopline_dsp.audio_files.sndfile_io import SndfileEncoder

        return SndfileEncoder(view, spec, rate, channels, sample_format)

    from hopline_dsp.audio_files.ffmpeg_encoder import FfmpegEncoder

    return FfmpegEncoder(view, spec, rate, channels, sample_format)
