"""A causal transformer with rotary positions, whose attention looks back over a fixed window."""

from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.kernels.layers import project
from hopline_dsp.models.codecs.mimi.config import Config
from hopline_dsp.models.conv.stages import gelu
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.stages import Block, Stage, State


class Transformer(Stage):
    """Takes at most `window` steps at a time.

    Step p's key and value stay in slot p % window of a ring. Each row's position is in an array, so streams of any age
    have one layout and share a batch.
    """

    def __init__(self, config: Config, tensors: Tensors, name: str) -> None:
        self.window = config.sliding_window
        self._layers = [_Layer(config, tensors, f"{name}.layers.{index}") for index in range(config.num_hidden_layers)]
        self._ring_shape = (config.num_attention_heads, self.window, config.head_dim)
        self._frequencies = config.rope_theta ** -np.linspace(0, 1, config.head_dim // 2, endpoint=False)

    def start(self, rows: int, params: Any) -> State:
        rings = np.zeros((rows, len(self._layers), 2, *self._ring_shape), np.float32)
        return {"position": np.zeros((rows, 1), np.int64), "rings": rings}

    def step(self, x: Block, state: State) -> Block:
        rows, width, steps = x.shape
        positions = state["position"] + np.arange(steps)
        # In float64. After an hour, an angle in float32 would be off by a hundredth of a radian.
        angles = positions[:, None, :, None] * self._frequencies
        rotation = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        mask, slots = self._mask(positions), positions % self.window
        lines = np.array(x.swapaxes(1, 2), order="C").reshape(rows * steps, width)
        for index, layer in enumerate(self._layers):
            lines += layer.attend(lines, state["rings"][:, index], rotation, mask, slots)
            lines += layer.feed_forward(lines)
        state["position"] = state["position"] + steps
        return lines.reshape(rows, steps, width).swapaxes(1, 2)

    def _mask(self, positions: Block) -> Floats:
        """To add to scores [rows, heads, steps, the ring's slots and then the new steps]."""
        newest = positions[:, :1] - 1
        in_ring = newest - (newest - np.arange(self.window)) % self.window
        keys = np.concatenate([in_ring, positions], axis=1)[:, None]
        age = positions[:, :, None] - keys
        visible = (keys >= 0) & (age >= 0) & (age < self.window)
        return np.where(visible, np.float32(0), np.float32(-np.inf))[:, None]


class _Layer:
    """Both halves take [rows * steps, width], and return what is added to it."""

    def __init__(self, config: Config, tensors: Tensors, name: str) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        all_heads = config.num_attention_heads * config.head_dim

        def take(part: str, *shape: int) -> Floats:
            return tensors.take(f"{name}.{part}", shape)

        self._epsilon = config.norm_eps
        self._attention_norm, self._feed_forward_norm = (
            (take(f"{norm}.weight", width), take(f"{norm}.bias", width))
            for norm in ("input_layernorm", "post_attention_layernorm")
        )
        # Every constant scale is folded into a weight.
        query, key, value = (take(f"self_attn.{part}_proj.weight", all_heads, width) for part in "qkv")
        self._into_heads = np.concatenate([query * config.head_dim**-0.5, key, value])
        self._from_heads = take("self_attn.o_proj.weight", width, all_heads)
        self._from_heads *= take("self_attn_layer_scale.scale", width)[:, None]
        self._widen, self._narrow = take("mlp.fc1.weight", inner, width), take("mlp.fc2.weight", width, inner)
        self._narrow *= take("mlp_layer_scale.scale", width)[:, None]

    def attend(
        self, lines: Floats, ring: Floats, rotation: tuple[Floats, Floats], mask: Floats, slots: Block
    ) -> Floats:
        """`ring` is [rows, keys and values, heads, window, head width]. The new steps are written to its `slots`."""
        rows, _, heads, window, head_width = ring.shape
        projected = np.ascontiguousarray(project(self._normalised(lines, *self._attention_norm), self._into_heads))
        queries, keys, values = projected.reshape(rows, -1, 3, heads, head_width).transpose(2, 0, 3, 1, 4)
        queries, keys = _rotated(queries, *rotation), _rotated(keys, *rotation)
        old_keys, old_values = ring.swapaxes(0, 1)

        weights = np.concatenate([queries @ old_keys.mT, queries @ keys.mT], axis=3)
        weights += mask
        weights -= weights.max(axis=3, keepdims=True)
        np.exp(weights, out=weights)
        mixed = weights[..., :window] @ old_values + weights[..., window:] @ values
        mixed /= weights.sum(axis=3, keepdims=True)

        row = np.arange(rows)[:, None]
        old_keys[row, :, slots], old_values[row, :, slots] = keys.swapaxes(1, 2), values.swapaxes(1, 2)
        return project(mixed.swapaxes(1, 2).reshape(len(lines), -1), self._from_heads)

    def feed_forward(self, lines: Floats) -> Floats:
        return project(gelu(project(self._normalised(lines, *self._feed_forward_norm), self._widen)), self._narrow)

    def _normalised(self, lines: Floats, gain: Floats, bias: Floats) -> Floats:
        y: Floats = lines - lines.mean(axis=1, keepdims=True)
        y /= np.sqrt(np.vecdot(y, y) / y.shape[1] + self._epsilon)[:, None]
        y *= gain
        y += bias
        return y


def _rotated(x: Floats, cos: Floats, sin: Floats) -> Floats:
    """Each element of a head's first half turns together with its partner in the second."""
    half = x.shape[3] // 2
    first, second = x[..., :half], x[..., half:]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=3)
