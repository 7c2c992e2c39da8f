"""What a stream can set on an ONNX model: the attenuation limit, the high band, and the graph's own inputs."""

import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import butter, sosfilt

from hopline_dsp import load
from hopline_dsp.engine.cursor import Cursor, step
from hopline_dsp.errors import ParameterError
from tests.support.models import assert_keeps_the_promise, assert_refused, assert_replays, load_published, write_onnx
from tests.support.speech import level_db, noise, snr

MODES = {
    "spectrum": ("[N, 33, 1, 2]", {"frame_step": 16, "window": "hann"}),
    "waveform": ("[N, 64]", {"frame_step": 64}),
    "framed": ("[N, 64]", {"frame_step": 40}),
}
GAIN = {"gain": {"input": "G", "default": 0.5, "minimum": 0, "maximum": 2, "description": "Louder"}}
COUNTER = """(float[N, 64] x, float[N, 1] count) => (float[N, 64] y, float[N, 1] next)
    <float one = {1}> { y = Mul(x, count)  next = Add(count, one) }"""


@pytest.fixture(params=MODES)
def write_gain(request, tmp_path):
    """A graph that multiplies by its parameter `gain`, in each mode."""
    shape, keys = MODES[request.param]
    graph = f"(float{shape} x, float[1] G) => (float{shape} y) {{ y = Mul(x, G) }}"
    keys = keys | {"mode": request.param, "frame_size": 64, "parameters": GAIN}
    return lambda **more: write_onnx(tmp_path / "gain.toml", graph, **keys | more)


@pytest.fixture
def write(tmp_path):
    keys = {"mode": "waveform", "frame_size": 64, "frame_step": 64}
    return lambda graph, **more: write_onnx(tmp_path / "model.toml", graph, **keys | more)


def above(hertz, audio):
    return sosfilt(butter(12, hertz, "high", fs=48000, output="sos"), audio)


def test_the_input_is_mixed_in_at_the_limit_and_by_default_not_at_all(write_gain):
    pipeline, x = load(write_gain()), noise(2, 1000)
    assert not pipeline.process(x, 16000, gain=0).any()
    assert_array_equal(pipeline.process(x, 16000, attenuation_limit_db=0), x)
    limited = load(write_gain(attenuation_limit_db=20))
    assert_allclose(limited.process(x, 16000, gain=0), x / 10, atol=1e-6)
    assert_allclose(limited.process(x, 16000, gain=1), x, atol=1e-5)
    assert_keeps_the_promise(limited)


@pytest.mark.parametrize(("change", "steepest"), [({"attenuation_limit_db": 0}, 0.01), ({"gain": 1}, 1)], ids=str)
def test_a_change_starts_at_its_sample_however_the_rest_is_split(write_gain, change, steepest):
    results = []
    for pieces in (1, 23):
        stream = load(write_gain()).stream(16000, gain=0)
        before, at_sample = stream.push(np.ones(500)), stream.update(**change)
        results.append(np.concatenate([before, *map(stream.push, np.array_split(np.ones(900), pieces)), stream.end()]))
    assert_allclose(y := results[0], results[1], atol=1e-5)
    assert not y[:at_sample].any()
    assert_allclose(y[at_sample + 250 :], 1, atol=1e-5)
    assert np.abs(np.diff(y)).max() <= steepest


def test_streams_in_one_batch_have_their_own_values(write_gain):
    pipeline, x = load(write_gain()), noise(3, 1, 960)
    for gains in ([0.5, 2, 0.5], [2, 2, 2]):
        params = [pipeline.parse_params({"gain": gain}) for gain in gains]
        plan = pipeline.plan(params[0], 16000, 1)
        y = step([Cursor(plan, own) for own in params], x)
        assert_allclose(y, x[:, :, : y.shape[2]] * np.reshape(gains, (3, 1, 1)), atol=1e-5)


