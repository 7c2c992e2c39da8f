"""Logs, metrics, workers and shutting down."""

import json
import signal
from contextlib import ExitStack

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus

from tests.support.server import running_server, wait_until
from tests.support.sockets import open_socket
from tests.support.speech import noise, to_s16

AUDIO = to_s16(noise(16000))


def test_each_session_logs_one_line_that_no_client_can_forge():
    with running_server(log_format="json") as server:
        with open_socket(server) as socket:
            socket.send(AUDIO, {"type": "flush"})
            socket.finish(AUDIO)
        with open_socket(server, pipeline="x\nforged") as refused:
            refused.read()
        wait_until(lambda: server.log.count("stream ended") == 2, "two lines")
        _, done, unknown = map(json.loads, server.log.splitlines())
        assert "forged" not in server.log + httpx.get(f"{server.url}/metrics").text
    assert (done["session_id"], done["outcome"], done["audio_s"]) == (socket.ready["session_id"], "done", 2)
    assert unknown["outcome"] == "unknown_pipeline"


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_open_streams_finish(workers):
    with running_server(workers=workers) as server, open_socket(server, pipeline="passthrough") as socket:
        socket.send(AUDIO)
        server.process.terminate()
        before = socket.read(until="draining")
        if workers == 1:
            assert httpx.get(f"{server.url}/readyz").status_code == 503
            assert httpx.get(f"{server.url}/healthz").status_code == 200
            with pytest.raises(InvalidStatus, match="503"), open_socket(server):
                pass
        after = socket.finish(AUDIO)
        assert (before.audio + after.audio, after.close_code) == (AUDIO * 2, 1000)
        assert server.process.wait(60) == 0


def test_a_stream_that_outlasts_the_grace_period_is_closed_with_1012():
    with running_server(drain_grace_s=0.3) as server, open_socket(server) as socket:
        server.process.terminate()
        heard = socket.read()
        assert (heard.messages, heard.close_code) == ([{"type": "draining", "grace_s": 0.3}], 1012)
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log


def test_metrics_add_up_across_workers_and_forget_a_killed_one():
    with running_server(workers=2) as server, ExitStack() as stack:
        children = psutil.Process(server.process.pid).children()
        workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        sockets = []
        for sleeper in workers:  # with one stopped, the other must take the connection
            sleeper.suspend()
            sockets.append(stack.enter_context(open_socket(server)))
            sleeper.resume()
        for socket in sockets:
            socket.send(AUDIO, {"type": "flush"})
            socket.read(until="flushed")
        for _ in range(5):
            assert server.metric("hopline_sessions", kind="stream") == 2
            assert server.metric("hopline_audio_seconds_total") == pytest.approx(2)

        workers[0].send_signal(signal.SIGKILL)
        wait_until(lambda: not workers[0].is_running(), "the worker to be reaped")
        assert server.metric("hopline_sessions", kind="stream") == 1
        assert server.metric("hopline_audio_seconds_total") == pytest.approx(2)
