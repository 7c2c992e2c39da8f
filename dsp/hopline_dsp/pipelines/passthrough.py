"""All six steps with nothing in the latent: what goes in comes back."""

from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.engine.design import Design
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.stages import Chain, ConvTranspose, Framed, ReflectPad, StridedConv, Unpad, sine_window

BANDS = 16


class Passthrough(Pipeline):
    name = "passthrough"
    description = "Runs the whole engine and changes nothing: 16-bit audio comes back bit for bit."
    heavy = False

    def design(self, sample_rate: int, channels: int, params: Any) -> Design:
        hop = sample_rate // 100
        filterbank = _mdct(BANDS)
        each_frame = Chain(
            ReflectPad(BANDS, BANDS, stride=BANDS),
            StridedConv(filterbank, stride=BANDS),
            ConvTranspose(filterbank, stride=BANDS),
            Unpad(BANDS, BANDS),
        )
        return Design(Framed(each_frame, size=2 * hop, step=hop), hop, warmup=hop)


def _mdct(bands: int) -> Floats:
    """An orthogonal lapped transform [bands, 1, 2 * bands]: its transpose is its inverse."""
    band, time = np.ogrid[:bands, : 2 * bands]
    cosines = np.cos(np.pi / bands * (time + 0.5 + bands / 2) * (band + 0.5))
    filterbank: Floats = (np.sqrt(2 / bands) * cosines * sine_window(2 * bands)).astype(np.float32)[:, None]
    return filterbank
