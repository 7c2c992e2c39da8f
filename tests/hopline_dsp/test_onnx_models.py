"""kind = "onnx", with small graphs whose answers are known and with published denoisers."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from scipy.signal import get_window

from hopline_dsp import load, ops
from tests.support.models import (
    assert_keeps_the_promise,
    assert_refused,
    assert_replays,
    load_published,
    loop_over_blocks,
    write_onnx,
)
from tests.support.speech import noise, noisy_speech

SPECTRUM = {"mode": "spectrum", "frame_size": 64, "frame_step": 16, "window": "hann"}
BLOCKS = {"mode": "waveform", "frame_size": 64, "frame_step": 64}
FRAMED = {"mode": "framed", "frame_size": 64, "frame_step": 40}
ECHO = {**BLOCKS, "state": {"last": "next"}}


def unary(shape, body="y = Identity(x)", element="float"):
    return f"({element}{shape} x) => ({element}{shape} y) {{ {body} }}"


def echo(batch="N", feedback="Identity(x)"):
    """Each block plus the one before, which is kept with the batch on its middle axis."""
    return f"""(float[{batch}, 64] x, float[1, {batch}, 64] last) => (float[{batch}, 64] y, float[?, ?, ?] next)
        <int64[1] zero = {{0}}> {{
            before = Squeeze(last, zero)  y = Add(x, before)  kept = {feedback}  next = Unsqueeze(kept, zero)
        }}"""


@pytest.fixture
def write(tmp_path):
    return lambda graph, **keys: write_onnx(tmp_path / "model.toml", graph, **keys)


@pytest.fixture
def calls(monkeypatch):
    """The session and the audio's shape for each call of onnxruntime."""
    seen, run = [], onnxruntime.InferenceSession.run

    def spy(session, outputs, feed):
        seen.append((session, feed["x"].shape))
        return run(session, outputs, feed)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", spy)
    return seen


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ("[1, 33, 1, 2]", SPECTRUM),
        ("[N, 33, T, 2]", SPECTRUM | {"window": "sqrt_hann", "frame_step": 32}),
        ("[N, 33, T, 2]", SPECTRUM | {"window": "hamming", "window_size": 50, "frame_step": 20}),
        ("[1, 32, 1, 2]", SPECTRUM | {"window": "vorbis", "frame_size": 63}),
        ("[T, N, 33]", SPECTRUM | {"input_axes": ["frames", "batch", "bins"]}),
        ("[2, 33, N, 2]", SPECTRUM | {"input_axes": ["complex", "bins", "batch", "channels"], "channels": 2}),
        ("[64]", BLOCKS),
        ("[N, 64]", BLOCKS | {"frame_step": 32, "window": "sine", "synthesis_window": "sine"}),
        ("[N, 2, T]", BLOCKS | {"frame_step": 24, "channels": 2}),
        ("[1, 1, 64]", FRAMED),
        ("[N, T, 2]", FRAMED | {"input_axes": ["batch", "samples", "channels"], "channels": 2}),
    ],
)
def test_a_graph_that_changes_nothing_gives_the_input_back(write, shape, keys):
    pipeline, channels = load(write(unary(shape), **keys)), keys.get("channels", 1)
    for length in (1, 64, 1001):
        assert_allclose(pipeline.process(x := noise(channels, length), 16000), x, atol=1e-5)
    assert_keeps_the_promise(pipeline, channels)


@pytest.mark.parametrize(
    ("graph", "keys", "change"),
    [
        (unary("[N, 33, 1, 2]", "y = Relu(x)"), {}, lambda s: s.real.clip(0) + 1j * s.imag.clip(0)),
        (unary("[N, 33, 1, 2]"), {"mask": True}, np.square),
        (
            unary("[N, 33]", "y = Tanh(x)"),
            {"input_axes": ["batch", "bins"], "mask": True},
            lambda s: s * np.tanh(abs(s)),
        ),
        (unary("[N, 33]", "y = Mul(x, x)"), {"input_axes": ["batch", "bins"]}, lambda s: s * abs(s)),
        (
            "(float[N, 33, 1, 2] x) => (float[2, 1, N, 33] y) { y = Transpose<perm = [3, 2, 0, 1]>(x) }",
            {"output_axes": ["complex", "frames", "batch", "bins"]},
            lambda s: s,
        ),
    ],
    ids=["spectrum", "complex mask", "real mask", "magnitude", "other axes"],
)
def test_spectra_and_masks(write, graph, keys, change):
    pipeline, x, w = load(write(graph, **SPECTRUM | keys)), noise(500), get_window("hann", 64)
    expected = loop_over_blocks(x, 64, 16, lambda block: np.fft.irfft(change(np.fft.rfft(block * w))) * w / 1.5)
    assert_allclose(pipeline.process(x, 16000), expected, atol=1e-5)
    assert_replays(pipeline)


