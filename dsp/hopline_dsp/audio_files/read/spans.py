"""One track of one container as decoded frames, with silence in place of those that are spoilt or not sent."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, Protocol

import av

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import check_track
from hopline_dsp.audio_files.read import mpeg_frames
from hopline_dsp.audio_files.read.containers import missing_bytes
from hopline_dsp.audio_files.read.demuxer import Demuxer, Packet, codec_name, is_decodable, seconds
from hopline_dsp.audio_files.read.timeline import Span, place
from hopline_dsp.errors import UnsupportedFileError

# How far a stated duration strays in a sound file, through codec delay and padding.
SLACK_SECONDS = 0.25
_STATES_DURATION = ("FLAC", "WavPack", "MP4", "Matroska", "FLV")
_CHECKSUMS = {"err_detect": "crccheck+explode"}
_CHECKED_CODECS = ("flac", "wavpack", "ac3", "eac3")
# Bytes in an AMR frame of each type. The last is comfort noise, and any type beyond it is one byte of no data.
_AMR_FRAME_BYTES = {
    "amr_nb": (13, 14, 16, 18, 20, 21, 27, 32, 6),
    "amr_wb": (18, 24, 33, 37, 41, 47, 51, 59, 61, 6),
}
_AMR_FRAME_SECONDS = 0.02
# More bytes than this between two packets are not the container's own.
_MOST_FRAMING_BYTES = {"Ogg": 600, "Matroska": 128, "FLV": 128, "WMA": 1024}
_LONGEST_LATE_START_SECONDS = 3600
# Cues, Tags or SeekHead. After the last packet, they show a file to be whole even if its stated duration is wrong.
_MATROSKA_TRAILER = re.compile(rb"\x1c\x53\xbb\x6b|\x12\x54\xc3\x67|\x11\x4d\x9b\x74")


class Track(Protocol):
    codec: av.AudioCodecContext
    tracks: int  # audio tracks in the file
    seconds: float  # an estimate, or 0
    is_stated: bool  # whether `seconds` is the header's word, and not a guess
    delay: int  # samples at the start that are not audio
    length: int | None  # samples after those, if what follows them is padding
    origin: float  # the time in the container of the first sample, once a span has been read
    missing_seconds: float | None  # after the last span: what a cut took, None if unknown, and 0 if there was none

    def spans(self) -> Iterator[Span]: ...

    def close(self) -> None: ...


def choose_stream(demuxer: Demuxer, number: int | None) -> av.AudioStream:
    """Audio track `number`, counted from 1, or else the default one."""
    streams = demuxer.file.streams.audio
    if not streams:
        raise UnsupportedFileError(f"the {demuxer.container} file has no audio track")
    check_track(number, len(streams))
    wanted = streams if number is None else [streams[number - 1]]
    if not (usable := [stream for stream in wanted if is_decodable(stream)]):
        raise UnsupportedFileError(
            f"the {demuxer.container} file's audio codec ({codec_name(wanted[0])}) is not supported"
        )
    return next((stream for stream in usable if stream.disposition & av.stream.Disposition.default), usable[0])


def _decode(codec: av.AudioCodecContext, packet: "Packet[Any] | None") -> list[av.AudioFrame] | None:
    try:
        return [frame for frame in codec.decode(packet) if frame.samples and frame.rate]
    except av.FFmpegError:
        return None


class MpegTrack:
    """MP3 or raw AAC."""

    origin, tracks = 0.0, 1

    def __init__(self, view: FileView) -> None:
        gapless = mpeg_frames.gapless(view)
        self._view = view.part(gapless.size)
        first = next(mpeg_frames.split(self._view), None)
        head = first if isinstance(first, bytes) else view.read_at(0, 6)
        header = mpeg_frames.parse(head)
        self._name = header.codec if header else "mp3"
        self.codec: av.AudioCodecContext = av.CodecContext.create(av.Codec(self._name).name, "r")  # type: ignore[assignment]
        self.delay, self.length = gapless.delay, gapless.samples
        self.is_stated = bool(gapless.samples)
        self.seconds = 0.0
        self.missing_seconds: float | None = 0.0
        if header and self._name != "aac":
            self.codec.sample_rate = rate = mpeg_frames.mp3_rate(head)
            self.codec.layout = "mono" if head[3] >> 6 == 3 else "stereo"
            self.seconds = (gapless.samples or self._view.size / header.size * mpeg_frames.samples(head)) / rate

    def spans(self) -> Iterator[Span]:
        frame_seconds, lost, total, is_whole = 0.0, 0, 0.0, True
        for data in mpeg_frames.split(self._view):
            if isinstance(data, int):
                lost += data
                continue
            header = mpeg_frames.parse(data)
            is_whole = header is not None and len(data) == header.size
            if (frames := _decode(self.codec, av.Packet(data))) is None:
                lost += is_whole
            for frame in frames or ():
                frame_seconds = frame.samples / frame.rate
                if lost:
                    yield Span(lost * frame_seconds, is_damage=True)
                total, lost = total + (lost + 1) * frame_seconds, 0
                yield Span(frame_seconds, frame=frame)
        if lost:
            yield Span(lost * frame_seconds, is_damage=True)
        missing = self.seconds + self.delay / (self.codec.sample_rate or 1) - total - lost * frame_seconds
        self.missing_seconds = missing if self.is_stated and missing > frame_seconds else 0.0 if is_whole else None

    def close(self) -> None:
        pass


class ContainedTrack:
    """A track of anything that FFmpeg demuxes."""

    delay = 0

    def __init__(self, demuxer: Demuxer, number: int | None) -> None:
        self._demuxer, self._container = demuxer, demuxer.container
        self._stream = stream = choose_stream(demuxer, number)
        self._name, self._tick = codec_name(stream), seconds(stream, 1) or 1e-3
        self.codec, self.tracks = stream.codec_context, len(demuxer.file.streams.audio)
        if self._name in _CHECKED_CODECS:
            self.codec.options = dict(_CHECKSUMS)
        demuxer.skip_all_but([stream])

        whole = (demuxer.file.duration or 0) / av.time_base
        self.seconds = whole if stream.duration is None else seconds(stream, stream.duration)
        self.is_stated = self._container not in ("AMR", "MPEG-TS")
        is_ogg_vorbis = (self._container, self._name) == ("Ogg", "vorbis")
        self.length = stream.duration if is_ogg_vorbis else None
        self._has_unread_end = self._ends_whole = False
        self.origin = 0.0
        self.missing_seconds: float | None = 0.0

    def spans(self) -> Iterator[Span]:
        spans = self._decoded()
        if (first := next(spans, None)) is None:
            return
        origin = self._origin()
        self.origin = (first.time or 0.0) if origin is None else origin
        tick = self._tick
        # Most containers count milliseconds, or once held what did. WMA's timestamps are those of larger packets.
        tolerance = {"FLAC": tick / 2, "WMA": 0.1}.get(self._container, max(0.0015, tick * 1.5))
        yield from place(chain([first], spans), origin, tick, tolerance, trim=bool(self._demuxer.pictures))

    def _origin(self) -> float | None:
        """The time at which the recording starts, if that is not simply with this track's first sample."""
        start = self._demuxer.start_seconds
        if self._demuxer.pictures:
            return max(start, 0)
        earliest, latest = {
            "MP4": (0.05, _LONGEST_LATE_START_SECONDS),
            "Matroska": (0.05, _LONGEST_LATE_START_SECONDS),
            "FLAC": (0, SLACK_SECONDS),
        }.get(self._container, (0, 0))
        if earliest < start < latest:
            return 0
        return max(start, 0) if self.tracks > 1 else None

    def _decoded(self) -> Iterator[Span]:
        frame_seconds, total = 0.0, 0.0
        spoilt: Span | None = None  # held back, since at the very end it is a cut
        is_short = False
        for packet, after_loss in chain(self._packets(), [(None, False)]):
            if packet is not None and spoilt is not None:
                yield spoilt
                spoilt = None
            time = None if packet is None or packet.pts is None else packet.pts * self._tick
            if packet is not None and self._is_pause(packet):
                yield Span(_AMR_FRAME_SECONDS, time)
                continue
            frames = _decode(self.codec, packet)
            if packet is not None:
                is_short = packet.is_corrupt
                if (frames is None or (not frames and self._name == "alac")) and not packet.is_discard:
                    stated = (packet.duration or 0) * self._tick
                    length = stated if stated and abs(stated - frame_seconds) > 0.001 else frame_seconds
                    spoilt = Span(length, time, is_damage=True, after_loss=after_loss)
            for index, frame in enumerate(frames or ()):
                frame_seconds = frame.samples / frame.rate
                total += frame_seconds
                time = None if frame.pts is None or index else frame.pts * self._tick
                yield Span(frame_seconds, time, frame, after_loss=after_loss or spoilt is not None)
        yield from self._ending(spoilt, is_short, total)

    def _ending(self, spoilt: Span | None, is_short: bool, decoded_seconds: float) -> Iterator[Span]:
        view = self._demuxer.view
        missing = self.seconds - self._demuxer.end_seconds if self._container in _STATES_DURATION else 0.0
        if self._ends_whole or missing <= (0.001 if self._container in ("FLAC", "WavPack") else SLACK_SECONDS):
            missing = 0.0
        if missing and self._has_unread_end:
            yield Span(missing, is_damage=True)
        elif missing:
            self.missing_seconds = missing + (spoilt.seconds if spoilt else 0)
            return
        elif (lacking := missing_bytes(view, self._container)) != 0:
            self.missing_seconds = lacking and lacking * decoded_seconds / view.size
            return
        elif is_short and self._container in ("MP4", "AMR", "GSM", "FLV"):
            self.missing_seconds = None
            return
        if spoilt is not None:
            yield spoilt

    def _packets(self) -> Iterator[tuple["Packet[Any]", bool]]:
        """The track's packets, each with whether the demuxer may have passed over damage on its way there."""
        most_framing = _MOST_FRAMING_BYTES.get(self._container)
        always = self._container in ("FLAC", "MPEG-TS")  # These have no pauses.
        position, reached, largest, after_loss = None, 0, 0, False
        for packet in self._demuxer.packets():
            if packet.pos is not None and packet.pos != position:
                if position is not None and most_framing is not None:
                    after_loss = after_loss or packet.pos - reached > most_framing
                position = reached = packet.pos
            reached, largest = reached + packet.size, max(largest, packet.size)
            if packet.stream_index == self._stream.index:
                if after_loss and self._container == "Ogg":
                    packet.pts = None  # FFmpeg dates it as if no page were missing.
                for part in self._prepared(packet):
                    yield part, always or after_loss
                after_loss = False
        view = self._demuxer.view
        self._has_unread_end = self._container != "MP4" and view.size - reached > 2 * largest + 1024
        self._ends_whole = self._container == "Matroska" and bool(_MATROSKA_TRAILER.search(view.read_at(reached, 256)))

    def _prepared(self, packet: "Packet[Any]") -> Iterator["Packet[Any]"]:
        if sizes := _AMR_FRAME_BYTES.get(self._name):
            # One at a time, as FFmpeg gives up on the rest of a packet at the first pause.
            data, pts = bytes(packet), packet.pts
            while data:
                size = sizes[kind] if (kind := data[0] >> 3 & 15) < len(sizes) else 1
                part: Packet[Any] = av.Packet(data[:size])
                part.pts, part.is_corrupt, data, pts = pts, len(data) < size, data[size:], None
                yield part
        elif self.length is not None and packet.has_sidedata("skip_samples"):
            # FFmpeg miscounts the padding of a Vorbis file that fits one page, and would drop real audio with it.
            yield av.Packet(bytes(packet))
        else:
            yield packet

    def _is_pause(self, packet: "Packet[Any]") -> bool:
        sizes = _AMR_FRAME_BYTES.get(self._name)
        return sizes is not None and bytes(packet)[0] >> 3 & 15 in (len(sizes) - 1, 14, 15)

    def close(self) -> None:
        self._demuxer.close()
