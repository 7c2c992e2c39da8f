"""kind = "conv". tests/parity compares every layer with PyTorch itself."""

import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hopline_dsp import load, ops
from hopline_dsp.errors import ParameterError
from tests.support.models import assert_keeps_the_promise, assert_refused, assert_replays, write_conv
from tests.support.speech import noise


def conv(name, **keys):
    return {"type": "conv", "name": name} | keys


def transposed(name, **keys):
    return conv(name, type="conv_transpose", **keys)


def weights(channels=1):
    shapes = {"down.weight": (4, channels, 8), "mid.weight": (4, 4, 3), "up.weight": (4, channels, 8)}
    shapes |= {"down.bias": (4,), "mid.bias": (4,), "up.bias": (channels,)}
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}


def autoencoder(outer="causal", inner="causal", mode="zeros", **up):
    return [
        conv("down", stride=4, padding=outer, padding_mode=mode),
        {"type": "residual", "layers": [{"type": "elu"}, conv("mid", dilation=3, padding=inner, padding_mode=mode)]},
        transposed("up", **{"stride": 4, "padding": outer} | up),
    ]


def whole_signal(x, w, causal, pad_mode):
    y = ops.conv1d(x[None], w["down.weight"], w["down.bias"], stride=4, causal=causal, pad_mode=pad_mode)
    activated = np.where(y > 0, y, np.expm1(y))
    y = y + ops.conv1d(activated, w["mid.weight"], w["mid.bias"], dilation=3, causal=causal, pad_mode=pad_mode)
    return ops.conv_transpose1d(y, w["up.weight"], w["up.bias"], stride=4, causal=causal)[0, :, : x.shape[1]]


@pytest.fixture
def write(tmp_path):
    def write(layers=None, tensors=None, **keys):
        tensors = tensors or weights(keys.get("channels", 1))
        return write_conv(tmp_path / "model.toml", tensors, layers=layers or autoencoder(), **keys)

    return write


@pytest.mark.parametrize("padding", ["causal", "same"])
@pytest.mark.parametrize(("mode", "pad_mode"), [("zeros", "constant"), ("reflect", "reflect")])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_stack_equals_the_whole_signal_operators(write, padding, mode, pad_mode, channels):
    pipeline = load(write(autoencoder(padding, padding, mode), channels=channels))
    for length in (1, 6, 400, 403):
        x = noise(channels, length)
        expected = whole_signal(x, weights(channels), padding == "causal", pad_mode)
        assert_allclose(pipeline.process(x, 16000), expected, atol=1e-5)


def test_a_framed_stack_cross_fades_frames_run_alone(write):
    pipeline, x = load(write(autoencoder("same", "same"), frame_size=90, frame_step=50)), noise(1, 333)
    frames = [whole_signal(x[:, start : start + 90], weights(), False, "constant") for start in range(0, 333, 50)]
    assert_allclose(pipeline.process(x, 16000), ops.linear_overlap_add(frames, stride=50), atol=1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        {"layers": autoencoder(mode="reflect")},
        {"layers": autoencoder(2, 3), "channels": 2},
        {"layers": autoencoder(0, [6, 0])},
        {"layers": autoencoder([7, 0], padding=0)},
        {"layers": autoencoder(4, "same", padding=3, output_padding=2)},
        {"layers": autoencoder(2, 3), "frame_size": 256, "frame_step": 100},
        {"frame_size": 64, "frame_step": 64},
    ],
    ids=["causal", "centred stereo", "unpadded", "runs ahead", "output padding", "framed", "framed without overlap"],
)
def test_a_stack_keeps_the_promise(write, keys):
    pipeline = load(write(**keys))
    assert_keeps_the_promise(pipeline, keys.get("channels", 1))
    assert_replays(pipeline, keys.get("channels", 1))


@pytest.mark.parametrize(("layers", "samples"), [(autoencoder(), 4), (autoencoder(inner="same"), 4 + 3 * 4)])
def test_latency_is_the_stride_plus_any_look_ahead(write, layers, samples):
    assert load(write(layers)).stream(16000).latency_ms == samples / 16


def test_a_mono_model_takes_each_channel_alone_and_a_stereo_one_needs_pairs(write):
    mono, x = load(write()), noise(2, 100)
    assert_allclose(mono.process(x, 16000)[1], mono.process(x[1], 16000), atol=1e-5)
    with pytest.raises(ParameterError, match="channels must be a multiple of 2"):
        load(write(channels=2)).stream(16000)


