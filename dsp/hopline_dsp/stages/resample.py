"""A polyphase FIR resampler with a fixed look-ahead of at most 4 ms."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.stages.base import NOTHING, Block, Stage, State, join

_STOPBAND_DB = 80
_MOST_PHASES = 640  # enough for any two common rates; between others the kernel is interpolated
_BLOCK = 320


class Resample(Stage):
    """Output j is the band-limited input at time j / to_rate, with silence beyond the stream's ends.

    Each output is a dot product with one phase of a windowed sinc. A block of outputs is thus a strided convolution
    with a channel per phase, and runs as one product with a banded matrix.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        common = math.gcd(from_rate, to_rate)
        self.down, self.up = self.period = (from_rate // common, to_rate // common)
        lower = min(from_rate, to_rate)
        zero_crossings = min(lower // 250, 64)
        self.reach = math.ceil(zero_crossings * from_rate / lower)
        # Kaiser's formulas, placed so that the stopband begins at the lower rate's Nyquist frequency.
        transition = (_STOPBAND_DB - 8) / (2.285 * 2 * zero_crossings * 2 * math.pi)
        cutoff = (1 - transition) * lower / from_rate
        phases = min(self.up, _MOST_PHASES)
        time = np.arange(1 - self.reach, self.reach + 1) - np.arange(phases + 1)[:, None] / phases
        taper = np.i0(0.1102 * (_STOPBAND_DB - 8.7) * np.sqrt(1 - (time / self.reach) ** 2))
        kernels = np.sinc(cutoff * time) * taper
        self.kernels = (kernels / kernels.sum(axis=1, keepdims=True)).astype(np.float32)
        # Whole cycles where they fit, so that every block has the same matrix.
        block = _BLOCK * min(self.up, self.down) // self.down
        self.block = block // self.up * self.up or block

    def start(self, rows: int, params: Any) -> State:
        return {"phase": 0}

    def step(self, x: Block, state: State) -> Block:
        rows, channels, _ = x.shape
        if "history" not in state:
            state["history"] = np.zeros((rows, channels, self.reach - 1), np.float32)
        x = join(state["history"], x)
        position = state["phase"]
        count = max(-((position - (x.shape[2] - 2 * self.reach + 1) * self.up) // self.down), 0)
        flat = x.reshape(rows * channels, -1)
        y = np.empty((len(flat), count), np.float32)
        for first in range(0, count, self.block):
            start, phase = divmod(position + first * self.down, self.up)
            band = _band(self, phase, min(self.block, count - first))
            np.matmul(flat[:, start : start + len(band)], band, out=y[:, first : first + self.block])
        consumed, state["phase"] = divmod(position + count * self.down, self.up)
        state["history"] = x[:, :, consumed:]
        return y.reshape(rows, channels, count)

    def end(self, state: State) -> Block:
        if "history" not in state:
            return NOTHING
        return self.step(np.zeros((*state["history"].shape[:2], self.reach), np.float32), state)

    def emitted(self, received: int) -> int:
        return max(-((self.reach - received) * self.up // self.down), 0)


@lru_cache(maxsize=32)
def _band(stage: Resample, phase: int, count: int) -> Floats:
    """The matrix [inputs, count] that makes `count` outputs, the first of them `phase / up` samples late."""
    starts, phases = np.divmod(phase + np.arange(count) * stage.down, stage.up)
    nearest, rest = np.divmod(phases * (len(stage.kernels) - 1), stage.up)
    share = (rest / stage.up).astype(np.float32)[:, None]
    kernels = stage.kernels[nearest] * (1 - share) + stage.kernels[nearest + 1] * share
    band = np.zeros((count, starts[-1] + 2 * stage.reach), np.float32)
    np.put_along_axis(band, starts[:, None] + np.arange(2 * stage.reach), kernels, axis=1)
    return band.T
