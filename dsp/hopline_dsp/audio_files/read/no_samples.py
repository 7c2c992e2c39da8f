"""Recognises well-formed compressed files that hold no samples, which FFmpeg refuses as it does broken ones."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import SampleFormat

_MAX_HEADER_BYTES = 1 << 16
_EBML_SEGMENT = b"\x18\x53\x80\x67"
# The EBML header, SeekHead, Void, Info, Tracks, Tags and Cues: anything else might be audio.
_EBML_METADATA = {
    bytes.fromhex(name) for name in ("1a45dfa3", "114d9b74", "ec", "1549a966", "1654ae6b", "1254c367", "1c53bb6b")
}


@dataclass
class NoSamples:
    """A decoder with nothing to decode."""

    sample_rate: int
    channels: int
    sample_format: SampleFormat | None = None
    frames: int | None = 0
    min_frames: int = 0
    layout: str | None = None
    tracks: int = 1
    origin: float = 0

    def pieces(self, size: int) -> Iterator[Floats]:
        return iter(())

    def close(self) -> None:
        pass


def recognise(view: FileView, container: str) -> NoSamples | None:
    if view.size > _MAX_HEADER_BYTES:
        return None
    content = view.read_at(0, view.size)
    try:
        if (container == "Ogg" and _only_header_pages(content)) or (
            container == "Matroska" and _only_metadata(content)
        ):
            return _from_codec_header(content)
    except (IndexError, struct.error):  # A field runs past the end, so the file is not well formed.
        pass
    return None


def _only_header_pages(content: bytes) -> bool:
    position, pages = 0, 0
    while content.startswith(b"OggS", position) and not any(content[position + 6 : position + 14]):
        lacing_end = position + 27 + content[position + 26]
        position, pages = lacing_end + sum(content[position + 27 : lacing_end]), pages + 1
    return position == len(content) and pages >= 2


def _only_metadata(content: bytes) -> bool:
    position = 0
    while position < len(content):
        # The leading zeros of an EBML number's first byte count the bytes that follow it.
        size_start = position + 9 - content[position].bit_length()
        name, width = content[position:size_start], 9 - content[size_start].bit_length()
        position = size_start + width
        if name in _EBML_METADATA:
            position += int.from_bytes(content[size_start:position], "big") % 2 ** (7 * width)
        elif name != _EBML_SEGMENT:
            return False
    return position == len(content)


def _from_codec_header(content: bytes) -> NoSamples | None:
    if (start := content.find(b"OpusHead")) >= 0:
        return NoSamples(48000, content[start + 9])
    if (start := content.find(b"\x01vorbis")) >= 0:
        channels, rate = struct.unpack_from("<BI", content, start + 11)
        return NoSamples(rate, channels)
    return None
