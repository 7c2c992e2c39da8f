"""Every relay of the operator's file, as the application starts, serves and reloads them.

A call keeps the relay that it began with, so a reload never touches it.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import APIRouter, WebSocket

from hopline_app.core.errors import as_hopline_error
from hopline_app.core.logs import log
from hopline_app.core.service import Service
from hopline_app.relay import metrics
from hopline_app.relay.entries.tcp import Listener
from hopline_app.relay.entries.websocket import take_call
from hopline_app.relay.file.changes import changes, contents
from hopline_app.relay.file.reading import doubts_about, read_relays
from hopline_app.relay.file.relay import Relay
from hopline_app.relay.file.table import RelayFileError
from hopline_app.relay.switchboard import Switchboard
from hopline_app.settings import Settings
from hopline_dsp import Pipeline
from hopline_dsp.atomic import replacing

if TYPE_CHECKING:
    from hopline_app.calls.keeper import Keeper


class Relays:
    def __init__(self, settings: Settings, pipelines: Mapping[str, Pipeline], last_good: Path | None = None) -> None:
        """Raises `RelayFileError`. Workers share `last_good`, for one that starts while the file is half edited."""
        self._settings, self._pipelines, self._last_good = settings, pipelines, last_good
        self._on_websockets: dict[str, Relay] = {}
        self._listeners: dict[str, Listener] = {}
        self._tcp_calls: set[asyncio.Task[None]] = set()
        self.router = APIRouter()
        self.router.add_api_websocket_route("/v1/relay/{path:path}", self._take_call)
        if path := settings.relays:
            self._contents = contents(path, settings.secrets)
            try:
                self._adopt(*self._read(path))
            except RelayFileError as error:
                if not (last_good and last_good.exists()):
                    raise
                self._adopt(read_relays(last_good, settings, pipelines))
                _keep_the_old(error)

    @asynccontextmanager
    async def running(self, service: Service, keeper: "Keeper | None" = None) -> AsyncIterator[None]:
        self._switchboard = switchboard = Switchboard(service, keeper)
        with ExitStack() as stack:
            if path := self._settings.relays:
                stack.enter_context(service.in_background("the relays' clock", switchboard.keep_time()))
                stack.enter_context(service.in_background("the relay file's watch", self._watch(path)))
                await self._open(self._relays, known=())
            # A protocol on TCP cannot say "try another", but a proxy does so when a connection is refused.
            draining = asyncio.create_task(switchboard.draining.wait())
            draining.add_done_callback(self._stop_listening)
            try:
                yield
            finally:
                for task in (draining, *self._tcp_calls):
                    task.cancel()
                await asyncio.gather(*self._tcp_calls, return_exceptions=True)

    @property
    def _relays(self) -> list[Relay]:
        return [*self._on_websockets.values(), *(listener.relay for listener in self._listeners.values())]

    def _stop_listening(self, _: object) -> None:
        for listener in self._listeners.values():
            listener.close()

    async def _take_call(self, websocket: WebSocket) -> None:
        await take_call(websocket, self._on_websockets, self._switchboard)

    async def _watch(self, path: Path) -> None:
        async for _ in changes(path, self._settings.secrets, self._contents):
            try:
                relays, text = await asyncio.to_thread(self._read, path)
                known = {each.name for each in self._relays}
                if not self._switchboard.service.draining:
                    self._adopt(relays, text)
                    await self._open(relays, known)
                    log.info("relay file reloaded", extra={"fields": {"relays": len(relays)}})
            except Exception as error:
                _keep_the_old(as_hopline_error(error))

    def _read(self, path: Path) -> tuple[list[Relay], bytes | None]:
        """With the text that they came from, unless that changed meanwhile."""
        (text,), relays = contents(path, None), read_relays(path, self._settings, self._pipelines)
        return relays, text if (text,) == contents(path, None) else None

    def _adopt(self, relays: list[Relay], text: bytes | None = None) -> None:
        """All of them or, if an address cannot be had, none."""
        on_tcp = {_address_of(relay): relay for relay in relays if relay.table.listen}
        with ExitStack() as on_failure:
            listeners = {key: self._listeners.get(key) or self._bind(on_tcp[key], on_failure) for key in on_tcp}
            on_failure.pop_all()
        for key in self._listeners.keys() - listeners.keys():
            self._listeners[key].close()
        for key, listener in listeners.items():
            listener.relay = on_tcp[key]
        self._listeners = listeners
        self._on_websockets = {relay.name: relay for relay in relays if not relay.table.listen}
        if self._last_good and text is not None:
            with suppress(OSError), replacing(self._last_good) as copy:
                copy.write(text)
        metrics.FILE_IS_WRONG.set(0)

    def _bind(self, relay: Relay, on_failure: ExitStack) -> Listener:
        assert self._settings.relays
        try:
            listener = Listener(relay, shared=self._settings.workers > 1)
        except OSError as error:
            problem = f"listen: cannot listen on {relay.table.listen}: {error.strerror}"
            raise RelayFileError(self._settings.relays, problem, relay.name) from None
        on_failure.callback(listener.close)
        return listener

    async def _open(self, relays: list[Relay], known: Collection[str]) -> None:
        settings, service = self._settings, self._switchboard.service
        if not relays:
            log.info("the relay file names no relays")
        for relay in relays:
            metrics.declare(relay.name)
            await service.prepare_relay(relay.pipeline, relay.params, relay.usual_rate, relay.table.channels)
            await asyncio.sleep(0)  # there may be hundreds
            if relay.name in self._on_websockets and relay.name not in known:
                log.info("relay %s takes calls at /v1/relay/%s", relay.name, relay.name)
            for doubt in doubts_about(relay):
                log.warning("%s", doubt)
            if relay.table.record != "none" and not (settings.calls or settings.recordings_url):
                log.warning("relay %s sets record, but there is nowhere to keep audio; use --calls", relay.name)
        for listener in self._listeners.values():
            await listener.listen(self._switchboard, self._tcp_calls)


def _address_of(relay: Relay) -> str:
    """Several relays may ask for any free port."""
    return f"{relay.name} {relay.table.listen}" if str(relay.table.listen).endswith(":0") else str(relay.table.listen)


def _keep_the_old(error: Exception) -> None:
    metrics.FILE_IS_WRONG.set(1)
    log.error("the relay file is wrong, so the last good one stays in use", extra={"fields": {"error": str(error)}})
