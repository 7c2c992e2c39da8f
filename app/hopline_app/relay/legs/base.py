"""What a bridge needs of a connection, whatever is under it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from websockets.frames import CloseCode

from hopline_app.relay.dialects.base import Message


@dataclass(frozen=True)
class Close:
    """How a connection ends, in a WebSocket's terms."""

    code: int
    reason: str = ""


DROPPED = Close(CloseCode.ABNORMAL_CLOSURE)


class Leg:
    """It works by calls and callbacks, so that a message crosses the relay without waking a task."""

    def __init__(self) -> None:
        self.ended: asyncio.Future[Close] = asyncio.get_running_loop().create_future()
        self.reading = True
        self.congested = False
        """Whether the peer has left so much unread that no more should be made for it."""
        self._stuck_s = 0.0
        self._early: list[Message] = []
        self._on_message: Callable[[Message], object] = self._keep
        self._on_flow: Callable[[], object] = lambda: None

    def start(self, on_message: Callable[[Message], object], on_flow: Callable[[], object]) -> None:
        """`on_flow` is called whenever `congested` changes."""
        self._on_message, self._on_flow = on_message, on_flow
        self.set_reading(True)
        for message in self._early:
            on_message(message)
        self._early.clear()

    def send(self, message: Message) -> None:
        """Never waits, and does nothing once the connection has ended."""
        raise NotImplementedError

    def set_reading(self, reading: bool) -> None:
        self.reading = reading

    def stuck_after(self, seconds: float) -> float:
        """Called every so many `seconds`: for how long the peer has seemed to hang."""
        self._stuck_s = self._stuck_s + seconds if self.congested else 0
        return self._stuck_s

    async def close(self, how: Close, patience_s: float) -> None:
        """Close after what has been sent, if the peer takes that in time."""
        raise NotImplementedError

    def _keep(self, message: Message) -> None:
        self._early.append(message)
        self.set_reading(False)

    def _set_congested(self, congested: bool) -> None:
        self.congested, self._stuck_s = congested, 0
        self._on_flow()

    def _end(self, how: Close) -> None:
        if not self.ended.done():
            self.ended.set_result(how)


class SocketLeg(Leg, asyncio.Protocol):
    """A leg that has its socket to itself."""

    def __init__(self) -> None:
        super().__init__()
        self._lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(DROPPED)
        self._lost.set_result(None)

    def pause_writing(self) -> None:
        self._set_congested(True)

    def resume_writing(self) -> None:
        self._set_congested(False)

    def set_reading(self, reading: bool) -> None:
        if reading != self.reading and not self.transport.is_closing():
            self.transport.resume_reading() if reading else self.transport.pause_reading()
        self.reading = reading

    async def close(self, how: Close, patience_s: float) -> None:
        # Reading goes on, since closing on unread data resets the connection, and loses what was sent last.
        self._on_message, self._on_flow = lambda message: None, lambda: None
        self.set_reading(True)
        try:
            if not self.transport.is_closing():
                self._say_goodbye(how)
            await asyncio.wait([self._lost], timeout=patience_s)
        finally:
            self.transport.abort()

    def _say_goodbye(self, how: Close) -> None:
        raise NotImplementedError
