"""Chains, speech events and warnings over the wire."""

import io
import itertools
from dataclasses import asdict

import httpx
import pytest
import soundfile
from numpy.testing import assert_allclose

from hopline_dsp import load
from tests.support.media import wav_bytes
from tests.support.server import as_plugins, running_server
from tests.support.sockets import open_socket, pieces
from tests.support.speech import from_s16, noisy_speech, to_s16
from tests.support.toy_load import Heavy
from tests.support.toy_speech import Loudness, bursts

ONE_STEP = 1.01 / 32768
SECOND = to_s16(noisy_speech()[8000:24000])
SPELLINGS = ["denoise-classic,filter", ["denoise-classic", "filter"]]


@pytest.fixture(scope="module")
def toys(tmp_path_factory):
    with running_server(env=as_plugins(tmp_path_factory.mktemp("toys"), Loudness, Heavy)) as server:
        yield server
        assert "Traceback" not in server.log


def in_series(audio):
    return load("filter").process(load("denoise-classic").process(audio, 16000), 16000, gain_db=-6)


@pytest.mark.parametrize("pipeline", SPELLINGS, ids=["commas", "repeated keys"])
@pytest.mark.parametrize("key", ["gain_db", "filter.gain_db"])
def test_a_stream_runs_a_chain_in_series(toys, pipeline, key):
    with open_socket(toys, pipeline=pipeline, **{key: -6}) as socket:
        heard = socket.finish(*pieces(SECOND, 999))
    assert (socket.ready["pipeline"], socket.ready["params"]["filter.gain_db"]) == (SPELLINGS[0], -6)
    assert_allclose(from_s16(heard.audio), in_series(from_s16(SECOND)), atol=1e-4)


@pytest.mark.parametrize("pipeline", SPELLINGS, ids=["commas", "repeated keys"])
def test_an_upload_runs_a_chain_in_series(toys, pipeline):
    query, file = {"pipeline": pipeline, "gain_db": -6}, wav_bytes(from_s16(SECOND), 16000)
    response = httpx.post(f"{toys.url}/v1/process", params=query, content=file, timeout=60)
    assert_allclose(soundfile.read(io.BytesIO(response.content))[0], in_series(from_s16(SECOND)), atol=1e-4)


def test_a_chain_with_a_heavy_part_takes_updates(toys):
    with open_socket(toys, pipeline="filter,heavy") as socket:
        heard = socket.finish({"type": "update", "params": {"filter.gain_db": -20}}, SECOND)
    assert heard.messages[0]["params"]["filter.gain_db"] == -20
    assert_allclose(from_s16(heard.audio)[999:], from_s16(SECOND)[999:] / 10, atol=ONE_STEP)


def test_streams_of_one_chain_share_batches(toys):
    def counts():
        return [toys.metric(f"hopline_batch_size_{part}", pipeline="passthrough,filter") for part in ("sum", "count")]

    with (
        open_socket(toys, pipeline="passthrough,filter") as one,
        open_socket(toys, pipeline=["passthrough", "filter"]) as two,
    ):
        for piece in pieces(SECOND * 20, 32000):
            one.send(piece)
            two.send(piece)
        assert one.finish().audio == two.finish().audio
    streams, steps = counts()
    assert streams > steps


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        ({"pipeline": ["filter"] * 9}, "invalid_parameter", "at most 8"),
        ({"pipeline": "filter,nothing"}, "unknown_pipeline", "nothing"),
        ({"pipeline": "filter", "events": "speech"}, "invalid_parameter", "loudness"),
        ({"pipeline": "loudness", "events": "music"}, "invalid_parameter", "speech"),
        ({"pipeline": "loudness", "speech_threshold": 0.5}, "invalid_parameter", "events=speech"),
    ],
)
def test_a_wrong_chain_or_request_for_events_is_explained(toys, query, code, words):
    with open_socket(toys, **query) as socket:
        assert (socket.ready["code"], words in socket.ready["message"]) == (code, True)


@pytest.mark.parametrize("size", [333, 1 << 20])
@pytest.mark.parametrize("pipeline", ["loudness", "filter,loudness,heavy"])
def test_speech_events_are_the_librarys_however_the_input_is_split(toys, pipeline, size):
    audio, options = (
        bursts(16000, (1600, 4800), (6400, 8000), (14400, 16000)),
        {"events": "speech", "speech_silence_ms": 50},
    )
    stream = Loudness().stream(16000, **options)
    stream.push(audio), stream.end()
    expected = [asdict(event) for event in stream.take_events()]
    with open_socket(toys, pipeline=pipeline, **options) as socket:
        socket.send(*pieces(to_s16(audio), size), {"type": "flush"})
        first, second = socket.read(until="flushed"), socket.finish(to_s16(audio))
    assert [event["at_sample"] for event in expected] == [1600, 4800, 6400, 8000, 14400, 16000]
    assert first.messages[:-1] == second.messages[:-1] == expected


def test_without_the_key_there_are_no_events(toys):
    with open_socket(toys, pipeline="loudness") as socket:
        assert len(socket.finish(to_s16(bursts(9000, (0, 4000)))).messages) == 1


def test_the_listing_says_which_pipelines_have_events(toys):
    listed = {entry["name"]: entry["events"] for entry in httpx.get(f"{toys.url}/v1/pipelines").json()}
    assert (listed["loudness"], listed["filter"]) == (["speech"], [])


def test_a_file_sent_as_raw_samples_draws_a_warning_and_the_stream_goes_on(toys):
    file = wav_bytes(from_s16(SECOND), 16000)
    with open_socket(toys, pipeline="passthrough") as socket:
        heard = socket.finish(*pieces(file, 640))
    warning, done = heard.messages
    assert (warning["type"], warning["code"], "WAV" in warning["message"]) == ("warning", "suspect_encoding", True)
    assert (heard.audio, done["type"]) == (file, "done")


@pytest.mark.parametrize(("alias", "name"), [("ulaw", "mulaw"), ("pcm_mulaw", "mulaw"), ("S16LE", "s16le")])
def test_other_names_of_an_encoding_are_taken(toys, alias, name):
    with open_socket(toys, encoding=alias, output_encoding=alias) as socket:
        assert socket.ready["encoding"] == socket.ready["output_encoding"] == name


def test_made_up_chains_add_a_bounded_number_of_labels(toys):
    chains = [",".join(parts) for parts in itertools.product(("filter", "heavy"), repeat=6)][1:41]
    for chain in chains:
        with open_socket(toys, pipeline=chain) as socket:
            socket.finish(SECOND[:320])
    lines = httpx.get(f"{toys.url}/metrics").text.splitlines()
    assert len([line for line in lines if line.startswith("hopline_audio_seconds_total") and "," in line]) == 32
    assert toys.metric("hopline_audio_seconds_total", pipeline="other chains") > 0
