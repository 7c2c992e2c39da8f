"""uvicorn's HTTP protocol, with a deadline for a request's head."""

import asyncio
import socket
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Left alone, Linux takes megabytes of a response at once, and a client that never read them looks served.
_UNSENT_BYTES = 1 << 17


class HttpProtocol(HttpToolsProtocol):
    """uvicorn times out only a connection that is silent after a response. Any byte stops its clock for good."""

    RELIES_ON = ("cycle", "loop", "transport", "on_response_complete", "handle_websocket_upgrade", "shutdown")

    def __init__(self, request_timeout_s: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._request_timeout_s = request_timeout_s
        self._request_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limit_unsent_bytes(_UNSENT_BYTES)
        self._expect_a_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._expect_a_request()

    def handle_websocket_upgrade(self) -> None:
        self._stop_the_clock()
        self._limit_unsent_bytes(0)  # the system's default
        super().handle_websocket_upgrade()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_the_clock()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        if self.transport.is_closing() and self.cycle is not None and not self.cycle.response_complete:
            self.transport.abort()  # a download that was cut short; the rest of its buffer is of no use
        else:
            super().shutdown()

    def _expect_a_request(self) -> None:
        self._stop_the_clock()
        self._request_timer = self.loop.call_later(self._request_timeout_s, self._close_if_idle)

    def _stop_the_clock(self) -> None:
        if self._request_timer is not None:
            self._request_timer.cancel()

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def _limit_unsent_bytes(self, count: int) -> None:
        if hasattr(socket, "TCP_NOTSENT_LOWAT") and not self.transport.is_closing():
            self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, count)
