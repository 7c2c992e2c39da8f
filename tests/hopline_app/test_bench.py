"""`hopline bench`: what it counts and how it searches. Never how fast anything is."""

import math
import subprocess
import sys
from threading import Thread

import pytest
from websockets.sync.server import serve

from hopline_app.bench.load import Trial, find_capacity, run_trial
from tests.support.server import running_server


def bench(server, *arguments):
    command = [sys.executable, "-m", "hopline_app", "bench", "--server", server.url, "--seconds", "0.2", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("capacity", [0, 3, 150, 999, 5000])
def test_the_search_comes_within_five_percent(capacity):
    found = find_capacity(lambda streams: Trial(streams, 0, 1, 19 if streams <= capacity else 21, 0), most=1000)
    assert 0.95 * min(capacity, 1000) <= found <= capacity


def test_a_message_is_answered_only_once_output_reaches_into_it():
    def lag_by_ten_messages(connection):
        for index, message in enumerate(connection):
            if index >= 10:
                connection.send(message)

    with serve(lag_by_ten_messages, "127.0.0.1", 0) as lagging:
        Thread(target=lagging.serve_forever).start()
        trial = run_trial(f"ws://127.0.0.1:{lagging.socket.getsockname()[1]}", 2, seconds=1)
    assert trial.median_ms > 100
    assert (trial.p99_ms, trial.holds) == (math.inf, False)


def test_refused_streams_fail_a_trial_and_the_others_are_served():
    with running_server(max_sessions=3, api_keys="key") as server:
        result = bench(server, "--streams", "5", "--api-key", "key")
        assert (result.returncode, "2 refused" in result.stdout) == (1, True)
        assert server.metric("hopline_audio_seconds_total") > 1
        assert "401" in bench(server).stderr


def test_a_wrong_pipeline_is_one_line(server):
    result = bench(server, "--pipeline", "nothing")
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "unknown pipeline" in result.stderr
