"""One relayed call: joins its two legs, lends its tracks the server's pipeline, and sees to how it ends."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from prometheus_client import Counter
from websockets.frames import CloseCode

from hopline_app.core.errors import as_hopline_error
from hopline_app.core.logs import log
from hopline_app.core.service import Service, Session
from hopline_app.core.wire import WireFormat
from hopline_app.relay.cleaning import Cleaning, Hooks
from hopline_app.relay.dialects import DIALECTS
from hopline_app.relay.dialects.base import AudioFormat, Cue, Message
from hopline_app.relay.legs.base import DROPPED, Close, Leg
from hopline_app.relay.relay import Relay
from hopline_app.relay.track import Pipe, Track
from hopline_client.messages import Flush
from hopline_dsp import HoplineError

UNCLEANED = Counter("hopline_relay_uncleaned", "Relayed calls whose audio passed as it came", ["relay", "reason"])

_FAREWELL_S = 0.5  # for a peer that is not listening, or a server that is stopping
_CLOSE_CODES = {"idle_timeout": CloseCode.POLICY_VIOLATION, "shutdown": CloseCode.SERVICE_RESTART}
_OUTCOMES = {1006: "disconnected", 1009: "message_too_large", 1012: "shutdown"}


class Bridge:
    def __init__(
        self, relay: Relay, service: Service, session: Session, near: Leg, far: Leg, query: Mapping[str, str]
    ) -> None:
        self._relay, self._service, self._session, self._near, self._far = relay, service, session, near, far
        table = relay.table
        hooks = Hooks(send=far.send, open=self._open_soon, gave_up=self._gave_up)
        self.cleaning = Cleaning(DIALECTS[table.dialect](table, query), table.max_wait_ms / 1000, hooks)
        self._jobs = ExitStack()
        self._opening: asyncio.Task[None] | None = None
        self._idle_s = 0.0
        self._failure: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._emptied: asyncio.Future[None] | None = None

    async def run(self) -> None:
        """Returns when both legs are closed, with the session's outcome set."""
        near, far = self._near, self._far
        outcome, how = "shutdown", Close(CloseCode.SERVICE_RESTART)
        self._session.on_stop = partial(self._fail, "shutdown")
        try:
            near.start(self._from_near, self._regulate)
            far.start(self._from_far, self._regulate)
            outcome, how = await self._wait_for_the_end()
        except Exception as error:
            outcome, how = as_hopline_error(error).code, Close(CloseCode.INTERNAL_ERROR, "internal_error")
        finally:
            self._session.outcome = outcome
            self._release_jobs()
            near_s = _FAREWELL_S if outcome in ("shutdown", "idle_timeout") else self._relay.table.hang_timeout_s
            far_s = _FAREWELL_S if outcome in ("shutdown", "upstream_timeout") else self._relay.table.hang_timeout_s
            await asyncio.gather(near.close(how, near_s), far.close(how, far_s))

    def tick(self, seconds: float) -> None:
        """Called every so many `seconds`. Counting these, not the clock, forgives a pause of the whole process."""
        self._advance(self.cleaning.tick, seconds)
        self._idle_s += seconds
        if self._far.stuck_after(seconds) >= self._relay.table.hang_timeout_s:
            self._fail("upstream_timeout")
        if max(self._idle_s, self._near.stuck_after(seconds)) >= self._service.settings.idle_timeout_s:
            self._fail("idle_timeout")

    async def _wait_for_the_end(self) -> tuple[str, Close]:
        near, far = self._near.ended, self._far.ended
        await _first_of(near, far, self._failure)
        if near.done():
            how = near.result()
            self._emptied = asyncio.get_running_loop().create_future()
            self._advance(self.cleaning.receive, Cue.FINISH)
            await _first_of(self._emptied, far, self._failure)
            self._session.details |= {"closed_by": "caller", "close_code": int(how.code)}
            return _OUTCOMES.get(how.code, "done"), how
        if far.done() and far.result() != DROPPED:
            self._session.details |= {"closed_by": "upstream", "close_code": int(far.result().code)}
            return "done", far.result()
        outcome = "upstream_lost" if far.done() else self._failure.result()
        return outcome, Close(_CLOSE_CODES.get(outcome, CloseCode.INTERNAL_ERROR), outcome)

    def _fail(self, outcome: str) -> None:
        if not self._failure.done():
            self._failure.set_result(outcome)

    def _from_near(self, message: Message) -> None:
        self._idle_s = 0
        self.cleaning.receive(message)
        if self.cleaning.congested:
            self._near.set_reading(False)

    def _from_far(self, message: Message) -> None:
        self._idle_s = 0
        self._near.send(message)

    def _from_pipeline(self, track: Track, item: object) -> bool:
        if isinstance(item, bytes):
            self._advance(self.cleaning.take, track, item)
        elif isinstance(item, HoplineError):
            self._advance(self.cleaning.give_up, item.code, str(item))
        return True

    def _advance(self, step: Callable[..., object], *arguments: object) -> None:
        """The scheduler and the clock serve every call, so a fault here must end only this one."""
        try:
            step(*arguments)
        except Exception as error:
            self._fail(as_hopline_error(error).code)
        if not self._near.reading:
            self._regulate()
        if self._emptied and self.cleaning.is_empty and not self._emptied.done():
            self._emptied.set_result(None)

    def _regulate(self) -> None:
        """A side is read only while what it sends has somewhere to go."""
        self._near.set_reading(not (self._far.congested or self.cleaning.congested))
        self._far.set_reading(not self._near.congested)

    def _open_soon(self, audio: AudioFormat) -> None:
        self._opening = asyncio.create_task(self._open(audio))

    async def _open(self, audio: AudioFormat) -> None:
        relay, service, session = self._relay, self._service, self._session
        try:
            order = await service.order(session, relay.pipeline, relay.params, audio.sample_rate, audio.channels)
            if error := service.overload(order):
                raise error
            wire = WireFormat(audio.encoding, audio.channels)
            job = self._jobs.enter_context(service.open(session, order, wire, wire))
        except Exception as error:
            failure = as_hopline_error(error)
            self._advance(self.cleaning.give_up, failure.code, str(failure))
        else:
            latency = round(max(order.plan.latency_ms, order.plan.startup_ms) * audio.sample_rate / 1000)
            pipe = Pipe(job.feed, partial(job.control, Flush()), latency, order.plan.design.hop)
            job.deliver = partial(self._from_pipeline, self.cleaning.opened(pipe))
            self._advance(self.cleaning.resume)

    def _gave_up(self, reason: str, details: str) -> None:
        self._release_jobs()
        UNCLEANED.labels(self._relay.name, reason).inc()
        fields = {"session_id": self._session.id, "relay": self._relay.name, "reason": reason, "details": details}
        log.warning("audio passes uncleaned", extra={"fields": fields})

    def _release_jobs(self) -> None:
        self.cleaning.active = self._session.holds_slot = False
        if self._opening:
            self._opening.cancel()
        self._jobs.close()


async def _first_of(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
