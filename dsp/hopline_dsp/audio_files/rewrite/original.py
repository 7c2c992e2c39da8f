"""Keeps a track's codec, bitrate and channel labels in its result, and says where it cannot."""

from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import av

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.file_warnings import Warnings
from hopline_dsp.audio_files.formats import PCM_CODECS, OutputFormat
from hopline_dsp.audio_files.read.demuxer import Demuxer, codec_name, seconds
from hopline_dsp.audio_files.read.reading import Decoder
from hopline_dsp.audio_files.write.encoding import Encoding, choose_encoding

_WRITTEN_AGAIN = (
    *("flac", "alac", "wavpack", "mp2", "mp3", "aac", "vorbis", "opus", "ac3", "eac3", "wmav1", "wmav2", "nellymoser"),
    *("gsm", "gsm_ms", "adpcm_g722", "adpcm_g726", "adpcm_ima_wav", "adpcm_ima_qt", "adpcm_ms", "adpcm_swf"),
)
_PACKETS_FOR_BIT_RATE = 100_000


@dataclass(frozen=True)
class Original:
    """One audio track of the input. `stream` is None if only libsndfile can read the file."""

    view: FileView
    container: str
    format: str | None
    stream: av.AudioStream | None
    decoder: Decoder

    def encoding_in(
        self, spec: OutputFormat, rate: int, bit_rate: int | None, has_picture: bool, warnings: Warnings
    ) -> Encoding:
        """`bit_rate` is the one that was asked for."""
        codec, layout = codec_name(self.stream).removesuffix("_latm") if self.stream else "", self._layout()
        wanted = Encoding(rate, self.decoder.channels, self.decoder.sample_format or "s16", layout, bit_rate=bit_rate)
        is_same = self.format == spec.name or (self.format, spec.name) == ("opus", "ogg")
        is_related = self.container == spec.container and spec.holds_tracks and codec not in PCM_CODECS
        can_write = codec in _WRITTEN_AGAIN or PCM_CODECS.get(codec) == wanted.sample_format
        if self.stream and can_write and (is_same or is_related or spec.muxer == "matroska" or codec == spec.codec):
            kept = replace(wanted, codec=codec)
            if kept.takes_bit_rate:
                wanted = replace(kept, bit_rate=bit_rate or self._bit_rate(self.stream))
            elif not (bit_rate and replace(wanted, codec=spec.codec).takes_bit_rate):
                wanted = kept

        encoding = choose_encoding(spec, wanted, in_time=has_picture or is_same)
        is_still_pcm = encoding.codec in PCM_CODECS and self.decoder.sample_format is not None
        if bit_rate:
            _check_bit_rate(encoding, bit_rate, warnings)
        elif is_same and codec and encoding.codec != codec and not is_still_pcm:
            warnings.add("converted", f"this {codec} audio cannot be written again, so the result is {encoding.codec}")
        if encoding.channels > 2 and layout and not _keeps_labels(spec, encoding, layout):
            warnings.add("left_out", f"left out, as {encoding.codec} in {spec.name} cannot hold it: layout {layout}")
        return encoding

    def _layout(self) -> str | None:
        name = self.decoder.layout or (self.stream.layout.name if self.stream and self.stream.codec_context else None)
        # FFmpeg calls channels with no labels "3 channels".
        if name is None or name.endswith("channels") or av.AudioLayout(name).nb_channels != self.decoder.channels:
            return None
        return name

    def _bit_rate(self, stream: av.AudioStream) -> int | None:
        stated = stream.codec_context.bit_rate
        if stated and codec_name(stream) not in ("mp3", "aac", "opus"):
            return stated
        # Their headers may state a guess from the first frame, or nothing.
        size = ticks = 0
        with closing(Demuxer(self.view, self.container)) as demuxer:
            demuxer.skip_all_but([demuxer.file.streams[stream.index]])
            for packet in islice(demuxer.packets(), _PACKETS_FOR_BIT_RATE):
                if packet.stream_index == stream.index and packet.duration:
                    size, ticks = size + packet.size, ticks + packet.duration
        if not ticks:
            return stated
        # FFmpeg encodes only plain AAC, which needs twice the bits of the high-efficiency kinds.
        factor = 2 if (stream.profile or "").startswith("HE-") else 1
        return max(round(factor * 8 * size / seconds(stream, ticks)), 8000 * stream.channels)


def _check_bit_rate(encoding: Encoding, asked: int, warnings: Warnings) -> None:
    if not encoding.takes_bit_rate:
        warnings.add("converted", f"the bitrate is not used, as {encoding.codec} takes none")
    elif abs((encoding.bit_rate or 0) - asked) > 0.02 * asked:
        instead = f"{encoding.bit_rate / 1000:g} kbit/s" if encoding.bit_rate else "its usual one"
        warnings.add("converted", f"{encoding.codec} has no such bitrate for this audio, so it uses {instead}")


def _keeps_labels(spec: OutputFormat, encoding: Encoding, layout: str) -> bool:
    if encoding.codec in PCM_CODECS:
        return spec.muxer not in ("au", "matroska")
    # These two take any layout without complaint, and have only one for each number of channels.
    is_fixed = encoding.codec in ("vorbis", "alac")
    kept = choose_encoding(spec, replace(encoding, layout=None)).layout if is_fixed else encoding.layout
    return (kept or "").removesuffix("(side)") == layout.removesuffix("(side)")
