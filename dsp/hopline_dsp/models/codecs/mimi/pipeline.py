"""Mimi as a pipeline, and `kind = "mimi"`."""

from typing import Any

from pydantic import Field, create_model

from hopline_dsp.engine.design import Design
from hopline_dsp.engine.params import Params
from hopline_dsp.models.checkpoint import CheckpointFile
from hopline_dsp.models.codecs.codec import Codec, Direction
from hopline_dsp.models.codecs.mimi.config import Config
from hopline_dsp.models.codecs.mimi.network import Network

_WARMUP_SECONDS = 4


class MimiParams(Params):
    codebooks: int
    direction: Direction = "roundtrip"


class Mimi(Codec):
    """Each channel is coded on its own."""

    size_parameter = "codebooks"

    def __init__(self, name: str, description: str, network: Network, codebooks: int) -> None:
        self.name, self.description, self.network = name, description, network
        self.geometry = network.config.geometry
        self.model_rate = self.geometry.sample_rate
        most = network.config.num_quantizers
        field: Any = (int, Field(codebooks, ge=1, le=most, title="Codebooks", description="The codes in each frame"))
        self.params_type = create_model("MimiParams", __base__=MimiParams, codebooks=field)

    def design(self, sample_rate: int, channels: int, params: MimiParams) -> Design:
        encoder, decoder = self.network.halves(params.codebooks)
        warmup = _WARMUP_SECONDS * sample_rate
        return self.directed(encoder, decoder, params, hop=self.geometry.hop, row_channels=1, warmup=warmup)

    def frame_width(self, params: MimiParams) -> int:
        return params.codebooks


class MimiFile(CheckpointFile):
    codebooks: int = 8
    """The parameter's default."""

    def build(self, name: str) -> Mimi:
        description = self.description or "Mimi, the speech codec of Kyutai's language models."
        pipeline = Mimi(name, description, self.read(Config, Network), self.codebooks)
        pipeline.params_type.parse({"codebooks": self.codebooks})
        return pipeline
