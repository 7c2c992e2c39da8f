"""What the caller is hearing, which is `echo`'s reference. No I/O, and no clock but the caller's own audio.

A provider queues the agent's audio and plays it in order. So this takes one sample from a queue for each that the
caller sends. The network then counts as part of the echo's delay.
"""

import math
from collections import deque
from dataclasses import dataclass, field

from hopline_app.relay.formats import AudioFormat, swap_bytes
from hopline_dsp import pcm
from hopline_dsp.stages import Resample, State

MOST_BYTES = 10 << 20  # ten minutes at 8 kHz. Of audio past that, only the length is kept
_MOST_STRETCHES = 64
_PLAYS_ON_S = 0.04  # a clear takes a moment to arrive, and audio that was never played does no harm
_LEAST_GAP_S, _MOST_GAP_S = 0.04, 60
_MUTED_AFTER_S = 1


@dataclass
class _Stretch:
    format: AudioFormat
    audio: bytearray = field(default_factory=bytearray)
    dropped: int = 0  # bytes that follow `audio`, and are played as silence


class Playout:
    def __init__(self) -> None:
        self.is_paused = False
        self.lost_s = 0.0
        """Of the caller's audio, going by the provider's times. A long gap is taken for a muted caller."""
        self._queue: deque[_Stretch] = deque()
        self._ready = bytearray()  # converted to the caller's format, and not yet taken
        self._format: AudioFormat | None = None  # the caller's
        self._resampler: tuple[tuple[int, int], Resample, State] | None = None
        self._byte_s = self._untaken_s = 0.0
        self._due_s = -math.inf  # the provider's time for the caller's next sample

    def add(self, audio_format: AudioFormat, audio: bytes) -> None:
        """The agent's next audio."""
        room, last = MOST_BYTES, None
        for last in self._queue:
            room -= len(last.audio)
        if last and last.format is not audio_format and last.format == audio_format:
            last.format = audio_format  # so that the next comparison is a quick one
        if not last or last.format is not audio_format or (last.dropped and room > MOST_BYTES // 2):
            if len(self._queue) >= _MOST_STRETCHES:
                return
            self._queue.append(last := _Stretch(audio_format))
        if last.dropped or len(audio) > room:
            room = 0 if last.dropped else room
            audio, last.dropped = audio[:room], last.dropped + len(audio) - room
        last.audio += audio

    def clear(self) -> None:
        """The agent has been interrupted."""
        if self._format and not self.is_paused:
            self._convert(self._format, round(_PLAYS_ON_S * self._format.sample_rate) * self._format.frame_bytes)
        self._queue.clear()

    def take(self, audio_format: AudioFormat, size: int, at_s: float | None = None) -> bytes:
        """What was played while the caller said `size` bytes of mono, in the same little-endian format.

        `at_s` is the provider's time for them, by which packets that it has lost or left out are noticed.
        """
        if audio_format is not self._format:
            if audio_format != self._format:
                self._ready.clear()
            self._format, self._byte_s = audio_format, 1 / (audio_format.frame_bytes * audio_format.sample_rate)
        if at_s is not None and not -_LEAST_GAP_S < (gap_s := at_s - self._due_s) < _LEAST_GAP_S:
            if 0 < gap_s < _MOST_GAP_S:
                self.lost_s += gap_s * (gap_s < _MUTED_AFTER_S)
                self._skip(gap_s)
            self._due_s = at_s
        self._untaken_s = 0
        self._due_s += size * self._byte_s
        if self.is_paused:
            return _silence(audio_format, size)
        if (
            self._queue
            and (first := self._queue[0]).format is audio_format
            and len(first.audio) >= size
            and not self._ready
        ):
            played = bytes(first.audio[:size])  # as nearly always
            del first.audio[:size]
            return played
        self._convert(audio_format, size)
        played = bytes(self._ready[:size])
        del self._ready[:size]
        if missing := size - len(played):
            played += _silence(audio_format, missing)
        return played

    def tick(self, seconds: float) -> None:
        """Called every so many `seconds`. Playing goes on while a muted caller sends nothing."""
        self._untaken_s += seconds
        if self._untaken_s > _MUTED_AFTER_S:
            self._skip(seconds if self._untaken_s - seconds > _MUTED_AFTER_S else self._untaken_s)

    def _skip(self, seconds: float) -> None:
        self._due_s += seconds
        while seconds > 1e-9 and self._queue and not self.is_paused:
            stretch = self._queue[0]
            audio = self._next(stretch, max(round(seconds * stretch.format.sample_rate), 1))
            if not audio and self._queue[0] is stretch:
                return
            seconds -= len(audio) / stretch.format.frame_bytes / stretch.format.sample_rate

    def _convert(self, target: AudioFormat, size: int) -> None:
        """Have `size` bytes ready, if the queue holds them."""
        while (missing := size - len(self._ready)) > 0 and self._queue:
            source = (stretch := self._queue[0]).format
            audio = self._next(stretch, -(-missing * source.sample_rate // (target.frame_bytes * target.sample_rate)))
            if not audio and self._queue[0] is stretch:
                return
            if source is not target and source != target:
                audio = self._converted(audio, source, target)
            self._ready += audio

    def _next(self, stretch: _Stretch, samples: int) -> bytes:
        """Up to so many whole samples from the front of the queue."""
        frame = stretch.format.frame_bytes
        if len(stretch.audio) < frame and stretch.dropped:
            stretch.audio += _silence(stretch.format, size := min(stretch.dropped, samples * frame))
            stretch.dropped -= size
        audio = bytes(stretch.audio[: min(samples, len(stretch.audio) // frame) * frame])
        del stretch.audio[: len(audio)]
        if not stretch.dropped and len(stretch.audio) < frame and len(self._queue) > 1:
            self._queue.popleft()
        return audio

    def _converted(self, audio: bytes, source: AudioFormat, target: AudioFormat) -> bytes:
        samples = pcm.decode(swap_bytes(audio) if source.is_big_endian else audio, source.encoding)
        samples = samples[:: source.channels]
        if samples.size and (rates := (source.sample_rate, target.sample_rate))[0] != rates[1]:
            if self._resampler is None or self._resampler[0] != rates:
                self._resampler = rates, (stage := Resample(*rates)), stage.start(1, None)
            samples = self._resampler[1].step(samples[None, None], self._resampler[2]).ravel()
        return pcm.encode(samples, target.encoding).tobytes()


def _silence(audio_format: AudioFormat, size: int) -> bytes:
    return audio_format.encoding.silent_byte * size
