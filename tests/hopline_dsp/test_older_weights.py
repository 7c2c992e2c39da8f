"""Weights that were trained for the first release, whose network had no memory of the caller and no verdicts."""

import pytest
from numpy.testing import assert_allclose

from hopline_dsp.errors import ParameterError
from hopline_dsp.pipelines.denoise import Denoise
from hopline_dsp.speech.denoise.network import Network
from tests.support.speech import noise, noisy_speech

SHAPES = {"local": (12, 21), "encode": (128, 304), "gain": (88, 128), "context": (192, 128), "refine_local": (16, 12)}
UNBIASED = {"summary": (2, 12), "refine_context": (16, 4), "head": (7, 16)}
# Every 1000th sample of what that release made of the clip's first second with these weights.
RELEASED = [
    0.00523, 0.00777, -0.00419, -0.01195, 0.01118, 0.0025, -0.00153, 0.01697,
    0.00295, -0.01765, -0.03167, -0.09694, 0.00565, 0.00761, 0.00553, -0.0497,
]  # fmt: skip


def older_weights():
    shapes = {f"{name}.weight": shape for name, shape in (SHAPES | UNBIASED).items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in SHAPES.items()}
    for part in ("ih_l0", "hh_l0", "ih_l1", "hh_l1"):
        shapes |= {f"lstm.weight_{part}": (512, 128), f"lstm.bias_{part}": (512,)}
    return {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def test_they_give_the_result_that_they_did():
    output = Denoise(Network(older_weights())).process(noisy_speech()[:16000], 16000)
    assert_allclose(output[::1000], RELEASED, atol=1e-4)


def test_they_offer_no_speech_events():
    with pytest.raises(ParameterError, match="speech"):
        Denoise(Network(older_weights())).stream(16000, events="speech")
