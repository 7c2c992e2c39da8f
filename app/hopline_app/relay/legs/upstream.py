"""The WebSocket to the upstream. It knows of neither redirects nor proxies, so it goes only where the table says."""

import asyncio

from websockets.client import ClientProtocol
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from hopline_app.network.frames import BINARY, MASKED, TEXT, find_payload, masked_frame
from hopline_app.relay.dialects.base import Message
from hopline_app.relay.handshake import UpstreamRequest
from hopline_app.relay.legs.base import DROPPED, Close, SocketLeg

_PINGS_PER_TIMEOUT = 4


class UpstreamLeg(SocketLeg):
    """A frame that is a whole, plain message is read and written here. The library deals with everything else."""

    def __init__(self, request: UpstreamRequest, max_message_bytes: int, hang_timeout_s: float) -> None:
        super().__init__()
        subprotocols = [Subprotocol(name) for name in request.subprotocols] or None
        self._wire = ClientProtocol(parse_uri(request.upstream), subprotocols=subprotocols, max_size=max_message_bytes)
        self._request = Request(request.target, self._wire.connect().headers)
        self._request.headers.update(request.headers)
        self.answer: asyncio.Future[Response | None] = asyncio.get_running_loop().create_future()
        """None if what came was not HTTP."""
        self._unread, self._max_message_bytes = b"", max_message_bytes
        self._fragments: list[Frame] = []
        self._ping_every_s = hang_timeout_s / _PINGS_PER_TIMEOUT
        self._silent_s = self._since_ping_s = 0.0

    @property
    def accepted(self) -> bool:
        return self._wire.handshake_exc is None

    @property
    def subprotocol(self) -> str | None:
        return self._wire.subprotocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire.send_request(self._request)
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._silent_s = 0
        wire, data, at = self._wire, self._unread + data, 0
        while wire.state is State.CONNECTING and at < len(data):
            # By lines, so that the library gets none of a frame that follows the answer.
            end = data.find(b"\n", at) + 1 or len(data)
            self._parse(data[at:end])
            at = end
        while at < len(data) and not wire.parser_exc:
            start, end = find_payload(data, at)
            fits = end - start <= self._max_message_bytes
            if (end if fits else start) > len(data):
                self._unread = data[at:]
                return
            first = data[at]
            if first in (TEXT, BINARY) and data[at + 1] < MASKED and fits and not self._fragments:
                self._on_message(data[start:end].decode(errors="replace") if first == TEXT else data[start:end])
            else:
                self._parse(data[at:end])
            at = end
        self._unread = b""

    def connection_lost(self, exc: Exception | None) -> None:
        self._wire.receive_eof()  # which ends the body of a refusal that gives no length
        self._handle_events()
        if not self.answer.done():
            self.answer.set_result(None)
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._silent_s = 0
        super().resume_writing()

    def send(self, message: Message) -> None:
        if self._wire.state is State.OPEN and not self.transport.is_closing():
            self.transport.write(masked_frame(message))

    def stuck_after(self, seconds: float) -> float:
        """The system's buffers hide a hung peer for minutes, so a silent one is pinged."""
        self._silent_s = self._silent_s + seconds if self.reading else 0
        self._since_ping_s += seconds
        if min(self._silent_s, self._since_ping_s) >= self._ping_every_s and self._wire.state is State.OPEN:
            self._since_ping_s = 0
            self._wire.send_ping(b"")
            self._flush()
        return max(self._silent_s, super().stuck_after(seconds))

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
        self._flush()

    def _handle_frame(self, frame: Frame) -> None:
        if frame.opcode is Opcode.CLOSE:
            assert self._wire.close_rcvd
            self._end(Close(self._wire.close_rcvd.code, self._wire.close_rcvd.reason))
        elif frame.opcode not in (Opcode.PING, Opcode.PONG):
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
            self._wire.send_close(None if how.code == CloseCode.NO_STATUS_RCVD else how.code, how.reason)
            self._flush()
