"""Either side of a call on plain TCP."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from websockets.frames import CloseCode

from hopline_app.relay.dialects.shared.base import Framing, Message
from hopline_app.relay.legs.base import Close, SocketLeg

# There is no ping, so only a full buffer shows a peer that hangs. The system's own would take minutes to fill.
_SEND_BUFFER_BYTES = 1 << 14


class TcpLeg(SocketLeg):
    """Its messages are whole frames: Asterisk waits only 5 ms for the rest of one."""

    def __init__(self, framing: type[Framing], on_connected: Callable[["TcpLeg"], object] = lambda leg: None) -> None:
        super().__init__()
        self.framing, self._on_connected = framing, on_connected
        self._buffered = 0
        self._is_closing = False

    @property
    def backlog(self) -> int:
        if not self.transport.is_closing():  # which empties the buffer
            self._buffered = self.transport.get_write_buffer_size()
        return self._buffered

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self.transport.set_write_buffer_limits(_SEND_BUFFER_BYTES)
        self._on_connected(self)

    def eof_received(self) -> None:
        self._end(Close(CloseCode.NORMAL_CLOSURE))

    def send(self, message: Message) -> None:
        assert isinstance(message, bytes)
        if not (self._is_closing or self.transport.is_closing()):
            self._sent += len(message)
            self.transport.write(message)

    def _read_one(self) -> bool:
        if (end := self.framing.end_of(self._unread, 0)) > len(self._unread):
            return False
        frame = bytes(self._unread[:end])
        del self._unread[:end]
        self._on_message(frame)
        return True

    def _is_waited_for(self) -> bool:
        return self.congested or self._is_closing

    def _say_goodbye(self, how: Close) -> None:
        if how.code != CloseCode.NORMAL_CLOSURE:
            self.send(self.framing.hang_up)
        self._is_closing = True
        with suppress(OSError):  # the peer has gone already
            self.transport.write_eof()
