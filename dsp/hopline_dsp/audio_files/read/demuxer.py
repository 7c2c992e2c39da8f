"""A container's streams and packets, through PyAV, held to one demuxer and a closed list of codecs."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import av
from av.stream import Discard, Disposition, Stream

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import PCM_CODECS
from hopline_dsp.audio_files.read.containers import DEMUXERS
from hopline_dsp.errors import AudioFileError, DamagedFileError

Packet = av.Packet

AUDIO_DECODERS = (
    *PCM_CODECS,
    *("flac", "alac", "wavpack", "wmalossless"),
    *("mp2", "mp2float", "mp3", "mp3float", "aac", "aac_latm", "vorbis", "opus", "ac3", "eac3", "dca"),
    *("wmav1", "wmav2", "wmapro", "wmavoice", "speex", "nellymoser", "amrnb", "amrwb", "gsm", "gsm_ms"),
    *("g722", "g726", "g726le", "adpcm_ima_wav", "adpcm_ima_qt", "adpcm_ms", "adpcm_swf"),
)
# To copy a picture, FFmpeg decodes its first frames for what the container omits: its size, colours and frame order.
_PICTURE_DECODERS = (
    "h264",
    "hevc",
    "vp8",
    "vp9",
    "libdav1d",
    "mpeg4",
    "mpeg2video",
    "mpeg1video",
    "flv",
    "mjpeg",
    "png",
)
_MAX_PIXELS = 8192 * 8192
_JUMP_SECONDS = 1
_LONGEST_BROADCAST_GAP_SECONDS = 3600


class Demuxer:
    def __init__(self, view: FileView, container: str, *, for_copying: bool = False) -> None:
        self.view, self.container = view.part(0), container
        decoders = AUDIO_DECODERS + (_PICTURE_DECODERS if for_copying else ())
        try:
            self.file = av.open(
                self.view,
                "r",
                format=DEMUXERS[container],
                options={"max_pixels": str(_MAX_PIXELS)},
                container_options={"codec_whitelist": ",".join(decoders), "protocol_whitelist": "none"}
                | ({"fflags": "+genpts"} if for_copying and container == "AVI" else {}),
                metadata_errors="surrogateescape",
            )
        except av.FFmpegError as error:
            self.view.raise_pending()
            raise self.damaged("its header is broken or cut off") from error
        self.pictures = [stream for stream in self.file.streams.video if not is_cover(stream)]
        self.end_seconds = 0.0  # how far the packets so far reach

    def close(self) -> None:
        self.file.close()

    def damaged(self, cause: str) -> AudioFileError:
        return DamagedFileError(f"the {self.container} file is damaged: {cause}")

    @property
    def start_seconds(self) -> float:
        """When the first picture or sound is due."""
        streams = (*self.pictures, *self.file.streams.audio)
        return min(
            (seconds(stream, stream.start_time) for stream in streams if stream.start_time is not None), default=0
        )

    def skip_all_but(self, wanted: list[Stream]) -> None:
        """Save reading the others, where an index allows it."""
        if self.container == "MP4":
            for stream in self.file.streams:
                if stream not in wanted:
                    stream.discard = Discard.all

    def packets(self) -> Iterator["Packet[Any]"]:
        """The packets of all streams. Where the clock starts again, as in joined files, their times carry on."""
        clocked = {stream.index for stream in (*self.pictures, *self.file.streams.audio)}
        start, shifts, restarts, latest = self.start_seconds, [0.0], Counter[int](), dict[int, float]()
        ticks = [seconds(stream, 1) for stream in self.file.streams]
        for packet in self._read():
            index, stamp = packet.stream_index, packet.pts if packet.dts is None else packet.dts
            if stamp is not None:
                time = stamp * ticks[index]
                if index in clocked and self._is_restart(latest.get(index, time), time, start):
                    restarts[index] += 1
                    if restarts[index] == len(shifts):
                        shifts.append(self.end_seconds - time)
                latest[index] = time
                if shift := shifts[restarts[index] if index in clocked else -1]:
                    delay(packet, shift)
                self.end_seconds = max(self.end_seconds, time + shift + (packet.duration or 0) * ticks[index])
            yield packet

    def _is_restart(self, before: float, now: float, start: float) -> bool:
        if self.container == "MPEG-TS":
            return not -_JUMP_SECONDS < now - before < _LONGEST_BROADCAST_GAP_SECONDS
        return now < before - _JUMP_SECONDS and now < start + _JUMP_SECONDS

    def _read(self) -> Iterator["Packet[Any]"]:
        try:
            # An empty packet would tell a decoder that the stream is over.
            yield from (packet for packet in self.file.demux() if packet.size)
        except IndexError:  # PyAV's answer, after the last packet, to a stream that was not there at the start
            pass
        except av.FFmpegError as error:
            self.view.raise_pending()
            if self.view.tell() < self.view.size:
                raise self.damaged(f"its structure is broken after {self.end_seconds:.3f} s") from error
        self.view.raise_pending()


def is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def is_decodable(stream: Stream) -> bool:
    return stream.codec_context is not None and stream.codec_context.name in AUDIO_DECODERS


def codec_name(stream: Stream) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"


def seconds(stream: Stream, ticks: int) -> float:
    base = stream.time_base
    return ticks * base.numerator / base.denominator if base else 0.0


def delay(packet: "Packet[Any]", by_seconds: float) -> None:
    ticks = math.floor(by_seconds / packet.time_base + 0.5)
    if packet.pts is not None:
        packet.pts += ticks
    if packet.dts is not None:
        packet.dts += ticks
