"""The entries of a convolution stack's `layers`. Each has its PyTorch module's arguments, and builds a stage."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainValidator

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.models.conv import stages as conv_stages
from hopline_dsp.models.model_file import MOST_SAMPLES
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.stages import Chain, ConvTranspose, Pointwise, ReflectPad, Residual, Stage, StridedConv, Unpad, layers
from hopline_dsp.tables import Table

_MOST_STRIDE = 1 << 16

_ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": layers.relu,
    "tanh": np.tanh,
    "sigmoid": layers.sigmoid,
    "silu": conv_stages.silu,
    "gelu": conv_stages.gelu,
    "gelu_tanh": conv_stages.gelu_tanh,
    "softplus": conv_stages.softplus,
    "mish": conv_stages.mish,
}


@dataclass(frozen=True)
class Built:
    """A stage, and what its neighbours need to know of it."""

    stage: Stage
    channels: int
    length: Callable[[Any], Any] = lambda length: length
    """The length of the output for an input's, or for an array of them."""
    reach: Fraction = Fraction(0)
    """An upper bound on how many inputs one output depends on."""

    @property
    def rate(self) -> Fraction:
        inputs, outputs = self.stage.period
        return Fraction(outputs, inputs)

    def surplus(self, other: "Built") -> Any:
        """How much longer this output is than `other`'s, for long inputs of every length within a stride."""
        lengths = (1 << 30) + np.arange(np.lcm(self.stage.period[0], other.stage.period[0]))
        return self.length(lengths) - other.length(lengths)


class _LayerError(PipelineFileError):
    """Already says which layer it is about."""


def _padding(value: object) -> tuple[int, int] | str:
    if value in ("causal", "same"):
        return str(value)
    pair: list[Any] = value if isinstance(value, list) else [value, value]
    if len(pair) != 2 or not all(type(side) is int and 0 <= side <= MOST_SAMPLES for side in pair):
        raise ValueError(f'expected a number of samples, [left, right], "causal" or "same", got {reprlib.repr(value)}')
    return pair[0], pair[1]


class _Convolution(Table):
    type: str
    name: str
    stride: int = Field(default=1, ge=1, le=_MOST_STRIDE)
    dilation: int = Field(default=1, ge=1, le=_MOST_STRIDE)
    groups: int = Field(default=1, ge=1)
    padding: Annotated[tuple[int, int] | str, PlainValidator(_padding)] = (0, 0)

    def _kernel(self, tensors: Tensors, channels: int, axis: int, size: int) -> Floats:
        """The weight, whose `axis` must have `size` to take `channels`."""
        weight = tensors.kernel(self.name)
        if channels % self.groups or len(weight) % self.groups:
            raise PipelineFileError(f"expected groups to divide {channels} and {len(weight)}, got {self.groups}")
        if weight.shape[axis] != size:
            expected = f"[out, {size}, taps]" if axis else f"[{size}, out, taps]"
            raise PipelineFileError(
                f"expected the weight of {self.name} to have the shape {expected}, for an input of {channels} "
                f"channel(s) and groups = {self.groups}, got {list(weight.shape)}"
            )
        return weight

    def _span(self, weight: Floats) -> int:
        return int(weight.shape[2] - 1) * self.dilation + 1

    def _spread(self, weight: Floats, taps: int) -> Floats:
        """The same kernel without dilation, and with zeros after it up to `taps`."""
        spread = np.zeros((*weight.shape[:2], taps), np.float32)
        spread[:, :, : self._span(weight) : self.dilation] = weight
        return spread


