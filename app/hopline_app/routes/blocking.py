"""A scheduled call in the shape of the library's `Stream`, for a thread that works through a file."""

from collections.abc import Callable, Coroutine
from typing import Any

from hopline_app.core.call import Output
from hopline_app.core.scheduler import Job
from hopline_client import messages
from hopline_dsp import HoplineError
from hopline_dsp.arrays import Floats
from hopline_dsp.engine.events import SpeechEvent
from hopline_dsp.engine.stream import add_reference

OnLoop = Callable[[Callable[[], Coroutine[Any, Any, None]]], None]
"""Runs a coroutine function on the event loop, and waits for it."""


class BlockingStream:
    """Audio is floats [channels, samples]. `push` and `end` raise the error that stopped the call."""

    def __init__(self, job: Job, on_loop: OnLoop) -> None:
        self.plan = job.call.plan
        self._job, self._on_loop = job, on_loop
        self._audio: list[bytes] = []
        self._events: list[SpeechEvent] = []
        self._error: HoplineError | None = None
        job.deliver = self._keep

    def push(self, audio: Floats, /, reference: Floats | None = None) -> Floats:
        if self.plan.design.takes_reference:
            audio = add_reference(audio, reference, self.plan)
        data = self._job.call.source.encode(audio[None])[0]
        return self._exchange(lambda: self._job.feed(data))

    def end(self) -> Floats:
        return self._exchange(lambda: self._job.control(messages.Flush()))

    def take_events(self) -> list[SpeechEvent]:
        events, self._events = self._events, []
        return events

    def abandon(self, error: HoplineError) -> None:
        """For the loop: make the thread's wait, now or later, end in `error`."""
        self._job.call.stop(error)
        self._job.advance()

    def _exchange(self, give: Callable[[], None]) -> Floats:
        async def exchange() -> None:
            give()
            await self._job.settled()

        self._on_loop(exchange)
        if self._error:
            raise self._error
        pieces, self._audio = self._audio, []
        return self._job.call.target.decode(b"".join(pieces))[0, ...]

    def _keep(self, item: Output) -> bool:
        if isinstance(item, bytes):
            self._audio.append(item)
        elif isinstance(item, messages.SpeechStarted | messages.SpeechEnded):
            self._events.append(SpeechEvent(item.type, item.at_sample, item.channel))
        elif isinstance(item, HoplineError):
            self._error = item
        return True
