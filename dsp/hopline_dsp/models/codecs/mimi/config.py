"""Mimi's `config.json`. The defaults are the published model's, and a `Literal` is the only value that can run."""

import math
from typing import Literal

from pydantic import AliasChoices, AliasPath, Field, PositiveFloat, PositiveInt

from hopline_dsp.models.codecs.config import LARGEST_CODE, Geometry, LayersConfig

STEPS_A_FRAME = 2
"""The transformers take this many steps for each frame of codes."""


class Config(LayersConfig):
    model_type: Literal["mimi"]
    audio_channels: Literal[1] = 1
    hidden_size: PositiveInt = 512
    num_filters: PositiveInt = 64
    num_lstm_layers: Literal[0] = 0
    upsampling_ratios: list[PositiveInt] = Field([8, 6, 5, 4], min_length=1)
    last_kernel_size: PositiveInt = 3
    use_causal_conv: Literal[True] = True
    use_conv_shortcut: bool = False
    pad_mode: Literal["reflect", "constant", "replicate"] = "constant"

    num_hidden_layers: PositiveInt = 8
    num_attention_heads: PositiveInt = 8
    head_dim: int = Field(64, gt=0, multiple_of=2)
    intermediate_size: PositiveInt = 2048
    hidden_act: Literal["gelu"] = "gelu"
    attention_bias: Literal[False] = False
    sliding_window: int = Field(250, ge=1, le=10_000)
    # transformers 5 moved it into a table.
    rope_theta: PositiveFloat = Field(
        10000.0, validation_alias=AliasChoices(AliasPath("rope_parameters", "rope_theta"), "rope_theta")
    )
    rope_type: Literal["default"] = Field("default", validation_alias=AliasPath("rope_parameters", "rope_type"))
    norm_eps: PositiveFloat = 1e-5

    codebook_size: int = Field(2048, ge=2, le=LARGEST_CODE + 1)
    vector_quantization_hidden_dimension: PositiveInt = 256
    num_quantizers: int = Field(32, ge=2)
    num_semantic_quantizers: Literal[1] = 1

    @property
    def geometry(self) -> Geometry:
        hop = STEPS_A_FRAME * math.prod(self.upsampling_ratios)
        return Geometry(self.sampling_rate, 1, hop, bits=(self.codebook_size - 1).bit_length())
