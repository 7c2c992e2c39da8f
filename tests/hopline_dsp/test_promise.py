"""However the input is split and whoever shares the batch, a stream equals the whole-file result."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hopline_dsp import load
from hopline_dsp.engine.cursor import Cursor, step
from tests.support.speech import noise, noisy_speech

PARAMS = {
    "passthrough": [{}],
    "filter": [{"highpass_hz": 200}, {"lowpass_hz": 3000, "gain_db": -3}],
    "denoise": [{}, {"attenuation_limit_db": 6}],
    "denoise-classic": [{}, {"attenuation_limit_db": 6}],
    "isolate": [{}, {"attenuation_limit_db": 6}],
    "level": [{}, {"target_dbfs": -10}],
    "isolate,level": [{}, {"attenuation_limit_db": 6, "level.target_dbfs": -30}],
    "denoise-classic,filter": [{"highpass_hz": 200}, {"attenuation_limit_db": 6, "gain_db": -3}],
}
RATES = [8000, 11025, 16000, 22050, 44100, 48000]
every_pipeline = pytest.mark.parametrize("name", PARAMS)
lengths = st.one_of(st.integers(0, 500), st.integers(0, 5000))


def speech(channels, length, seed=0):
    starts = np.random.default_rng(seed).integers(6000, 80000, channels)
    return np.stack([noisy_speech()[start : start + length] for start in starts])


@every_pipeline
@settings(max_examples=40)
@given(lengths, st.lists(st.floats(0, 1), max_size=10), st.integers(1, 3), st.sampled_from(RATES), st.data())
def test_any_split_equals_the_whole(name, length, cuts, channels, rate, data):
    options = {"output_sample_rate": data.draw(st.sampled_from([rate, rate, 8000, 24000]))}
    options |= data.draw(st.sampled_from(PARAMS[name]))
    x = np.asarray(speech(channels, length), order=data.draw(st.sampled_from("CF")))
    whole = load(name).process(x, rate, **options)
    assert whole.shape == (channels, round(length * options["output_sample_rate"] / rate))

    stream = load(name).stream(rate, channels=channels, **options)
    pieces = [stream.push(piece) for piece in np.split(x, sorted(int(cut * length) for cut in cuts), axis=1)]
    assert_allclose(np.concatenate([*pieces, stream.end()], axis=1), whole, atol=1e-4)


@every_pipeline
@settings(max_examples=15)
@given(st.lists(st.tuples(lengths, st.integers(0, 5)), min_size=2, max_size=6), st.integers(1, 2), st.integers(1, 3))
def test_streams_that_join_and_leave_a_batch_equal_their_own_whole(name, streams, channels, hops):
    pipeline = load(name)
    params = [PARAMS[name][index % len(PARAMS[name])] for index in range(len(streams))]
    plan = pipeline.plan(pipeline.params_type(), 16000, channels)
    cursors = [Cursor(plan, pipeline.parse_params(own)) for own in params]
    inputs = [speech(channels, length, seed) for seed, (length, _) in enumerate(streams)]
    outputs = [[] for _ in streams]

    for turn in range(40):
        batches = defaultdict(list)
        for index, (cursor, (length, first_turn)) in enumerate(zip(cursors, streams, strict=True)):
            if turn >= first_turn and (size := cursor.prepare(min(length - cursor.samples_in, hops * 160))):
                batches[cursor.layout, size].append(index)
        for (_, size), members in batches.items():
            audio = np.stack([inputs[index][:, cursors[index].samples_in :][:, :size] for index in members])
            for index, output in zip(members, step([cursors[index] for index in members], audio), strict=True):
                outputs[index].append(output)

    for cursor, x, pieces, own in zip(cursors, inputs, outputs, params, strict=True):
        result = np.concatenate([*pieces, cursor.finish(x[:, cursor.samples_in :])], axis=1)
        assert_allclose(result, pipeline.process(x, 16000, **own), atol=1e-4)


@every_pipeline
def test_streams_of_different_ages_share_a_layout(name):
    """Otherwise they would be right but never batched."""
    pipeline = load(name)
    plan = pipeline.plan(pipeline.params_type(), 16000, 1, 8000)
    young, old = (Cursor(plan, pipeline.parse_params(own)) for own in (PARAMS[name][0], PARAMS[name][-1]))
    step([young], noise(1, 1, 160 * 6))
    step([old], noise(1, 1, 160 * 57))
    assert young.layout is old.layout


@every_pipeline
@pytest.mark.parametrize(("rate", "output_rate"), [(8000, 8000), (22050, 22050), (16000, 8000), (44100, 48000)])
def test_the_stated_latency_is_the_measured_one(name, rate, output_rate):
    stream = load(name).stream(rate, output_sample_rate=output_rate)
    final, waits = 0, []
    for received in range(1, rate // 10):
        if made := len(stream.push(np.zeros(1))):
            waits.append(1000 * (received / rate - final / output_rate))
            final += made
    assert waits[0] == pytest.approx(stream.plan.startup_ms)
    assert max(waits[1:]) == pytest.approx(stream.latency_ms)


@every_pipeline
@pytest.mark.parametrize("output_rate", [16000, 24000])
def test_output_lines_up_with_the_input(name, output_rate):
    y, x = load(name).process(noisy_speech(), 16000, output_sample_rate=output_rate), noisy_speech(output_rate)
    assert np.argmax([x[200:-200] @ y[200 + lag : len(x) - 200 + lag] for lag in range(-200, 200)]) == 200


@every_pipeline
def test_a_stream_starts_afresh_after_its_end(name):
    stream, x = load(name).stream(16000), speech(1, 1234)[0]
    first, second = (np.concatenate([stream.push(x), stream.end()]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_lengths_stay_exact_past_two_to_the_24():
    stream, block = load("filter").stream(192000, output_sample_rate=96000), np.zeros(2**20, np.float32)
    made = sum(len(stream.push(block)) for _ in range(16)) + len(stream.push(block[:6])) + len(stream.end())
    assert made == 2**23 + 3