class ConvLayer(_Convolution):
    type: Literal["conv"]
    padding_mode: Literal["zeros", "reflect", "replicate"] = "zeros"

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        weight = self._kernel(tensors, channels, 1, channels // self.groups)
        bias = tensors.optional(f"{self.name}.bias", (len(weight),))
        stride, dilation, span = self.stride, self.dilation, max(self._span(weight), self.stride)
        if isinstance(self.padding, tuple):
            left, right, completed = self.padding[0], self.padding[1] + span - self._span(weight), 1
        else:
            left = span - stride if self.padding == "causal" else (span - stride) // 2
            right, completed = span - stride - left, stride
        if span > self._span(weight):  # a streaming window cannot skip input
            weight, dilation = self._spread(weight, span), 1
        stage: Stage = StridedConv(weight, bias, stride=stride, dilation=dilation)
        if self.groups > 1:
            stage = conv_stages.GroupedConv(weight, bias, stride=stride, dilation=dilation, groups=self.groups)
        if left or right or completed > 1:
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            stage = Chain(ReflectPad(left, right, stride=completed, mode=mode), stage)
        return Built(
            stage,
            len(weight),
            lambda n: (n + -n % completed + left + right - span) // stride + 1,
            Fraction(span + left),
        )


class ConvTransposeLayer(_Convolution):
    type: Literal["conv_transpose"]
    output_padding: int = Field(default=0, ge=0, le=_MOST_STRIDE)

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        weight = self._kernel(tensors, channels, 0, channels)
        stride, span = self.stride, self._span(weight)
        if isinstance(self.padding, tuple):
            left, right = self.padding
        else:
            left = 0 if self.padding == "causal" else max(span - stride, 0) // 2
            right = span - stride - left
        kept = span - right + self.output_padding
        taps = max(span, stride, kept)
        weight = self._spread(self._ungrouped(weight), taps)
        bias = tensors.optional(f"{self.name}.bias", (weight.shape[1],))
        stage: Stage = ConvTranspose(weight, bias, stride=stride, trim_right=taps - max(kept, stride))
        if left or kept < stride:
            stage = Chain(stage, Unpad(left, max(stride - kept, 0)))
        return Built(stage, weight.shape[1], lambda n: (n - 1) * stride + kept - left, Fraction(taps, stride) + 1)

    def _ungrouped(self, weight: Floats) -> Floats:
        blocks = weight.reshape(self.groups, -1, 1, *weight.shape[1:])
        dense = blocks * np.eye(self.groups, dtype=np.float32)[:, None, :, None, None]
        return dense.reshape(len(weight), -1, weight.shape[2])


class UpsampleLayer(Table):
    type: Literal["upsample"]
    scale_factor: int = Field(ge=1, le=_MOST_STRIDE)

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        return Built(conv_stages.Repeat(self.scale_factor), channels, lambda n: n * self.scale_factor, Fraction(1))


class BatchNormLayer(Table):
    type: Literal["batch_norm"]
    name: str
    eps: float = Field(default=1e-5, ge=0)

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        mean, variance = (tensors.take(f"{self.name}.running_{part}", (channels,)) for part in ("mean", "var"))
        weight, bias = (tensors.optional(f"{self.name}.{part}", (channels,)) for part in ("weight", "bias"))
        scale = (1 if weight is None else weight) / np.sqrt(variance + self.eps)
        shift = (0 if bias is None else bias) - mean * scale
        return Built(Pointwise(lambda x: x * scale[:, None] + shift[:, None]), channels)


class ActivationLayer(Table):
    type: Literal["relu", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh", "softplus", "mish"]

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        return Built(Pointwise(_ACTIVATIONS[self.type]), channels)


class EluLayer(Table):
    type: Literal["elu"]
    alpha: float = 1.0

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        return Built(Pointwise(partial(layers.elu, alpha=self.alpha)), channels)


class LeakyReluLayer(Table):
    type: Literal["leaky_relu"]
    negative_slope: float = 0.01

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        return Built(Pointwise(partial(layers.leaky_relu, slope=self.negative_slope)), channels)


class LearnedActivationLayer(Table):
    type: Literal["prelu", "snake"]
    name: str

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        function, tensor = (layers.leaky_relu, "weight") if self.type == "prelu" else (conv_stages.snake, "alpha")
        learned = tensors.take(f"{self.name}.{tensor}", (1,), (channels,), (1, channels, 1)).reshape(-1, 1)
        return Built(Pointwise(lambda x: function(x, learned)), channels)


class GluLayer(Table):
    type: Literal["glu"]

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        if channels % 2:
            raise PipelineFileError(f"expected an even number of channels, got {channels}")
        return Built(Pointwise(conv_stages.glu), channels // 2)


class ResidualLayer(Table):
    type: Literal["residual"]
    layers: list["Layer"] = Field(min_length=1)
    shortcut: list["Layer"] = Field(default_factory=list)

    def build(self, tensors: Tensors, channels: int, key: str) -> Built:
        branch = build_stack(self.layers, tensors, channels, f"{key}.layers")
        shortcut = build_stack(self.shortcut, tensors, channels, f"{key}.shortcut")
        check_same_format(branch, shortcut, "expected layers to give the shortcut's")
        if (surplus := branch.surplus(shortcut)).all():
            raise PipelineFileError(
                f"expected layers to give as many samples as the shortcut, got {surplus[0]:+}; check their padding"
            )
        return Built(
            Residual(branch.stage, shortcut.stage),
            branch.channels,
            lambda n: np.minimum(branch.length(n), shortcut.length(n)),
            max(branch.reach, shortcut.reach),
        )


Layer = Annotated[
    ConvLayer
    | ConvTransposeLayer
    | ResidualLayer
    | UpsampleLayer
    | BatchNormLayer
    | ActivationLayer
    | EluLayer
    | LeakyReluLayer
    | LearnedActivationLayer
    | GluLayer,
    Field(discriminator="type"),
]


def build_stack(stack: list[Layer], tensors: Tensors, channels: int, key: str) -> Built:
    """The layers in series, for an input of `channels`. Errors name a layer by its place in `key`."""
    parts, reach, rate = [], Fraction(0), Fraction(1)
    for index, layer in enumerate(stack):
        try:
            part = layer.build(tensors, channels, f"{key}.{index}.{layer.type}")
        except _LayerError:
            raise
        except PipelineFileError as error:
            raise _LayerError(f"{key}.{index}.{layer.type}: {error}") from None
        parts.append(part)
        channels, reach, rate = part.channels, reach + part.reach / rate, rate * part.rate
    chain = Chain(*(part.stage for part in parts))
    if max(chain.period) > MOST_SAMPLES:
        raise _LayerError(f"{key}: expected strides that multiply to at most {MOST_SAMPLES}, got {max(chain.period)}")
    return Built(chain, channels, lambda length: reduce(lambda n, part: part.length(n), parts, length), reach)


def check_same_format(built: Built, wanted: Built, expected: str) -> None:
    if built.channels != wanted.channels:
        raise PipelineFileError(f"{expected} {wanted.channels} channel(s), got {built.channels}")
    if built.rate != wanted.rate:
        raise PipelineFileError(f"{expected} rate, got {built.rate / wanted.rate} times that; check each stride")
