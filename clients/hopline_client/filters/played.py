"""The agent's output on its way to the caller, which is `echo`'s reference."""

import time
from collections.abc import Callable

import numpy as np

from hopline_dsp import pcm
from hopline_dsp.arrays import Floats
from hopline_dsp.pcm import Encoding
from hopline_dsp.stages import Resample, State

_MUTED_AFTER_S = 1
_PLAYS_ON_S = 0.04  # an interruption takes a moment to arrive


class Played:
    """A queue that gives one sample for each of the caller's, so that their clock is the only one that counts.

    The wall clock only tells what has been played while the caller sent nothing.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._rate, self._queue = clock, 0, bytearray()
        self._ends_at = self._taken_at = clock()
        self._paused_at: float | None = None
        self._resampler: tuple[tuple[int, int], Resample, State] | None = None

    def add(self, audio: bytes | memoryview, sample_rate: int, channels: int) -> None:
        """The agent's next frame of 16-bit audio."""
        self._rate = self._rate or sample_rate
        samples = pcm.decode(audio, Encoding.s16le).reshape(-1, channels).mean(axis=1)
        self._skip_if_muted(now := self._paused_at or self._clock())
        self._ends_at = max(self._ends_at, now) + len(samples) / sample_rate
        self._queue += self._resampled(samples, sample_rate).tobytes()

    def clear(self) -> None:
        del self._queue[0 if self._paused_at else 4 * round(_PLAYS_ON_S * self._rate) :]
        self._ends_at = self._paused_at or self._clock()

    def set_paused(self, paused: bool) -> None:
        if self._paused_at and not paused:
            self._ends_at += self._clock() - self._paused_at
        self._paused_at = (self._paused_at or self._clock()) if paused else None

    def take(self, count: int, sample_rate: int) -> Floats:
        """What was played while the caller said so many samples."""
        if sample_rate != self._rate:
            earlier, self._rate = self._rate or sample_rate, sample_rate
            self._queue[:] = self._resampled(np.frombuffer(bytes(self._queue), np.float32), earlier).tobytes()
        self._skip_if_muted(self._paused_at or self._clock())
        self._taken_at, size = self._clock(), 0 if self._paused_at else 4 * count
        played = self._queue[:size].ljust(4 * count, b"\0")
        del self._queue[:size]
        return np.frombuffer(played, np.float32)

    def _skip_if_muted(self, now: float) -> None:
        if now - self._taken_at > _MUTED_AFTER_S:
            del self._queue[: max(len(self._queue) - 4 * round(max(self._ends_at - now, 0) * self._rate), 0)]

    def _resampled(self, samples: Floats, rate: int) -> Floats:
        if rate == self._rate or not samples.size:
            return samples
        if self._resampler is None or self._resampler[0] != (rate, self._rate):
            self._resampler = (rate, self._rate), (stage := Resample(rate, self._rate)), stage.start(1, None)
        return self._resampler[1].step(samples[None, None], self._resampler[2]).astype(np.float32).ravel()
