"""API keys and origins."""

import socket
from urllib.parse import quote

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from tests.support.server import running_server
from tests.support.sockets import open_socket

KEY = "s3cret/+="
BEARER = {"Authorization": f"Bearer {KEY}"}
FRIEND = "https://friend.example"


@pytest.fixture(scope="module")
def guarded():
    with running_server(api_keys=f"other, {KEY}", allowed_origins=FRIEND) as server:
        yield server
        assert "s3cret" not in server.log
        assert "ERROR" not in server.log


def handshake_status(server, query=None, **options):
    try:
        with open_socket(server, options, **(query or {})) as opened:
            return opened.connection.response.status_code
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_a_stream_needs_a_key_in_a_header_or_a_subprotocol(guarded):
    assert handshake_status(guarded, additional_headers=BEARER) == 101
    assert handshake_status(guarded, subprotocols=["bearer", quote(KEY, safe="")]) == 101
    assert handshake_status(guarded) == 401
    assert handshake_status(guarded, {"api_key": KEY}) == 401
    assert handshake_status(guarded, subprotocols=["bearer"]) == 401
    assert handshake_status(guarded, additional_headers={"Authorization": f"Bearer {KEY}x"}) == 401
    assert guarded.metric("hopline_refusals_total", reason="unauthorized") >= 4


def test_the_key_is_not_echoed_as_the_subprotocol(guarded):
    with open_socket(guarded, {"subprotocols": ["bearer", "other"]}) as opened:
        assert opened.connection.subprotocol == "bearer"


def test_an_upload_without_a_key_is_refused_before_its_body_is_sent(guarded):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=30) as connection:
        connection.sendall(b"POST /v1/process HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n\r\n")
        assert connection.recv(99).startswith(b"HTTP/1.1 401")


def test_only_the_api_needs_a_key(guarded):
    paths = ["/v1/pipelines", "/healthz", "/readyz", "/metrics", "/docs"]
    assert [httpx.get(guarded.url + path).status_code for path in paths] == [401, 200, 200, 200, 200]
    assert httpx.get(f"{guarded.url}/v1/pipelines", headers=BEARER).status_code == 200


def test_foreign_pages_are_refused_unless_listed(server, guarded):
    assert handshake_status(server, origin=server.url) == 101
    for origin in (FRIEND, "null", f"{server.url}.evil.example", "http://127.0.0.1:1"):
        assert handshake_status(server, origin=origin) == 403
    assert httpx.post(f"{server.url}/v1/process", headers={"Origin": FRIEND}).json()["code"] == "origin_not_allowed"
    assert handshake_status(guarded, origin=FRIEND, additional_headers=BEARER) == 101


def test_a_listed_page_can_read_a_refusal(guarded):
    response = httpx.get(f"{guarded.url}/v1/pipelines", headers={"Origin": FRIEND})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (401, FRIEND)


def test_serving_beyond_loopback_without_a_key_warns(server):
    with running_server(host="0.0.0.0") as exposed:
        assert "WARNING serving beyond loopback" in exposed.log
    assert "beyond loopback" not in server.log
