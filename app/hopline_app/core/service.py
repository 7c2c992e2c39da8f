"""What one worker process holds: its pipelines and their schedulers, and the sessions that it has admitted."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from hopline_app.core import metrics
from hopline_app.core.errors import ServiceError
from hopline_app.core.logs import log
from hopline_app.core.scheduler import Scheduler
from hopline_app.core.strain import Strain
from hopline_app.core.threads import background_threads
from hopline_app.settings import Settings
from hopline_dsp import HoplineError, Params, Pipeline
from hopline_dsp.plan import Plan

Kind = Literal["stream", "upload"]


@dataclass(eq=False)
class Session:
    """An admitted stream or upload, and what its log line will say."""

    id: str = field(default_factory=lambda: secrets.token_hex(8))
    outcome: str = "disconnected"
    audio_seconds: float = 0
    details: dict[str, Any] = field(default_factory=dict)
    on_drain: Callable[[], None] | None = None

    def failed(self, error: HoplineError) -> None:
        self.outcome = error.code
        if error.code == "model_failed":
            self.details["error"] = str(error)


class Service:
    def __init__(self, settings: Settings, pipelines: Mapping[str, Pipeline]) -> None:
        self.settings, self.pipelines = settings, pipelines
        self._strain = Strain()
        self.schedulers = {name: Scheduler(each, settings.gather_ms, self._strain) for name, each in pipelines.items()}
        self.file_threads = background_threads(settings.max_uploads)
        self.draining = False
        self._sessions: dict[Kind, set[Session]] = {"stream": set(), "upload": set()}
        for kind in self._sessions:
            metrics.OPEN.labels(kind)

    def refusal(self, kind: Kind) -> ServiceError | None:
        """Why a newcomer must be turned away, if it must."""
        count, settings = len(self._sessions[kind]), self.settings
        if self.draining:
            return ServiceError("draining", "this server is shutting down; try again to reach another")
        if kind == "stream" and count >= settings.max_sessions:
            return ServiceError("server_full", f"the server is at its limit of {count} streams (max_sessions)")
        if kind == "stream" and settings.shed_load and self._strain.overloaded:
            return ServiceError("server_full", f"the server has no CPU left beside its {count} streams (shed_load)")
        if kind == "upload" and count >= settings.max_uploads:
            return ServiceError("too_many_uploads", f"the server is at its limit of {count} uploads (max_uploads)")
        return None

    @contextmanager
    def session(self, kind: Kind) -> Iterator[Session]:
        session, started = Session(), time.monotonic()
        self._sessions[kind].add(session)
        try:
            with metrics.OPEN.labels(kind).track_inprogress():
                yield session
        except HoplineError as error:
            session.failed(error)
            raise
        finally:
            self._sessions[kind].remove(session)
            metrics.ENDED.labels(kind, session.outcome).inc()
            times = {"audio_s": round(session.audio_seconds, 3), "wall_s": round(time.monotonic() - started, 3)}
            fields = {"session_id": session.id, "outcome": session.outcome} | session.details | times
            log.info("%s ended", kind, extra={"fields": fields})

    async def plan(
        self, session: Session, pipeline: Pipeline, params: Params, rate: int, channels: int, output_rate: int | None
    ) -> Plan:
        """Building a new plan can take a while, so it happens off the event loop."""

        def build() -> Plan:
            plan = pipeline.plan(params, rate, channels, output_rate)
            _ = plan.latency_ms
            return plan

        plan = await asyncio.to_thread(build)
        session.details |= {"pipeline": pipeline.name, "sample_rate": rate, "channels": channels}
        return plan

    async def drain(self) -> None:
        """Admit nobody, warn the open streams, and wait for them until the grace period is over."""
        self.draining = True
        log.info("draining", extra={"fields": {f"{kind}s": len(open_) for kind, open_ in self._sessions.items()}})
        for session in self._sessions["stream"]:
            if session.on_drain:
                session.on_drain()
        deadline = time.monotonic() + self.settings.drain_grace_s
        while any(self._sessions.values()) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
