"""Turns a compressed track's frames into samples, all in the rate and channels that it starts with."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain

import av
import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.file_warnings import Warnings
from hopline_dsp.audio_files.formats import PCM_CODECS, SampleFormat, check_track
from hopline_dsp.audio_files.read import no_samples
from hopline_dsp.audio_files.read.containers import links
from hopline_dsp.audio_files.read.demuxer import Demuxer
from hopline_dsp.audio_files.read.spans import SLACK_SECONDS, ContainedTrack, MpegTrack, Track
from hopline_dsp.audio_files.read.timeline import Span
from hopline_dsp.errors import AudioFileError, DamagedFileError

_LOSSLESS = ("flac", "alac", "wavpack", "wmalossless")
_MAX_SILENCE_SECONDS = 24 * 3600
_MAX_SILENT_START = 1 << 18  # spans
_MAX_PADDING = 4608
_MAX_LINKS = 10_000


class FfmpegDecoder:
    def __init__(self, view: FileView, container: str, number: int | None, warnings: Warnings) -> None:
        self._container, self._number, self._warnings = container, number, warnings
        self._links = links(view, container)
        self._position = 0  # samples handed out
        self._to_skip = 0
        self._silence_seconds = 0.0
        self._has_changed = False
        self._damage: tuple[int, int] | None = None  # not yet reported, as it may go on

        link = next(self._links)
        self._track = track = self._open(link)
        try:
            # The first frame has the last word on the format: an HE-AAC header, for one, states half the rate.
            self._spans, first = self._with_first_frame(track)
        except BaseException:
            self.close()
            raise
        opening = first or track.codec
        self._layout = opening.layout
        self.layout: str | None = opening.layout.name
        self.sample_rate: int = opening.sample_rate
        self.channels: int = opening.layout.nb_channels
        self.sample_format: SampleFormat | None = PCM_CODECS.get(track.codec.name)
        if track.codec.name in _LOSSLESS and opening.format:
            is_float = opening.format.name.startswith("flt")
            self.sample_format = "f32" if is_float else "s16" if opening.format.bits <= 16 else "s24"
        self.origin, self.tracks = track.origin, track.tracks
        self.frames: int | None = round(track.seconds * self.sample_rate * view.size / link.size) or None
        self.min_frames: int = int((track.seconds - SLACK_SECONDS) * self.sample_rate) if track.is_stated else 0

    def _open(self, link: FileView) -> Track:
        if self._container in ("MP3", "AAC"):
            check_track(self._number, 1)
            return MpegTrack(link)
        demuxer = Demuxer(link, self._container)
        try:
            return ContainedTrack(demuxer, self._number)
        except BaseException:
            demuxer.close()
            raise

    def _with_first_frame(self, track: Track) -> tuple[Iterator[Span], av.AudioFrame | None]:
        spans, before = track.spans(), []
        for span in spans:
            before.append(span)
            if span.frame is not None or len(before) > _MAX_SILENT_START:
                break
        first = before[-1].frame if before else None
        if first is None:
            is_broken = any(span.is_damage for span in before) or not track.codec.sample_rate
            if is_broken or (not before and track.is_stated and track.seconds > SLACK_SECONDS):
                raise self._damaged("it has a header but no audio that can be decoded")
        return chain(before, spans), first

    def pieces(self, size: int) -> Iterator[Floats]:
        yield from self._link_pieces(self._track, self._spans, size)
        for count, link in enumerate(self._links, 2):
            if count > _MAX_LINKS:
                raise self._damaged(f"it chains more than {_MAX_LINKS} streams")
            try:
                track = self._open(link)
            except DamagedFileError:
                if no_samples.recognise(link, self._container) is None:
                    message = f"chained stream {count}, at {self._now:.3f} s, is damaged and left out"
                    self._warnings.add("damaged", message, self._now)
                continue
            with closing(track):
                yield from self._link_pieces(track, track.spans(), size)

    def _link_pieces(self, track: Track, spans: Iterator[Span], size: int) -> Iterator[Floats]:
        scale = self.sample_rate / (track.codec.sample_rate or self.sample_rate)
        self._to_skip = round(track.delay * scale)
        pieces = self._counted(self._converted(spans, size))
        if track.length is None:
            yield from pieces
        else:
            end = self._position + round(track.length * scale)
            yield from self._without_padding(pieces, end)
        self._report_damage()
        if track.missing_seconds != 0:
            self._warnings.cut_off(self._now, track.missing_seconds)

    @property
    def _now(self) -> float:
        return self._position / self.sample_rate

    def _counted(self, pieces: Iterator[Floats]) -> Iterator[Floats]:
        for piece in pieces:
            if self._to_skip:
                piece, self._to_skip = piece[:, self._to_skip :], max(self._to_skip - piece.shape[1], 0)
            self._position += piece.shape[1]
            yield piece

    def _without_padding(self, pieces: Iterator[Floats], end: int) -> Iterator[Floats]:
        """Stop at sample `end`. If much follows that point, the length was wrong and nothing is cut."""
        beyond: list[Floats] = []
        for piece in pieces:
            if 0 < (excess := self._position - end) <= _MAX_PADDING:
                piece, rest = np.split(piece, [max(piece.shape[1] - excess, 0)], axis=1)
                beyond.append(rest)
            else:
                yield from beyond
                beyond.clear()
            yield piece
        self._position -= sum(rest.shape[1] for rest in beyond)

    def _converted(self, spans: Iterator[Span], size: int) -> Iterator[Floats]:
        converter: _Converter | None = None
        try:
            for span in spans:
                if (frame := span.frame) is None:
                    yield from self._silence(span, size)
                    continue
                if converter is None or not converter.takes(frame):
                    yield from converter.convert(None) if converter else ()
                    converter = _Converter(frame, self._layout, self.sample_rate)
                    self._report_change(frame)
                self._report_damage()
                yield from converter.convert(frame)
            yield from converter.convert(None) if converter else ()
        except av.FFmpegError as error:
            raise self._damaged("its audio changes to a format that cannot be converted") from error

    def _silence(self, span: Span, size: int) -> Iterator[Floats]:
        # Rounded as a running total, so that many short gaps do not add up to a drift.
        before, self._silence_seconds = self._silence_seconds, self._silence_seconds + span.seconds
        samples = round(self._silence_seconds * self.sample_rate) - round(before * self.sample_rate)
        if self._silence_seconds > _MAX_SILENCE_SECONDS:
            raise self._damaged(f"its timestamps skip more than {_MAX_SILENCE_SECONDS // 3600} hours")
        if span.is_damage:
            start, length = self._damage or (self._position, 0)
            self._damage = start, length + samples
        self._to_skip -= min(samples, 0)
        for start in range(0, samples, size):
            yield np.zeros((self.channels, min(size, samples - start)), np.float32)

    def _report_damage(self) -> None:
        if self._damage is not None:
            start, length = (samples / self.sample_rate for samples in self._damage)
            self._damage = None
            self._warnings.add("damaged", f"{length:.3f} s of audio at {start:.3f} s cannot be decoded", start)

    def _report_change(self, frame: av.AudioFrame) -> None:
        channels = frame.layout.nb_channels
        if (channels, frame.rate) != (self.channels, self.sample_rate):
            message = f"the audio changes to {channels} channel{'s' * (channels > 1)} at {frame.rate} Hz"
            message += f" at {self._now:.3f} s, and is converted to the format that it starts with"
            if channels > self.channels or frame.rate > self.sample_rate:
                self._warnings.refuse_in_place(message)
            if not self._has_changed:
                self._warnings.add("converted", message, self._now)
            self._has_changed = True

    def close(self) -> None:
        self._track.close()

    def _damaged(self, cause: str) -> AudioFileError:
        return DamagedFileError(f"the {self._container} file is damaged: {cause}")


class _Converter:
    """Takes frames of one format to float samples in another layout and rate."""

    def __init__(self, frame: av.AudioFrame, layout: av.AudioLayout, rate: int) -> None:
        self._kind = _kind(frame)
        self._channels, theirs = layout.nb_channels, frame.layout.nb_channels
        # FFmpeg's own way between mono and stereo changes the level by 3 dB, and cancels channels in opposite phase.
        via = frame.layout if theirs == self._channels or theirs + self._channels == 3 else layout
        via = av.AudioLayout("stereo") if self._channels == 1 < theirs else via
        # Interleaved, because PyAV mishandles planar frames of eight channels or more.
        self._resampler = av.AudioResampler("flt", via, rate)
        self._powers = np.zeros((2, 2))
        self._weights = np.full(2, 0.5)

    def takes(self, frame: av.AudioFrame) -> bool:
        return _kind(frame) == self._kind

    def convert(self, frame: av.AudioFrame | None) -> Iterator[Floats]:
        for converted in self._resampler.resample(frame):
            samples = converted.to_ndarray().astype(np.float32, copy=False).reshape(converted.samples, -1).T
            if len(samples) == self._channels:
                yield samples
            else:
                yield samples.repeat(2, axis=0) if len(samples) == 1 else self._fold(samples)

    def _fold(self, stereo: Floats) -> Floats:
        """Mono at the level of the louder channel, whatever their polarity."""
        self._powers = 0.99 * self._powers + stereo.astype(np.float64) @ stereo.T
        (left, shared), (_, right) = self._powers
        is_opposed = shared < (0 if self._weights[1] < 0 else -0.3 * np.sqrt(left * right))
        signs = np.array([1, -1 if is_opposed else 1])
        gain = np.sqrt((max(left, right) + 1e-12) / (signs @ self._powers @ signs + 4e-12))
        ramp = np.linspace(self._weights, gain * signs, stereo.shape[1], axis=1)
        self._weights = gain * signs
        mono: Floats = (ramp * stereo).sum(axis=0, keepdims=True).astype(np.float32)
        return mono


def _kind(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.rate
