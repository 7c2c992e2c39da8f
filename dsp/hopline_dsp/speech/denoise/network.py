"""The network behind `denoise` and `isolate`. Its sizes come from its weights.

`training.network.model` is the same network in PyTorch, and docs/denoiser.md describes it.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.speech.denoise import recall, weights
from hopline_dsp.speech.denoise.features import LOW_BINS, PLANES, Features
from hopline_dsp.stages import State
from hopline_dsp.stages.layers import sigmoid
from hopline_dsp.stages.lstm import Lstm
from hopline_dsp.stages.side_outputs import FAR, NEAR, SPEECH, VOICE

SIDE_OUTPUTS = (SPEECH, VOICE, NEAR, FAR)


class Estimate(NamedTuple):
    """What the network makes of each frame. The rows and the frames are one axis."""

    low_gains: Floats  # [frames, LOW_BINS]
    high_gains: Floats  # [frames, BANDS - LOW_BINS]
    taps: Floats  # [6, frames, LOW_BINS]: real and imaginary, on the previous frame, the bin below and the bin above
    key_tone: Floats  # [frames]: the log odds of a telephone's tone
    chances: Floats  # [SIDE_OUTPUTS, frames]


class Network:
    """The trained tensors, rearranged once so that every layer is a single matrix product."""

    def __init__(self, stored: Mapping[str, NDArray[Any]]) -> None:
        tensors = weights.complete(stored)
        self.estimates_speech, self.side_outputs = weights.estimates_speech(stored), _side_outputs(stored)
        # Weights of formats 1 and 2 were free to turn a bin upside down, and keep their result.
        self.may_invert = self.side_outputs != SIDE_OUTPUTS

        def transposed(name: str) -> Floats:
            return np.ascontiguousarray(tensors[name].T)

        def lstm(name: str) -> Lstm:
            bias = tensors[f"{name}.bias_ih_l0"] + tensors[f"{name}.bias_hh_l0"]
            return Lstm(tensors[f"{name}.weight_ih_l0"], tensors[f"{name}.weight_hh_l0"], bias)

        def decoding(part: str) -> Floats:
            low, high = np.split(tensors[f"gain.{part}"], [LOW_BINS])
            return np.concatenate([low, tensors[f"context.{part}"], high, tensors[f"verdicts.{part}"]]).T.copy()

        # The per-bin layers take their bias from a plane of ones.
        self.local = np.column_stack([tensors["local.weight"], tensors["local.bias"]])
        self.summary = tensors["summary.weight"]
        self.encode, self.encode_bias = transposed("encode.weight"), tensors["encode.bias"]
        self.lower, self.upper = lstm("lstm0"), lstm("lstm1")
        self.notice, self.notice_bias = transposed("notice.weight"), tensors["notice.bias"]
        self.remind = transposed("remind.weight")
        self.decode, self.decode_bias = decoding("weight"), decoding("bias")
        names = ("refine_local.weight", "refine_context.weight", "refine_local.bias")
        self.refine = np.column_stack([tensors[name] for name in names])
        self.head = tensors["head.weight"]

    def start(self, rows: int) -> State:
        caller = recall.start(rows, traits=len(self.notice_bias) - 1)
        return {"lower": self.lower.start(rows, None), "upper": self.upper.start(rows, None), "caller": caller}

    def __call__(self, heard: Features, echo: Floats, state: State) -> Estimate:
        """`echo` [rows, frames] is the chance that a frame is only an echo, which is nobody's speech."""
        _, rows, frames, _ = heard.planes.shape
        count = rows * frames
        planes = heard.planes.reshape(PLANES, count, -1)
        zeros = np.zeros(count * LOW_BINS, np.float32)  # NumPy's maximum is several times slower with a scalar

        # What the last per-bin layers read: local features, the trunk's context, and ones.
        per_bin = np.empty((self.refine.shape[1], count * LOW_BINS), np.float32)
        local, context = per_bin[: len(self.local)], per_bin[len(self.local) : -1].reshape(-1, count, LOW_BINS)
        per_bin[-1] = 1
        np.maximum(np.matmul(self.local, _neighbourhoods(planes), out=local), zeros, out=local)

        summary = (self.summary @ local).reshape(-1, count, LOW_BINS)
        encoded = np.concatenate([*planes[:2], *summary, heard.trends.reshape(count, -1)], axis=1) @ self.encode
        encoded += self.encode_bias
        encoded = np.maximum(encoded, 0, out=encoded).reshape(rows, frames, -1)
        encoded += self._trunk(encoded, heard, 1 - echo[..., None], state)
        decoded = encoded.reshape(count, -1) @ self.decode
        decoded += self.decode_bias

        width = len(context) * LOW_BINS
        context[:] = decoded[:, :width].reshape(count, -1, LOW_BINS).swapaxes(0, 1)
        refined = self.refine @ per_bin
        head = (self.head @ np.maximum(refined, zeros, out=refined)).reshape(-1, count, LOW_BINS)
        high_gains, (speech, _, voice, near) = np.split(sigmoid(decoded[:, width:]).T, [-len(weights.VERDICTS)])
        chances = np.stack([speech, np.maximum(voice, speech), speech * near, speech * (1 - near)]) * (1 - echo.ravel())
        key_tone = decoded[:, weights.VERDICTS.index("key_tone") - len(weights.VERDICTS)]
        return Estimate(sigmoid(context[0] + head[0]), high_gains.T, head[1:], key_tone, chances)

    def _trunk(self, encoded: Floats, heard: Features, is_own: Floats, state: State) -> Floats:
        """Two recurrent layers. The lower says when the caller speaks, and the upper hears how well each frame fits."""
        rows, frames, width = encoded.shape
        lower = self.lower.step(encoded.swapaxes(1, 2), state["lower"]).swapaxes(1, 2).reshape(-1, width)
        noticed = (lower @ self.notice + self.notice_bias).reshape(rows, frames, -1)
        # Squared, so that a long run of doubtful frames teaches next to nothing.
        speaking = np.square(sigmoid(noticed[..., :1])) * heard.sounding * is_own
        values = np.concatenate([heard.level, np.tanh(noticed[..., 1:])], axis=-1)
        compared, state["caller"] = recall.compare(values, speaking, state["caller"])
        reminded = (lower + compared.reshape(len(lower), -1) @ self.remind).reshape(rows, frames, width)
        return self.upper.step(reminded.swapaxes(1, 2), state["upper"]).swapaxes(1, 2)


