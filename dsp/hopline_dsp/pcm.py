"""Raw sample encodings: bytes on the wire to floats with full scale at ±1, and back."""

import reprlib
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import InvalidAudioError, ParameterError

# As NumPy scalars, so that no call on the hot path converts a Python number.
_FULL_SCALE = np.float32(32768)
_STEP = np.float32(1 / 32768)
_LOWEST = np.float32(-1)
_HIGHEST = np.float32(32767 / 32768)
_INT16 = np.dtype("<i2")
_FLOAT32 = np.dtype("<f4")


class Encoding(StrEnum):
    """A sample encoding, by ffmpeg's name or another common one, in either case. Others raise `ParameterError`."""

    s16le = "s16le"
    f32le = "f32le"
    mulaw = "mulaw"
    alaw = "alaw"

    @property
    def width(self) -> int:
        """Bytes per sample."""
        return _WIDTHS[self]

    @property
    def silent_byte(self) -> bytes:
        return _SILENT_BYTES[self]

    @classmethod
    def _missing_(cls, value: object) -> "Encoding":
        name = str(value).lower().removeprefix("pcm_")
        if (known := cls.__members__.get(_ALIASES.get(name, name))) is None:
            raise ParameterError(f"encoding must be one of {', '.join(cls)}, got {reprlib.repr(value)}")
        return known


_ALIASES = {"linear16": "s16le", "ulaw": "mulaw", "pcmu": "mulaw", "pcma": "alaw"}
_WIDTHS = {"s16le": 2, "f32le": 4, "mulaw": 1, "alaw": 1}
_SILENT_BYTES = {"s16le": b"\0", "f32le": b"\0", "mulaw": b"\xff", "alaw": b"\xd5"}


def decode(data: bytes | bytearray | memoryview | NDArray[Any], encoding: Encoding) -> Floats:
    """Decode whole samples into a new flat array. `f32le` comes through as it is, NaN included."""
    try:
        if encoding == "s16le":
            samples = np.frombuffer(data, _INT16).astype(np.float32)
            samples *= _STEP
            return samples
        if encoding == "f32le":
            return np.frombuffer(data, _FLOAT32).astype(np.float32)
    except ValueError as error:
        size = memoryview(data).nbytes  # type: ignore[arg-type]
        raise InvalidAudioError(f"{size} bytes are not a whole, contiguous run of {encoding} samples") from error
    return _expansion(encoding).take(np.frombuffer(data, np.uint8))


def encode(samples: Floats, encoding: Encoding) -> NDArray[Any]:
    """Encode finite samples into a new C-ordered array of the same shape, whose bytes are the wire's.

    The integer encodings round to nearest and clip at full scale. `f32le` keeps its headroom.
    """
    if encoding == "f32le":
        return samples.astype(_FLOAT32, order="C")
    # Clipping comes first so that scaling cannot overflow. numpy.clip is slower than these two on a live frame.
    scaled = np.maximum(samples, _LOWEST)
    np.minimum(scaled, _HIGHEST, out=scaled)
    scaled *= _FULL_SCALE
    linear: NDArray[np.int16] = np.rint(scaled, out=scaled).astype(_INT16, order="C")
    if encoding == "s16le":
        return linear
    return _compression(encoding).take(linear.view("<u2"))


@cache
def _expansion(encoding: Encoding) -> Floats:
    """The sample for each G.711 byte: a sign, a 3-bit segment and a 4-bit step, some bits inverted."""
    is_mulaw = Encoding(encoding) is Encoding.mulaw
    code = np.arange(256)
    bits = code ^ (0xFF if is_mulaw else 0x55)
    segment, step = bits >> 4 & 7, bits & 15
    if is_mulaw:
        magnitude = ((step * 8 + 132) << segment) - 132
    else:
        magnitude = np.where(segment == 0, step * 16 + 8, (step * 8 + 132) << segment)
    table: Floats = np.where(code & 0x80, magnitude, -magnitude).astype(np.float32) * _STEP
    return table


@cache
def _compression(encoding: Encoding) -> NDArray[np.uint8]:
    """The G.711 byte for each 16-bit sample, indexed by the sample's bits read as unsigned."""
    linear = np.arange(65536).astype(np.int16).astype(np.int32)
    if Encoding(encoding) is Encoding.mulaw:
        # The bias puts every segment's start on a power of two.
        magnitude = np.minimum(np.abs(linear) + 132, 32767)
        segment = np.frexp(magnitude)[1] - 8
        shift, inverted = segment + 3, 0x7F
    else:
        magnitude = np.where(linear < 0, ~linear, linear)
        segment = np.maximum(np.frexp(magnitude)[1] - 8, 0)
        shift, inverted = np.maximum(segment, 1) + 3, 0x55
    code = (segment << 4 | magnitude >> shift & 15) ^ inverted
    table: NDArray[np.uint8] = np.where(linear < 0, code, code | 0x80).astype(np.uint8)
    return table
