"""A model's `config.json`, as transformers writes it, and the sizes that follow from it."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hopline_dsp.limits import MAX_RATE, MIN_RATE

LARGEST_CODE = 0xFFFF


@dataclass(frozen=True)
class Geometry:
    """How audio maps to codes, whatever the network between them."""

    sample_rate: int
    channels: int
    hop: int
    bits: int
    segment_size: int = 0
    """The samples that are coded on their own; 0 for a continuous model."""
    segment_step: int = 0

    def frames(self, samples: int) -> int:
        return -(-samples // self.hop)

    def codebooks(self, bandwidth: float) -> int:
        return max(int(bandwidth * 1000 / self._codebook_bitrate), 1)

    def bandwidth(self, codebooks: int) -> float:
        return codebooks * self._codebook_bitrate / 1000

    @property
    def _codebook_bitrate(self) -> int:
        return self.bits * self.frames(self.sample_rate)


class LayersConfig(BaseModel):
    """The keys that shape the convolutions. The defaults are transformers', which are those of the 24 kHz model."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    sampling_rate: int = Field(24000, ge=MIN_RATE, le=MAX_RATE)
    audio_channels: Literal[1, 2] = 1
    hidden_size: PositiveInt = 128
    num_filters: PositiveInt = 32
    num_residual_layers: PositiveInt = 1
    num_lstm_layers: NonNegativeInt = 2
    upsampling_ratios: list[PositiveInt] = Field([8, 5, 4, 2], min_length=1)
    kernel_size: PositiveInt = 7
    last_kernel_size: PositiveInt = 7
    residual_kernel_size: PositiveInt = 3
    dilation_growth_rate: PositiveInt = 2
    compress: PositiveInt = 2
    norm_type: Literal["weight_norm", "time_group_norm"] = "weight_norm"
    use_causal_conv: bool = True
    use_conv_shortcut: bool = True
    pad_mode: Literal["reflect", "constant", "replicate"] = "reflect"
    trim_right_ratio: float = Field(1.0, ge=0, le=1)


class Config(LayersConfig):
    model_type: Literal["encodec"] = "encodec"
    target_bandwidths: list[PositiveFloat] = Field([1.5, 3.0, 6.0, 12.0, 24.0], min_length=1)
    normalize: bool = False
    chunk_length_s: PositiveFloat | None = None
    overlap: float | None = None
    codebook_size: int = Field(1024, ge=2, le=LARGEST_CODE + 1)

    @property
    def geometry(self) -> Geometry:
        size = int((self.chunk_length_s or 0) * self.sampling_rate)
        step = int((1 - (self.overlap or 0)) * size)
        bits = self.codebook_size.bit_length() - 1
        return Geometry(self.sampling_rate, self.audio_channels, math.prod(self.upsampling_ratios), bits, size, step)

    @model_validator(mode="after")
    def _check_that_it_streams(self) -> Self:
        geometry = self.geometry
        size, overlap = geometry.segment_size, geometry.segment_size - geometry.segment_step
        if self.codebook_size != 1 << geometry.bits:
            raise ValueError(f"codebook_size must be a power of two, got {self.codebook_size}")
        if self.normalize != bool(size):
            raise ValueError("normalize and chunk_length_s must be set together or not at all")
        if self.norm_type == "time_group_norm" and not size:
            raise ValueError("time_group_norm looks at a whole signal, so it needs chunk_length_s")
        if size > LARGEST_CODE or size % geometry.hop:
            raise ValueError(f"a chunk must be a multiple of {geometry.hop} samples up to {LARGEST_CODE}, got {size}")
        if size and not geometry.hop <= overlap <= size // 3:
            raise ValueError(f"chunks must overlap by {geometry.hop} to {size // 3} samples, got {overlap}")
        return self
