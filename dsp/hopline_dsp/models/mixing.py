"""Stages that mix a denoiser's input back into its output. They need only that the two line up."""

from typing import Any

import numpy as np

from hopline_dsp import ops
from hopline_dsp.arrays import Floats
from hopline_dsp.stages import NOTHING, Block, Chain, Pointwise, Stage, State, join, padded_conv

NO_LIMIT_DB = 100

_GAIN_SECONDS = 0.01
_TOP_OF_BAND = 0.6  # the share of a model's band below which its gain says little of what lies above
_TOP_TAPS = 33
_LEAST_POWER = 1e-12


class WithInput(Stage):
    """The channels of `branch`'s output, and then those of the input at the same times."""

    def __init__(self, branch: Stage) -> None:
        self.branch, self.period = branch, branch.period

    def start(self, rows: int, params: Any) -> State:
        return {"branch": self.branch.start(rows, params)}

    def step(self, x: Block, state: State) -> Block:
        y, x = self.branch.step(x, state["branch"]), join(state.get("waiting", NOTHING), x)
        state["waiting"] = x[:, :, y.shape[2] :]
        return np.concatenate([y, x[:, :, : y.shape[2]]], axis=1) if y.size else NOTHING

    def end(self, state: State) -> Block:
        if not (y := self.branch.end(state["branch"])).size:
            return NOTHING
        x = state["waiting"][:, :, : y.shape[2]]
        return np.concatenate([y, ops.pad1d(x, 0, y.shape[2] - x.shape[2], "constant")], axis=1)

    def update(self, state: State, params: Any) -> None:
        self.branch.update(state["branch"], params)

    def emitted(self, received: int) -> int:
        return self.branch.emitted(received)


class MixInput(Stage):
    """After `WithInput`: adds the input at `attenuation_limit_db` below its level. A change takes `ramp` at most."""

    def __init__(self, ramp: int) -> None:
        self.ramp = ramp

    def start(self, rows: int, params: Any) -> State:
        share = np.full((rows, 1, 1), _share(params), np.float32)
        return {"share": share, "wanted": share.copy()}

    def update(self, state: State, params: Any) -> None:
        state["wanted"][:] = _share(params)

    def step(self, x: Block, state: State) -> Block:
        channels, share = x.shape[1] // 2, state["share"]
        if (share != state["wanted"]).any():
            reach = np.arange(1, x.shape[2] + 1, dtype=np.float32) / self.ramp
            share = np.clip(state["wanted"], share - reach, share + reach)
            state["share"] = share[:, :, -1:]
        y: Block = x[:, :channels] * (1 - share) + x[:, channels:] * share
        return y


def _share(params: Any) -> float:
    return 0 if params.attenuation_limit_db == NO_LIMIT_DB else float(10 ** (-params.attenuation_limit_db / 20))


def with_top_gain(model: Stage, sample_rate: int, channels: int) -> Stage:
    """Gives three times the channels: the gain that `model` has at the top of its band, its output, and its input."""
    time = np.arange(_TOP_TAPS) - _TOP_TAPS // 2
    high_pass = (time == 0) - _TOP_OF_BAND * np.sinc(_TOP_OF_BAND * time) * np.blackman(_TOP_TAPS)
    window = np.hanning(round(_GAIN_SECONDS * sample_rate))

    def each_channel(taps: Block) -> Stage:
        weight = np.eye(2 * channels)[:, :, None] * taps
        return padded_conv(weight.astype(np.float32), causal=True, pad_mode="constant")

    def gain(powers: Floats) -> Floats:
        return np.minimum(np.sqrt(powers[:, :channels] / (powers[:, channels:] + _LEAST_POWER)), 1)

    meter = Chain(each_channel(high_pass), Pointwise(np.square), each_channel(window / window.sum()), Pointwise(gain))
    return Chain(WithInput(model), WithInput(meter))


def with_high_band(resampled: Stage) -> Stage:
    """Around `with_top_gain` between resamplers: adds what the model never heard, at that gain."""

    def add(x: Floats) -> Floats:
        gain, output, heard, whole = np.split(x, 4, axis=1)
        return output + gain * (whole - heard)

    return Chain(WithInput(resampled), Pointwise(add))
