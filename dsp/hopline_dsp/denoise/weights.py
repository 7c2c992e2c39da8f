"""Reading the networks' weights, including those trained for a release that had fewer layers."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.denoise import recall
from hopline_dsp.denoise.features import TRENDS

FILES = {"denoise": "weights.safetensors", "isolate": "isolate.safetensors"}


def read_bundled(name: str) -> dict[str, NDArray[Any]]:
    return safetensors.numpy.load((files(__package__) / FILES[name]).read_bytes())


def estimates_speech(stored: Mapping[str, NDArray[Any]]) -> bool:
    return "verdicts.weight" in stored


def complete(stored: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    """Every tensor of today's network. The layers that older weights lack are made to have no effect."""
    tensors = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
    if estimates_speech(stored):
        return tensors
    for layer in range(2):
        for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            tensors[f"lstm{layer}.{part}_l0"] = tensors.pop(f"lstm.{part}_l{layer}")
    width = len(tensors["encode.bias"])
    return tensors | {
        "encode.weight": np.pad(tensors["encode.weight"], ((0, 0), (0, TRENDS))),
        "notice.weight": np.zeros((1, width), np.float32),
        "notice.bias": np.zeros(1, np.float32),
        "remind.weight": np.zeros((width, 2 * len(recall.RATES)), np.float32),
        "verdicts.weight": np.zeros((2, width), np.float32),
        "verdicts.bias": np.full(2, -10, np.float32),
    }