def test_a_framed_graph_sees_whole_frames_which_are_cross_faded(write):
    pipeline, x = load(write(unary("[N, T]", "y = Softmax(x)"), **FRAMED)), noise(150)
    frames = [x[start : start + 64] for start in range(0, 150, 40)]
    expected = [np.exp(frame) / (np.exp(frame).sum() + 64 - len(frame)) for frame in frames]
    assert_allclose(pipeline.process(x, 16000), ops.linear_overlap_add(expected, stride=40), atol=1e-6)
    assert_replays(pipeline)


@pytest.mark.parametrize("delay", [0, 5, 48])
def test_a_graph_may_give_only_the_newest_step_and_its_delay_is_removed(write, delay):
    graph = f"""(float[N, 64] x) => (float[N, 16] y)
        <int64[1] start = {{{48 - delay}}}, int64[1] stop = {{{64 - delay}}}, int64[1] axis = {{1}}>
        {{ y = Slice(x, start, stop, axis) }}"""
    pipeline = load(write(graph, **BLOCKS | {"frame_step": 16, "delay": delay}))
    assert_allclose(pipeline.process(x := noise(301), 16000), x)
    assert_keeps_the_promise(pipeline)


@pytest.mark.parametrize(("batch", "shapes"), [("1", [(1, 64)] * 3), ("N", [(3, 64)])])
def test_state_is_fed_back_to_its_own_stream_in_a_batch_where_the_graph_allows(write, calls, batch, shapes):
    pipeline, x = load(write(echo(batch), **ECHO, warmup_ms=4)), noise(3, 300)
    assert_allclose(pipeline.process(x, 16000), x + np.pad(x, [(0, 0), (64, 0)])[:, :300], atol=1e-6)
    assert_keeps_the_promise(pipeline)
    assert_replays(pipeline)
    calls.clear()
    pipeline.stream(16000, channels=3).push(x[:, :64])
    assert [shape for _, shape in calls] == shapes


def test_a_stateless_graph_takes_many_frames_a_call_on_one_thread(write, calls):
    load(write(unary("[N, 64]"), **BLOCKS)).process(noise(100 * 64), 16000)
    assert [shape for _, shape in calls[-2:]] == [(64, 64), (36, 64)]
    options = calls[-1][0].get_session_options()
    assert (options.intra_op_num_threads, options.get_session_config_entry("session.intra_op.allow_spinning")) == (
        1,
        "0",
    )


@pytest.mark.parametrize(
    "body",
    ["mean = ReduceMean(x)  y = Sub(x, mean)", "size = Constant<value = int64[2] {1, 64}>()  y = Reshape(x, size)"],
    ids=["mixes streams", "has a size baked in"],
)
def test_a_graph_whose_batch_axis_is_false_is_run_one_stream_at_a_time(write, body):
    assert_keeps_the_promise(load(write(unary("[N, T]", body), **BLOCKS)), rates=[16000])


@pytest.mark.parametrize("shape", ["", "[3]", "[N, 1]"])
@pytest.mark.parametrize("element", ["float", "double", "float16", "int64", "int32", "uint8", "bool"])
def test_state_of_any_type_and_shape(write, element, shape):
    graph = f"""(float[N, 64] x, {element}{shape} count) => ({element}{shape} next, float[N, 64] y)
        <float one = {{1}}, int64[1] axis = {{-1}}> {{
            number = Cast<to = 1>(count)  more = Add(number, one)  next = CastLike(more, count)
            gain = {"ReduceMax(more, axis)" if shape else "Identity(more)"}  y = Mul(x, gain)
        }}"""
    y = load(write(graph, **BLOCKS, state={"count": "next"})).process(np.ones((3, 200)), 16000)
    assert y[:, ::64].tolist() == [[1, 2, 2, 2] if element == "bool" else [1, 2, 3, 4]] * 3


@pytest.mark.parametrize("element", ["float16", "double"])
def test_audio_of_another_precision(write, element):
    pipeline = load(write(unary("[N, 64]", element=element), **BLOCKS))
    assert_allclose(pipeline.process(x := noise(100), 16000), x, atol=1e-3)


