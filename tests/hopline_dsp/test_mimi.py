"""Mimi as a stream, on a narrow model. tests/parity compares it with transformers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hopline_dsp import load
from hopline_dsp.engine.cursor import Cursor, step
from hopline_dsp.errors import InvalidAudioError, ParameterError
from hopline_dsp.models.codecs.mimi.transformer import Transformer
from hopline_dsp.models.tensors import Tensors
from tests.support.encodec import assert_nearly_same_codes, in_pieces, speech
from tests.support.mimi import CODEBOOKS, CONFIG, ENTRIES, LAYERS, WIDTH, WINDOW, write_mimi
from tests.support.models import assert_refused
from tests.support.speech import noise

FRAME = 1920


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_mimi(tmp_path_factory.mktemp("mimi"))


@pytest.fixture(scope="module")
def mimi(path):
    return load(path)


@pytest.mark.parametrize(("rate", "channels"), [(24000, 1), (24000, 2), (8000, 1), (44100, 1)])
@pytest.mark.parametrize("seconds", [0, 0.001, 0.08, 0.081, 3.3])
def test_any_split_equals_the_whole(mimi, rate, channels, seconds):
    audio = speech(round(seconds * rate), rate, channels)
    codes = mimi.process(audio, rate, direction="encode")
    assert (codes.dtype, len(codes)) == (np.uint16, 8 * channels)
    assert rate != 24000 or codes.shape[1] == -(-audio.shape[1] // FRAME)
    assert_nearly_same_codes(in_pieces(mimi.stream(rate, channels=channels, direction="encode"), audio), codes)

    decoded = np.atleast_2d(mimi.process(codes, rate, direction="decode", codebooks=8))
    streamed = in_pieces(mimi.stream(rate, channels=channels, direction="decode"), codes, longest=6)
    assert_allclose(np.atleast_2d(streamed), decoded, atol=1e-4 * np.abs(decoded).max(initial=0))
    assert mimi.process(audio, rate).shape == audio.shape


def test_the_round_trip_is_the_two_halves(mimi):
    audio = speech(5 * FRAME + 1)[0]
    decoded = mimi.process(mimi.process(audio, 24000, direction="encode"), 24000, direction="decode")
    assert_allclose(mimi.process(audio, 24000), decoded[: len(audio)], atol=1e-4 * np.abs(decoded).max())


def test_fewer_codebooks_are_the_first_of_more(mimi):
    audio = speech(20 * FRAME)
    most = mimi.process(audio, 24000, direction="encode", codebooks=CODEBOOKS)
    assert min(len(set(book)) for book in most) > 5
    for count in (1, 2, 8):
        assert_array_equal(mimi.process(audio, 24000, direction="encode", codebooks=count), most[:count])


def test_a_frame_leaves_as_soon_as_its_audio_has_come(mimi):
    stream = mimi.stream(24000, direction="encode")
    assert [stream.push(np.zeros(count)).shape[1] for count in (FRAME - 1, 1, FRAME - 1, 1)] == [0, 1, 0, 1]
    assert (stream.latency_ms, mimi.stream(24000).latency_ms, mimi.stream(24000).plan.startup_ms) == (80, 80, 80)


@pytest.mark.parametrize("direction", ["encode", "decode"])
def test_streams_of_different_ages_share_a_batch_and_a_state_of_one_size(mimi, direction):
    params = mimi.parse_params({"direction": direction})
    plan, ages = mimi.plan(params, 24000, 1), [1, 2, 3 * WINDOW + 1]
    inputs, hop = [speech((age + 6) * FRAME, seed=age) for age in ages], plan.design.hop
    if direction == "decode":
        inputs = [mimi.process(audio, 24000, direction="encode").astype(np.float32) for audio in inputs]
    cursors = [Cursor(plan, params) for _ in ages]
    for cursor, x in zip(cursors, inputs, strict=True):
        step([cursor], x[None, :, : -6 * hop])
    assert len({(cursor.layout, cursor.packed.shape) for cursor in cursors}) == 1

    last = np.stack([x[:, -6 * hop :] for x in inputs])
    together = np.concatenate([step(cursors, part) for part in np.split(last, [hop, 2 * hop], axis=2)], axis=2)
    for x, result in zip(inputs, together, strict=True):
        alone = np.atleast_2d(mimi.process(x, 24000, direction=direction))[:, -result.shape[1] :]
        assert_allclose(result, alone, atol=1e-4 * np.abs(alone).max())


def test_position_stays_exact_after_a_year(mimi, path):
    tensors = Tensors(path.with_name("mimi") / "model.safetensors")
    stage, x = Transformer(mimi.network.config, tensors, "encoder_transformer"), noise(1, WIDTH, 40, level=1)
    state = stage.start(2, None)
    state["position"][1] = 25 * 3600 * 24 * 365
    young, old = np.concatenate([stage.step(piece, state) for piece in np.split(x.repeat(2, 0), 8, axis=2)], axis=2)
    assert_allclose(old[:, LAYERS * WINDOW :], young[:, LAYERS * WINDOW :], atol=2e-5)


def test_a_chain_encodes_what_its_first_part_gives(mimi, path):
    audio = speech(32000, 16000)
    expected = mimi.process(load("denoise").process(audio, 16000), 16000, direction="encode")
    stream = load("denoise,mimi", path.parent).stream(16000, direction="encode")
    assert_nearly_same_codes(in_pieces(stream, audio), expected)


def test_wrong_parameters_and_codes_are_named(mimi):
    for count in (0, CODEBOOKS + 1, 2.5):
        with pytest.raises(ParameterError, match="codebooks"):
            mimi.stream(24000, codebooks=count)
    with pytest.raises(InvalidAudioError, match=f"from 0 to {ENTRIES - 1}"):
        mimi.process(np.full((8, 3), ENTRIES), 24000, direction="decode")
    with pytest.raises(InvalidAudioError, match="pass the codebooks"):
        mimi.process(np.zeros((16, 3), int), 24000, direction="decode")


def test_the_file_sets_the_default_codebooks(tmp_path):
    (path := write_mimi(tmp_path)).write_text('kind = "mimi"\nmodel = "mimi"\ncodebooks = 3')
    assert load(path).process(speech(1), 24000, direction="encode").shape == (3, 1)
    path.write_text('kind = "mimi"\nmodel = "mimi"\ncodebooks = 33')
    assert_refused(path, f"codebooks: should be less than or equal to {CODEBOOKS}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "encodec"}, "model_type"),
        ({"hidden_act": "silu"}, "hidden_act"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type"),
        ({"num_hidden_layers": 3}, "encoder_transformer.layers.2"),
    ],
)
def test_a_config_that_cannot_run_is_explained(tmp_path, changes, message):
    path = write_mimi(tmp_path)
    (tmp_path / "mimi/config.json").write_text(json.dumps(CONFIG | changes))
    assert_refused(path, "model: ", message)
