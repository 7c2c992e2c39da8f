"""One open native stream, from `ready` to its last output: a task that reads, and a task that writes."""

import asyncio
import reprlib
import time
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from pydantic_core import from_json

from hopline_app.core.call import Output
from hopline_app.core.errors import ServiceError
from hopline_app.core.scheduler import Job
from hopline_app.network.short_cut import short_cut_of
from hopline_app.settings import Settings
from hopline_client import messages
from hopline_dsp import HoplineError
from hopline_dsp.errors import ParameterError
from hopline_dsp.tables import explain

_MOST_CONTROL_CHARACTERS = 1 << 14


class Conversation:
    def __init__(self, websocket: WebSocket, job: Job, settings: Settings) -> None:
        self._websocket, self._job, self._idle_timeout_s = websocket, job, settings.idle_timeout_s
        self._short_cut = short_cut_of(websocket.scope)
        most, frame = settings.max_message_bytes, job.call.target.frame_bytes
        self._most_bytes = max(most - most % frame, frame)
        self._last_progress = time.monotonic()

    async def run(self) -> None:
        """Returns after `done`. Raises `WebSocketDisconnect`, or `HoplineError` after the audio already made."""
        tasks = [asyncio.create_task(part()) for part in (self._write, self._read, self._watch_for_idleness)]
        try:
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            min(finished, key=tasks.index).result()
        finally:
            self._short_cut.on_message = self._job.deliver = None
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> None:
        job = self._job
        while True:
            self._short_cut.on_message = self._take_now
            message = await self._websocket.receive()
            self._short_cut.on_message = None
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect(message["code"])
            await job.room()
            self._last_progress = time.monotonic()
            if (data := message.get("bytes")) is not None:
                job.feed(data)
            else:
                self._control(message["text"])
            await asyncio.sleep(0)  # receiving from a full queue never yields

    async def _write(self) -> None:
        job = self._job
        while True:
            job.deliver = self._send_now
            item = await job.collect()
            job.deliver = None
            if isinstance(item, HoplineError):
                raise item
            if isinstance(item, bytes):
                for start in range(0, len(item), self._most_bytes):
                    await self._websocket.send_bytes(item[start : start + self._most_bytes])
                self._last_progress = time.monotonic()
            else:
                await self._websocket.send_text(item.model_dump_json())
            if isinstance(item, messages.Done):
                return

    def _take_now(self, message: bytes | str) -> bool:
        """The short cut past `_read`, for audio that need not wait."""
        if isinstance(message, str) or self._job.call.congested:
            return False
        self._job.feed(message)
        self._last_progress = time.monotonic()
        return True

    def _send_now(self, item: Output) -> bool:
        """The short cut past `_write`."""
        if sent := isinstance(item, bytes) and len(item) <= self._most_bytes and self._short_cut.send_now(item):
            self._last_progress = time.monotonic()
        return sent

    async def _watch_for_idleness(self) -> None:
        timeout = self._idle_timeout_s
        while (left := self._last_progress + timeout - time.monotonic()) > 0:
            await asyncio.sleep(left)
        if self._job.deliver is None:
            problem, fix = "read", "read the output while you send"
        else:
            problem, fix = "sent", "an empty binary message keeps a quiet stream open"
        raise ServiceError("idle_timeout", f"the client {problem} nothing for {timeout:g} s (idle_timeout_s); {fix}")

    def _control(self, text: str) -> None:
        try:
            self._job.control(_parse(text))
        except ValidationError as error:
            self._job.say(messages.Error(code=ParameterError.code, message=explain(error), fatal=False))
        except ServiceError as error:
            self._job.fail(error)


def _parse(text: str) -> messages.ClientMessage:
    """Raises `ValidationError` for an update without an object of parameters."""
    message = _parse_object(text)
    if (kind := message.get("type")) not in ("update", "flush", "end"):
        raise ServiceError("invalid_message", f"type must be update, flush or end, got {reprlib.repr(kind)}")
    return (
        messages.Update.model_validate(message)
        if kind == "update"
        else messages.CLIENT_MESSAGE.validate_python(message)
    )


def _parse_object(text: str) -> dict[str, Any]:
    if len(text) > _MOST_CONTROL_CHARACTERS:
        problem = f"at most {_MOST_CONTROL_CHARACTERS} characters long, got {len(text)}"
    else:
        try:
            if isinstance(message := from_json(text), dict):
                return message
            problem = f"a JSON object, got {reprlib.repr(message)}"
        except ValueError as error:
            problem = f"JSON ({error})"
    raise ServiceError("invalid_message", f"a text message must be {problem}; audio goes in binary messages")