def test_a_parameter_has_its_inputs_type_and_is_published(write):
    graph = """(float[64] x, int32 times, bool on) => (float[64] y)
        { a = CastLike(times, x)  b = CastLike(on, x)  g = Mul(a, b)  y = Mul(x, g) }"""
    parameters = {"times": {"default": 2, "minimum": 1, "maximum": 5, "description": "Often"}, "on": {"default": True}}
    pipeline = load(write(graph, parameters=parameters))
    assert [pipeline.process(np.ones(1), 16000, **own) for own in ({}, {"times": "3"}, {"on": "false"})] == [2, 3, 0]
    schema = pipeline.params_type.model_json_schema()["properties"]["times"]
    assert schema.items() >= {"type": "integer", "maximum": 5, "live": True, "description": "Often"}.items()
    for times in (6, 1.5):
        with pytest.raises(ParameterError, match="times"):
            pipeline.stream(16000, times=times)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"gain": {"default": 1}}, "parameters.gain.input: expected one of the graph's ['x', 'G'], got 'gain'"),
        ({"gain": {"input": "G", "default": 1}}, "parameters.gain: minimum and maximum are required"),
        ({"gain": GAIN["gain"] | {"default": 3}}, "parameters.gain.default: expected 0 to 2, got 3"),
        ({"gain": GAIN["gain"] | {"maximum": 1e6}}, "parameters.gain.maximum: expected a value that fits float16"),
        ({"G": {"default": 1}}, "expected a name of small letters"),
        *(({name: GAIN["gain"]}, "expected another name") for name in ("channels", "parse", "keep_high_band")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_parameter_is_refused(write, parameters, message):
    graph = "(float16[64] x, float16 G) => (float16[64] y) { y = Mul(x, G) }"
    assert_refused(write(graph, parameters=parameters), message)


def test_a_state_starts_at_a_number_or_at_a_saved_array(write, tmp_path):
    np.save(tmp_path / "count.npy", [[7.0]])
    for start, expected in ((3, [3, 4]), ("count.npy", [7, 8])):
        pipeline = load(write(COUNTER, state={"count": "next"}, initial_state={"count": start}))
        for _ in range(2):
            assert pipeline.process(np.ones((2, 128)), 16000)[:, ::64].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ({"other": 1}, "initial_state.other: expected one of the keys of state"),
        ({"count": "gone.npy"}, "initial_state.count: expected a number, or a file written by numpy.save"),
        ({"count": "pickled.npy"}, "initial_state.count: expected a number, or a file written by numpy.save"),
        ({"count": "wide.npy"}, "expected wide.npy to be float32 [1, 1], got float64 [2]"),
    ],
    ids=str,
)
def test_a_wrong_initial_state_is_refused(write, tmp_path, initial, message):
    np.save(tmp_path / "wide.npy", [1.0, 2.0])
    np.save(tmp_path / "pickled.npy", np.array([[None]]))
    assert_refused(write(COUNTER, state={"count": "next"}, initial_state=initial), message)


def test_the_high_band_is_cut_unless_it_is_asked_for_and_then_has_the_models_gain(write_gain):
    pipeline, x = load(write_gain()), noise(9600)
    assert level_db(above(11000, pipeline.process(x, 48000))) < level_db(x) - 50
    for gain in (1, 0.1):
        assert snr(gain * x[500:-500], pipeline.process(x, 48000, gain=gain, keep_high_band=True)[500:-500]) > 50
    assert not pipeline.process(np.zeros(999), 48000, keep_high_band=True).any()
    assert_array_equal(pipeline.process(x, 48000, keep_high_band=True, attenuation_limit_db=0), x)
    assert pipeline.stream(48000, keep_high_band=True).latency_ms == pipeline.stream(48000).latency_ms


def test_the_high_band_keeps_the_promise(write_gain):
    pipeline = load(write_gain(keep_high_band=True))
    assert_keeps_the_promise(pipeline, rates=(8000, 22050, 48000))
    assert_replays(pipeline, rates=[48000])


def test_each_channel_of_a_stereo_model_has_its_own_high_band(write):
    graph = "(float[N, 2, 64] x) => (float[N, 2, 64] y) <float[2, 1] g = {1, 0.25}> { y = Mul(x, g) }"
    y = load(write(graph, channels=2, keep_high_band=True)).process(x := noise(2, 4800), 48000)
    assert snr((x * [[1], [0.25]])[:, 500:-500], y[:, 500:-500]) > 50


def test_a_real_denoisers_high_band_is_cleaner_than_the_input(test_data, tmp_path):
    pipeline, gains = load_published("fastenhancer-b", test_data, tmp_path), []
    for path in (test_data / "eval/voicebank-48k/noisy").iterdir():
        noisy, clean = (soundfile.read(path.parents[1] / kind / path.name)[0] for kind in ("noisy", "clean"))
        before, after = (snr(above(8200, clean), above(8200, x)) for x in (noisy, pipeline.process(noisy, 48000)))
        gains.append(after - before)
    assert np.mean(gains) > 2


@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_loads_unless_the_user_chose(given, expected):
    script = """import os, sys
def stop_at_the_import(event, args):
    if event == "import" and args[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(stop_at_the_import)
import hopline_dsp.models.onnx.pipeline_file"""
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | given
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == f"{expected}\n"
