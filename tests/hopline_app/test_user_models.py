"""Users' models behind a real server."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from hopline_dsp import load
from tests.support.models import write_conv, write_onnx, write_plugin
from tests.support.server import running_server, wait_until
from tests.support.sockets import open_socket
from tests.support.speech import noise

# It waits in a step for as long as the file "hold" exists, and notes the rows of each step in "steps".
# Sevens make it raise, eights give NaN, and nines make it slow.
TOUCHY_PLUGIN = """
import time
from pathlib import Path

import numpy as np

from hopline_dsp import Design, Pipeline
from hopline_dsp.stages import Stage


class Touchy(Stage):
    def start(self, rows, params):
        return {"steps": np.zeros((rows, 1, 1), np.float32)}

    def step(self, x, state):
        with Path(__file__).with_name("steps").open("a") as steps:
            print(len(x), file=steps)
        while Path(__file__).with_name("hold").exists():
            time.sleep(0.01)
        if (x == 9).any():
            time.sleep(0.03)
        state["steps"] += 1
        if (x == 7).any():
            raise ArithmeticError("seven")
        return np.where(x == 8, np.nan, x * state["steps"])


class TouchyPipeline(Pipeline):
    def design(self, sample_rate, channels, params):
        return Design(Touchy(), hop=160)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    layers = [{"type": "conv", "name": "fir", "padding": "same"}, {"type": "tanh"}]
    write_conv(folder / "smooth.toml", {"fir.weight": noise(1, 1, 9)}, layers=layers, description="Smooths.")
    graph = "(float[N, 160] x) => (float[N, 160] y) <float one = {1}> { raised = Add(x, one)  y = Sqrt(raised) }"
    write_onnx(folder / "root.toml", graph, mode="waveform", frame_size=160, frame_step=160)
    (folder / "touchy.py").write_text(TOUCHY_PLUGIN)
    write_plugin(folder, touchy="touchy:TouchyPipeline")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with running_server(pipelines=folder, env={"PYTHONPATH": str(folder)}) as server:
        yield server
        assert "Traceback" not in server.log


@contextmanager
def session(server, pipeline, **query):
    with connect(server.stream_url(pipeline=pipeline, encoding="f32le", **query), open_timeout=60) as socket:
        assert json.loads(socket.recv(60))["type"] == "ready"
        yield socket


@contextmanager
def held_in_a_step(server, folder):
    (folder / "steps").write_text("")
    (folder / "hold").touch()
    with session(server, "touchy") as socket:
        try:
            socket.send(level(1))
            wait_until((folder / "steps").read_text, "the model to be in its step")
            yield
        finally:
            (folder / "hold").unlink()
        assert socket.recv(60) == level(1)


def level(value):
    return np.full(160, value, "<f4").tobytes()


def run_to_the_end(socket, x):
    for piece in np.array_split(x.astype("<f4"), 7):
        socket.send(piece.tobytes())
    socket.send('{"type": "end"}')
    return np.frombuffer(b"".join(message for message in socket if isinstance(message, bytes)), "<f4")


def assert_model_failed(socket, cause):
    error = json.loads(socket.recv(60))
    assert error["code"] == "model_failed"
    assert cause in error["message"]
    with pytest.raises(ConnectionClosed):
        socket.recv(60)


def test_files_and_plugins_are_listed(server):
    listing = httpx.get(f"{server.url}/v1/pipelines").text
    assert all(f'"{text}"' in listing for text in ("denoise", "smooth", "Smooths.", "root", "touchy"))


@pytest.mark.parametrize(("name", "rate"), [("smooth", 16000), ("smooth", 44100), ("root", 8000)])
def test_a_stream_equals_the_whole_file(server, folder, name, rate):
    with session(server, name, sample_rate=rate) as socket:
        y = run_to_the_end(socket, x := noise(5003))
    assert_allclose(y, load(folder / f"{name}.toml").process(x, rate), atol=1e-4)


def test_clients_choose_by_name_and_never_by_path(server, folder):
    for name in (folder / "smooth.toml", "smooth.toml", f"../{folder.name}/smooth"):
        with connect(server.stream_url(pipeline=name)) as socket:
            assert json.loads(socket.recv(60))["code"] == "unknown_pipeline"
        response = httpx.post(f"{server.url}/v1/process", params={"pipeline": str(name)}, content=b"RIFF")
        assert response.json()["code"] == "unknown_pipeline"


def test_a_wrong_file_stops_the_start(tmp_path):
    path = write_conv(tmp_path / "bad.toml", {}, layers=[{"type": "conv", "name": "fir", "stride": "2"}])
    command = [sys.executable, "-m", "hopline_app", "serve", "--port", "0", "--pipelines", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0
    assert f"{path}: layers.0.conv.stride: should be a valid integer, got '2'" in result.stderr
    assert "Traceback" not in result.stderr
    assert "listening" not in result.stderr


def test_a_failure_within_a_batch_ends_only_the_sessions_at_fault(server, folder):
    with ExitStack() as stack:
        sockets = {value: stack.enter_context(session(server, "touchy")) for value in (1, 7, 2, 8, 3)}
        with held_in_a_step(server, folder):
            for value, socket in sockets.items():
                socket.send(level(value))
                assert socket.ping().wait(60)
        assert_model_failed(sockets.pop(7), "ArithmeticError: seven")
        assert_model_failed(sockets.pop(8), "NaN")
        assert (folder / "steps").read_text().split()[:2] == ["1", "5"]
        for value, socket in sockets.items():
            assert socket.recv(60) == level(value)
            socket.send(level(value))
            assert socket.recv(60) == level(2 * value)  # the attempts that failed left no trace in its state


def test_a_graph_that_gives_nan_ends_its_session_and_serves_on(server):
    with session(server, "root") as bad, session(server, "root") as good:
        bad.send(level(-2))
        assert_model_failed(bad, "NaN")
        good.send(level(3))
        assert good.recv(60) == level(2)


def test_a_model_that_is_stuck_in_a_step_holds_up_no_other_pipeline(server, folder):
    assert all(load(path).heavy for path in folder.glob("*.toml"))
    with held_in_a_step(server, folder):
        for name in ("denoise", "smooth"):
            with session(server, name) as socket:
                assert len(run_to_the_end(socket, noise(8000))) == 8000


def test_a_backlog_gets_its_turn_while_live_steps_follow_each_other_without_a_pause(server):
    def talk():
        while not served.wait(0.01):
            talker.send(np.full(160, 9, np.float32).tobytes())

    query, served = {"pipeline": "touchy", "encoding": "f32le"}, Event()
    with open_socket(server, **query) as talker, open_socket(server, **query) as late:
        (thread := Thread(target=talk)).start()
        try:
            talker.connection.recv(60)
            assert late.finish(bytes(4 * 4000)).last["samples_out"] == 4000
        finally:
            served.set()
            thread.join()
