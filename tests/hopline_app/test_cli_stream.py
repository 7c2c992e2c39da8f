"""`hopline stream` and `hopline pipelines` with chains, speech events and warnings."""

import json
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from hopline_dsp import pcm
from tests.support.command import call_hopline
from tests.support.media import make
from tests.support.server import as_plugins, running_server
from tests.support.speech import from_s16, noise
from tests.support.toy_speech import Loudness, bursts


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with running_server(env=as_plugins(tmp_path_factory.mktemp("toys"), Loudness)) as server:
        yield server.url


def run(url, arguments, stdin=b""):
    return call_hopline(*arguments.split(), "--server", url, stdin=stdin)


def test_repeated_flags_make_a_chain_whose_events_go_to_a_file(url, tmp_path):
    audio, events = bursts(8000, (800, 2400), (6400, 8000)), tmp_path / "events.jsonl"
    chain = f"--pipeline loudness --pipeline filter --param filter.gain_db=-20 --events {events}"
    formats = "--sample-rate 8000 --encoding ulaw --output-encoding S16LE"
    result = run(url, f"stream - - {formats} {chain}", pcm.encode(audio, pcm.Encoding.mulaw).tobytes())
    np.testing.assert_allclose(from_s16(result.stdout), audio / 10, atol=0.002)
    lines = [json.loads(line) for line in events.read_text().splitlines()]
    assert lines[0] == {"type": "speech_started", "at_sample": 800, "channel": 0}
    assert [line["at_sample"] for line in lines] == [800, 2400, 6400, 8000]
    assert result.stderr == b""


def test_events_never_overwrite_the_recording(url, tmp_path):
    (recording := tmp_path / "call.wav").write_bytes(b"kept")
    assert run(url, f"stream {recording} - --events {recording}").returncode == 2
    assert recording.read_bytes() == b"kept"


def test_a_video_is_not_replaced_by_its_sound(url, tmp_path):
    make(f"-f lavfi -i testsrc=d=1:s=64x48 -f lavfi -i sine=d=1 {(video := tmp_path / 'talk.mp4')}")
    before = video.read_bytes()
    result = run(url, f"stream {video} {video}")
    assert (result.returncode, video.read_bytes()) == (1, before)
    assert b"would lose part of it" in result.stderr


def test_plain_sound_may_be_replaced(url, tmp_path):
    soundfile.write(recording := tmp_path / "call.wav", audio := noise(8000), 8000)
    assert run(url, f"stream {recording} {recording} --pipeline filter --param gain_db=-20").returncode == 0
    np.testing.assert_allclose(soundfile.read(recording)[0], audio / 10, atol=1e-3)


def test_a_warning_is_one_line_and_the_stream_goes_on(url):
    floats = noise(16000).tobytes()
    result = run(url, "stream - - --sample-rate 16000 --pipeline passthrough", floats)
    assert (result.returncode, result.stdout) == (0, floats)
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("warning: ")
    assert "f32le" in line


def test_the_listing_says_which_pipelines_give_events(url):
    lines = run(url, "pipelines").stdout.decode().splitlines()
    marked = [line.split()[0] for line, after in pairwise(lines) if "speech events" in after]
    assert "loudness" in marked
    assert "filter" not in marked
