"""Decoding of compressed audio through PyAV, held to one container and a closed list of codecs."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import av
import av.error
import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import SampleFormat
from hopline_dsp.errors import AudioFileError, DamagedFileError, UnsupportedFileError

_DEMUXERS = {"FLAC": "flac", "MP3": "mp3", "Ogg": "ogg", "MP4": "mov", "WebM": "matroska"}
_LOSSY = (
    "aac",
    "ac3",
    "amrnb",
    "amrwb",
    "dca",
    "eac3",
    "mp2",
    "mp2float",
    "mp3",
    "mp3float",
    "opus",
    "speex",
    "vorbis",
)
_PCM: dict[str, SampleFormat] = {
    "pcm_u8": "u8",
    "pcm_s16le": "s16",
    "pcm_s16be": "s16",
    "pcm_s24le": "s24",
    "pcm_s24be": "s24",
    "pcm_s32le": "s32",
    "pcm_s32be": "s32",
    "pcm_f32le": "f32",
    "pcm_f32be": "f32",
    "pcm_f64le": "f64",
    "pcm_f64be": "f64",
    "pcm_mulaw": "mulaw",
    "pcm_alaw": "alaw",
}
_DECODERS = ("flac", "alac", *_LOSSY, *_PCM)

# How far timestamps and stated durations stray in a sound file, through codec delay and padding.
_SLACK_SECONDS = 0.25
_MAX_FILLED_SECONDS = 3600
# A cut spoils the last packet, and a tag after it may make one more.
_MAX_BAD_LAST_PACKETS = 2
_OGG_FIRST_PAGE = b"OggS\0\2"
_OGG_LOOK_AHEAD = 1 << 18


class FfmpegDecoder:
    """FLAC, MP3, Ogg, MP4 or WebM. Everything is converted to the rate and channels that the audio starts with."""

    def __init__(self, view: FileView, container: str, *, is_guess: bool = False) -> None:
        """With `is_guess`, FFmpeg must itself recognise the content as `container`."""
        self._view = view
        self._name = container
        try:
            self._container = av.open(
                view,
                "r",
                format=None if is_guess else _DEMUXERS[container],
                # FFmpeg checks these before it parses a header: no playlist is followed and no picture decoded.
                container_options={
                    "format_whitelist": _DEMUXERS[container],
                    "codec_whitelist": ",".join(_DECODERS),
                    "protocol_whitelist": "none",
                },
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            view.raise_pending()
            raise self._damaged("its header is broken or cut off") from error
        try:
            self._stream = self._choose_stream()
            self._start()
        except BaseException:
            self.close()
            raise

    def _choose_stream(self) -> av.AudioStream:
        streams = self._container.streams.audio
        if not streams:
            raise UnsupportedFileError(f"the {self._name} file has no audio track")
        usable = [stream for stream in streams if stream.codec_context and stream.codec_context.name in _DECODERS]
        if not usable:
            codec = streams[0].codec_context.name if streams[0].codec_context else "unknown"
            raise UnsupportedFileError(f"the {self._name} file's audio codec ({codec}) is not supported")
        return next((stream for stream in usable if stream.disposition & av.stream.Disposition.default), usable[0])

    def _start(self) -> None:
        stream, codec = self._stream, self._stream.codec_context
        self._is_ogg_vorbis = (self._name, codec.name) == ("Ogg", "vorbis")
        if codec.name == "flac":
            codec.options = {"err_detect": "crccheck+explode"}
        if stream.duration is not None and stream.time_base is not None:
            seconds = float(stream.duration * stream.time_base)
        else:
            seconds = (self._container.duration or 0) / av.time_base
        # Without a Xing header, which also sets the start time, an MP3's duration is a guess from its first bit rate.
        is_stated = self._name != "MP3" or bool(stream.start_time)

        # The first frame has the last word on the format: an HE-AAC header, for one, states half the rate.
        frames = self._decode()
        first = next(frames, None)
        if first is None and (not codec.sample_rate or not codec.format or (is_stated and seconds > _SLACK_SECONDS)):
            raise self._damaged("it has a header but no audio that can be decoded")
        self._frames = chain([] if first is None else [first], frames)
        opening = codec if first is None else first
        self._layout = opening.layout
        self.sample_rate: int = opening.sample_rate
        self.channels: int = opening.layout.nb_channels
        self.sample_format: SampleFormat | None = _PCM.get(codec.name)
        if codec.name in ("flac", "alac"):
            self.sample_format = "s16" if opening.format.bits <= 16 else "s24"
        self.frames: int | None = round(seconds * self.sample_rate) if seconds > 0 else None
        self.min_frames: int = int((seconds - _SLACK_SECONDS) * self.sample_rate) if is_stated else 0

    def pieces(self, size: int) -> Iterator[Floats]:
        pieces = self._convert(size)
        return _without_padding(pieces, self.frames) if self._is_ogg_vorbis and self.frames else pieces

    def _convert(self, size: int) -> Iterator[Floats]:
        try:
            for _, run in groupby(self._frames, lambda frame: (frame.format.name, frame.layout.name, frame.rate)):
                # Interleaved, because PyAV mishandles planar frames of eight channels or more.
                converter = av.AudioResampler("flt", self._layout, self.sample_rate)
                for frame, gap_seconds in chain(self._with_gaps(run), [(None, 0.0)]):
                    silence = round(gap_seconds * self.sample_rate)
                    for start in range(0, silence, size):
                        yield np.zeros((self.channels, min(size, silence - start)), np.float32)
                    for converted in converter.resample(frame):
                        yield converted.to_ndarray().astype(np.float32, copy=False).reshape(-1, self.channels).T
        except av.FFmpegError as error:
            raise self._damaged("its audio changes to a format that cannot be converted") from error

    def _with_gaps(self, frames: Iterator[av.AudioFrame]) -> Iterator[tuple[av.AudioFrame, float]]:
        """Pair each frame with the seconds missing before it.

        Recorders of calls skip pauses, and the demuxers skip what fails a checksum. Silence in their place keeps the
        rest in time. FLAC has no pauses, so there a gap is damage.
        """
        expected, filled = None, 0.0
        for frame in frames:
            gap = 0.0
            if frame.pts is not None and self._stream.time_base is not None:
                time = float(frame.pts * self._stream.time_base)
                gap = 0.0 if expected is None else time - expected
                expected = time + frame.samples / frame.rate
            if self._name == "FLAC" and gap * frame.rate > 0.5:
                raise self._damaged("some of its frames are missing")
            gap = gap if gap > _SLACK_SECONDS else 0.0
            filled += gap
            if filled > _MAX_FILLED_SECONDS:
                raise self._damaged(f"its timestamps skip more than {_MAX_FILLED_SECONDS} seconds")
            yield frame, gap

    def _decode(self) -> Iterator[av.AudioFrame]:
        """Every frame. Bad packets at the very end are a cut; anywhere else they are damage."""
        seconds, bad_packets = 0.0, 0
        for packet in chain(self._packets(), [None]):
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                frames = []
                bad_packets += not self._is_mp3_join(packet)
            if bad_packets > _MAX_BAD_LAST_PACKETS or (bad_packets and frames and packet is not None):
                raise self._damaged(f"its audio cannot be decoded after {seconds:.2f} seconds")
            for frame in frames:
                if frame.samples and frame.rate:
                    seconds += frame.samples / frame.rate
                    yield frame
        if bad_packets and not seconds:
            raise self._damaged("it has a header but no audio that can be decoded")

    def _is_mp3_join(self, packet: "av.Packet[Any] | None") -> bool:
        """Whether a bad packet is only the tags between MP3 files joined end to end."""
        return self._name == "MP3" and packet is not None and bytes(packet).startswith((b"ID3", b"TAG", b"APETAGEX"))

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """The audio track's packets, with checks for what the demuxers pass over in silence."""
        position = 0
        try:
            for packet in self._container.demux(self._stream):
                if not packet.size:  # It would tell the decoder that the stream is over.
                    continue
                if self._name == "FLAC" and not position and packet.pts and bytes(packet)[4:5] == b"\0":
                    # Frame number 0 with a later time: the parser has merged it with the damage that follows.
                    raise self._damaged("some of its frames are missing")
                position = packet.pos or position
                # FFmpeg miscounts the padding of a Vorbis file that fits one page, and would drop real audio with it.
                has_padding = self._is_ogg_vorbis and packet.has_sidedata("skip_samples")
                yield av.Packet(bytes(packet)) if has_padding else packet
        except (av.error.PatchWelcomeError, IndexError) as error:
            # PyAV raises IndexError on meeting a stream that was not there at the start.
            raise self._mixed_chain() from error
        except av.FFmpegError as error:
            self._view.raise_pending()
            if self._view.tell() < self._view.size:
                raise self._damaged("its structure is broken") from error
        self._view.raise_pending()
        if self._name == "Ogg" and position and _OGG_FIRST_PAGE in self._view.read_at(position, _OGG_LOOK_AHEAD):
            raise self._mixed_chain()

    def _mixed_chain(self) -> AudioFileError:
        return UnsupportedFileError(f"the {self._name} file chains streams of different formats")

    def close(self) -> None:
        self._container.close()

    def _damaged(self, cause: str) -> AudioFileError:
        return DamagedFileError(f"the {self._name} file is damaged: {cause}")


def _without_padding(pieces: Iterator[Floats], length: int) -> Iterator[Floats]:
    """Cut the last piece at `length`. If more audio follows that point, the length was wrong and nothing is cut."""
    beyond: list[Floats] = []
    for piece in pieces:
        yield from beyond
        kept, *beyond = np.split(piece, [length], axis=1) if 0 <= length < piece.shape[1] else [piece]
        length -= piece.shape[1]
        yield kept
