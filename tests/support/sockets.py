"""The wire protocol spoken by hand, so that tests of the server do not lean on Hopline's own client."""

import asyncio
import json
import socket
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from websockets.asyncio.client import connect as connect_async
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect
from websockets.uri import parse_uri

from tests.support.server import wait_until


@dataclass
class Heard:
    audio: bytes = b""
    messages: list = field(default_factory=list)
    close_code: int | None = None

    @property
    def last(self):
        return self.messages[-1]


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.ready = json.loads(connection.recv(60))

    def send(self, *messages):
        for message in messages:
            self.connection.send(json.dumps(message) if isinstance(message, dict) else message)

    def read(self, until=None):
        """Everything up to a message of the type `until`, or to the close."""
        heard, pieces = Heard(), []
        with suppress(ConnectionClosed):
            while not (heard.messages and heard.last["type"] == until):
                message = self.connection.recv(60)
                assert message, "the server sent an empty message"
                pieces.append(message) if isinstance(message, bytes) else heard.messages.append(json.loads(message))
        heard.audio, heard.close_code = b"".join(pieces), self.connection.close_code
        return heard

    def finish(self, *messages):
        self.send(*messages, {"type": "end"})
        return self.read()


@contextmanager
def open_socket(server, options=None, **query):
    """`options` go to the WebSocket library. By default it reads without limit, so that sending never blocks."""
    settings = {"max_queue": None, "proxy": None, "close_timeout": 1} | (options or {})
    with connect(server.stream_url(**query), **settings) as connection:
        yield Socket(connection)


def flood(server, audio, **query):
    """Send `audio` as fast as the server takes it, and return the output and the close code.

    The threading client cannot do this: it stops reading while a send is blocked.
    """

    async def talk():
        async with connect_async(server.stream_url(**query), proxy=None) as connection:

            async def send():
                for piece in pieces(audio, 1 << 20):
                    await connection.send(piece)
                await connection.send('{"type": "end"}')

            sending = asyncio.create_task(send())
            output = b"".join([message async for message in connection if isinstance(message, bytes)])
            await sending
            return output, connection.close_code

    return asyncio.run(talk())


def handshake(server, **query):
    return ClientProtocol(parse_uri(server.stream_url(**query))).connect().serialize()


@contextmanager
def raw_stream(server, **query):
    """A bare socket that has asked for a stream and seen `ready`, and has read nothing."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(handshake(server, **query))
        wait_until(lambda: b'"ready"' in connection.recv(9999, socket.MSG_PEEK), "the greeting")
        yield connection


def frame(message, mask=True):
    opcode, data = (Opcode.TEXT, message.encode()) if isinstance(message, str) else (Opcode.BINARY, message)
    return Frame(opcode, data).serialize(mask=mask)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]
