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
MAX_METADATA_BYTES = 1 << 26

_PCM, _MPEG_LAYER_2, _MPEG_LAYER_3, _G722, _EXTENSIBLE = 0x01, 0x50, 0x55, 0x28F, 0xFFFE
# Besides those: MS ADPCM, float, A-law, mu-law, IMA ADPCM, GSM 6.10, NMS ADPCM and G.721.
_FOR_LIBSNDFILE = (_PCM, _EXTENSIBLE, 0x02, 0x03, 0x06, 0x07, 0x11, 0x31, 0x38, 0x40)
_FOR_FFMPEG = (_G722, 0x14, 0x45, 0x64)  # and G.726, under its three tags
# Chunks that describe the samples' format or values, or only fill space.
_OF_THE_SAMPLES = (b"ds64", b"fmt ", b"fact", b"data", b"PEAK", b"levl", b"MD5 ", b"JUNK", b"PAD ", b"FLLR")
_OF_AIFF_SAMPLES = (b"COMM", b"SSND", b"FVER", b"CHAN", b"wave")
_LOOPS_AND_MARKERS = (b"smpl", b"MARK", b"INST")
_COUNT_SAMPLES = (b"cue ", *_LOOPS_AND_MARKERS)  # FFmpeg reads cues as chapters
_BEXT_TIME = slice(8 + 338, 8 + 346)
# SoX's "unknown" is just under 2 GiB, arecord's is 2 GiB and FFmpeg's just under 4 GiB.
_SMALLEST_PLACEHOLDER = 0x7FFF0000
_MAX_CHUNKS = 10_000
_COPY_BYTES = 1 << 20


@dataclass(frozen=True)
class WavSamples:
    view: FileView  # a well-formed WAV file, or bare MPEG frames
    missing_seconds: float
    container: str | None = None  # for FFmpeg, where libsndfile cannot decode it
    unused_top_bits: int = 0


def find_samples(view: FileView) -> WavSamples:
    order = ">" if view.read_at(0, 4) == b"RIFX" else "<"
    fmt, start, size, missing = _locate(view, order)
    tag, channels, rate, byte_rate, block_align, bits = struct.unpack_from(order + "HHIIHH", fmt)
    if tag == _G722:
        byte_rate = rate * channels // 2  # FFmpeg states twice that
    missing_seconds = missing / byte_rate if byte_rate else 0
    if tag in (_MPEG_LAYER_2, _MPEG_LAYER_3):
        return WavSamples(view.part(start, start + size), missing_seconds, "MP3")
    if tag not in _FOR_LIBSNDFILE + _FOR_FFMPEG:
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
        header = _rf64_header(chunks, size, size // max(block_align, 1), size + size % 2)
    else:
        magic = b"RIFX" if order == ">" else b"RIFF"
        header = struct.pack(order + "4sI4s", magic, min(riff_size, MAX_RIFF_SIZE), b"WAVE") + chunks
        header += struct.pack(order + "I", min(size, MAX_RIFF_SIZE))
    container = "WAV" if tag in _FOR_FFMPEG else None
    return WavSamples(view.part(start, start + size, header), missing_seconds, container, unused_top_bits)


def metadata_chunks(view: FileView, rate_ratio: float) -> bytes:
    """A WAV or AIFF file's tags, markers and broadcast fields, for its audio at `rate_ratio` times the rate."""
    kept = bytearray()
    for name, start, size in _whole_chunks(view):
        if name not in _OF_THE_SAMPLES + _OF_AIFF_SAMPLES and (rate_ratio == 1 or name not in _COUNT_SAMPLES):
            if len(kept) + size > MAX_METADATA_BYTES:
                raise UnsupportedFileError(f"the file has more than {MAX_METADATA_BYTES} bytes of metadata")
            chunk = bytearray(view.read_at(start - 8, size + 8) + bytes(size % 2))
            if name == b"bext" and len(chunk) >= _BEXT_TIME.stop and rate_ratio != 1:
                time = round(int.from_bytes(chunk[_BEXT_TIME], "little") * rate_ratio)
                chunk[_BEXT_TIME] = (time % 2**64).to_bytes(8, "little")
            kept += chunk
    return bytes(kept)


def has_loops_or_markers(view: FileView) -> bool:
    return any(name in _LOOPS_AND_MARKERS for name, _, _ in _whole_chunks(view))


def _whole_chunks(view: FileView) -> Iterator[tuple[bytes, int, int]]:
    order = ">" if view.read_at(0, 4) in (b"FORM", b"RIFX") else "<"
    for name, start, size in islice(_chunks(view, 12, order), _MAX_CHUNKS):
        if start + size > view.size or not _is_name(name):
            return
        yield name, start, size


def finish(view: FileView, metadata: bytes, *, keep_labels: bool) -> None:
    """Complete a file that FFmpeg has written: add `metadata` chunks, and give it the commonest header."""
    fmt, start, size, _ = _locate(view, "<")
    if len(fmt) == 40 and fmt[24:26] in (b"\1\0", b"\3\0", b"\6\0", b"\7\0") and not keep_labels:
        # FFmpeg uses the extensible header for anything past 16 bits, 48 kHz or stereo. Python's `wave` cannot read it.
        view.write_at(16, struct.pack("<I2s14s4sI16x", 16, fmt[24:26], fmt[2:16], b"JUNK", 16))
    view.write_at(view.size, bytes(view.size % 2) + metadata)
    if view.size - 8 > MAX_RIFF_SIZE:
        _promote_to_rf64(view, start, size - size % (block_align := fmt[12] | fmt[13] << 8), block_align)
    else:
        view.write_at(4, struct.pack("<I", view.size - 8))


def _promote_to_rf64(view: FileView, start: int, size: int, block_align: int) -> None:
    """Turn a finished WAV file that has outgrown its 32-bit sizes into RF64, in place.

    Moving the samples once spares every smaller file the RF64-ready header, which Python's `wave` cannot read.
    """
    header = _rf64_header(view.read_at(12, start - 16), size, size // block_align, view.size - start)
    for position in reversed(range(start, view.size, _COPY_BYTES)):
        view.write_at(position + len(header) - start, view.read_at(position, _COPY_BYTES))
    view.write_at(0, header)


def _rf64_header(chunks: bytes, data_size: int, frames: int, rest: int) -> bytes:
    """EBU Tech 3306. `chunks` runs from after "WAVE" to the name of the data chunk, and `rest` bytes follow."""
    riff_size = 4 + 36 + len(chunks) + 4 + rest
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, riff_size, data_size, frames, 0)
    return b"RF64\xff\xff\xff\xffWAVE" + sizes + chunks + b"\xff\xff\xff\xff"


def _locate(view: FileView, order: str) -> tuple[bytes, int, int, int]:
    """The format chunk's content, where the samples start, how many bytes they take, and how many a cut took."""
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
    missing = 0 if doubtful else max(size - available, 0)
    if size > available or (doubtful and not _only_chunks(view, start + size + size % 2, order)):
        size = available
    return fmt, start, size, missing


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
        if not _is_name(name):
            return False
        end = start + size
    return 0 <= view.size - end <= 1


def _is_name(name: bytes) -> bool:
    return all(32 <= letter < 127 for letter in name)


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
