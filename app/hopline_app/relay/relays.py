"""Every relay of the operator's file, as the application starts and serves them."""

import ipaddress
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import APIRouter, WebSocket

from hopline_app.core.logs import log
from hopline_app.core.service import Service
from hopline_app.relay.dialects import SIGNATURES
from hopline_app.relay.entries import tcp as tcp_entry
from hopline_app.relay.entries import websocket as websocket_entry
from hopline_app.relay.relay import Relay
from hopline_app.relay.switchboard import Switchboard
from hopline_app.relay.table import RelayFileError, RelayTable, read_relay_file
from hopline_app.settings import Settings
from hopline_dsp import Pipeline
from hopline_dsp.errors import ParameterError


class Relays:
    def __init__(self, settings: Settings, pipelines: Mapping[str, Pipeline]) -> None:
        """Raises `RelayFileError`."""
        self._settings = settings
        self._on_websockets: dict[str, Relay] = {}
        self._on_tcp: dict[Relay, socket.socket] = {}
        if path := settings.relays:
            for name, table in read_relay_file(path).items():
                try:
                    self._add(name, table, pipelines)
                except ParameterError as error:
                    raise RelayFileError(path, error, name) from None
        self.router = APIRouter()
        self.router.add_api_websocket_route("/v1/relay/{path:path}", self._take_call)

    @asynccontextmanager
    async def running(self, service: Service) -> AsyncIterator[None]:
        self._switchboard = switchboard = Switchboard(service)
        async with AsyncExitStack() as stack:
            if self._on_websockets or self._on_tcp:
                stack.enter_context(service.in_background("the relays' clock", switchboard.keep_time()))
            elif self._settings.relays:
                log.info("the relay file names no relays")
            for relay in (*self._on_websockets.values(), *self._on_tcp):
                await service.prepare_relay(relay.pipeline, relay.params, relay.usual_rate, relay.table.channels)
            for name in self._on_websockets:
                log.info("relay %s takes calls at /v1/relay/%s", name, name)
            for relay, bound in self._on_tcp.items():
                await stack.enter_async_context(tcp_entry.listening(bound, relay, switchboard))
            yield

    async def _take_call(self, websocket: WebSocket) -> None:
        await websocket_entry.take_call(websocket, self._on_websockets, self._switchboard)

    def _add(self, name: str, table: RelayTable, pipelines: Mapping[str, Pipeline]) -> None:
        if self._settings.api_keys and not (table.has_check or table.open):
            checks = "allow" if table.listen else f"{', '.join(SIGNATURES)}, secret_env or allow"
            raise ParameterError(f"API keys do not guard a relay, so give it a check ({checks}), or open = true")
        relay = Relay(name, table, pipelines, self._settings.secrets)
        if relay.raises_echoes:
            log.warning("relay %s has level without echo, and so can make an agent's echo louder; put echo first", name)
        if table.listen is None:
            self._on_websockets[name] = relay
            return
        try:
            bound = tcp_entry.bind(table.listen, shared=self._settings.workers > 1)
        except OSError as error:
            raise ParameterError(f"listen: cannot listen on {table.listen}: {error.strerror}") from None
        if any(other.getsockname()[1] == bound.getsockname()[1] for other in self._on_tcp.values()):
            raise ParameterError("listen: another relay has that port")
        self._on_tcp[relay] = bound
        if not (table.has_check or table.open or ipaddress.ip_address(bound.getsockname()[0]).is_loopback):
            log.warning("relay %s listens beyond loopback without a check; set allow in its table", name)
