"""Tells a file's container by its content, from a closed list, and finds the parts that it is made of."""

import re
import struct
from collections.abc import Iterator
from itertools import chain, pairwise

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import FORMATS
from hopline_dsp.audio_files.read import mpeg_frames
from hopline_dsp.errors import DamagedFileError, UnsupportedFileError

DEMUXERS = {
    "WAV": "wav",
    "Wave64": "w64",
    "AIFF": "aiff",
    "AU": "au",
    "CAF": "caf",
    "FLAC": "flac",
    "WavPack": "wv",
    "MP3": "mp3",
    "AAC": "aac",
    "Ogg": "ogg",
    "AMR": "amr",
    "GSM": "gsm",
    "WMA": "asf",
    "MP4": "mov",
    "Matroska": "matroska",
    "MPEG-TS": "mpegts",
    "AVI": "avi",
    "FLV": "flv",
}
"""FFmpeg's name for each container. None of these demuxers follows a reference to another file."""

_SIGNATURES = {
    "WAV": rb"(RIFF|RIFX|RF64|BW64)....WAVE",
    "Wave64": rb"riff\x2e\x91\xcf\x11",
    "AIFF": rb"FORM....AIF[FC]",
    "AU": rb"\.snd|dns\.",
    "CAF": rb"caff",
    "FLAC": rb"fLaC",
    "WavPack": rb"wvpk",
    "Ogg": rb"OggS",
    "AMR": rb"#!AMR(-WB)?\n",
    "WMA": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "MP4": rb"....(ftyp|moov|mdat|wide|free)",
    "Matroska": rb"\x1a\x45\xdf\xa3",
    "AVI": rb"RIFF....AVI ",
    "FLV": rb"FLV\x01",
    # These two have only a mark on each packet. A camcorder puts 4 more bytes between those of a transport stream.
    "MPEG-TS": rb".{0,191}?((G[\x00-\x7f].[\x10-\x3f].{184}){5}|(G[\x00-\x7f].[\x10-\x3f].{188}){5})",
    "GSM": rb"(?!(.)\1{32})([\xd0-\xdf].{32}){4,}+.{0,32}\Z",
}
_HEAD_BYTES = 2048
# Where a file that was appended to another starts.
_LINK_STARTS = {
    "Ogg": re.compile(rb"OggS\0\x02\0{8}"),
    "FLAC": re.compile(rb"fLaC[\0\x80]\0\0\x22"),
    "MP3": re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..(\0{9}|\0{17}|\0{32})(Xing|Info)\0\0\0", re.DOTALL),
}
_SCAN_BYTES = 1 << 20
_LONGEST_MARK = 64
_LONGEST_OGG_PAGE = 65307
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf11")
_ASF_VIDEO = bytes.fromhex("c0ef19bc4d5bcf11")
_MAX_LEADING_TAGS = 16
_ID3V1_BYTES = 128


def identify(view: FileView) -> str:
    """The key of `DEMUXERS` that the file is."""
    if view.size == 0:
        raise DamagedFileError("the file is empty (0 bytes)")
    start, end = between_tags(view)
    head = view.read_at(start, _HEAD_BYTES)
    for name, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    if codec := mpeg_frames.first_codec(view.part(start, end)):
        return "AAC" if codec == "aac" else "MP3"
    if start and end - start < 1024:
        raise DamagedFileError("the file has an ID3 tag but no audio after it")
    *others, last = DEMUXERS
    raise UnsupportedFileError(f"the file is not {', '.join(others)} or {last}")


def own_format(view: FileView, container: str) -> str | None:
    """The result format that this file is in, or None if that cannot be written."""
    start, end = between_tags(view)
    head = view.read_at(start, 64)
    if container == "MP4":
        brands = {b"qt ": "mov", b"3gp": "3gp", b"3g2": "3gp", b"M4A": "m4a", b"M4B": "m4a"}
        return brands.get(head[8:11], "mp4") if head[4:8] == b"ftyp" else "mov"
    if container == "Matroska":
        return "webm" if b"webm" in head else "mkv"
    if container == "Ogg":
        return "opus" if b"OpusHead" in head else "ogg"
    if container == "WMA":
        return "wmv" if _ASF_VIDEO in view.read_at(0, 1 << 16) else "wma"
    if container == "MP3":
        return mpeg_frames.first_codec(view.part(start, end))
    return next((name for name, spec in FORMATS.items() if spec.container == container), None)


