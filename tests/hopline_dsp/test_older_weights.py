"""Weights that were trained for earlier releases. The first had no memory of the caller and no verdicts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import save_file

from hopline_dsp.errors import ModelError, ParameterError
from hopline_dsp.kernels import available_paths
from hopline_dsp.pipelines.denoise import Denoise
from hopline_dsp.speech.denoise.network import Network
from hopline_dsp.speech.denoise.weights import read_weights
from tests.support.manual import ROOT
from tests.support.networks import random_network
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


@pytest.mark.parametrize("path", available_paths())
def test_weights_with_two_verdicts_give_the_result_that_they_did(path):
    """Every 2000th sample and every 20th chance, as commit cca5201 computed them."""
    stream = Denoise(random_network(21, verdicts=2), kernels=path).stream(16000, side_outputs=["speech"])
    output = np.concatenate([stream.push(noisy_speech()[:16000]), stream.end()])
    assert_allclose(
        output[::2000], [0.00868, -0.01152, 0.01686, -0.00471, 0.00654, -0.05107, 0.01261, 0.0083], atol=1e-4
    )
    assert_allclose(stream.take_side_output("speech")[0, ::20], [0.1034, 0.1258, 0.0922, 0.1383, 0.114], atol=1e-3)


def test_a_file_without_a_version_is_read_and_a_newer_one_is_refused(tmp_path):
    save_file(older_weights(), path := tmp_path / "own.safetensors")
    assert read_weights(path).keys() == older_weights().keys()
    save_file(older_weights(), path, {"format_version": "99"})
    with pytest.raises(ModelError, match="has format version '99', and this Hopline reads 1 to 3"):
        read_weights(path)


@pytest.mark.parametrize("name", ["isolate", "echo", "weights"])
def test_the_bundled_weights_state_their_version(name):
    (path,) = ROOT.glob(f"dsp/hopline_dsp/**/{name}.safetensors")
    assert (safe_open(path, "numpy").metadata() or {}).get("format_version") == "3"
