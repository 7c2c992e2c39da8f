"""Everything in a recording besides its samples: what there is, how it is copied, and what a result lacks of it."""

import base64
import re
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Disposition, Stream

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.file_warnings import Warnings
from hopline_dsp.audio_files.formats import OutputFormat
from hopline_dsp.audio_files.read import wav_header
from hopline_dsp.audio_files.read.containers import between_tags
from hopline_dsp.audio_files.read.demuxer import Demuxer, Packet, codec_name, delay, is_cover
from hopline_dsp.audio_files.write.encoding import BY_LIBSNDFILE, Encoding, SoundEncoder, can_hold, choose_encoding
from hopline_dsp.audio_files.write.muxer import Wrapping
from hopline_dsp.errors import DamagedFileError

# Tags about the old encoding, which would be untrue of the new one.
_OF_THE_ENCODING = re.compile(
    r"encoder|software|encoder_options|encoding params|itunsmpb|itunnorm"
    r"|major_brand|minor_version|compatible_brands|vendor_id"
    r"|(duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?|wmfsdk\w+|isvbr|deviceconformancetemplate",
    re.IGNORECASE,
)
_NOT_MISSED = ("creation_time", "handler_name")
_KINDS = {"video": "picture", "subtitle": "subtitle track", "attachment": "attachment"}
_MOST_TAGS_NAMED = 8
_FRONT_COVER = 3
_MAX_COPIED_STREAMS = 200


@dataclass
class Summary:
    """What can be compared between a recording and its result."""

    tags: dict[str, str] = field(default_factory=dict)
    chapters: int = 0
    covers: int = 0
    languages: int = 0
    track_titles: int = 0


def tags_of(demuxer: Demuxer) -> dict[str, str]:
    """Ogg keeps a file's tags with its stream."""
    in_stream = (
        demuxer.file.streams.audio[0].metadata if demuxer.container == "Ogg" and demuxer.file.streams.audio else {}
    )
    return _lasting(demuxer.file.metadata | in_stream)


def _lasting(tags: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if value and not _OF_THE_ENCODING.fullmatch(key)}


def summarise(demuxer: Demuxer, tracks: list[Stream]) -> Summary:
    """`tracks` are the streams whose own tags count."""
    return Summary(
        tags_of(demuxer),
        len(demuxer.file.chapters()),
        sum(map(is_cover, demuxer.file.streams.video)),
        sum(stream.metadata.get("language", "und") != "und" for stream in tracks),
        sum("title" in stream.metadata or "name" in stream.metadata for stream in tracks),
    )


def report_missing(before: Summary, result: FileView, spec: OutputFormat, warnings: Warnings) -> None:
    """Muxers drop what they cannot hold without a word, so the result is read back."""
    if before == Summary():
        return
    after = Summary()
    with suppress(DamagedFileError), closing(Demuxer(result, spec.container)) as demuxer:
        after = summarise(demuxer, list(demuxer.file.streams))
    # A container may have its own name for a tag, or its own way of writing the value.
    known = {*map(str.casefold, after.tags), *_NOT_MISSED}
    lost = [
        key for key, value in before.tags.items() if key.casefold() not in known and value not in after.tags.values()
    ]
    names = ", ".join(ascii(key[:24]) for key in lost[:_MOST_TAGS_NAMED]) + " and more" * (len(lost) > _MOST_TAGS_NAMED)
    for is_lost, what in (
        (bool(lost), f"the tag{'s' * (len(lost) > 1)} {names}"),
        (after.chapters < before.chapters, "the chapters"),
        (after.covers < before.covers, "the cover art"),
        (after.languages < before.languages, "a track's language"),
        (after.track_titles < before.track_titles, "a track's title"),
    ):
        if is_lost:
            warnings.add("left_out", f"left out, as {spec.name} cannot hold it: {what}")


