"""Splits MP3 and raw AAC, which have no timestamps, into frames.

FFmpeg's parsers take what follows a spoilt header for frames, so they lose good audio and the count of what was lost.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.errors import DamagedFileError

# The kbit/s of each index in a header, by whether the frame is MPEG-1 and by its layer.
BITRATES = {
    (True, 3): (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    (True, 2): (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 0),
    (False, 3): (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
    (False, 2): (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_ID3 = rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}"
_CANDIDATE = re.compile(rb"\xff[\xe2-\xe5\xf0-\xf5\xf8-\xfd]|" + _ID3, re.DOTALL)
_HEADER_BYTES = 10
_WINDOW_BYTES = 1 << 16
_MAX_FALSE_STARTS = 20_000  # random bytes have about 300 in a megabyte
_DECODER_DELAY = 529


@dataclass(frozen=True)
class Header:
    codec: str
    size: int
    rate_bits: int  # equal in frames of one sample rate


@dataclass(frozen=True)
class Gapless:
    """What the first frame of an MP3 may say in place of audio."""

    size: int = 0
    delay: int = 0
    samples: int | None = None


def id3_size(head: bytes) -> int:
    if not re.match(_ID3, head, re.DOTALL):
        return 0
    has_footer = head[5] & 0x10
    return (20 if has_footer else 10) + sum(
        byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True)
    )


def parse(head: bytes) -> Header | None:
    if len(head) < 6 or head[0] != 0xFF or head[1] < 0xE0:
        return None
    version, layer = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3)
    if layer == 4:
        size = int.from_bytes(head[3:6], "big") >> 5 & 0x1FFF
        return Header("aac", size, head[2] & 0xFC) if version > 1 and size > 7 and head[2] >> 2 & 15 < 13 else None
    if version == 1 or layer == 1 or head[2] >> 2 & 3 == 3 or not (kbps := BITRATES[version == 3, layer][head[2] >> 4]):
        return None
    size = samples(head) * 125 * kbps // mp3_rate(head) + (head[2] >> 1 & 1)
    return Header(f"mp{layer}", size, version << 4 | head[2] & 0x0C)


def mp3_rate(head: bytes) -> int:
    return (44100, 48000, 32000)[head[2] >> 2 & 3] // (4, 4, 2, 1)[head[1] >> 3 & 3]


def samples(head: bytes) -> int:
    return 576 if head[1] & 0x0E == 0x02 else 1152


def first_codec(view: FileView) -> str | None:
    """mp2, mp3 or aac, if frames start soon. There is no signature, and a capture may start in mid-frame."""
    start = view.part(0, min(view.size, 4 * _WINDOW_BYTES))
    position = _next_frame(start, 0, None, run=4)
    if position > _WINDOW_BYTES or (header := parse(start.read_at(position, _HEADER_BYTES))) is None:
        return None
    return header.codec


def gapless(view: FileView) -> Gapless:
    frame = view.read_at(0, 512)
    header, mark = parse(frame), re.search(rb"Xing|Info|VBRI", frame[:42])
    if header is None or mark is None or header.codec != "mp3" or len(frame) < mark.end() + 14:
        return Gapless()
    if mark[0] == b"VBRI":
        return Gapless(header.size)
    flags, frames = struct.unpack_from(">II", frame, mark.end())
    lame = frame[mark.end() + 4 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1) :]
    total = frames * samples(frame) if flags & 1 else None
    if not lame.startswith((b"LAME", b"Lavf", b"Lavc")):
        return Gapless(header.size, 0, total)
    delay, padding = divmod(int.from_bytes(lame[21:24], "big"), 1 << 12)
    return Gapless(header.size, delay + _DECODER_DELAY, total and max(total - delay - max(padding, _DECODER_DELAY), 0))


def split(view: FileView) -> Iterator[bytes | int]:
    """Each frame, or for a stretch that is neither frames nor a tag, how many frames it stands for.

    The last frame is short if the file is cut off.
    """
    position, last = _next_frame(view, 0, None), None
    frames = total = largest = 0
    while position < view.size:
        head = view.read_at(position, _HEADER_BYTES)
        if tag := id3_size(head) or 128 * head.startswith(b"TAG"):
            position += tag
        elif (header := parse(head)) and (_is_like(header, last) or _starts_run(view, position, None, 3)):
            yield view.read_at(position, header.size)
            position, last = position + header.size, header
            frames, total, largest = frames + 1, total + header.size, max(largest, header.size)
        else:
            start, position = position, _next_frame(view, position + 1, last)
            if frames and position < view.size and not head.startswith(b"APETAGEX"):
                lost = round((position - start) * frames / total)
                if lost := min(lost, 1) if position - start <= largest else lost:
                    yield lost


def _is_like(header: Header, other: Header | None) -> bool:
    return other is not None and (header.codec, header.rate_bits) == (other.codec, other.rate_bits)


def _next_frame(view: FileView, position: int, last: Header | None, run: int = 3) -> int:
    false_starts = 0
    for offset in range(position, view.size, _WINDOW_BYTES):
        window = view.read_at(offset, _WINDOW_BYTES + _HEADER_BYTES)
        for match in _CANDIDATE.finditer(window):
            if match[0].startswith(b"ID3") or _starts_run(view, offset + match.start(), last, run):
                return offset + match.start()
            if (false_starts := false_starts + 1) > _MAX_FALSE_STARTS:
                raise DamagedFileError("the file is damaged: too much of it looks like MPEG frames and is not")
    return view.size


def _starts_run(view: FileView, position: int, last: Header | None, run: int) -> bool:
    """Whether `run` frames of one kind follow one another, counting `last` and the file's end after whole frames."""
    first = parse(view.read_at(position, _HEADER_BYTES))
    is_known = first is not None and (position == 0 or _is_like(first, last))
    for _ in range(run - is_known):
        if position == view.size and is_known:
            break
        if (header := parse(view.read_at(position, _HEADER_BYTES))) is None or not _is_like(header, first):
            return False
        position += header.size
    return True
