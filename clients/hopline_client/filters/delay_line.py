"""Holds a call's audio for a fixed time, in which its processed version may come."""

import math

import numpy as np

from hopline_dsp import pcm
from hopline_dsp.arrays import Floats

_FADE_S = 0.005


class DelayLine:
    """Positions count samples of input. The input is "dry", and what a pipeline made of it "wet"."""

    def __init__(self, sample_rate: int, channels: int) -> None:
        self.sample_rate, self.channels = sample_rate, channels
        self.delay = 0
        self.position = 0  # of the next sample out
        self._dry = np.empty((channels, 0), np.float32)
        self._wet = np.empty((channels, 0), np.float32)  # NaN where it has not come
        self._fade = round(_FADE_S * sample_rate)
        self._mix = 1.0
        self._last_difference = np.zeros((channels, 1), np.float32)

    @property
    def end(self) -> int:
        return self.position + int(self._dry.shape[1])

    @property
    def is_ready(self) -> bool:
        """Whether all that is due has been processed."""
        return not np.isnan(self._wet[0, : self._due]).any()

    @property
    def _due(self) -> int:
        return int(self._dry.shape[1]) - self.delay

    def lengthen(self, delay_ms: float) -> None:
        """Make the delay at least this long, with silence."""
        extra = max(math.ceil(round(delay_ms * self.sample_rate / 1000, 6)) - self.delay, 0)
        self._dry, self._wet = (np.pad(held, ((0, 0), (extra, 0))) for held in (self._dry, self._wet))
        self.delay += extra
        self.position -= extra

    def mute(self) -> None:
        """Silence what is held, which after a pause would be stale."""
        self._dry[:] = self._wet[:] = 0

    def decode(self, audio: bytes | memoryview) -> Floats:
        return pcm.decode(audio, pcm.Encoding.s16le).reshape(-1, self.channels).T

    def put_dry(self, samples: Floats) -> None:
        self._dry = np.concatenate([self._dry, samples], axis=1)
        self._wet = np.concatenate([self._wet, np.full_like(samples, np.nan)], axis=1)

    def put_wet(self, samples: Floats, position: int) -> None:
        late = max(self.position - position, 0)
        start, in_time = position + late - self.position, samples[:, late:]
        place = self._wet[:, start : start + in_time.shape[1]]
        np.copyto(place, in_time, where=np.isnan(place))

    def take(self) -> bytes:
        """What is due: wet if all of it has come, or else dry. A change from one to the other is faded."""
        if not (due := self._due):
            return b""
        dry, wet, is_ready = self._dry[:, :due], self._wet[:, :due], self.is_ready
        difference = wet - dry if is_ready else self._last_difference
        mix = np.clip(
            self._mix + np.arange(1, due + 1, dtype=np.float32) / (self._fade if is_ready else -self._fade), 0, 1
        )
        output = (dry + mix * difference).astype(np.float32, copy=False)
        self._mix, self._last_difference = float(mix[-1]), difference[:, -1:]
        self._dry, self._wet = self._dry[:, due:], self._wet[:, due:]
        self.position += due
        return pcm.encode(output.T, pcm.Encoding.s16le).tobytes()
