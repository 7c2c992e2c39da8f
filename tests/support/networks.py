"""Seeded weights for the denoiser's network, of any size."""

import numpy as np

from hopline_dsp.speech.denoise import features, recall
from hopline_dsp.speech.denoise.features import BANDS, LOW_BINS
from hopline_dsp.speech.denoise.network import Network


def random_network(width, *, local=5, summary=1, contexts=2, refined=9, traits=3, verdicts=4, in_16_bits=True):
    """Its gains, taps and verdicts all vary widely, so that a mistake in any layer shows in the audio."""
    layers = {
        "local": (local, 3 * features.PLANES),
        "encode": (width, 2 * BANDS + summary * LOW_BINS + features.TRENDS),
        "notice": (1 + traits, width),
        "gain": (BANDS, width),
        "context": ((contexts - 1) * LOW_BINS, width),
        "verdicts": (verdicts, width),
        "refine_local": (refined, local),
    }
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {"summary.weight": (summary, local), "remind.weight": (width, len(recall.RATES) * (traits + 2))}
    shapes |= {"refine_context.weight": (refined, contexts), "head.weight": (7, refined)}
    for lstm in ("lstm0", "lstm1"):
        for side in ("ih", "hh"):
            shapes |= {f"{lstm}.weight_{side}_l0": (4 * width, width), f"{lstm}.bias_{side}_l0": (4 * width,)}

    random = np.random.default_rng(width)
    tensors = {name: random.normal(0, 1.3 / shape[-1] ** 0.5, shape).astype("f4") for name, shape in shapes.items()}
    tensors["head.weight"] /= 8
    if in_16_bits:
        tensors = {name: (tensor.view("u4") & 0xFFFF0000).view("f4") for name, tensor in tensors.items()}
    return Network(tensors)
