"""The client for code without an event loop: the asynchronous one, run on a thread of its own."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from hopline_client.client import DEFAULT_URL, AsyncClient
from hopline_client.messages import Done, Flushed, Ready, Updated
from hopline_client.stream import AsyncStream, Audio

T = TypeVar("T")


class Stream:
    """Made by `Client.stream`. Its methods are those of `AsyncStream`, and any thread may call them."""

    def __init__(self, portal: BlockingPortal, stream: AsyncStream) -> None:
        self._portal, self._stream = portal, stream

    @property
    def ready(self) -> Ready:
        return self._stream.ready

    @property
    def reconnections(self) -> int:
        return self._stream.reconnections

    def send(self, audio: Audio) -> None:
        self._portal.call(self._stream.send, audio)

    def receive(self, *, wait: bool = True) -> bytes:
        return self._portal.call(partial(self._stream.receive, wait=wait))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.receive, b"")

    def process(self, source: Audio | Iterable[Audio]) -> Iterator[bytes]:
        output = self._stream.process(source)

        async def next_output() -> bytes:
            return await anext(output, b"")

        return iter(partial(self._portal.call, next_output), b"")

    def update(self, **params: Any) -> Updated:
        return self._portal.call(partial(self._stream.update, **params))

    def flush(self) -> Flushed:
        return self._portal.call(self._stream.flush)

    def end(self) -> Done:
        return self._portal.call(self._stream.end)


class Client:
    """`AsyncClient`, with the same arguments and methods that block."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, retry_s: float = 30, timeout_s: float = 10
    ) -> None:
        self._client = AsyncClient(url, api_key=api_key, retry_s=retry_s, timeout_s=timeout_s)

    @contextmanager
    def stream(self, sample_rate: int, **options: Any) -> Iterator[Stream]:
        """Open a stream for the length of a `with` block; see `AsyncClient.stream`."""
        # Not the portal's own wrapper, which on Ctrl-C would first wait for the connection to be made.
        with start_blocking_portal() as portal:
            stack = AsyncExitStack()
            stream = portal.call(stack.enter_async_context, self._client.stream(sample_rate, **options))
            try:
                yield Stream(portal, stream)
            finally:
                portal.call(stack.aclose)

    def process(self, source: str | os.PathLike[str], target: str | os.PathLike[str], **options: Any) -> None:
        """Upload an audio file and write the result; see `AsyncClient.process`."""
        _run(partial(self._client.process, source, target, **options))

    def pipelines(self) -> list[dict[str, Any]]:
        return _run(self._client.pipelines)


def _run(function: Callable[[], Awaitable[T]]) -> T:
    # On a thread, so that it also works where a loop is already running, as in a notebook.
    with start_blocking_portal() as portal:
        return portal.call(function)
