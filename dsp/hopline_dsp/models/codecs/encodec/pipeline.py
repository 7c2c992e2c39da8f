"""EnCodec as a pipeline: audio to audio, audio to codes, or codes to audio."""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, create_model

from hopline_dsp.engine.design import Design
from hopline_dsp.engine.params import Params
from hopline_dsp.models.codecs.codec import Codec, Direction
from hopline_dsp.models.codecs.encodec.network import Network
from hopline_dsp.models.codecs.encodec.segments import SEGMENT_FIELDS, DecodeSegments, EncodeSegments
from hopline_dsp.models.codecs.quantiser import Dequantise, Quantise
from hopline_dsp.stages import Chain, Pointwise, Stage

# An LSTM never quite forgets, so a replay of any length only comes close to the stream that broke.
_WARMUP_SECONDS = 2


class EncodecParams(Params):
    bandwidth: float
    direction: Direction = "roundtrip"


def _params_type(bandwidths: list[float], default: float) -> type[EncodecParams]:
    def offered(bandwidth: float) -> float:
        if bandwidth not in bandwidths:
            raise ValueError(f"should be one of {', '.join(f'{b:g}' for b in bandwidths)} (kbps), got {bandwidth:g}")
        return bandwidth

    field = Field(
        default,
        title="Bandwidth (kbps)",
        description="The bit rate of the codes",
        json_schema_extra={"enum": [*bandwidths]},
    )
    bandwidth: Any = (Annotated[float, AfterValidator(offered)], field)
    return create_model("EncodecParams", __base__=EncodecParams, bandwidth=bandwidth)


class Encodec(Codec):
    """A mono model codes each channel on its own. A stereo model takes channels in pairs, or one channel as both."""

    params_type: type[EncodecParams]
    size_parameter = "bandwidth"

    def __init__(self, name: str, description: str, network: Network, bandwidth: float) -> None:
        self.name, self.description, self.network = name, description, network
        self.geometry = network.config.geometry
        self.model_rate = self.geometry.sample_rate
        self.params_type = _params_type(network.config.target_bandwidths, bandwidth)

    def design(self, sample_rate: int, channels: int, params: EncodecParams) -> Design:
        geometry, row_channels = self.geometry, min(channels, self.geometry.channels)
        encoder, decoder = self._halves(params.bandwidth)
        if row_channels < geometry.channels:
            encoder = Chain(Pointwise(lambda mono: np.repeat(mono, 2, axis=1)), encoder)
            decoder = Chain(decoder, Pointwise(lambda stereo: stereo.mean(axis=1, keepdims=True)))
        if geometry.segment_size:
            hop, warmup = sample_rate // 100, geometry.segment_size - geometry.segment_step
        else:
            hop, warmup = geometry.hop, _WARMUP_SECONDS * sample_rate
        return self.directed(encoder, decoder, params, hop=hop, row_channels=row_channels, warmup=warmup)

    def frame_width(self, params: EncodecParams) -> int:
        return self.geometry.codebooks(params.bandwidth) + (SEGMENT_FIELDS if self.geometry.segment_size else 0)

    def parameters(self, direction: str, bandwidth: object = None) -> EncodecParams:
        """With the default bandwidth if there is none. Raises `ParameterError`."""
        return self.params_type.parse(
            {"direction": direction} | ({} if bandwidth is None else {"bandwidth": bandwidth})
        )

    def _halves(self, bandwidth: float) -> tuple[Stage, Stage]:
        network, geometry = self.network, self.geometry
        codebooks = network.codebooks[: geometry.codebooks(bandwidth)]
        encoder, decoder = Chain(network.encoder, Quantise(codebooks)), Chain(Dequantise(codebooks), network.decoder)
        if geometry.segment_size:
            return EncodeSegments(encoder, geometry), DecodeSegments(decoder, geometry)
        return encoder, decoder