def between_tags(view: FileView) -> tuple[int, int]:
    """Where the content starts after ID3v2 tags, and ends before an APE or ID3v1 tag."""
    start, end = 0, view.size
    for _ in range(_MAX_LEADING_TAGS):
        start += mpeg_frames.id3_size(view.read_at(start, 10))
    if view.read_at(max(end - _ID3V1_BYTES, start), 3) == b"TAG":
        end -= _ID3V1_BYTES
    footer = view.read_at(max(end - 32, 0), 32)
    if len(footer) == 32 and footer.startswith(b"APETAGEX"):
        has_header = footer[23] & 0x80
        end -= int.from_bytes(footer[12:16], "little") + (32 if has_header else 0)
    return start, max(start, end)


def links(view: FileView, container: str) -> Iterator[FileView]:
    """The files that were joined end to end to make this one. FFmpeg would keep the padding between them."""
    for start, end in pairwise(chain([0], _link_starts(view, container), [view.size])):
        yield view.part(start, end)


def _link_starts(view: FileView, container: str) -> Iterator[int]:
    if (mark := _LINK_STARTS.get(container)) is None:
        return
    same_link = 0  # The streams of one Ogg link each have a first page, and those follow one another.
    for offset in range(0, view.size, _SCAN_BYTES):
        for match in mark.finditer(view.read_at(offset, _SCAN_BYTES + _LONGEST_MARK)):
            if match.start() < _SCAN_BYTES:
                if (position := offset + match.start()) != same_link:
                    yield position
                if container == "Ogg":
                    same_link = position + _ogg_page_size(view.read_at(position, 27 + 255))


def _ogg_page_size(page: bytes) -> int:
    segments = page[26] if len(page) > 26 else 0
    return 27 + segments + sum(page[27 : 27 + segments])


def missing_bytes(view: FileView, container: str) -> int | None:
    """How much shorter the file is than it says: 0 if nothing shows a cut, or None for an unknown amount."""
    head, stated = view.read_at(0, 1 << 16).ljust(32, b"\0"), 0
    if container == "Ogg":
        tail = view.read_at(max(view.size - _LONGEST_OGG_PAGE, 0), _LONGEST_OGG_PAGE)
        page = tail[max(tail.rfind(b"OggS\0"), 0) :]
        ends_stream = len(page) >= _ogg_page_size(page) and page[5] & 4
        return 0 if ends_stream else None
    if container == "MPEG-TS":
        return 0 if view.size % 188 == 0 or view.size % 192 == 0 else None
    if container in ("AVI", "AIFF"):
        stated = 8 + int.from_bytes(head[4:8], "little" if container == "AVI" else "big")
    elif container == "AU":
        stated = sum(struct.unpack_from(">II" if head[0] == ord(".") else "<II", head, 4))
    elif container == "Wave64":
        stated = int.from_bytes(head[16:24], "little")
    elif container == "CAF" and (chunk := re.search(rb"data(\0\0\0.{5})", head, re.DOTALL)):
        stated = chunk.end() + int.from_bytes(chunk[1], "big")
    elif container == "WMA" and (start := head.find(_ASF_FILE_PROPERTIES)) >= 0:
        stated = int.from_bytes(head[start + 40 : start + 48], "little")
    # A program that writes to a pipe leaves a placeholder near the largest size. Some forget a byte of padding.
    is_placeholder = stated >> 24 in (0x7E, 0x7F, 0xFF, 0x100) or stated >= 2**62
    return stated - view.size if stated > view.size + 1 and not is_placeholder else 0
