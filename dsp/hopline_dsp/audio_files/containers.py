"""Chooses a file's decoder by its content, from a closed list of containers.

The libraries are imported on first use, as they would add tens of megabytes to a server that only streams.
"""

from collections.abc import Iterator
from typing import Protocol

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files import no_samples, wav_header
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import SampleFormat
from hopline_dsp.errors import DamagedFileError, UnsupportedFileError

_LISTED = "WAV, RF64, AIFF, AU, FLAC, MP3, Ogg, Opus, M4A, MP4, WebM or Matroska"
_MAX_LEADING_TAGS = 16
_ID3V1_BYTES = 128
_SOX_AIFF_PLACEHOLDER = 0x7F000000


class Decoder(Protocol):
    sample_rate: int
    channels: int
    sample_format: SampleFormat | None
    frames: int | None  # an estimate
    min_frames: int  # what the header promises, less any doubt

    def pieces(self, size: int) -> Iterator[Floats]:
        """The audio as [channels, n], with n no more than `size` or than one frame of the codec."""

    def close(self) -> None: ...


def open_decoder(view: FileView) -> Decoder:
    if view.size == 0:
        raise DamagedFileError("the file is empty (0 bytes)")
    content = view.part(_skip_id3_tags(view))
    head = content.read_at(0, 12)
    magic, kind = head[:4], head[8:]

    if magic in (b"RIFF", b"RIFX", b"RF64", b"BW64") and kind == b"WAVE":
        samples = wav_header.find_samples(content)
        if samples.is_mpeg:
            return _compressed(samples.view, "MP3")
        return _uncompressed(samples.view, "WAV", samples.unused_top_bits)
    if magic == b"FORM" and kind in (b"AIFF", b"AIFC"):
        if _SOX_AIFF_PLACEHOLDER <= int.from_bytes(head[4:8], "big") < content.size - 4096:
            raise DamagedFileError("the AIFF file holds more audio than its header can count; use WAV past 2 GB")
        return _uncompressed(content, "AIFF")
    if magic in (b".snd", b"dns."):
        return _uncompressed(content, "AU")
    if magic == b"fLaC":
        return _compressed(content, "FLAC")
    if magic == b"OggS":
        return _compressed(content, "Ogg")
    if magic == b"\x1a\x45\xdf\xa3":
        return _compressed(content, "WebM")
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        return _compressed(content, "MP4")

    # MP3 has no signature, and a capture of a broadcast even starts in mid-frame.
    try:
        return _compressed(_without_ape_tag(content), "MP3", is_guess=True)
    except DamagedFileError as error:
        if content.size < view.size and content.size < 1024:
            raise DamagedFileError("the file has an ID3 tag but no audio after it") from error
        raise UnsupportedFileError(f"the file is not {_LISTED}") from error


def _skip_id3_tags(view: FileView) -> int:
    position = 0
    for _ in range(_MAX_LEADING_TAGS):
        head = view.read_at(position, 10)
        if len(head) < 10 or not head.startswith(b"ID3"):
            break
        size = sum((byte & 0x7F) << shift for byte, shift in zip(head[6:], (21, 14, 7, 0), strict=True))
        has_footer = head[5] & 0x10
        position += 10 + size + (10 if has_footer else 0)
    return position


def _without_ape_tag(view: FileView) -> FileView:
    """FFmpeg would try to decode the tag, cover picture and all, as MP3 frames."""
    for end in (view.size, view.size - _ID3V1_BYTES):
        footer = view.read_at(max(end - 32, 0), 32)
        if len(footer) == 32 and footer.startswith(b"APETAGEX"):
            has_header = footer[23] & 0x80
            return view.part(0, end - int.from_bytes(footer[12:16], "little") - (32 if has_header else 0))
    return view


def _uncompressed(view: FileView, container: str, unused_top_bits: int = 0) -> Decoder:
    from hopline_dsp.audio_files.sndfile_io import SndfileDecoder

    return SndfileDecoder(view, container, unused_top_bits)


def _compressed(view: FileView, container: str, *, is_guess: bool = False) -> Decoder:
    from hopline_dsp.audio_files.ffmpeg_decoder import FfmpegDecoder

    try:
        return FfmpegDecoder(view, container, is_guess=is_guess)
    except DamagedFileError:
        if (empty := no_samples.recognise(view, container)) is None:
            raise
        return empty
