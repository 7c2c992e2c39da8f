"""The HTTP routes. This module is imported on first use, since httpx is slow to load and streams do not need it."""

import os
import stat
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, Any

import httpx

from hopline_client.backoff import Backoff
from hopline_client.endpoint import Endpoint
from hopline_client.errors import BusyError, ServerError, from_response
from hopline_dsp.audio_files.atomic import replacing

_CHUNK_BYTES = 1 << 18


async def list_pipelines(endpoint: Endpoint) -> list[dict[str, Any]]:
    async with _request(endpoint, "GET", "/v1/pipelines", {}, expect="application/json") as response:
        await response.aread()
        listing: list[dict[str, Any]] = response.json()
        return listing


async def upload(
    endpoint: Endpoint,
    route: str,
    query: Mapping[str, Any],
    source: Path,
    target: Path,
    *,
    retry_s: float,
    on_progress: Callable[[int, int | None], None] | None = None,
    expect: str = "audio/",
) -> None:
    """Post `source` as the body, and put the answer, whose media type starts with `expect`, at `target`."""
    with source.open("rb") as file, replacing(target) as result:
        status = os.fstat(file.fileno())
        size = status.st_size if stat.S_ISREG(status.st_mode) else None  # a pipe has none, and cannot be sent twice
        backoff = Backoff(0 if size is None else retry_s)
        options = {
            # With the length, a server can refuse a file that is too large before it is sent.
            "headers": {"Content-Type": "application/octet-stream"} | ({"Content-Length": str(size)} if size else {}),
            # Nothing comes back until the whole file has been processed.
            "timeout": httpx.Timeout(endpoint.timeout_s, read=None),
        }
        while True:
            body = _chunks(file, size, on_progress)
            try:
                async with _request(endpoint, "POST", route, query, expect=expect, content=body, **options) as response:
                    async for chunk in response.aiter_bytes():
                        result.write(chunk)
                return
            except BusyError as error:
                if not await backoff.pause(error):
                    raise
                file.seek(0)


async def _chunks(
    file: IO[bytes], size: int | None, on_progress: Callable[[int, int | None], None] | None
) -> AsyncIterator[bytes]:
    sent = 0
    while chunk := file.read(_CHUNK_BYTES if size is None else min(_CHUNK_BYTES, size - sent)):
        yield chunk
        sent += len(chunk)
        if on_progress:
            on_progress(sent, size)


@asynccontextmanager
async def _request(
    endpoint: Endpoint, method: str, route: str, query: Mapping[str, Any], *, expect: str, **options: Any
) -> AsyncIterator[httpx.Response]:
    # Given a transport, httpx leaves the environment's proxies alone.
    transport = httpx.AsyncHTTPTransport() if endpoint.is_loopback else None
    try:
        async with (
            httpx.AsyncClient(headers=endpoint.headers, timeout=endpoint.timeout_s, transport=transport) as http,
            http.stream(method, endpoint.url("http", route, query), **options) as response,
        ):
            if response.status_code != 200:
                raise from_response(response.status_code, await response.aread(), response.headers.get("Retry-After"))
            if not response.headers.get("Content-Type", "").startswith(expect):
                raise ServerError(f"{endpoint} does not answer as a Hopline server does", "protocol_error")
            yield response
    except httpx.RequestError as error:
        raise endpoint.failure(error) from error
