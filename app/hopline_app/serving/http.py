"""uvicorn's HTTP protocol, with a deadline for a request's head."""

import asyncio
import socket
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Left alone, Linux takes megabytes of a response at once, and a client that never read them looks served.
_UNSENT_BYTES = 1 << 17


class HttpProtocol(HttpToolsProtocol):
    """uvicorn times out only a connection that is silent after a response. Any byte stops its clock for good."""

    RELIES_ON = ("cycle", "loop", "transport", "on_response_complete", "shutdown")

    def __init__(self, request_timeout_s: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._request_timeout_s = request_timeout_s
        self._request_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        limit_unsent_bytes(transport, _UNSENT_BYTES)
        self._expect_a_request()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._expect_a_request()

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
        is_upgraded = self.transport.is_closing() or self.transport.get_protocol() is not self
        if not is_upgraded and (self.cycle is None or self.cycle.response_complete):
            self.transport.close()


def limit_unsent_bytes(transport: asyncio.BaseTransport, count: int) -> None:
    """0 restores the system's default."""
    if hasattr(socket, "TCP_NOTSENT_LOWAT") and not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, count)
