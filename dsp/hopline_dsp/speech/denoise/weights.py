"""Reading the networks' weights, including those trained for a release that had fewer layers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import ModelError
from hopline_dsp.speech.denoise import recall
from hopline_dsp.speech.denoise.features import TRENDS

FILES = {"denoise": "weights.safetensors", "isolate": "isolate.safetensors"}
VERDICTS = ("speech", "key_tone", "voice", "near")

# Version 1 has no verdicts and version 2 the first two. Neither says which it is.
VERSION_KEY, FORMAT_VERSION = "format_version", 3


def read_weights(path: Path, only: str | None = None) -> dict[str, NDArray[Any]]:
    with safe_open(path, "numpy") as file:
        version = (file.metadata() or {}).get(VERSION_KEY, "1")
        if version not in map(str, range(1, FORMAT_VERSION + 1)):
            raise ModelError(f"{path} has format version {version!r}, and this Hopline reads 1 to {FORMAT_VERSION}")
        return {name: file.get_tensor(name) for name in file.keys() if only in (None, name)}  # noqa: SIM118


def read_bundled(name: str, only: str | None = None) -> dict[str, NDArray[Any]]:
    return read_weights(Path(__file__).with_name(FILES[name]), only)


def estimates_speech(stored: Mapping[str, NDArray[Any]]) -> bool:
    return "verdicts.weight" in stored


def complete(stored: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    """Every tensor of today's network. The layers that older weights lack are made to have no effect."""
    tensors = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
    if not estimates_speech(stored):
        tensors = _with_a_memory(tensors)
    if len(tensors["verdicts.bias"]) < len(VERDICTS):
        # Such a network knows of no voice but the one that it keeps, and nothing of distance.
        weight, bias = tensors["verdicts.weight"], tensors["verdicts.bias"]
        tensors["verdicts.weight"] = np.vstack([weight, weight[0], np.zeros_like(weight[0])])
        tensors["verdicts.bias"] = np.array([*bias, bias[0], 0], np.float32)
    return tensors


def _with_a_memory(tensors: dict[str, Floats]) -> dict[str, Floats]:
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
