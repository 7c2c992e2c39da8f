"""Meta's `.ecdc` container: a JSON header, then each segment's scale, if it has one, and its bit-packed codes."""

import json
import reprlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import DamagedFileError, TooLongError, UnsupportedFileError
from hopline_dsp.models.codecs.config import Geometry
from hopline_dsp.models.codecs.encodec.segments import LARGEST_SCALE, Segment
from hopline_dsp.stages import NOTHING, Block, join
from hopline_dsp.tables import explain

GEOMETRIES = {
    "encodec_24khz": Geometry(24000, 1, hop=320, bits=10),
    "encodec_48khz": Geometry(48000, 2, hop=320, bits=10, segment_size=48000, segment_step=47520),
}
MEDIA_TYPE = "application/x-ecdc"
_MAGIC, _VERSION = b"ECDC", 0
_PREFIX, _SCALE = struct.Struct("!4sBI"), struct.Struct("!f")
_MOST_HEADER_BYTES = 1 << 16
_MOST_KBPS = 24
_GROUP = 8  # this many frames fill whole bytes, whatever their width
_BLOCK_FRAMES = 16 * _GROUP


class _Metadata(BaseModel):
    model_config = ConfigDict(strict=True)

    m: str
    al: NonNegativeInt
    nc: PositiveInt
    lm: bool


@dataclass(frozen=True)
class Header:
    model: str
    samples: int
    codebooks: int

    @property
    def geometry(self) -> Geometry:
        return GEOMETRIES[self.model]

    def write(self, file: IO[bytes]) -> None:
        text = json.dumps({"m": self.model, "al": self.samples, "nc": self.codebooks, "lm": False}).encode()
        file.write(_PREFIX.pack(_MAGIC, _VERSION, len(text)) + text)

    @classmethod
    def read(cls, file: IO[bytes], max_seconds: float | None = None) -> Self:
        """Read it, and check it against the file's size before any work is done.

        Raises `UnsupportedFileError`, `DamagedFileError` or `TooLongError`.
        """
        if not file.seekable():
            raise UnsupportedFileError("an .ecdc file must be a regular file, not a pipe")
        metadata = _read_metadata(file)
        if metadata.lm:
            raise UnsupportedFileError("the .ecdc file is entropy-coded, which is not supported; compress without --lm")
        if metadata.m not in GEOMETRIES:
            known = " or ".join(GEOMETRIES)
            raise UnsupportedFileError(f"the .ecdc file is for the model {reprlib.repr(metadata.m)}, not {known}")
        header = cls(metadata.m, metadata.al, metadata.nc)
        if header.codebooks > (most := header.geometry.codebooks(_MOST_KBPS)):
            claimed = reprlib.repr(header.codebooks)
            raise DamagedFileError(f"the .ecdc header claims {claimed} codebooks, but {header.model} has {most}")
        start = file.tell()
        if (found := file.seek(0, 2) - start) != (expected := header._body_bytes()):
            problem = "is cut off" if found < expected else "goes on past its end"
            raise DamagedFileError(
                f"the .ecdc file {problem}, or its header is wrong: {reprlib.repr(header.samples)} samples take "
                f"{reprlib.repr(expected)} bytes of codes, and it has {found}"
            )
        if max_seconds is not None and header.samples > max_seconds * header.geometry.sample_rate:
            raise TooLongError(f"the audio is longer than the limit of {max_seconds:g} seconds")
        file.seek(start)
        return header

    def code_bytes(self, frames: int) -> int:
        return -(-frames * self.codebooks * self.geometry.bits // 8)

    def _body_bytes(self) -> int:
        geometry = self.geometry
        size, step = geometry.segment_size, geometry.segment_step
        if not size:
            return self.code_bytes(geometry.frames(self.samples))
        full = max((self.samples - size) // step + 1, 0)  # counted, not listed: the length is only a claim so far
        counts = [(size, full), *((rest, 1) for rest in range(self.samples - full * step, 0, -step))]
        return sum(count * (_SCALE.size + self.code_bytes(geometry.frames(samples))) for samples, count in counts)


def _read_metadata(file: IO[bytes]) -> _Metadata:
    if not (prefix := file.read(_PREFIX.size)).startswith(_MAGIC):
        raise UnsupportedFileError("the file is not an .ecdc file: it does not start with ECDC")
    if len(prefix) < _PREFIX.size:
        raise DamagedFileError("the .ecdc file is cut off in its header")
    _, version, size = _PREFIX.unpack(prefix)
    if version != _VERSION:
        raise UnsupportedFileError(f"the .ecdc file has version {version}; only {_VERSION} is supported")
    if size > _MOST_HEADER_BYTES:
        raise DamagedFileError(f"the .ecdc header claims to be {size} bytes long; the limit is {_MOST_HEADER_BYTES}")
    if len(text := file.read(size)) < size:
        raise DamagedFileError("the .ecdc file is cut off in its header")
    try:
        return _Metadata.model_validate_json(text)
    except ValidationError as error:
        raise DamagedFileError(f"the .ecdc header is broken: {explain(error).removeprefix(': ')}") from None


def read_frames(file: IO[bytes], header: Header) -> Iterator[Floats]:
    """The codes that follow the header, in blocks [values, frames] as a decoding stream takes them."""
    geometry = header.geometry

    def read(frames: int) -> Floats:
        codes = unpack_bits(file.read(header.code_bytes(frames)), geometry.bits, frames * header.codebooks)
        return codes.reshape(frames, -1).T.astype(np.float32)

    if not geometry.segment_size:
        for left in range(geometry.frames(header.samples), 0, -_BLOCK_FRAMES):
            yield read(min(left, _BLOCK_FRAMES))
        return
    for left in range(header.samples, 0, -geometry.segment_step):
        [scale], samples = _SCALE.unpack(file.read(_SCALE.size)), min(left, geometry.segment_size)
        if not 0 <= scale <= LARGEST_SCALE:
            raise DamagedFileError(f"the .ecdc file has a scale of {scale:g} at sample {header.samples - left}")
        yield Segment(read(geometry.frames(samples)), scale, samples).as_frames(geometry)


class FrameWriter:
    """Packs an encoding stream's output, however it is split, as the part of a file that follows the header."""

    def __init__(self, file: IO[bytes], geometry: Geometry) -> None:
        self._file, self._geometry = file, geometry
        self._group = geometry.frames(geometry.segment_size) or _GROUP
        self._pending = NOTHING

    def write(self, frames: Block) -> None:
        pending = join(self._pending, frames[None])
        whole = pending.shape[2] - pending.shape[2] % self._group
        for start in range(0, whole, self._group):
            self._pack(pending[0, :, start : start + self._group])
        self._pending = pending[:, :, whole:]

    def finish(self) -> None:
        if self._pending.size:
            self._pack(self._pending[0])

    def _pack(self, codes: Block) -> None:
        if self._geometry.segment_size:
            segment = Segment.from_frames(codes, self._geometry)
            self._file.write(_SCALE.pack(segment.scale))
            codes = segment.codes
        self._file.write(pack_bits(codes.T.ravel(), self._geometry.bits))


def pack_bits(values: Block, bits: int) -> bytes:
    """Each value in `bits` bits, lowest first, completed to a whole byte with zeros."""
    return np.packbits(values.astype(np.int64)[:, None] >> np.arange(bits) & 1, bitorder="little").tobytes()


def unpack_bits(data: bytes, bits: int, count: int) -> Block:
    digits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    return digits.reshape(count, bits) @ (1 << np.arange(bits))
