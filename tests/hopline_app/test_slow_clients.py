"""Clients that ask for nothing, trickle, or leave without their result."""

import select
import socket
import time
from contextlib import suppress

import httpx
import pytest

from hopline_app.settings import Settings
from tests.support.media import wav_bytes
from tests.support.server import running_server, wait_until
from tests.support.sockets import frame, handshake, open_socket, pieces, raw_stream
from tests.support.speech import noise
from tests.support.uploads import connect, raw_upload, silent_flac

pytestmark = pytest.mark.slow

REQUEST = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(scope="module")
def strict():
    with running_server(request_timeout_s=2) as server:
        yield server
        assert "Traceback" not in server.log


def trickle(connection, byte=b"x"):
    """Send a byte now and then until the server answers or hangs up, and return what it said."""
    for _ in range(200):
        if select.select([connection], [], [], 0.1)[0]:
            with suppress(ConnectionError):
                return connection.recv(9999)
            return b""
        with suppress(ConnectionError):
            connection.send(byte)
    pytest.fail("the server is still waiting")


def last_outcome(server, act):
    before = server.log.count(" ended ")
    act()
    wait_until(lambda: server.log.count(" ended ") > before, "the session's line")
    return server.log.rpartition('outcome="')[2].partition('"')[0]


def test_a_connection_that_sends_nothing_is_closed(strict):
    assert Settings.model_fields["request_timeout_s"].default <= 30
    with connect(strict) as connection:
        assert trickle(connection, b"") == b""


@pytest.mark.parametrize(
    ("answered", "unfinished"),
    [
        (b"", REQUEST[:-4]),
        (REQUEST, REQUEST[:-4]),
        (b"POST /x HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\n", b""),
    ],
    ids=["the first head", "a later head", "the body of a refused request"],
)
def test_a_connection_that_trickles_between_requests_is_closed(strict, answered, unfinished):
    with connect(strict) as connection:
        connection.sendall(answered)
        while answered and not connection.recv(9999).endswith(b"}"):
            pass
        connection.sendall(unfinished)
        assert trickle(connection) == b""


def test_a_client_that_leaves_during_the_handshake_is_only_disconnected(strict):
    def knock():
        with connect(strict) as connection:
            connection.sendall(handshake(strict, sample_rate=44056))

    strict.wait_until_empty()
    assert last_outcome(strict, knock) == "disconnected"


def test_an_upload_that_trickles_gets_408(strict):
    with raw_upload(strict, b"RIFF", length=99999) as connection:
        answer = trickle(connection)
        assert answer.startswith(b"HTTP/1.1 408")
        assert b"min_transfer_rate" in answer + (b"" if answer.endswith(b"}") else connection.recv(999))


def test_a_slow_but_steady_upload_and_a_quiet_stream_outlast_the_request_timeout(strict):
    def slowly():
        for piece in pieces(wav_bytes(noise(30000), 8000), 2000):
            time.sleep(0.1)
            yield piece

    with open_socket(strict) as quiet:
        assert httpx.post(f"{strict.url}/v1/process", content=slowly(), timeout=60).status_code == 200
        assert quiet.finish().close_code == 1000


@pytest.mark.parametrize(("reads", "outcome"), [(0, "disconnected"), (12, "disconnected"), (1 << 20, "done")])
def test_an_upload_is_done_only_if_its_result_is_taken(strict, reads, outcome):
    def upload():
        with raw_upload(strict, silent_flac(64), query="pipeline=filter") as connection:
            if reads == 12:
                assert connection.recv(12) == b"HTTP/1.1 200"
                time.sleep(0.5)  # the server writes all that it can
            elif reads:
                assert len(connection.makefile("rb").read(64 * 16000)) == 64 * 16000

    strict.wait_until_empty()
    assert last_outcome(strict, upload) == outcome


@pytest.mark.parametrize(("reads", "outcome"), [(False, "disconnected"), (True, "done")])
def test_a_stream_is_done_only_if_its_output_is_read(strict, reads, outcome):
    def stream():
        with raw_stream(strict, pipeline="passthrough") as connection:
            connection.sendall(frame(bytes(9000)) + frame('{"type": "end"}'))
            wait_until(lambda: connection.recv(99999, socket.MSG_PEEK).endswith(b"\x03\xe8"), "the close frame")
            if reads:
                connection.recv(99999)

    strict.wait_until_empty()
    assert last_outcome(strict, stream) == outcome