def test_constants_and_states_that_the_graph_gives_no_shape(write):
    graph = """(float[B, 64] x, float[1] gain, float[C, D] last) => (float[B, 64] y, float[B, 64] next)
        { y = Mul(last, gain)  next = Identity(x) }"""
    keys = ECHO | {"delay": 64, "constants": {"gain": 0.5}}
    assert_refused(write(graph, **keys), "state_shapes.last: expected one stream's shape, as the graph says ['C', 'D']")
    pipeline = load(write(graph, **keys, state_shapes={"last": [1, 64]}))
    assert_allclose(pipeline.process(x := noise(2, 200), 16000), x / 2)


@pytest.mark.parametrize(
    ("graph", "keys", "message"),
    [
        (echo(), ECHO | {"input": "mix"}, "input: expected one of the graph's ['x'], got 'mix'"),
        (echo(), ECHO | {"state": {"lost": "next"}}, "state: expected one of the graph's ['x', 'last'], got 'lost'"),
        (echo(), ECHO | {"state": {"last": "n"}}, "state.last: expected one of the graph's ['y', 'next'], got 'n'"),
        (echo(), BLOCKS, "input: expected one of the graph's ['x', 'last'], got none"),
        (
            echo(),
            BLOCKS | {"input": "x", "output": "y"},
            "state: expected an entry here or in constants for the inputs",
        ),
        (echo(), ECHO | {"frame_size": 80}, "input: expected x to have the shape [1, 80] for the axes ['batch', 'sam"),
        (echo(), ECHO | {"channels": 2}, "input_axes: expected a different one of"),
        (echo(), ECHO | {"output_axes": ["bins"]}, "output_axes: expected a different one of"),
        (
            echo(),
            ECHO | {"state_shapes": {"last": [2, 1, 64]}},
            "state_shapes.last: expected a shape that fits [1, 'N'",
        ),
        (echo(), ECHO | {"state_shapes": {"h": [1]}}, "state_shapes.h: expected one of the keys of state"),
        (echo(), ECHO | {"mode": "framed"}, 'state: expected no such key with mode = "framed"'),
        (echo(), ECHO | {"mode": "spectrum"}, "window is required"),
        (echo(), ECHO | {"mode": None}, "mode is required"),
        (echo(), ECHO | {"window": "hann"}, "frame_step: expected windows that overlap enough"),
        (echo(), ECHO | {"window_size": 65}, "window_size: expected at most frame_size (64), got 65"),
        (
            echo(feedback="Concat<axis = 1>(x, before)"),
            ECHO,
            "state.last: expected next to be float32 [1, 1, 64], got float32 [1, 1, 128]",
        ),
        (unary("[1, T]", "y = Concat<axis = 1>(x, x)"), BLOCKS, "output: expected y to have the shape [1, 64]"),
        (unary("[1, 64]", element="int16"), BLOCKS, "input: expected x to hold floats, got int16"),
        (unary("[1, 64]", "y = Log(x)"), FRAMED, "model: expected a trial run on quiet noise to succeed"),
        (
            unary("[1, T]", "size = Constant<value = int64[2] {1, 80}>()  y = Reshape(x, size)"),
            BLOCKS,
            "model: expected it to run on inputs of the shapes {'x': [1, 64]}",
        ),
        (
            "(float[64] x, int64 rate) => (float[64] y) { y = Identity(x) }",
            BLOCKS | {"constants": {"rate": 0.5}},
            "constants.rate: expected a value that fits int64, got 0.5",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and not value.startswith("(") else "",
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_file_that_does_not_match_its_graph_is_refused(write, graph, keys, message):
    assert_refused(write(graph, **keys), message)


@pytest.mark.parametrize("name", ["gtcrn", "ulunas"])
def test_the_examples_equal_the_published_streaming_loop(test_data, tmp_path, name):
    pipeline, x = load_published(name, test_data, tmp_path), noisy_speech()[16000:32003]
    session = onnxruntime.InferenceSession(next(tmp_path.glob("*.onnx")))
    feed = {argument.name: np.zeros(argument.shape, np.float32) for argument in session.get_inputs()}
    w = get_window("hann", 512)
    analysis, synthesis = (w**0.5, w**0.5) if name == "gtcrn" else (w, w / (w**2 + np.roll(w, 256) ** 2))

    def enhance(block):
        feed["mix"] = np.fft.rfft(block * analysis).astype(np.complex64).view(np.float32).reshape(1, 257, 1, 2)
        enhanced, *caches = session.run(None, feed)
        feed.update(zip(list(feed)[1:], caches, strict=True))
        return np.fft.irfft(enhanced.ravel().view(np.complex64)) * synthesis

    assert_allclose(pipeline.process(x, 16000), loop_over_blocks(x, 512, 256, enhance), atol=1e-4)
    assert pipeline.stream(16000).latency_ms == 32
    assert_keeps_the_promise(pipeline, rates=[16000, 48000])
