"""The way in for a dialect on plain TCP: a listener for each relay."""

import asyncio
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from websockets.frames import CloseCode

from hopline_app.core.errors import ServiceError
from hopline_app.core.logs import log
from hopline_app.core.metrics import REFUSALS
from hopline_app.relay import metrics
from hopline_app.relay.file.relay import Relay
from hopline_app.relay.legs.base import Close
from hopline_app.relay.legs.tcp import TcpLeg
from hopline_app.relay.switchboard import Switchboard

_FAREWELL_S = 0.5


class Listener:
    """Its `relay` may be replaced, and it may be closed, while its calls go on."""

    def __init__(self, relay: Relay, shared: bool) -> None:
        """Takes the address without listening yet. With `shared`, every worker can. Raises `OSError`."""
        self.relay = relay
        self._server: asyncio.Server | None = None
        parts = urlsplit(f"//{relay.table.listen}")
        family, *_, found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)[0]
        self._socket = socket.socket(family, proto=socket.IPPROTO_TCP)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if shared:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            self._socket.bind(found)
        except OSError:
            self._socket.close()
            raise
        self.host, self.port = self._socket.getsockname()[:2]

    async def listen(self, switchboard: Switchboard, calls: set[asyncio.Task[None]]) -> None:
        """`calls` holds those in progress."""

        def on_connected(near: TcpLeg) -> None:
            calls.add(call := asyncio.create_task(_take_call(near, self.relay, switchboard)))
            call.add_done_callback(calls.discard)

        def new_leg() -> TcpLeg:
            assert self.relay.table.speaks.framing
            return TcpLeg(self.relay.table.speaks.framing, on_connected)

        if self._server is None:
            self._server = await asyncio.get_running_loop().create_server(new_leg, sock=self._socket, backlog=2048)
            name, protocol = self.relay.name, self.relay.table.speaks.__name__
            log.info("relay %s takes %s calls on %s:%d", name, protocol, self.host, self.port)

    def close(self) -> None:
        (self._server or self._socket).close()


async def _take_call(near: TcpLeg, relay: Relay, switchboard: Switchboard) -> None:
    host, *_ = near.transport.get_extra_info("peername") or [None]
    try:
        if refusal := relay.checks.address_refusal(host) or switchboard.refusal(relay):
            REFUSALS.labels(refusal.code).inc()
            metrics.REFUSALS.labels(relay.name, refusal.code).inc()
            return
        with suppress(ServiceError), switchboard.session(relay) as session:
            async with relay.connecting(TcpLeg(near.framing)) as far:
                pass
            await switchboard.connect(session, near, far, {}, {})
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(near.close(Close(CloseCode.INTERNAL_ERROR)), _FAREWELL_S)
