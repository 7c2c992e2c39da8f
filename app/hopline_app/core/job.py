"""One stream as the scheduler sees it: input waiting to be stepped, and output waiting to be collected."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from hopline_app.core.wire import WireFormat
from hopline_dsp import HoplineError, Params, engine
from hopline_dsp.pcm import Encoding, decode
from hopline_dsp.plan import Plan

# With more than this waiting, a stream is a backlog and gives way to live ones.
_LIVE_SECONDS = 0.1
# Past either bound the source is made to wait, so that a fast or deaf client holds little memory.
_INBOX_SECONDS = 1
_OUTBOX_BYTES = 1 << 17


class Signal:
    """Wakes the one task that waits on it. Unlike `asyncio.Event` it has no flag to clear."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def notify(self) -> None:
        if (waiter := self._waiter) is not None:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)


class Job:
    """One task feeds it and one collects from it. `schedule` is told whenever it has a hop to step."""

    def __init__(
        self, plan: Plan, params: Params, source: WireFormat, target: WireFormat, schedule: Callable[["Job"], None]
    ) -> None:
        self.plan, self.source, self.target, self._schedule = plan, source, target, schedule
        self.kind = (id(plan), source.name, target.name)  # jobs of one kind and layout can share a batch
        self.hop_bytes = plan.design.hop * source.frame_bytes
        self.live_bytes = max(int(_LIVE_SECONDS * plan.input_rate) * source.frame_bytes, 2 * self.hop_bytes)
        self._inbox_limit = max(int(_INBOX_SECONDS * plan.input_rate) * source.frame_bytes, self.live_bytes)

        # The scheduler's.
        self.stepping = False
        self.slice_seconds = _LIVE_SECONDS

        self.deliver: Callable[[bytes], bool] | None = None
        """Set while the collector is idle, to be offered output first. If it returns False, the output is queued."""
        self.outbox: deque[bytes | str] = deque()
        self._outbox_bytes = 0
        self.error: HoplineError | None = None
        self.has_output, self._progressed = Signal(), Signal()
        self.restart(params)

    def restart(self, params: Params) -> None:
        self.cursor = engine.Cursor(self.plan, params)
        self.inbox = bytearray()
        self.bytes_in = 0
        self._started = time.monotonic()

    def feed(self, data: bytes) -> None:
        """Raises `InvalidAudioError`, and then takes none of `data`."""
        if self.source.encoding is Encoding.f32le:
            # With the start of any sample that the last piece left unfinished.
            samples = self.inbox[len(self.inbox) - len(self.inbox) % 4 :] + data
            engine.check_audio(decode(samples[: len(samples) - len(samples) % 4], Encoding.f32le))
        self.inbox += data
        self.bytes_in += len(data)
        self.offer()

    def offer(self) -> None:
        if len(self.inbox) >= self.hop_bytes and self._outbox_bytes < _OUTBOX_BYTES and not self.error:
            self._schedule(self)

    @property
    def paced(self) -> bool:
        """Whether the input has come no faster than it plays. If such a job is a backlog, the server is behind."""
        seconds_in = self.bytes_in / self.source.frame_bytes / self.plan.input_rate
        return seconds_in <= time.monotonic() - self._started + _LIVE_SECONDS

    @property
    def congested(self) -> bool:
        return len(self.inbox) > self._inbox_limit or self._outbox_bytes >= _OUTBOX_BYTES

    async def room(self) -> None:
        """Wait until more input is welcome."""
        while self.congested and not self.error:
            await self._progressed.wait()

    @property
    def busy(self) -> bool:
        """Whether a whole hop has yet to be stepped."""
        return (self.stepping or len(self.inbox) >= self.hop_bytes) and not self.error

    async def settled(self) -> None:
        """Wait until the job has done all that it can without its output being collected."""
        while self.busy and self._outbox_bytes < _OUTBOX_BYTES:
            await self._progressed.wait()

    async def caught_up(self) -> None:
        """Wait until every whole hop has been stepped."""
        while self.busy:
            await self._progressed.wait()

    def put(self, message: bytes | str) -> None:
        """Queue audio, or a control message that must keep its place among the audio."""
        if message:
            self.outbox.append(message)
            self._outbox_bytes += len(message)
            self.has_output.notify()

    def collect(self) -> bytes | str:
        message = self.outbox.popleft()
        was_full = self._outbox_bytes >= _OUTBOX_BYTES
        self._outbox_bytes -= len(message)
        if was_full:
            self.offer()
            self._progressed.notify()
        return message

    def stepped(self, result: bytes | HoplineError) -> None:
        self.stepping = False
        if isinstance(result, bytes):
            if not (result and self.deliver and not self.outbox and self.deliver(result)):
                self.put(result)
            self.offer()
        else:
            self.error = result
            self.has_output.notify()
        self._progressed.notify()
