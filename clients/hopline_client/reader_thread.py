"""Reads an iterable that may block, such as a pipe or a microphone, without holding up the event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")


async def read_in_thread(source: Iterable[T]) -> AsyncIterator[T]:
    items = iter(source)
    requests: SimpleQueue[Future[T | None] | None] = SimpleQueue()

    def serve() -> None:
        while (request := requests.get()) and request.set_running_or_notify_cancel():
            try:
                request.set_result(next(items, None))
            except Exception as error:
                request.set_exception(error)

    # Not an executor, whose threads keep the program alive while one is stuck on a quiet pipe.
    threading.Thread(target=serve, name="hopline-source", daemon=True).start()
    try:
        while True:
            request: Future[T | None] = Future()
            requests.put(request)
            if (item := await asyncio.wrap_future(request)) is None:
                return
            yield item
    finally:
        requests.put(None)
