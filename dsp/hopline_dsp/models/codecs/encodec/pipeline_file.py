"""`kind = "encodec"`."""

from hopline_dsp.models.checkpoint import CheckpointFile
from hopline_dsp.models.codecs.config import Config
from hopline_dsp.models.codecs.encodec.network import Network
from hopline_dsp.models.codecs.encodec.pipeline import Encodec

_USUAL_BANDWIDTH = 6.0


class EncodecFile(CheckpointFile):
    bandwidth: float | None = None
    """The parameter's default."""

    def build(self, name: str) -> Encodec:
        network = self.read(Config, Network)
        config = network.config
        usual = min(config.target_bandwidths, key=lambda bandwidth: abs(bandwidth - _USUAL_BANDWIDTH))
        bandwidth = usual if self.bandwidth is None else self.bandwidth
        description = self.description or f"EnCodec, a neural audio codec, at {config.sampling_rate / 1000:g} kHz."
        pipeline = Encodec(name, description, network, bandwidth)
        pipeline.parameters("roundtrip", bandwidth)
        return pipeline