@pytest.mark.parametrize(
    "names", [("weight_g", "weight_v"), ("parametrizations.weight.original0", "parametrizations.weight.original1")]
)
def test_weight_norm_is_folded_in(write, names):
    tensors = {f"a.{names[0]}": np.array([[[10.0]]]), f"a.{names[1]}": np.array([[[3.0, 4.0]]])}
    pipeline = load(write([conv("a", padding="causal")], tensors))
    assert_allclose(pipeline.process([1.0, 0, 0], 16000), [8, 6, 0], atol=1e-6)


@pytest.mark.parametrize(("dtype", "bits"), [("F16", 0xBE00), ("BF16", 0xBFC0)])
def test_half_precision_weights_load(write, dtype, bits):
    path = write([conv("a")])
    header = json.dumps({"a.weight": {"dtype": dtype, "shape": [1, 1, 1], "data_offsets": [0, 2]}}).encode()
    path.with_suffix(".safetensors").write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<H", bits))
    assert load(path).process([1.0], 16000).tolist() == [-1.5]


def test_unused_tensors_are_refused_unless_listed(write):
    tensors = weights() | {"critic.0.weight": noise(2, 2)}
    assert_refused(write(tensors=tensors), "no layer takes ['critic.0.weight']", "ignore_tensors")
    load(write(tensors=tensors, ignore_tensors=["critic.*"]))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([{"type": "lstm"}], "layers.0: tag 'lstm' found using 'type' does not match any of the expected tags: 'conv'"),
        ([{"type": "conv"}], "layers.0.conv.name is required"),
        ([conv("down", strides=4)], "layers.0.conv: unknown key 'strides'; expected one of type, name, stride"),
        ([conv("down", stride=0)], "layers.0.conv.stride: should be greater than or equal to 1, got 0"),
        ([conv("down", padding=[1, -1])], "layers.0.conv.padding: expected a number of samples, [left, right]"),
        ([conv("down", padding_mode="circular")], "padding_mode: should be 'zeros', 'reflect' or 'replicate'"),
        ([conv("dawn")], "layers.0.conv: expected a tensor dawn.weight in the weights; the nearest are ['down.weight'"),
        ([conv("mid")], "layers.0.conv: expected the weight of mid to have the shape [out, 1, taps]"),
        ([conv("down"), conv("mid", groups=3)], "layers.1.conv: expected groups to divide 4"),
        ([{"type": "glu"}], "layers.0.glu: expected an even number of channels, got 1"),
        (
            [{"type": "residual", "layers": [conv("down")]}],
            "expected layers to give the shortcut's 1 channel(s), got 4",
        ),
        ([{"type": "residual", "layers": [conv("mid")]}], "layers.0.residual.layers.0.conv: expected the weight"),
        (autoencoder(inner=0), "layers.1.residual: expected layers to give as many samples as the shortcut, got -6"),
        (autoencoder(stride=2), "layers: expected the output to have the input's rate, got 1/2 times that"),
        (autoencoder(padding=4), "layers: expected the output to line up with the input, but it is always 1 sample(s)"),
    ],
)
def test_a_wrong_layer_is_named(write, layers, message):
    assert_refused(write(layers), message)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"mid.bias": noise(5)}, "layers.1.residual.layers.1.conv: expected mid.bias to have the shape [4], got [5]"),
        (
            {"down.weight": noise(4, 1, 8, 1)},
            "expected down.weight to have a 1-d convolution's 3 axes, got [4, 1, 8, 1]",
        ),
        ({"up.bias": np.ones(1, np.int8)}, "expected up.bias to be one of F32, F16, F64, BF16, got I8"),
        ({"up.bias": np.array([np.nan])}, "expected up.bias to be finite"),
        (
            {"up.weight": noise(4, 2, 8), "up.bias": noise(2)},
            "expected the output to have the input's 1 channel(s), got 2",
        ),
        ({"up.weight": np.full((4, 1, 8), 3e38)}, "layers: expected a trial run on quiet noise to succeed, but"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_wrong_tensor_is_named(write, tensors, message):
    assert_refused(write(tensors=weights() | tensors), message)
