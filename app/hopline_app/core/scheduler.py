"""Runs a policy on the event loop: it reads the clock, waits, and takes the turns that the policy names."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hopline_app.core import batches, metrics
from hopline_app.core.call import Call, Output
from hopline_app.core.errors import as_hopline_error
from hopline_app.core.policy import ON_A_THREAD, ON_THE_LOOP, Policy, Turn
from hopline_app.core.threads import background_threads
from hopline_client import messages
from hopline_dsp import HoplineError


class Signal:
    """Wakes the one task that waits on it. Unlike `asyncio.Event` it has no flag to clear."""

    def __init__(self) -> None:
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def notify(self) -> None:
        if (waiter := self._waiter) is not None:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)


class Job:
    """A call in a scheduler's care, as a transport holds it. One task may feed it, and one collect from it."""

    def __init__(self, call: Call, offer: Callable[[Call], None]) -> None:
        self.call, self._offer = call, offer
        self.metrics = metrics.of_pipeline(call.pipeline.name)
        self.deliver: Callable[[Output], bool] | None = None
        """Offered each output as soon as it is made. What it returns False for waits for `collect`."""
        self.in_turn = self._is_delivering = False
        self._has_output, self._progressed = Signal(), Signal()

    def feed(self, data: bytes) -> None:
        self.call.feed(data)
        self._offer(self.call)

    def control(self, message: messages.ClientMessage) -> None:
        self.call.control(message)
        self.advance()

    def say(self, message: messages.ServerMessage) -> None:
        self.call.say(message)
        self.advance()

    def fail(self, error: HoplineError) -> None:
        self.call.fail(error)
        self.advance()

    async def collect(self) -> Output:
        """Wait for the next output that `deliver` has not taken."""
        while not self.call.outbox:
            await self._has_output.wait()
        item = self.call.collect()
        self._offer(self.call)
        self._progressed.notify()
        return item

    async def room(self) -> None:
        """Wait until more input is welcome. After the end, it never is."""
        while self.call.congested:
            await self._progressed.wait()

    async def settled(self) -> None:
        """Wait until the call has done all that it can with the input that it has."""
        while not self.call.over and (self.in_turn or self.call.can_step or self.call.can_finish):
            await self._progressed.wait()

    def advance(self) -> None:
        """Pass on whatever the call has made, and queue it for whatever it can do next."""
        if self._is_delivering:
            return  # `deliver` itself has used the job
        call, outbox, self._is_delivering = self.call, self.call.outbox, True
        try:
            while outbox and self.deliver and self.deliver(outbox[0]):
                call.collect()
        finally:
            self._is_delivering = False
        if outbox:
            self._has_output.notify()
        if call.inbox or call.can_finish:
            self._offer(call)
        self._progressed.notify()


class Scheduler:
    """One for all the light pipelines, which step on the loop, and one for each heavy one, with its own thread."""

    def __init__(self, gather_s: float, *, heavy: bool) -> None:
        self._policy = Policy(ON_A_THREAD if heavy else ON_THE_LOOP, gather_s)
        self._thread = background_threads(1) if heavy else None
        self._jobs: dict[Call, Job] = {}
        self._work = Signal()

    @property
    def overloaded(self) -> bool:
        return self._policy.strain.is_overloaded(time.monotonic())

    @contextmanager
    def open(self, call: Call, step_cost_s: float = math.inf) -> Iterator[Job]:
        job = self._jobs[call] = Job(call, self._offer)
        self._policy.open(call, time.monotonic(), step_cost_s)
        try:
            yield job
        finally:
            job.deliver = None
            call.stop()
            self._policy.close(call)
            del self._jobs[call]

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            turn = self._policy.next(time.monotonic())
            if isinstance(turn, Turn):
                await self._take(turn)
                await asyncio.sleep(0)
            elif turn == math.inf:
                await self._work.wait()
            else:
                timer = loop.call_later(turn, self._work.notify)
                await self._work.wait()
                timer.cancel()

    def _offer(self, call: Call) -> None:
        if self._policy.offer(call, time.monotonic()):
            self._work.notify()

    async def _take(self, turn: Turn) -> None:
        jobs = {call: self._jobs[call] for call in turn.shares}
        for job in jobs.values():
            job.in_turn = True
        cost_s = audio_s = 0.0
        for batch in batches.gather(turn.shares):
            if self._thread is None:
                results, cpu_s = _timed(batch)
            else:
                results, cpu_s = await asyncio.get_running_loop().run_in_executor(self._thread, _timed, batch)
            batch.hand_over(results)
            for call in batch.calls:
                _release(jobs[call])
            cost_s, audio_s = cost_s + cpu_s, audio_s + batch.seconds
            jobs[batch.calls[0]].metrics.count_step(len(batch.calls), batch.seconds)
        for job in jobs.values():
            if job.in_turn:  # it failed, or had nothing left to step
                _release(job)
        now = time.monotonic()
        self._policy.done(turn, now, cost_s, audio_s)
        if turn.waiting_since is not None:
            next(iter(jobs.values())).metrics.turnaround.observe(now - turn.waiting_since)


def _timed(batch: batches.Batch | batches.Tail) -> tuple[list[batches.Result], float]:
    started = time.thread_time()
    return batch.work(), time.thread_time() - started


def _release(job: Job) -> None:
    """A fault in one transport's `deliver` must end its own call, not the scheduler that every call depends on."""
    job.in_turn = False
    try:
        job.advance()
    except Exception as error:
        job.deliver = None
        job.call.stop(as_hopline_error(error))
        job.advance()
