"""One open stream, from `ready` to its last output: a task that reads, and a task that writes."""

import asyncio
import reprlib
import time
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from hopline_app.core.errors import ServiceError
from hopline_app.core.job import Job
from hopline_app.core.service import Service, Session
from hopline_app.transports.short_cut import SCOPE_KEY, WebSocketProtocol
from hopline_client import messages
from hopline_dsp import HoplineError, Params, Pipeline
from hopline_dsp.errors import InvalidAudioError, ParameterError
from hopline_dsp.params import explain

_MOST_CONTROL_CHARACTERS = 1 << 14


class Conversation:
    def __init__(
        self, websocket: WebSocket, service: Service, session: Session, pipeline: Pipeline, params: Params, job: Job
    ) -> None:
        self._websocket, self._service, self._session = websocket, service, session
        self._pipeline, self._params, self._job = pipeline, params, job
        self._protocol: WebSocketProtocol = websocket.scope[SCOPE_KEY]
        most, frame = service.settings.max_message_bytes, job.target.frame_bytes
        self._most_bytes = max(most - most % frame, frame)
        self._last_progress = time.monotonic()
        self._ended = False
        self._fault: HoplineError | None = None

    async def run(self) -> None:
        """Returns after `done`. Raises `WebSocketDisconnect`, or `HoplineError` after the audio already made."""
        self._say(self._ready())
        self._session.on_drain = self._warn_of_drain
        if self._service.draining:
            self._warn_of_drain()
        tasks = [asyncio.create_task(part()) for part in (self._read, self._write, self._watch_for_idleness)]
        try:
            pending = set(tasks)
            while tasks[1] in pending:
                finished, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in finished:
                    task.result()
        finally:
            self._session.on_drain = self._protocol.on_audio = self._job.deliver = None
            self._count_audio()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> None:
        job = self._job
        try:
            while not (self._ended or job.error):
                self._protocol.on_audio = self._take_now
                message = await self._websocket.receive()
                self._protocol.on_audio = None
                self._last_progress = time.monotonic()
                if (data := message.get("bytes")) is not None:
                    job.feed(data)
                elif message["type"] == "websocket.disconnect":
                    raise WebSocketDisconnect(message["code"])
                else:
                    await self._control(message["text"])
                    await asyncio.sleep(0)  # receiving from a full queue never yields, and a flush is real work
                if job.congested:
                    await job.room()
        except HoplineError as error:
            self._fault = error
            await job.caught_up()
        self._ended = True
        job.has_output.notify()

    async def _write(self) -> None:
        job = self._job
        while job.outbox or not (self._ended or job.error):
            if not job.outbox:
                job.deliver = self._send_now
                await job.has_output.wait()
                job.deliver = None
            elif isinstance(message := job.collect(), str):
                await self._websocket.send_text(message)
            else:
                for start in range(0, len(message), self._most_bytes):
                    await self._websocket.send_bytes(message[start : start + self._most_bytes])
                self._last_progress = time.monotonic()
        if error := job.error or self._fault:
            raise error

    def _take_now(self, data: bytes) -> bool:
        """The short cut past `_read`, which is left whatever needs waiting or ends the stream."""
        if self._job.congested:
            return False
        try:
            self._job.feed(data)
        except InvalidAudioError:
            return False
        self._last_progress = time.monotonic()
        return True

    def _send_now(self, audio: bytes) -> bool:
        """The short cut past `_write`."""
        if sent := len(audio) <= self._most_bytes and self._protocol.send_now(audio):
            self._last_progress = time.monotonic()
        return sent

    async def _watch_for_idleness(self) -> None:
        timeout = self._service.settings.idle_timeout_s
        while (left := self._last_progress + timeout - time.monotonic()) > 0:
            await asyncio.sleep(left)
        if self._job.outbox:
            problem, fix = "read", "read the output while you send"
        else:
            problem, fix = "sent", "an empty binary message keeps a quiet stream open"
        raise ServiceError("idle_timeout", f"the client {problem} nothing for {timeout:g} s (idle_timeout_s); {fix}")

    async def _control(self, text: str) -> None:
        message = _parse_object(text)
        match message.get("type"):
            case "update":
                self._update(message)
            case "flush":
                self._say(messages.Flushed(**await self._finish()))
            case "end":
                self._say(messages.Done(**await self._finish()))
                self._ended = True
            case other:
                raise ServiceError("invalid_message", f"type must be update, flush or end, got {reprlib.repr(other)}")

    def _update(self, message: dict[str, Any]) -> None:
        job = self._job
        try:
            changes = messages.Update.model_validate(message).params
            self._params = self._pipeline.change(self._params, changes, job.plan.sample_rate)
        except (ValidationError, ParameterError) as error:
            text = explain(error) if isinstance(error, ValidationError) else str(error)
            self._say(messages.Error(code=ParameterError.code, message=text, fatal=False))
        else:
            at_sample = job.cursor.schedule(self._params, after=-(-job.bytes_in // job.source.frame_bytes))
            self._say(messages.Updated(params=self._params.model_dump(), at_sample=at_sample))

    async def _finish(self) -> dict[str, Any]:
        """Queue the tail, make ready for a new stream, and return the counts of the old one."""
        job = self._job
        await self._service.schedulers[self._pipeline.name].finish(job)
        counts = {"samples_in": job.cursor.samples_in, "samples_out": job.cursor.samples_out}
        extra = job.bytes_in % job.source.frame_bytes
        self._count_audio()
        job.restart(self._params)
        if extra:
            raise InvalidAudioError(
                f"the stream ended {extra} bytes into a sample of {job.source.frame_bytes}; check encoding and channels"
            )
        return counts

    def _count_audio(self) -> None:
        self._session.audio_seconds += self._job.cursor.samples_in / self._job.plan.input_rate

    def _warn_of_drain(self) -> None:
        self._say(messages.Draining(grace_s=self._service.settings.drain_grace_s))

    def _say(self, message: BaseModel) -> None:
        if not self._ended:
            self._job.put(message.model_dump_json())

    def _ready(self) -> messages.Ready:
        job, plan, settings = self._job, self._job.plan, self._service.settings
        return messages.Ready(
            session_id=self._session.id,
            pipeline=self._pipeline.name,
            sample_rate=plan.sample_rate,
            channels=job.source.channels,
            encoding=job.source.name,
            output_sample_rate=plan.output_sample_rate,
            output_channels=job.target.channels,
            output_encoding=job.target.name,
            latency_ms=plan.latency_ms,
            startup_ms=plan.startup_ms,
            params=self._params.model_dump(),
            align_samples=plan.align_samples,
            align_output_samples=plan.align_output_samples,
            warmup_samples=plan.warmup_samples,
            max_message_bytes=settings.max_message_bytes,
            idle_timeout_s=settings.idle_timeout_s,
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
