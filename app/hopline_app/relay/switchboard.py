"""A worker's relayed calls, however they came in: their admission, their sessions and their one clock."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hopline_app.core.errors import ServiceError
from hopline_app.core.service import Service
from hopline_app.relay import metrics
from hopline_app.relay.bridge import Bridge
from hopline_app.relay.file.relay import Relay
from hopline_app.relay.legs.base import Leg, SocketLeg
from hopline_app.relay.session import RelaySession

if TYPE_CHECKING:
    from hopline_app.calls.keeper import Keeper

_TICK_S = 0.05
# Of the cleaned calls, each second. Relief takes most of a second to show, so more would shed calls for nothing.
_SHED_SHARE = 0.2


class Switchboard:
    def __init__(self, service: Service, keeper: "Keeper | None" = None) -> None:
        self.service, self._keeper = service, keeper
        self.draining = asyncio.Event()
        self._bridges: dict[Bridge, None] = {}  # oldest first
        self._calls: Counter[str] = Counter()  # by name, which outlasts a reload
        self._due_to_shed = 0.0

    def refusal(self, relay: Relay) -> ServiceError | None:
        """A full server is no reason: the call then goes through uncleaned."""
        if self.service.draining:
            return self.service.refusal("relay")
        if (calls := self._calls[relay.name]) >= relay.table.max_calls:
            return ServiceError("server_full", f"the relay is at its limit of {calls} calls (max_calls)")
        return None

    @contextmanager
    def session(self, relay: Relay) -> Iterator[RelaySession]:
        session = RelaySession(relay, self._keeper)
        with self.service.admit(session), metrics.OPEN.labels(relay.name).track_inprogress():
            self._calls[relay.name] += 1
            try:
                yield session
            except ServiceError as error:
                session.outcome, session.details["error"] = error.code, str(error)
                raise
            finally:
                self._calls[relay.name] -= 1
                session.file_record()

    async def connect(
        self, session: RelaySession, near: Leg, far: SocketLeg, query: Mapping[str, str], answer: Mapping[str, str]
    ) -> None:
        """Carry a call to its end. `query` is what the upstream was asked with, and `answer` has its headers."""
        bridge = Bridge(self.service, session, near, far, query)
        bridge.treatment.dialect.answered(answer)
        self._bridges[bridge] = None
        try:
            await bridge.run()
        finally:
            del self._bridges[bridge]

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            if self.service.draining:
                self.draining.set()
            for bridge in self._bridges:
                bridge.tick(_TICK_S)
            if self.service.overloaded:
                self._shed_the_newest()

    def _shed_the_newest(self) -> None:
        """Calls in shadow go first, since nobody hears their cleaning."""
        cleaned = [bridge.treatment for bridge in self._bridges if bridge.treatment.cleaning.active]
        cleaned.sort(key=lambda treatment: treatment.mode == "shadow")
        count, self._due_to_shed = divmod(self._due_to_shed + len(cleaned) * _SHED_SHARE * _TICK_S, 1)
        for _ in range(int(count)):
            cleaned.pop().cleaning.give_up("server_full", "live audio is running late (shed_load)")
