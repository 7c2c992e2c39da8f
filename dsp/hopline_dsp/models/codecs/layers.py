"""The convolutional encoder and decoder of EnCodec and Mimi, built from the tensors of a transformers checkpoint."""

import math
from collections.abc import Iterator
from itertools import count

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.kernels.layers import elu
from hopline_dsp.models.codecs.config import LayersConfig
from hopline_dsp.models.codecs.group_norm import GroupNorm
from hopline_dsp.models.codecs.sliced import Sliced
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.ops.convolution import conv_transpose_trim
from hopline_dsp.stages import Chain, ConvTranspose, Pointwise, Residual, Stage, Unpad, padded_conv
from hopline_dsp.stages.layers import trimmed_conv_transpose
from hopline_dsp.stages.lstm import Lstm

_INNER_LAYERS = 4
_SLICE_SAMPLES = 7680


def build_encoder(config: LayersConfig, tensors: Tensors) -> Stage:
    """Audio to latent frames."""
    layers = list(_Layers(config, tensors, "encoder").encoder())
    # The layers next to the codes have few steps and large weights, and so gain from all that a step brings.
    return Chain(Sliced(*layers[:-_INNER_LAYERS], steps=_SLICE_SAMPLES), *layers[-_INNER_LAYERS:])


def build_decoder(config: LayersConfig, tensors: Tensors) -> Stage:
    """Latent frames to audio."""
    layers = list(_Layers(config, tensors, "decoder").decoder())
    steps = math.ceil(_SLICE_SAMPLES / math.prod(config.upsampling_ratios[1:]))
    return Chain(*layers[:_INNER_LAYERS], Sliced(*layers[_INNER_LAYERS:], steps=steps))


class _Layers:
    """Tensors are named by their layer's position, in which activations count too."""

    def __init__(self, config: LayersConfig, tensors: Tensors, half: str) -> None:
        self._config, self._tensors = config, tensors
        self._names = (f"{half}.layers.{index}" for index in count())

    def encoder(self) -> Iterator[Stage]:
        config, width = self._config, self._config.num_filters
        yield self._conv(next(self._names), config.audio_channels, width, config.kernel_size)
        for stride in reversed(config.upsampling_ratios):
            yield from self._residuals(width)
            yield self._elu()
            yield self._conv(next(self._names), width, 2 * width, 2 * stride, stride=stride)
            width *= 2
        if config.num_lstm_layers:
            yield self._lstm(width)
        yield self._elu()
        yield self._conv(next(self._names), width, config.hidden_size, config.last_kernel_size)

    def decoder(self) -> Iterator[Stage]:
        config, width = self._config, self._config.num_filters << len(self._config.upsampling_ratios)
        yield self._conv(next(self._names), config.hidden_size, width, config.kernel_size)
        if config.num_lstm_layers:
            yield self._lstm(width)
        for stride in config.upsampling_ratios:
            yield self._elu()
            yield self._conv_transpose(next(self._names), width, width // 2, stride)
            width //= 2
            yield from self._residuals(width)
        yield self._elu()
        yield self._conv(next(self._names), width, config.audio_channels, config.last_kernel_size)

    def _elu(self) -> Stage:
        next(self._names)
        return Pointwise(elu)

    def _residuals(self, width: int) -> Iterator[Stage]:
        config, hidden = self._config, width // self._config.compress
        for depth in range(config.num_residual_layers):
            name, dilation = next(self._names), config.dilation_growth_rate**depth
            squeeze = self._conv(f"{name}.block.1", width, hidden, config.residual_kernel_size, dilation=dilation)
            branch = Chain(Pointwise(elu), squeeze, Pointwise(elu), self._conv(f"{name}.block.3", hidden, width, 1))
            yield Residual(
                branch, self._conv(f"{name}.shortcut", width, width, 1) if config.use_conv_shortcut else None
            )

    def _lstm(self, width: int) -> Stage:
        name, take, layers = f"{next(self._names)}.lstm", self._tensors.take, []
        for layer in range(self._config.num_lstm_layers):
            input_weight, hidden_weight = (
                take(f"{name}.weight_{of}_l{layer}", (4 * width, width)) for of in ("ih", "hh")
            )
            input_bias, hidden_bias = (take(f"{name}.bias_{of}_l{layer}", (4 * width,)) for of in ("ih", "hh"))
            layers.append(Lstm(input_weight, hidden_weight, input_bias + hidden_bias))
        return Residual(Chain(*layers))

    def _conv(self, name: str, inputs: int, outputs: int, taps: int, *, stride: int = 1, dilation: int = 1) -> Stage:
        config = self._config
        weight, bias = self._kernel(name, (outputs, inputs, taps)), self._tensors.take(f"{name}.conv.bias", (outputs,))
        conv = padded_conv(
            weight, bias, stride=stride, dilation=dilation, causal=config.use_causal_conv, pad_mode=config.pad_mode
        )
        return conv if config.norm_type == "weight_norm" else Chain(conv, self._group_norm(name, outputs))

    def _conv_transpose(self, name: str, inputs: int, outputs: int, stride: int) -> Stage:
        causal, ratio = self._config.use_causal_conv, self._config.trim_right_ratio
        weight = self._kernel(name, (inputs, outputs, 2 * stride))
        bias = self._tensors.take(f"{name}.conv.bias", (outputs,))
        if self._config.norm_type == "weight_norm":
            return trimmed_conv_transpose(weight, bias, stride=stride, causal=causal, trim_right_ratio=ratio)
        # The samples that are trimmed count in the norm's statistics.
        trim = Unpad(*conv_transpose_trim(2 * stride, stride, causal, ratio))
        return Chain(ConvTranspose(weight, bias, stride=stride), self._group_norm(name, outputs), trim)

    def _group_norm(self, name: str, width: int) -> Stage:
        return GroupNorm(*(self._tensors.take(f"{name}.norm.{part}", (width,)) for part in ("weight", "bias")))

    def _kernel(self, name: str, shape: tuple[int, int, int]) -> Floats:
        if (weight := self._tensors.kernel(f"{name}.conv")).shape != shape:
            raise PipelineFileError(f"expected {name}.conv to have the shape {list(shape)}, got {list(weight.shape)}")
        return weight
