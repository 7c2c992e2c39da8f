"""Finds the samples of a WAV or RF64 file, where libsndfile would take a wrong header at its word.

A program that writes to a pipe, or is killed, leaves the sizes at zero or at a placeholder, and some recorders put
24-bit samples in the wrong end of 4 bytes. libsndfile is given the samples behind a header that tells the truth.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.errors import DamagedFileError, UnsupportedFileError

MAX_RIFF_SIZE = 0xFFFFFFFF

_PCM, _MPEG_LAYER_2, _MPEG_LAYER_3, _EXTENSIBLE = 0x01, 0x50, 0x55, 0xFFFE
# Besides those: MS ADPCM, float, A-law, mu-law, IMA ADPCM, GSM 6.10, NMS ADPCM and G.721.
_DECODABLE = (_PCM, _EXTENSIBLE, 0x02, 0x03, 0x06, 0x07, 0x11, 0x31, 0x38, 0x40)
# SoX's "unknown" is just under 2 GiB, arecord's is 2 GiB and FFmpeg's just under 4 GiB.
_SMALLEST_PLACEHOLDER = 0x7FFF0000
_MAX_CHUNKS = 10_000
_COPY_BYTES = 1 << 20


@dataclass(frozen=True)
class WavSamples:
    view: FileView  # a well-formed WAV file, or bare MPEG frames
    is_mpeg: bool = False
    unused_top_bits: int = 0


def find_samples(view: FileView) -> WavSamples:
    order = ">" if view.read_at(0, 4) == b"RIFX" else "<"
    fmt, start, size = _locate(view, order)
    tag, channels, rate, byte_rate, block_align, bits = struct.unpack_from(order + "HHIIHH", fmt)
    if tag in (_MPEG_LAYER_2, _MPEG_LAYER_3):
        return WavSamples(view.part(start, start + size), is_mpeg=True)
    if tag not in _DECODABLE:
        raise UnsupportedFileError(f"the WAV sample format (tag {tag:#06x}) is not supported")
    if not channels or not rate:
        raise DamagedFileError(f"the WAV header states {channels} channels at {rate} Hz")

    unused_top_bits = 0
    slot, uneven = divmod(block_align, channels)
    if tag == _PCM and not uneven and slot > (bits + 7) // 8 and byte_rate == rate * block_align:
        alignment = _alignment(view.part(start, start + size), order) if (bits, slot) == (24, 4) else "neither"
        if alignment == "neither":
            raise UnsupportedFileError(f"the WAV sample format, {bits} bits in {slot} bytes, is not supported")
        unused_top_bits = 0 if alignment == "high" else 8
        fmt = fmt[:14] + struct.pack(order + "H", 32) + fmt[16:]
    elif tag == _EXTENSIBLE and bits == 32 and fmt[18:20] == struct.pack(order + "H", 24):
        unused_top_bits = 8 if _alignment(view.part(start, start + size), order) == "low" else 0

    chunks = struct.pack(order + "4sI", b"fmt ", len(fmt)) + fmt + bytes(len(fmt) % 2) + b"data"
    riff_size = 4 + len(chunks) + 4 + size
    if riff_size > MAX_RIFF_SIZE and order == "<":
        header = _rf64_header(chunks, size, size // max(block_align, 1))
    else:
        magic = b"RIFX" if order == ">" else b"RIFF"
        header = struct.pack(order + "4sI4s", magic, min(riff_size, MAX_RIFF_SIZE), b"WAVE") + chunks
        header += struct.pack(order + "I", min(size, MAX_RIFF_SIZE))
    return WavSamples(view.part(start, start + size, header), unused_top_bits=unused_top_bits)


def promote_to_rf64(view: FileView, frames: int) -> None:
    """Turn a finished WAV file that has outgrown its 32-bit sizes into RF64, in place.

    Moving the samples once spares every smaller file the RF64-ready header, which Python's `wave` cannot read.
    """
    fmt, start, _ = _locate(view, "<")
    (block_align,) = struct.unpack_from("<H", fmt, 12)
    header = _rf64_header(view.read_at(12, start - 16), frames * block_align, frames)
    for position in reversed(range(start, view.size, _COPY_BYTES)):
        block = view.read_at(position, _COPY_BYTES)
        view.seek(position + len(header) - start)
        view.write(block)
    view.seek(0)
    view.write(header)


def _rf64_header(chunks: bytes, data_size: int, frames: int) -> bytes:
    """`chunks` runs from after "WAVE" to the name of the data chunk. The layout is that of EBU Tech 3306."""
    riff_size = 4 + 36 + len(chunks) + 4 + data_size + data_size % 2
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, riff_size, data_size, frames, 0)
    return b"RF64\xff\xff\xff\xffWAVE" + sizes + chunks + b"\xff\xff\xff\xff"


def _locate(view: FileView, order: str) -> tuple[bytes, int, int]:
    """The format chunk's content, and where the samples start and how many bytes they take."""
    fmt, data, large_size = None, None, None
    for name, start, size in islice(_chunks(view, 12, order), _MAX_CHUNKS):
        if name == b"ds64":
            large_size = int.from_bytes(view.read_at(start + 8, 8), "little")
        elif name == b"fmt ":
            fmt = view.read_at(start, min(size, 4096))
        elif name == b"data":
            data = start, large_size if large_size is not None and size in (0, 0xFFFFFFFF) else size
        if fmt is not None and data is not None:
            break
    if fmt is None or len(fmt) < 16:
        raise DamagedFileError("the WAV header is damaged or cut off: it has no complete format chunk")
    if data is None:
        raise DamagedFileError("the WAV header is damaged or cut off: it has no data chunk")

    start, size = data
    available = view.size - start
    doubtful = size == 0 or (large_size is None and (size >= _SMALLEST_PLACEHOLDER or available > 0xFFFFFFFF))
    if size > available or (doubtful and not _only_chunks(view, start + size + size % 2, order)):
        size = available
    return fmt, start, size


def _chunks(view: FileView, position: int, order: str) -> Iterator[tuple[bytes, int, int]]:
    while len(head := view.read_at(position, 8)) == 8:
        name, size = struct.unpack(order + "4sI", head)
        yield name, position + 8, size
        position += 8 + size
        # An odd chunk is followed by a byte of padding, which some writers forget.
        if size % 2 and view.read_at(position, 4) not in (b"fmt ", b"data", b"fact", b"LIST"):
            position += 1


def _only_chunks(view: FileView, position: int, order: str) -> bool:
    """Whether the rest of the file is metadata, as opposed to samples that the header does not count."""
    end = position
    for name, start, size in islice(_chunks(view, position, order), _MAX_CHUNKS):
        if not all(32 <= letter < 127 for letter in name):
            return False
        end = start + size
    return 0 <= view.size - end <= 1


def _alignment(data: FileView, order: str) -> str:
    """Which end of their 4 bytes 24-bit samples are in: "high", "low", "neither", or "either" for near silence."""
    for position in range(0, data.size, _COPY_BYTES):
        block = data.read_at(position, _COPY_BYTES)
        slots = np.frombuffer(block, order + "u4", len(block) // 4)
        fits_high = not (slots & 0xFF).any()
        fits_low = bool(((slots >> 24 == 0) | (slots >> 23 == 0x1FF)).all())
        if not (fits_high and fits_low):
            return "high" if fits_high else "low" if fits_low else "neither"
    return "either"
