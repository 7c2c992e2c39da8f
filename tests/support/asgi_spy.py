"""Imported by a server, it logs each piece of audio that reaches the application through ASGI, or leaves it so."""

import sys

from starlette.websockets import WebSocket

_receive, _send = WebSocket.receive, WebSocket.send


async def receive(self):
    if (message := await _receive(self)).get("bytes"):
        print("audio from ASGI", file=sys.stderr)
    return message


async def send(self, message):
    if message.get("bytes"):
        print("audio to ASGI", file=sys.stderr)
    await _send(self, message)


WebSocket.receive, WebSocket.send = receive, send