class Contents:
    """The part of a recording that is copied to a result in the format `spec`."""

    def __init__(self, demuxer: Demuxer, spec: OutputFormat, origin: float, warnings: Warnings) -> None:
        self._demuxer, self._spec, self._origin, self._warnings = demuxer, spec, origin, warnings
        self._outputs: dict[int, Stream] = {}
        self._cover_packets: list[Packet[Any]] = []
        streams = [stream for stream in demuxer.file.streams if stream.type != "audio"]
        self._covers = [stream for stream in streams if is_cover(stream)]
        self.copied: list[Stream] = []
        lost = []
        for stream in streams:
            if stream.disposition & Disposition.timed_thumbnails:
                lost.append("the chapters' pictures")
            elif is_cover(stream) or self._is_written_anyway(stream):
                continue
            elif spec.holds_tracks | spec.holds_video and self._can_copy(stream):
                self.copied.append(stream)
            else:
                lost.append(
                    f"the {_KINDS.get(stream.type, 'data track')} ({codec_name(stream)}, stream {stream.index})"
                )
        if lost:
            more = f" and {len(lost) - _MOST_TAGS_NAMED} more" * (len(lost) > _MOST_TAGS_NAMED)
            warnings.add(
                "left_out", f"left out, as {spec.name} cannot hold it: {', '.join(lost[:_MOST_TAGS_NAMED])}{more}"
            )
        self.has_picture = any(stream.type == "video" for stream in self.copied)
        demuxer.skip_all_but(self.copied + self._covers)
        self._packets = demuxer.packets()

    def _is_written_anyway(self, stream: Stream) -> bool:
        """MP4 has chapters and timecodes as tracks, which its muxer makes again."""
        is_chapters = codec_name(stream) == "bin_data" or stream.name == "bin_data"
        has_source = "timecode" in stream.metadata or (is_chapters and bool(self._demuxer.file.chapters()))
        return self._demuxer.container == "MP4" and stream.type == "data" and has_source

    def _can_copy(self, stream: Stream) -> bool:
        if stream.type == "video" and not (self._spec.holds_video or is_cover(stream)):
            return False
        # Other muxers accept such a stream, and write one that nothing can read.
        only = {"data": "mpegts", "attachment": "matroska"}.get(stream.type, self._spec.muxer)
        if only != self._spec.muxer or len(self.copied) >= _MAX_COPIED_STREAMS:
            return False
        if self._spec.muxer == "mpegts" and self._demuxer.container != "MPEG-TS":
            return codec_name(stream) in ("h264", "hevc", "mpeg2video")

        def add_streams(container: OutputContainer) -> None:
            if self._spec.codec not in BY_LIBSNDFILE:
                SoundEncoder(container, choose_encoding(self._spec, Encoding(48000, 1, "s16")))
            self._add_copy(container, stream)

        return can_hold(self._spec, add_streams)

    def add_stream(self, container: OutputContainer, stream: Stream) -> None:
        self._outputs[stream.index] = self._add_copy(container, stream)

    def _add_copy(self, container: OutputContainer, stream: Stream) -> Stream:
        copy: Stream = container.add_stream_from_template(stream, opaque=True)
        self.label(copy, stream)
        if isinstance(stream, av.VideoStream) and isinstance(copy, av.VideoStream):
            if stream.sample_aspect_ratio:
                copy.codec_context.sample_aspect_ratio = stream.sample_aspect_ratio
            if self._spec.container == self._demuxer.container in ("MP4", "AVI") and not is_cover(stream):
                with suppress(ValueError):  # not four letters
                    copy.codec_context.codec_tag = stream.codec_context.codec_tag
            elif self._spec.container == "MP4" and codec_name(stream) == "hevc":
                copy.codec_context.codec_tag = "hvc1"  # the only one that Apple's players take
            if self._spec.container == "AVI" and stream.guessed_rate:
                copy.time_base = 1 / stream.guessed_rate
        return copy

    def label(self, new: Stream, old: Stream) -> None:
        new.disposition = old.disposition
        if self._demuxer.container != "Ogg":
            tags = _lasting(old.metadata) if old.type == "audio" else dict(old.metadata)
            new.metadata.update({"title": tags.pop("name")} | tags if "name" in tags else tags)

    def wrapping(self, rate_ratio: float) -> Wrapping:
        """The tags as they are, where the container stays, since FFmpeg knows only the common ones."""
        view, container = self._demuxer.view, self._demuxer.container
        start, end = between_tags(view)
        if container in ("WAV", "AIFF"):
            is_copied = container == self._spec.container and view.read_at(start, 4) != b"RIFX"
            if not (is_copied and rate_ratio == 1) and wav_header.has_loops_or_markers(view.part(start)):
                self._warnings.add("left_out", "left out, as the rate or the format changes: the loops and markers")
            return Wrapping(after=wav_header.metadata_chunks(view.part(start), rate_ratio) if is_copied else b"")
        if container != self._spec.container:
            return Wrapping()
        if container in ("MP3", "AAC") and start + view.size - end <= wav_header.MAX_METADATA_BYTES:
            return Wrapping(view.read_at(0, start), view.read_at(end, view.size - end))
        if container != "MP4":
            return Wrapping()
        # A phone's tags have reverse-domain names, which need another kind of tag list. That one has no cover art.
        from_phone = not self._covers and any(key.startswith("com.") for key in self._demuxer.file.metadata)
        index_first = view.read_at(int.from_bytes(view.read_at(0, 4), "big") + 4, 4) == b"moov"
        return Wrapping(movflags="+use_metadata_tags" * from_phone + "+faststart" * index_first)

    def add_tags(self, container: OutputContainer) -> None:
        """Add the tags, chapters and cover art, after the streams."""
        container.metadata.update(tags_of(self._demuxer))
        if self._spec.muxer in ("aiff", "adts"):
            container.container_options["write_id3v2"] = "1"
        chapters = self._demuxer.file.chapters()
        for chapter in chapters:
            shift = round(self._origin / (chapter["time_base"] or Fraction(1)))
            chapter["start"], chapter["end"] = max(chapter["start"] - shift, 0), max(chapter["end"] - shift, 0)
        container.set_chapters(chapters)
        # A demuxer hands out the covers before anything else.
        for packet in islice(self._packets, len(self._covers)):
            self._add_cover(container, packet)

    def _add_cover(self, container: OutputContainer, packet: "Packet[Any]") -> None:
        stream, data = packet.stream, bytes(packet)
        kind = codec_name(stream).replace("mjpeg", "jpeg")
        if self._spec.container == "Ogg":
            # A FLAC picture block, with no description and no stated size.
            media_type = f"image/{kind}".encode()
            block = struct.pack(f">II{len(media_type)}s20xI", _FRONT_COVER, len(media_type), media_type, len(data))
            container.metadata.setdefault("METADATA_BLOCK_PICTURE", base64.b64encode(block + data).decode())
        elif self._spec.muxer == "matroska":
            name = stream.metadata.get("filename", f"cover.{kind.replace('jpeg', 'jpg')}")
            container.add_attachment(name.encode(errors="replace").decode(), f"image/{kind}", data)
        elif self._spec.muxer in ("mp3", "flac", "mp4") and self._can_copy(stream):
            packet.stream = self._add_copy(container, stream)
            packet.pts = packet.dts = 0
            self._cover_packets.append(packet)

    def packets(self) -> Iterator["Packet[Any]"]:
        yield from self._cover_packets
        latest: dict[int, int] = {}
        for packet in self._packets if self._outputs else ():
            if (output := self._outputs.get(index := packet.stream_index)) is None:
                continue
            if self._origin:
                delay(packet, -self._origin)
            if packet.dts is not None:
                # Muxers refuse a packet that is out of order, and some recorders write them.
                if index in latest and packet.dts <= latest[index] and output.type == "video":
                    packet.dts = latest[index] + 1
                latest[index] = packet.dts = max(packet.dts, latest.get(index, packet.dts))
                packet.pts = packet.dts if packet.pts is None else max(packet.pts, packet.dts)
            packet.stream = output
            yield packet
