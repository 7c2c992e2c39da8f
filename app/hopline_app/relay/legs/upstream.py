"""The WebSocket to the upstream. It knows of neither redirects nor proxies, so it goes only where the table says."""

import asyncio
from dataclasses import dataclass

from websockets.client import ClientProtocol
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from hopline_app.network.frames import BINARY, MASKED, TEXT, find_payload, lone_payload, masked_frame
from hopline_app.relay.dialects.shared.base import Message
from hopline_app.relay.legs.base import DROPPED, GULP_BYTES, Close, SocketLeg

_OPEN = State.OPEN
_PINGS_PER_TIMEOUT = 4
_PING_EVERY_BYTES = GULP_BYTES // 4


@dataclass(frozen=True, repr=False)
class UpstreamRequest:
    upstream: str
    """The table's own URL, which alone says where to connect."""
    target: str
    """The path and the query."""
    headers: list[tuple[str, str]]
    subprotocols: list[str]


class UpstreamLeg(SocketLeg):
    """A frame that is a whole, plain message is read and written here. The library deals with everything else.

    The system's buffers hide minutes of audio. So pings go among the messages, and each pong shows how far the peer is.
    """

    def __init__(self, request: UpstreamRequest, max_message_bytes: int, hang_timeout_s: float) -> None:
        super().__init__()
        subprotocols = [Subprotocol(name) for name in request.subprotocols] or None
        self._wire = ClientProtocol(parse_uri(request.upstream), subprotocols=subprotocols, max_size=max_message_bytes)
        self._request = Request(request.target, self._wire.connect().headers)
        self._request.headers.update(request.headers)
        self.answer: asyncio.Future[Response | None] = asyncio.get_running_loop().create_future()
        """None if what came was not HTTP."""
        self._max_message_bytes = max_message_bytes
        self._fragments: list[Frame] = []
        self._ping_every_s = hang_timeout_s / _PINGS_PER_TIMEOUT
        self._since_ping_s, self._sent_at_ping, self._confirmed = 0.0, 0, 0
        self._is_between_messages = False
        self._has_spoken = False  # since the last tick

    @property
    def accepted(self) -> bool:
        return self._wire.handshake_exc is None

    @property
    def subprotocol(self) -> str | None:
        return self._wire.subprotocol

    @property
    def backlog(self) -> int:
        return self._sent - self._confirmed

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire.send_request(self._request)
        self._flush()

    def data_received(self, data: bytes) -> None:
        if self.reading and self._is_between_messages and not self._unread and lone_payload(data, 0):
            self._has_spoken = True
            self._on_message(data[4:].decode("utf-8", "replace") if data[0] == TEXT else data[4:])
        else:
            super().data_received(data)

    def send(self, message: Message) -> None:
        if self._wire.state is _OPEN and not self.transport.is_closing():
            frame = masked_frame(message)
            self._sent += len(frame)
            self.transport.write(frame)
            if self._sent - self._sent_at_ping >= _PING_EVERY_BYTES:
                self._ping()

    def stuck_after(self, seconds: float) -> float:
        stuck_s = super().stuck_after(seconds)
        self._since_ping_s += seconds
        if self._since_ping_s >= self._ping_every_s and not self._has_spoken:
            self._ping()
        self._has_spoken = False
        return stuck_s

    def _is_waited_for(self) -> bool:
        """Talk shows that the peer is alive, but not that it listens."""
        return self.reading and (self.congested or self._wire.state is not State.OPEN or not self._has_spoken)

    def _ping(self) -> None:
        self._since_ping_s, self._sent_at_ping = 0, self._sent
        if self._wire.state is State.OPEN:
            self._wire.send_ping(self._sent.to_bytes(8))
            self._flush()

    def _may_read(self) -> bool:
        return self.reading or not self.answer.done()

    def _read_one(self) -> bool:
        self._has_spoken, data = True, self._unread
        if self._wire.parser_exc:
            data.clear()
            return False
        if self._wire.state is State.CONNECTING:
            # By lines, so that the library gets none of a frame that follows the answer.
            start, end = 0, data.find(b"\n") + 1 or len(data)
        else:
            start, end = find_payload(data)
            fits = end - start <= self._max_message_bytes
            if (end if fits else start) > len(data):
                return False
            if (first := data[0]) in (TEXT, BINARY) and data[1] < MASKED and fits and not self._fragments:
                message = data[start:end].decode(errors="replace") if first == TEXT else bytes(data[start:end])
                del data[:end]
                self._on_message(message)
                return True
        piece = bytes(data[:end])
        del data[:end]
        self._parse(piece)
        return True

    def _finish(self) -> None:
        if self._wire.state is not State.CLOSED:
            self._wire.receive_eof()  # which ends the body of a refusal that gives no length
            self._handle_events()
        if not self.answer.done():
            self.answer.set_result(None)
        super()._finish()

    def _parse(self, data: bytes) -> None:
        self._wire.receive_data(data)
        self._handle_events()

    def _handle_events(self) -> None:
        wire = self._wire
        for event in wire.events_received():
            if isinstance(event, Frame):
                self._handle_frame(event)
            elif isinstance(event, Response) and not self.answer.done():
                self.answer.set_result(event)
        if wire.handshake_exc and not self.answer.done():
            self.answer.set_result(None)
        if wire.parser_exc:
            self._end(DROPPED)
        self._is_between_messages = wire.state is State.OPEN and not (self._fragments or wire.parser_exc)
        self._flush()

    def _handle_frame(self, frame: Frame) -> None:
        if frame.opcode is Opcode.CLOSE:
            assert self._wire.close_rcvd
            self._end(Close(self._wire.close_rcvd.code, self._wire.close_rcvd.reason))
        elif frame.opcode is Opcode.PONG:
            self._confirmed = min(max(int.from_bytes(frame.data), self._confirmed), self._sent)
        elif frame.opcode is not Opcode.PING:
            self._fragments.append(frame)
            if frame.fin:
                fragments, self._fragments = self._fragments, []
                data = b"".join([fragment.data for fragment in fragments])
                self._on_message(data.decode(errors="replace") if fragments[0].opcode is Opcode.TEXT else data)

    def _flush(self) -> None:
        if (data := b"".join(self._wire.data_to_send())) and not self.transport.is_closing():
            self.transport.write(data)

    def _say_goodbye(self, how: Close) -> None:
        if self._wire.state is not State.OPEN or how == DROPPED:
            self.transport.close()
        else:
            self._ping()
            self._wire.send_close(None if how.code == CloseCode.NO_STATUS_RCVD else how.code, how.reason)
            self._flush()
