"""The way in for a dialect on plain TCP: a listener for each relay."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from websockets.frames import CloseCode

from hopline_app.core import metrics
from hopline_app.core.errors import ServiceError
from hopline_app.core.logs import log
from hopline_app.relay.legs.base import Close
from hopline_app.relay.legs.tcp import TcpLeg
from hopline_app.relay.relay import Relay
from hopline_app.relay.switchboard import Switchboard

_FAREWELL_S = 0.5


def bind(address: str, shared: bool) -> socket.socket:
    """Take the address without listening yet. With `shared`, every worker can. Raises `OSError`."""
    parts = urlsplit(f"//{address}")
    family, *_, found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)[0]
    bound = socket.socket(family, proto=socket.IPPROTO_TCP)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if shared:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(found)
    except OSError:
        bound.close()
        raise
    return bound


@asynccontextmanager
async def listening(bound: socket.socket, relay: Relay, switchboard: Switchboard) -> AsyncIterator[None]:
    framing = relay.table.speaks.framing
    assert framing
    calls: set[asyncio.Task[None]] = set()

    def on_connected(near: TcpLeg) -> None:
        calls.add(call := asyncio.create_task(_take_call(near, relay, switchboard)))
        call.add_done_callback(calls.discard)

    server = await asyncio.get_running_loop().create_server(
        lambda: TcpLeg(framing, on_connected), sock=bound, backlog=2048
    )
    host, port = bound.getsockname()[:2]
    log.info("relay %s takes %s calls on %s:%d", relay.name, relay.table.speaks.__name__, host, port)
    # Such a protocol cannot say "try another", but a proxy does so when a connection is refused.
    draining = asyncio.create_task(switchboard.draining.wait())
    draining.add_done_callback(lambda _: server.close())
    try:
        yield
    finally:
        draining.cancel()
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)


async def _take_call(near: TcpLeg, relay: Relay, switchboard: Switchboard) -> None:
    host, *_ = near.transport.get_extra_info("peername") or [None]
    try:
        if refusal := relay.checks.address_refusal(host) or switchboard.refusal(relay):
            metrics.REFUSALS.labels(refusal.code).inc()
            return
        with suppress(ServiceError), switchboard.session(relay) as session:
            async with relay.connecting(TcpLeg(near.framing)) as far:
                pass
            await switchboard.connect(relay, session, near, far, {}, {})
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(near.close(Close(CloseCode.INTERNAL_ERROR)), _FAREWELL_S)
