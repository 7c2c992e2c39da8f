"""The upstream's WebSocket, against frames that the `websockets` library writes and reads."""

from types import SimpleNamespace

import pytest
from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from hopline_app.relay.legs.base import DROPPED, Close
from hopline_app.relay.legs.upstream import UpstreamLeg, UpstreamRequest
from tests.support.sockets import pieces

MOST_BYTES = 70_000
MESSAGES = ["", "é", *(bytes(size) for size in (0, 125, 126, 65535, 65536, MOST_BYTES))]


def connected():
    """A leg, the messages that it hears, and a server that has accepted it but sent nothing yet."""
    server, heard = ServerProtocol(), []
    leg = UpstreamLeg(UpstreamRequest("ws://agent", "/", [], []), MOST_BYTES, 10)
    flow = {"pause_reading": lambda: None, "resume_reading": lambda: None}
    leg.connection_made(SimpleNamespace(write=server.receive_data, is_closing=lambda: False, **flow))
    leg.start(heard.append, lambda: None)
    server.send_response(server.accept(*server.events_received()))
    return leg, heard, server


@pytest.mark.parametrize("size", [1, 7, 1000, 1 << 20])
async def test_messages_are_read_however_tcp_splits_them(size):
    leg, heard, server = connected()
    messages = MESSAGES if size > 100 else MESSAGES[:5]
    for message in messages:
        server.send_text(message.encode()) if isinstance(message, str) else server.send_binary(message)
    server.send_text(b"in \xc3", fin=False)
    server.send_ping(b"there?")
    server.send_continuation(b"\xa9 parts", fin=True)
    server.send_close(4000, "bye")
    for piece in pieces(b"".join(server.data_to_send()), size):
        leg.data_received(piece)
    assert (await leg.ended, heard) == (Close(4000, "bye"), [*messages, "in é parts"])
    assert [frame.opcode for frame in server.events_received()] == [Opcode.PONG, Opcode.CLOSE]


async def test_messages_of_every_length_are_written():
    leg, _, server = connected()
    leg.data_received(b"".join(server.data_to_send()))
    await leg.answer
    for message in MESSAGES:
        leg.send(message)
    frames = [frame for frame in server.events_received() if frame.opcode is not Opcode.PING]
    assert [frame.data.decode() if frame.opcode is Opcode.TEXT else frame.data for frame in frames] == MESSAGES


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (Frame(Opcode.BINARY, bytes(MOST_BYTES + 1)).serialize(mask=False), 1009),
        (Frame(Opcode.BINARY, bytes(MOST_BYTES + 1)).serialize(mask=False)[:20], 1009),
        (Frame(Opcode.BINARY, b"masked").serialize(mask=True), 1002),
    ],
    ids=["too large", "too large and unfinished", "masked"],
)
async def test_a_bad_frame_ends_the_connection(frame, code):
    leg, heard, server = connected()
    leg.data_received(b"".join(server.data_to_send()) + frame)
    assert (await leg.ended, heard, server.close_rcvd.code) == (DROPPED, [], code)
