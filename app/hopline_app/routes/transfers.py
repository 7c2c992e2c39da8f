"""An upload's way in and its result's way out, through temporary files, within the server's limits."""

import asyncio
import errno
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Annotated, Any, TypeVar

from fastapi import Depends, Request
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Send

from hopline_app.core import metrics
from hopline_app.core.errors import ServiceError
from hopline_app.core.service import Service, Session

T = TypeVar("T")
_CHUNK_BYTES = 1 << 18


@dataclass
class Transfer:
    """An admitted upload. Its files have no names, so they are gone however the process ends."""

    request: Request
    service: Service
    session: Session
    cleanup: AsyncExitStack

    def temporary_file(self) -> IO[bytes]:
        return self.cleanup.enter_context(tempfile.TemporaryFile())

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.service.file_threads, function, *args)

    @asynccontextmanager
    async def entered_in_thread(self, manager: Any) -> AsyncIterator[Any]:
        """Use a context manager whose two ends may block."""
        value = await self.in_thread(manager.__enter__)
        try:
            yield value
        except BaseException as error:
            await self.in_thread(manager.__exit__, type(error), error, error.__traceback__)
            raise
        await self.in_thread(manager.__exit__, None, None, None)

    async def check_client(self) -> None:
        if await self.request.is_disconnected():
            raise ClientDisconnect

    async def receive(self) -> IO[bytes]:
        """The multipart field `file`, or else the whole body."""
        self._check_size(int(self.request.headers.get("content-length", 0)))
        request = Request(self.request.scope, self._limited_receive())
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return await self._receive_form(request)
        file = self.temporary_file()
        async for chunk in request.stream():
            await self.in_thread(file.write, chunk)
        file.seek(0)
        return file

    def respond(self, file: IO[bytes], media_type: str) -> Response:
        size = file.seek(0, 2)
        file.seek(0)
        self.session.outcome = "done"
        chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
        return _Download(chunks, size, media_type, self.service.settings.idle_timeout_s)

    async def _receive_form(self, request: Request) -> IO[bytes]:
        try:
            form = await self.cleanup.enter_async_context(request.form(max_files=4, max_fields=16))
        except HTTPException as error:
            raise ServiceError("invalid_request", f"the multipart body is broken: {error.detail}") from None
        if list(form) != ["file"] or len(files := form.getlist("file")) != 1 or not isinstance(files[0], UploadFile):
            raise ServiceError(
                "invalid_request", "a multipart body must hold one file, in the field 'file'; parameters go in the URL"
            )
        return files[0].file

    def _limited_receive(self) -> Callable[[], Any]:
        received, timeout = 0, self.service.settings.idle_timeout_s

        async def receive() -> Message:
            nonlocal received
            try:
                message = await asyncio.wait_for(self.request.receive(), timeout)
            except TimeoutError:
                raise ServiceError("idle_timeout", f"the upload stalled for {timeout:g} s (idle_timeout_s)") from None
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        return receive

    def _check_size(self, size: int) -> None:
        if size > (limit := self.service.settings.max_upload_bytes):
            raise ServiceError("upload_too_large", f"the upload is over the limit of {limit} bytes (max_upload_bytes)")


class _Download(StreamingResponse):
    """Gives up on a client that stops reading, which would otherwise hold its upload slot for ever."""

    def __init__(self, chunks: Iterator[bytes], size: int, media_type: str, timeout: float) -> None:
        super().__init__(chunks, headers={"Content-Length": str(size)}, media_type=media_type)
        self._timeout = timeout

    async def stream_response(self, send: Send) -> None:
        await super().stream_response(lambda message: asyncio.wait_for(send(message), self._timeout))

    async def __call__(self, *args: Any) -> None:
        with suppress(TimeoutError, ClientDisconnect):
            await super().__call__(*args)


async def _admit(request: Request) -> AsyncIterator[Transfer]:
    service: Service = request.state.service
    if refusal := service.refusal("upload"):
        metrics.REFUSALS.labels(refusal.code).inc()
        raise refusal
    with service.session("upload") as session:
        try:
            async with AsyncExitStack() as cleanup:
                yield Transfer(request, service, session, cleanup)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise ServiceError("disk_full", "the server's temporary folder has no room for this file") from None


AdmittedTransfer = Annotated[Transfer, Depends(_admit)]
