"""The application without Hopline's own uvicorn protocols."""

import sys

import httpx
import pytest
from fastapi.testclient import TestClient

from hopline_app.app import create_app
from hopline_app.settings import Settings
from tests.support.media import wav_bytes
from tests.support.server import running_server
from tests.support.sockets import flood, open_socket, pieces
from tests.support.speech import noise, to_s16

AUDIO = to_s16(noise(16000))


def test_it_streams_and_takes_uploads_under_a_test_client():
    with TestClient(create_app(Settings())) as client:
        with client.websocket_connect("/v1/stream?pipeline=passthrough&sample_rate=16000") as socket:
            assert socket.receive_json()["type"] == "ready"
            socket.send_bytes(AUDIO)
            socket.send_json({"type": "end"})
            output = b""
            while len(output) < len(AUDIO):
                output += socket.receive_bytes()
            assert (output, socket.receive_json()["type"], socket.receive()["code"]) == (AUDIO, "done", 1000)
        response = client.post("/v1/process?pipeline=passthrough", content=wav_bytes(noise(16000), 16000))
        assert (response.status_code, len(response.content) // 1000) == (200, 32)


def test_it_serves_and_drains_under_stock_uvicorn():
    stock = [sys.executable, "-m", "uvicorn", "--factory", "hopline_app.app:create_app"]
    with running_server(command=stock) as server:
        assert flood(server, AUDIO * 60, pipeline="passthrough") == (AUDIO * 60, 1000)
        assert httpx.post(f"{server.url}/v1/process", content=wav_bytes(noise(800), 8000), timeout=60).is_success
        with open_socket(server, pipeline="passthrough") as socket:
            server.process.terminate()
            socket.read(until="draining")
            assert socket.finish(*pieces(AUDIO, 640)).audio == AUDIO
        server.process.wait(60)
        assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("call", "arguments", "takes_it"),
    [("main()", ["serve"], True), ("uvicorn.main()", ["--factory", "hopline_app.app:create_app"], False)],
    ids=["hopline serve", "stock uvicorn"],
)
def test_the_installed_uvicorn_takes_the_short_cut(call, arguments, takes_it):
    """The server logs each piece of audio that passes through ASGI, in either direction."""
    program = f"import uvicorn; from hopline_app.cli import main; import tests.support.asgi_spy; {call}"
    with running_server(command=[sys.executable, "-c", program, *arguments]) as server:
        with open_socket(server, pipeline="level") as socket:
            for piece in pieces(AUDIO, 640):
                socket.send(piece)
                assert len(socket.connection.recv(60)) == 640
        through_asgi = [server.log.count(f"audio {way} ASGI") for way in ("from", "to")]
    assert max(through_asgi) <= 1 if takes_it else through_asgi == [50, 50]