@cache
def bundled_network(name: str) -> Network:
    return Network(weights.read_bundled(name))


def bundled_side_outputs(name: str) -> tuple[str, ...]:
    """Without reading the whole file, which may hold a user's own weights of an older format."""
    return _side_outputs(weights.read_bundled(name, only="verdicts.bias"))


def _side_outputs(stored: Mapping[str, NDArray[Any]]) -> tuple[str, ...]:
    verdicts = len(stored.get("verdicts.bias", ()))
    return SIDE_OUTPUTS if verdicts == len(weights.VERDICTS) else (SPEECH, VOICE) if verdicts else ()


def _neighbourhoods(planes: Floats) -> Floats:
    """Each low bin's features with those of the bins on either side, and a one: [3 * PLANES + 1, frames * bins]."""
    stacked = np.empty((3 * PLANES + 1, planes.shape[1], LOW_BINS), np.float32)
    flat = stacked.reshape(len(stacked), -1)
    below, own, above = flat[:PLANES], flat[PLANES : 2 * PLANES], flat[2 * PLANES : -1]
    stacked[PLANES : 2 * PLANES] = planes[..., :LOW_BINS]
    # Shifting whole planes is the quickest copy. What it brings across from other frames is then cleared.
    below[:, 1:], above[:, :-1] = own[:, :-1], own[:, 1:]
    below[:, ::LOW_BINS] = above[:, LOW_BINS - 1 :: LOW_BINS] = 0
    flat[-1] = 1
    return flat
