"""Mimi's weights, as stages."""

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.models.codecs.layers import build_decoder, build_encoder
from hopline_dsp.models.codecs.mimi.config import STEPS_A_FRAME, Config
from hopline_dsp.models.codecs.mimi.transformer import Transformer
from hopline_dsp.models.codecs.quantiser import Dequantise, Quantise
from hopline_dsp.models.codecs.sliced import Sliced
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.ops.convolution import conv_valid
from hopline_dsp.stages import NOTHING, Block, Chain, Stage, State, Windowed, padded_conv, trimmed_conv_transpose

_LEAST_USAGE = 1e-5


class Network:
    """`encoder` turns audio into latent frames and `decoder` turns them back. Two quantisers stand between them."""

    def __init__(self, config: Config, tensors: Tensors) -> None:
        self.config = config
        width, taps = config.hidden_size, 2 * STEPS_A_FRAME

        def transformer(name: str) -> Stage:
            return Sliced(Transformer(config, tensors, name), steps=config.sliding_window)

        down = tensors.take("downsample.conv.weight", (width, width, taps))
        self.encoder = Chain(
            _WholeFrames(config.geometry.hop),
            build_encoder(config, tensors),
            transformer("encoder_transformer"),
            padded_conv(down, stride=STEPS_A_FRAME, causal=True, pad_mode="replicate"),
        )
        up = tensors.take("upsample.conv.weight", (width, 1, taps)) * np.eye(width, dtype=np.float32)[:, :, None]
        self.decoder = Chain(
            trimmed_conv_transpose(up, stride=STEPS_A_FRAME, causal=True, trim_right_ratio=config.trim_right_ratio),
            transformer("decoder_transformer"),
            build_decoder(config, tensors),
        )
        self.semantic = _Quantiser(config, tensors, "semantic", 1)
        self.acoustic = _Quantiser(config, tensors, "acoustic", config.num_quantizers - 1)

    def halves(self, codebooks: int) -> tuple[Stage, Stage]:
        """Audio to codes, and codes to audio."""
        shares = [(self.semantic, 1), (self.acoustic, codebooks - 1)] if codebooks > 1 else [(self.semantic, 1)]
        return Chain(self.encoder, _SplitQuantise(shares)), Chain(_SplitDequantise(shares), self.decoder)


class _WholeFrames(Windowed):
    """Holds audio back until it completes a frame, so that small steps do not each read the weights."""

    def __init__(self, frame: int) -> None:
        super().__init__(frame, frame)
        self.period = (frame, frame)

    def apply(self, x: Block, state: State) -> Block:
        return x

    def end(self, state: State) -> Block:
        rest: Block = state.get("history", NOTHING)
        return rest


class _Quantiser:
    """Residual codebooks in a narrower space, with the projections into it and out of it."""

    def __init__(self, config: Config, tensors: Tensors, kind: str, count: int) -> None:
        name, size = f"quantizer.{kind}_residual_vector_quantizer", config.codebook_size
        wide, narrow = config.hidden_size, config.vector_quantization_hidden_dimension

        def entries(book: str) -> Floats:
            usage = np.maximum(tensors.take(f"{book}.cluster_usage", (size,)), _LEAST_USAGE)
            mean = tensors.take(f"{book}.embed_sum", (size, narrow))
            mean /= usage[:, None]
            return mean

        self.into = tensors.take(f"{name}.input_proj.weight", (narrow, wide, 1))
        self.out_of = tensors.take(f"{name}.output_proj.weight", (wide, narrow, 1))
        self.codebooks = np.stack([entries(f"{name}.layers.{index}.codebook") for index in range(count)])


class _SplitQuantise(Stage):
    """Each quantiser codes the same latent frame, with its share of the codebooks."""

    def __init__(self, shares: list[tuple[_Quantiser, int]]) -> None:
        self.parts = [(quantiser.into, Quantise(quantiser.codebooks[:count])) for quantiser, count in shares]

    def step(self, x: Block, state: State) -> Block:
        return np.concatenate([quantise.step(conv_valid(x, into), state) for into, quantise in self.parts], axis=1)


class _SplitDequantise(Stage):
    """The sum of what each quantiser makes of its own codes."""

    def __init__(self, shares: list[tuple[_Quantiser, int]]) -> None:
        self.parts = [(Dequantise(quantiser.codebooks[:count]), quantiser.out_of) for quantiser, count in shares]

    def step(self, x: Block, state: State) -> Block:
        parts = zip(self.parts, (x[:, :1], x[:, 1:]), strict=False)
        latent: Block = np.sum([conv_valid(part.step(codes, state), out_of) for (part, out_of), codes in parts], axis=0)
        return latent
