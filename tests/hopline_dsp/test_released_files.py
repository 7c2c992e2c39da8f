"""Pipeline files written for release 0.1.0 give what they gave there.

released-outputs.safetensors holds `outputs` of each file, as commit 6b1e7d1 computed them.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from hopline_dsp import load
from tests.support.encodec import MONO, NARROW, write_model
from tests.support.models import write_conv, write_onnx, write_toml
from tests.support.speech import noise

SHAPED = "(float[N, 64] x, float[1] gain) => (float[N, 64] y) { s = Softmax(x)  t = Add(s, x)  y = Mul(t, gain) }"
REMEMBERING = """(float[N, 64] x, float[N, 64] last) => (float[N, 64] y, float[N, 64] next)
    { y = Tanh(last)  next = Add(x, y) }"""


def spectrum(folder, test_data):
    shutil.copy(test_data / "models/gtcrn/gtcrn_simple.onnx", folder)
    keys = {"kind": "onnx", "model": "gtcrn_simple.onnx", "mode": "spectrum", "frame_size": 512, "frame_step": 256}
    state = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}
    return write_toml(folder / "a.toml", **keys, window="sqrt_hann", input="mix", output="enh", state=state)


def waveform(folder, test_data):
    keys = {"mode": "waveform", "frame_size": 64, "frame_step": 32, "window": "sine", "delay": 5}
    return write_onnx(folder / "a.toml", REMEMBERING, **keys, state={"last": "next"}, version=1)


def framed(folder, test_data):
    return write_onnx(folder / "a.toml", SHAPED, mode="framed", frame_size=64, frame_step=40, constants={"gain": 0.5})


def conv(folder, test_data):
    layers = [
        {"type": "conv", "name": "down", "stride": 4, "padding": "causal"},
        {"type": "elu"},
        {"type": "conv_transpose", "name": "up", "stride": 4, "padding": "same"},
    ]
    tensors = {"down.weight": noise(6, 1, 8, level=1), "up.weight": noise(6, 1, 8, seed=1)}
    return write_conv(folder / "a.toml", tensors, layers=layers)


def encodec(folder, test_data):
    return write_model(folder, "a", MONO | NARROW)


FILES = [spectrum, waveform, framed, conv, encodec]


def outputs(write, folder, test_data):
    pipeline, results = load(write(folder, test_data)), {}
    for rate in (16000, 48000):
        results[f"{write.__name__} {rate}"] = pipeline.process(noise(rate // 25 + 3, level=0.3), rate)
        stream = pipeline.stream(rate)
        timing = [stream.latency_ms, stream.plan.align_samples, stream.plan.warmup_samples]
        results[f"{write.__name__} {rate} timing"] = np.array(timing)
    return results


@pytest.mark.parametrize("write", FILES)
def test_a_released_file_keeps_its_output_and_timing(write, tmp_path, test_data):
    released = load_file(Path(__file__).with_name("released-outputs.safetensors"))
    for name, result in outputs(write, tmp_path, test_data).items():
        assert_allclose(result, released[name], atol=1e-4 * np.abs(result).max() * ("timing" not in name), err_msg=name)
