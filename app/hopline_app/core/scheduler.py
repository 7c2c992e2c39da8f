"""Gathers the streams that have audio waiting, and steps them together."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from hopline_app.core import metrics
from hopline_app.core.errors import as_hopline_error
from hopline_app.core.job import Job, Signal
from hopline_app.core.strain import Strain
from hopline_app.core.threads import background_threads
from hopline_app.core.wire import WireFormat
from hopline_dsp import HoplineError, Params, Pipeline, engine
from hopline_dsp.plan import Plan

T = TypeVar("T")

# The CPU time that one slice of backlog aims for: all that live audio should have to wait behind it.
_SLICE_COST_S = 0.002
_HEAVY_SLICE_COST_S = 0.03
# Live steps can follow each other without end, so a backlog gets a slice this often whatever else waits.
_BACKLOG_TURN_S = 0.05
_SLICE_SECONDS = (0.04, 4.0)  # the least audio a job gets in a slice, and the most that a slice holds
_SLICE_ROWS = 32
# Waiting for company pays only with this many streams open for each millisecond waited.
_STREAMS_PER_GATHER_MS = 8
# Audio can wait out one step and then take another, so steps this long mean a turnaround past 20 ms.
_LATE_STEP_S = 0.01
_LATE_BACKLOGS = 16  # a few at a time are only callers that send long messages


class Scheduler:
    """Runs one pipeline's jobs: live audio first, in batches, and backlogs in bounded slices between them."""

    def __init__(self, pipeline: Pipeline, gather_ms: float, strain: Strain) -> None:
        self._strain = Strain() if pipeline.heavy else strain  # a heavy pipeline delays nobody else
        self._gather_ms = gather_ms
        self._thread = background_threads(1) if pipeline.heavy else None
        self._slice_cost = _HEAVY_SLICE_COST_S if pipeline.heavy else _SLICE_COST_S
        self._metrics = metrics.PipelineMetrics(pipeline.name)
        self._open = 0
        self._live: dict[Job, float] = {}  # with the time since when each has waited
        self._backlog: dict[Job, None] = {}  # in the order of their turns
        self._last_live_step = 0.0
        self._work = Signal()

    @contextmanager
    def open(self, plan: Plan, params: Params, source: WireFormat, target: WireFormat) -> Iterator[Job]:
        job = Job(plan, params, source, target, self._schedule)
        self._open += 1
        try:
            yield job
        finally:
            self._open -= 1
            job.inbox.clear()
            self._live.pop(job, None)
            self._backlog.pop(job, None)

    async def finish(self, job: Job) -> None:
        """Step all of a job's input, and queue its tail. Raises the error that stopped the job, if one did."""
        await job.caught_up()
        if job.error:
            raise job.error
        whole_frames = len(job.inbox) - len(job.inbox) % job.source.frame_bytes
        rest = job.source.decode(job.inbox[:whole_frames])[0]
        tail = await self._call(job.cursor.finish, rest)
        self._metrics.audio_seconds.inc(rest.shape[1] / job.plan.input_rate)
        job.put(job.target.encode(tail[None])[0])

    async def run(self) -> None:
        loop, backlog_due = asyncio.get_running_loop(), 0.0
        while True:
            wait = self._time_to_gather() if self._live else None
            if wait is not None and wait <= 0 and not (self._backlog and time.monotonic() > backlog_due):
                await self._step_live()
                await asyncio.sleep(0)
            elif self._backlog:
                await self._step_backlog()
                backlog_due = time.monotonic() + _BACKLOG_TURN_S
                await asyncio.sleep(0)
            elif wait is None:
                await self._work.wait()
            else:
                timer = loop.call_later(wait, self._work.notify)
                await self._work.wait()
                timer.cancel()

    def _schedule(self, job: Job) -> None:
        if job in self._backlog:
            return
        if len(job.inbox) > job.live_bytes:
            self._live.pop(job, None)
            self._backlog[job] = None
            self._work.notify()
        elif job not in self._live:
            self._live[job] = time.monotonic()
            if len(self._live) in (1, self._open):
                self._work.notify()

    def _time_to_gather(self) -> float:
        if len(self._live) >= self._open:
            return 0
        window_ms = min(self._gather_ms, self._open // _STREAMS_PER_GATHER_MS)
        # Counted from the last step's start, since audio that came during that step has already been waiting.
        wait = self._last_live_step + window_ms / 1000 - time.monotonic()
        return wait if wait > 0.0005 else 0  # the loop's timers count whole milliseconds

    async def _step_live(self) -> None:
        waiting, self._live, self._last_live_step = self._live, {}, time.monotonic()
        for (*_, samples), jobs in self._batches({job: len(job.inbox) // job.source.frame_bytes for job in waiting}):
            await self._step(jobs, samples)
        now, observe = time.monotonic(), self._metrics.turnaround.observe
        for since in waiting.values():
            observe(now - since)
        if (duration := now - self._last_live_step) > _LATE_STEP_S:
            self._strain.add_late_work(duration)

    async def _step_backlog(self) -> None:
        first, queued = next(iter(self._backlog)), len(self._backlog)
        plan, (least, most) = first.plan, _SLICE_SECONDS
        peers = [job for job in self._backlog if job.kind == first.kind and job.cursor.layout is first.cursor.layout]
        del peers[max(_SLICE_ROWS // plan.channels, 1) :]
        share = max(int(max(first.slice_seconds / len(peers), least) * plan.input_rate), plan.design.hop)
        for job in peers:
            del self._backlog[job]
        batches = self._batches({job: min(len(job.inbox) // job.source.frame_bytes, share) for job in peers})
        cost = seconds = 0.0
        for (*_, samples), jobs in batches:
            cost += await self._step(jobs, samples)
            seconds += len(jobs) * samples / plan.input_rate
        if first.paced and queued >= _LATE_BACKLOGS:
            self._strain.add_late_work(cost)
        # Large weights want long slices, which a heavy pipeline can afford while nobody is live on it.
        alone = self._thread and time.monotonic() - self._last_live_step > 1
        affordable = seconds * self._slice_cost * (4 if alone else 1) / max(cost, 1e-6)
        for job in peers:
            job.slice_seconds = min(affordable, 2 * first.slice_seconds, most)

    def _batches(self, available: dict[Job, int]) -> list[tuple[tuple[Any, ...], list[Job]]]:
        """Group the jobs that can be stepped in one call. Each key ends with the samples to take."""
        batches = defaultdict(list)
        for job, samples in available.items():
            try:
                if samples := job.cursor.prepare(samples):
                    batches[job.kind, job.cursor.layout, samples].append(job)
                    job.stepping = True
            except Exception as error:
                job.stepped(as_hopline_error(error))
        return list(batches.items())

    async def _step(self, jobs: list[Job], samples: int) -> float:
        """Step one batch, and return the CPU time that it took."""
        size = samples * jobs[0].source.frame_bytes
        # While a heavy pipeline worked on an earlier batch, some of these may have left.
        if not (jobs := [job for job in jobs if len(job.inbox) >= size]):
            return 0
        pieces = [job.inbox[:size] for job in jobs]
        for job in jobs:
            del job.inbox[:size]
        results, cost = await self._call(_timed_step, jobs, pieces)
        for job, result in zip(jobs, results, strict=True):
            job.stepped(result)
        self._metrics.batch_size.observe(len(jobs))
        self._metrics.audio_seconds.inc(len(jobs) * samples / jobs[0].plan.input_rate)
        return cost

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        if self._thread is None:
            return function(*args)
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *args)


def _timed_step(jobs: list[Job], pieces: list[bytearray]) -> tuple[list[bytes | HoplineError], float]:
    started = time.thread_time()
    return _step_or_isolate(jobs, pieces), time.thread_time() - started


def _step_or_isolate(jobs: list[Job], pieces: list[bytearray]) -> list[bytes | HoplineError]:
    """Each job's output, or its error. A failed batch is halved until only the streams at fault are left."""
    first = jobs[0]
    try:
        audio = first.source.decode(b"".join(pieces), len(jobs))
        return [*first.target.encode(engine.step([job.cursor for job in jobs], audio))]
    except Exception as error:
        if not (half := len(jobs) // 2):
            return [as_hopline_error(error)]
    return _step_or_isolate(jobs[:half], pieces[:half]) + _step_or_isolate(jobs[half:], pieces[half:])
