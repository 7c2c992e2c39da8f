"""Either side of an AudioSocket call."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from websockets.frames import CloseCode

from hopline_app.relay.dialects.audiosocket import HANG_UP, split_frames
from hopline_app.relay.dialects.base import Message
from hopline_app.relay.legs.base import Close, SocketLeg

# AudioSocket has no ping, so only a full buffer shows a peer that hangs. The system's own would take minutes to fill.
_SEND_BUFFER_BYTES = 1 << 14


class TcpLeg(SocketLeg):
    """Its messages are whole frames: Asterisk waits only 5 ms for the rest of one."""

    def __init__(self, on_connected: Callable[["TcpLeg"], object] = lambda leg: None) -> None:
        super().__init__()
        self._on_connected = on_connected
        self._partial = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self.transport.set_write_buffer_limits(_SEND_BUFFER_BYTES)
        self._on_connected(self)

    def data_received(self, data: bytes) -> None:
        frames, self._partial = split_frames(self._partial + data)
        for frame in frames:
            self._on_message(frame)

    def eof_received(self) -> None:
        self._end(Close(CloseCode.NORMAL_CLOSURE))

    def send(self, message: Message) -> None:
        assert isinstance(message, bytes)
        if not self.transport.is_closing():
            self.transport.write(message)

    def _say_goodbye(self, how: Close) -> None:
        if how.code != CloseCode.NORMAL_CLOSURE:
            self.send(HANG_UP)
        with suppress(OSError):  # the peer has gone already
            self.transport.write_eof()
