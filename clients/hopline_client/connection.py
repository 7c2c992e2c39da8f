"""One WebSocket to a server, which turns every way of failing into a `HoplineError`."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import ValidationError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from hopline_client.endpoint import Endpoint
from hopline_client.errors import ConnectionFailedError, ServerError, from_problem, from_response
from hopline_client.messages import SERVER_MESSAGE, Error, Ready, ServerMessage

_CHECKS_PER_TIMEOUT = 10


class Connection:
    ready: Ready

    def __init__(self, socket: ClientConnection, endpoint: Endpoint) -> None:
        self._socket, self._endpoint = socket, endpoint
        self._silent_s = 0.0

    @classmethod
    async def open(cls, endpoint: Endpoint, query: Mapping[str, Any]) -> Self:
        try:
            socket = await connect(
                endpoint.url("ws", "/v1/stream", query),
                additional_headers=endpoint.headers,
                proxy=None if endpoint.is_loopback else True,
                open_timeout=endpoint.timeout_s,
                close_timeout=1,
                compression=None,
                max_size=None,  # the window bounds what can come back
                ping_interval=None,  # pongs queue behind audio, so `watch` counts output as a sign of life too
            )
        except InvalidStatus as error:
            response = error.response
            retry_after = next(iter(response.headers.get_all("Retry-After")), None)
            raise from_response(response.status_code, response.body, retry_after) from None
        except (OSError, EOFError, WebSocketException) as error:
            raise endpoint.failure(error) from error
        connection = cls(socket, endpoint)
        try:
            await connection._greet()
        except BaseException:
            connection.abort()
            raise
        return connection

    async def _greet(self) -> None:
        try:
            async with asyncio.timeout(self._endpoint.timeout_s):
                greeting = await self.receive()
        except TimeoutError as error:
            raise self._endpoint.failure(error) from None
        if not isinstance(greeting, Ready):
            raise self._not_hopline()
        self.ready = greeting

    async def send(self, message: bytes | str) -> bool:
        """False once the connection is closed. `receive` says why, after any output that came before."""
        try:
            await self._socket.send(message)
        except ConnectionClosed:
            return False
        return True

    async def receive(self) -> bytes | ServerMessage:
        while True:
            try:
                data = await self._socket.recv()
            except ConnectionClosed as closed:
                if closed.rcvd and closed.rcvd.code == 1009:
                    raise ServerError("a message was over the server's size limit", "message_too_large") from None
                how = f"closed the connection ({closed.rcvd.code})" if closed.rcvd else "dropped the connection"
                raise ConnectionFailedError(f"{self._endpoint} {how}") from None
            self._silent_s = 0
            if isinstance(data, bytes):
                return data
            try:
                message = SERVER_MESSAGE.validate_json(data)
            except ValidationError as error:
                if error.errors()[0]["type"] == "union_tag_invalid":
                    continue  # a newer server has more to say
                raise self._not_hopline() from None
            if isinstance(message, Error) and message.fatal:
                raise from_problem(message)
            return message

    async def keep_alive(self, is_owed: Callable[[], bool], on_healthy: Callable[[], None]) -> None:
        """Keep a quiet stream open, and ask a quiet server for a sign of life."""
        interval = min(self.ready.idle_timeout_s, self._endpoint.timeout_s) / 4

        def on_pong(pong: "asyncio.Future[float]") -> None:
            # A server whose pipeline hangs still answers pings.
            if not pong.cancelled() and not pong.exception() and not is_owed():
                self._silent_s = 0
                on_healthy()

        with suppress(ConnectionClosed):
            while True:
                await asyncio.sleep(interval)
                await self._socket.send(b"")
                asyncio.ensure_future(await self._socket.ping()).add_done_callback(on_pong)

    async def watch(self, extra_s: float) -> None:
        """Raise once the server has been silent for the timeout and `extra_s`."""
        limit, step = self._endpoint.timeout_s + extra_s, self._endpoint.timeout_s / _CHECKS_PER_TIMEOUT
        # Counted in steps, not read off the clock, so that a stall of this process is not blamed on the server.
        while self._silent_s < limit:
            await asyncio.sleep(step)
            self._silent_s += step
        raise ConnectionFailedError(f"{self._endpoint} did not answer for {limit:.3g} s")

    async def close(self) -> None:
        await self._socket.close()

    def abort(self) -> None:
        self._socket.transport.abort()

    def _not_hopline(self) -> ServerError:
        return ServerError(f"{self._endpoint} does not speak Hopline's protocol", "protocol_error")
