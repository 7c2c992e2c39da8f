"""The neural suppressor: a gain for every band and, on the low bins, a short complex filter.

`training.model` is the same network in PyTorch, and docs/denoiser.md describes it.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import safetensors.numpy

from hopline_dsp.arrays import Floats
from hopline_dsp.denoise import features
from hopline_dsp.denoise.features import BINS, LOW_BINS, PLANES
from hopline_dsp.stages import Block, Chain, Stage, State
from hopline_dsp.stages.layers import sigmoid
from hopline_dsp.stages.lstm import Lstm

# Above 8 kHz, which the network never hears, the gain is the mean of these bins': 5 to 7 kHz.
_BINS_THAT_GUIDE_THE_TOP = slice(100 - LOW_BINS, 140 - LOW_BINS)


class Network:
    """The trained tensors, rearranged once so that every layer is a single matrix product."""

    def __init__(self, tensors: Mapping[str, Floats]) -> None:
        def transposed(name: str) -> Floats:
            return np.ascontiguousarray(tensors[name].T)

        def lstm(layer: int) -> Lstm:
            parts = (tensors[f"lstm.{name}_l{layer}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
            input_weight, hidden_weight, input_bias, hidden_bias = parts
            return Lstm(input_weight, hidden_weight, input_bias + hidden_bias)

        # The per-bin layers take their bias from a plane of ones.
        self.local = np.column_stack([tensors["local.weight"], tensors["local.bias"]])
        self.summary = tensors["summary.weight"]
        self.encode, self.encode_bias = transposed("encode.weight"), tensors["encode.bias"]
        self.trunk = Chain(lstm(0), lstm(1))
        # The order is: the low bins' gain, their context, the high bands' gain.
        self.decode, self.decode_bias = (
            np.ascontiguousarray(np.insert(tensors[f"gain.{part}"], [LOW_BINS], tensors[f"context.{part}"], axis=0).T)
            for part in ("weight", "bias")
        )
        names = ("refine_local.weight", "refine_context.weight", "refine_local.bias")
        self.refine = np.column_stack([tensors[name] for name in names])
        self.head = tensors["head.weight"]

    def __call__(self, planes: Floats, state: State) -> tuple[Floats, Floats, Floats]:
        """From features [PLANES, rows, frames, BANDS] to logits of the low and high gains, and the filter taps."""
        _, rows, frames, _ = planes.shape
        count = rows * frames
        planes = planes.reshape(PLANES, count, -1)
        zeros = np.zeros(count * LOW_BINS, np.float32)  # NumPy's maximum is several times slower with a scalar

        # What the last per-bin layers read: local features, the trunk's verdict, and ones.
        per_bin = np.empty((self.refine.shape[1], count * LOW_BINS), np.float32)
        local, verdict = per_bin[: len(self.local)], per_bin[len(self.local) : -1].reshape(-1, count, LOW_BINS)
        per_bin[-1] = 1
        np.maximum(np.matmul(self.local, _neighbourhoods(planes), out=local), zeros, out=local)

        summary = (self.summary @ local).reshape(-1, count, LOW_BINS)
        encoded = np.concatenate([planes[0], planes[1], *summary], axis=1) @ self.encode
        encoded += self.encode_bias
        trunk = np.maximum(encoded, 0, out=encoded).reshape(rows, frames, -1).swapaxes(1, 2)
        trunk += self.trunk.step(trunk, state)
        decoded = encoded @ self.decode
        decoded += self.decode_bias

        width = len(verdict) * LOW_BINS
        verdict[:] = decoded[:, :width].reshape(count, -1, LOW_BINS).swapaxes(0, 1)
        refined = self.refine @ per_bin
        head = (self.head @ np.maximum(refined, zeros, out=refined)).reshape(-1, count, LOW_BINS)
        return verdict[0] + head[0], decoded[:, width:], head[1:]


@cache
def bundled_network() -> Network:
    return Network(safetensors.numpy.load((files(__package__) / "weights.safetensors").read_bytes()))


class NeuralSuppressor(Stage):
    """Denoise a spectrum [rows, channels, frames, bins], with one filter for the channels of a row."""

    def __init__(self, network: Network, bins: int, channels: int) -> None:
        self.network, self.channels = network, channels
        top = features.BANDS_TO_BINS[:, _BINS_THAT_GUIDE_THE_TOP].mean(axis=1, keepdims=True)
        spread = np.concatenate([features.BANDS_TO_BINS, top.repeat(max(bins - BINS, 0), axis=1)], axis=1)
        self.bands_to_bins = np.ascontiguousarray(spread[:, : bins - LOW_BINS])

    def start(self, rows: int, params: Any) -> State:
        return {"features": features.start(rows, self.channels), "trunk": self.network.trunk.start(rows, params)}

    def step(self, x: Block, state: State) -> Block:
        rows, _, frames, bins = x.shape
        heard = x[..., :BINS]
        if bins < BINS:
            heard = np.concatenate([x, np.zeros((*x.shape[:3], BINS - bins), x.dtype)], axis=3)
        planes, previous = features.extract(heard, state["features"])
        low_logits, high_logits, tap_parts = self.network(planes, state["trunk"])

        taps = np.empty((len(tap_parts) // 2, rows * frames, LOW_BINS), np.complex64)
        taps.real, taps.imag = tap_parts[::2], tap_parts[1::2]
        on_previous, on_below, on_above = taps.reshape(-1, rows, 1, frames, LOW_BINS)
        added = on_previous * previous
        added += on_above * x[..., 1 : LOW_BINS + 1]
        added[..., 1:] += on_below[..., 1:] * x[..., : LOW_BINS - 1]
        y = x.copy()
        y[..., :LOW_BINS] += added

        gain = np.concatenate([sigmoid(low_logits), sigmoid(high_logits) @ self.bands_to_bins], axis=1)
        y *= gain.reshape(rows, 1, frames, bins)
        return y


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
