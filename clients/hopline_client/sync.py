"""The client for code without an event loop: the asynchronous one, run on a thread of its own."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from hopline_client.client import DEFAULT_URL, AsyncClient
from hopline_client.event_ledger import Event
from hopline_client.loop_thread import LoopThread
from hopline_client.messages import Done, Flushed, Ready, StreamWarning, Updated
from hopline_client.stream import AsyncStream, Audio

if TYPE_CHECKING:
    from hopline_dsp.audio_files import FileWarning
    from hopline_dsp.audio_files.segments import Segment


class Stream:
    """Made by `Client.stream`. Its methods are those of `AsyncStream`, and any thread may call them."""

    def __init__(self, thread: LoopThread, stream: AsyncStream) -> None:
        self._call, self._stream = thread.call, stream

    @property
    def ready(self) -> Ready:
        return self._stream.ready

    @property
    def reconnections(self) -> int:
        return self._stream.reconnections

    @property
    def warnings(self) -> list[StreamWarning]:
        return self._stream.warnings

    def send(self, audio: Audio) -> None:
        self._call(self._stream.send, audio)

    def receive(self, *, wait: bool = True) -> bytes:
        return self._call(self._stream.receive, wait=wait)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.receive, b"")

    def take_events(self) -> list[Event]:
        return self._stream.take_events()

    def events(self) -> Iterator[Event]:
        events = self._stream.events()
        while event := self._call(lambda: anext(events, None)):
            yield event

    def process(self, source: Audio | Iterable[Audio]) -> Iterator[bytes]:
        output = self._stream.process(source)
        return iter(lambda: self._call(lambda: anext(output, b"")), b"")

    def update(self, **params: Any) -> Updated:
        return self._call(self._stream.update, **params)

    def flush(self) -> Flushed:
        return self._call(self._stream.flush)

    def end(self) -> Done:
        return self._call(self._stream.end)


class Client:
    """`AsyncClient`, with the same arguments and methods that block."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, retry_s: float = 30, timeout_s: float = 10
    ) -> None:
        self._client = AsyncClient(url, api_key=api_key, retry_s=retry_s, timeout_s=timeout_s)

    @contextmanager
    def stream(self, sample_rate: int, **options: Any) -> Iterator[Stream]:
        """Open a stream for the length of a `with` block; see `AsyncClient.stream`."""
        with LoopThread() as thread:
            stack = AsyncExitStack()
            stream = thread.call(stack.enter_async_context, self._client.stream(sample_rate, **options))
            try:
                yield Stream(thread, stream)
            finally:
                thread.call(stack.aclose)

    def process(
        self, source: str | os.PathLike[str], target: str | os.PathLike[str], **options: Any
    ) -> list["FileWarning"]:
        """Upload a recording and write the result; see `AsyncClient.process`."""
        with LoopThread() as thread:
            return thread.call(self._client.process, source, target, **options)

    def segments(self, source: str | os.PathLike[str], **options: Any) -> list["Segment"]:
        """Upload a recording and return where it has speech; see `AsyncClient.segments`."""
        with LoopThread() as thread:
            return thread.call(self._client.segments, source, **options)

    def pipelines(self) -> list[dict[str, Any]]:
        with LoopThread() as thread:
            return thread.call(self._client.pipelines)
