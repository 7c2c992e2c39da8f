"""An event loop on a thread of its own, so that blocking code can call coroutines, even from inside another loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from typing import ParamSpec, Self, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_SIGNAL_CHECK_S = 0.2


class LoopThread:
    """Leaving the `with` block cancels what still runs. Not anyio's portal, which hangs on Ctrl-C as it starts."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="hopline-client", daemon=True)
        self._closed = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def run() -> T:
            return await function(*args, **kwargs)

        if self._closed:
            raise ValueError("the stream is closed")
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        # A signal that comes just as a wait begins, or to another thread, is seen only when the wait ends.
        while not future.done():
            wait([future], _SIGNAL_CHECK_S)
        return future.result()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()
