"""What each output format can hold, and how samples are fitted to it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import ParameterError, UnsupportedFileError
from hopline_dsp.limits import MAX_CHANNELS, MAX_RATE, MIN_RATE

SampleFormat = Literal["u8", "s16", "s24", "s32", "f32", "f64", "mulaw", "alaw"]


@dataclass(frozen=True)
class OutputFormat:
    media_type: str
    max_channels: int
    container: str  # libsndfile's name, or FFmpeg's when there is an encoder
    encoder: str | None = None
    bits_per_second: int | None = None  # per channel, for a lossy encoder


FORMATS = {
    "wav": OutputFormat("audio/wav", MAX_CHANNELS, "WAV"),
    "aiff": OutputFormat("audio/aiff", MAX_CHANNELS, "AIFF"),
    "au": OutputFormat("audio/basic", MAX_CHANNELS, "AU"),
    "flac": OutputFormat("audio/flac", 8, "flac", "flac"),
    "mp3": OutputFormat("audio/mpeg", 2, "mp3", "libmp3lame", 96_000),
    # PyAV's wheels have no libvorbis, and FFmpeg's own Vorbis encoder is experimental.
    "ogg": OutputFormat("audio/ogg", 8, "OGG"),
    "opus": OutputFormat("audio/ogg", 8, "opus", "libopus", 64_000),
    "m4a": OutputFormat("audio/mp4", 8, "ipod", "aac", 96_000),
    "webm": OutputFormat("audio/webm", 8, "webm", "libopus", 64_000),
}
_ALIASES = {"wave": "wav", "aif": "aiff", "aifc": "aiff", "snd": "au", "oga": "ogg", "mp4": "m4a"}

OUTPUT_FORMATS: Mapping[str, str] = {name: spec.media_type for name, spec in FORMATS.items()}
"""The media type of each format that can be written."""


def output_format(path: str | os.PathLike[str], format: str | None = None) -> str:
    """The key of `OUTPUT_FORMATS` that `format` or, without one, the path's suffix stands for."""
    given = Path(path).suffix[1:] if format is None else format
    name = _ALIASES.get(given.lower(), given.lower())
    if name not in FORMATS:
        subject = "the output's suffix" if format is None else "format"
        raise ParameterError(f"{subject} must be one of {', '.join(FORMATS)}, got {given!r}")
    return name


def check_layout(sample_rate: int, channels: int) -> None:
    if not MIN_RATE <= sample_rate <= MAX_RATE:
        raise UnsupportedFileError(f"the sample rate is {sample_rate} Hz; it must be {MIN_RATE} to {MAX_RATE} Hz")
    if not 1 <= channels <= MAX_CHANNELS:
        raise UnsupportedFileError(f"the audio has {channels} channels; it must have 1 to {MAX_CHANNELS}")


def quantise(samples: Floats, bits: int) -> NDArray[np.signedinteger[Any]]:
    """Round and clip to `bits`, in the top of an int16 or int32, which both libraries store without rescaling."""
    full_scale = 2 ** (bits - 1)
    levels = np.rint(np.multiply(samples, full_scale, dtype=np.float64, order="C")).clip(-full_scale, full_scale - 1)
    width = 16 if bits <= 16 else 32
    stored: NDArray[np.signedinteger[Any]] = (levels * 2 ** (width - bits)).astype(f"int{width}")
    return stored
