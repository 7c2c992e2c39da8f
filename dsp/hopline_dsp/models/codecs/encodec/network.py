"""EnCodec's weights, as stages."""

import numpy as np

from hopline_dsp.models.codecs.config import Config
from hopline_dsp.models.codecs.layers import build_decoder, build_encoder
from hopline_dsp.models.tensors import Tensors


class Network:
    """`encoder` turns audio into latent frames and `decoder` turns them back. `codebooks` quantise between them."""

    def __init__(self, config: Config, tensors: Tensors) -> None:
        self.config = config
        self.encoder, self.decoder = build_encoder(config, tensors), build_decoder(config, tensors)
        books = range(config.geometry.codebooks(max(config.target_bandwidths)))
        shape = (config.codebook_size, config.hidden_size)
        self.codebooks = np.stack([tensors.take(f"quantizer.layers.{book}.codebook.embed", shape) for book in books])
