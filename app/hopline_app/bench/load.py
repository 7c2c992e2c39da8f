"""A load generator for live streams, much cheaper than the server that it measures.

A general WebSocket client costs as much a message as the server does. So the library only shakes hands here;
after that, ready-made frames are written, and of the answers only the headers are read.
"""

import asyncio
import itertools
import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import cast

import numpy as np
from uvicorn.loops.auto import auto_loop_factory
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from hopline_app.core.errors import ServiceError
from hopline_dsp import pcm
from hopline_dsp.audio_files import read_audio

RATE = 16000
MESSAGE_MS = 20
DEADLINE_MS = 20
_MESSAGE_BYTES = RATE * MESSAGE_MS // 1000 * 2
_STRAGGLERS_S = 0.5
CONNECT_S = 30


@dataclass(frozen=True)
class Trial:
    streams: int
    refused: int
    median_ms: float
    p99_ms: float
    generator_load: float
    """The share of a core that the generator used. Near 1, it is the generator that was measured."""

    @property
    def holds(self) -> bool:
        return not self.refused and self.p99_ms <= DEADLINE_MS

    def __str__(self) -> str:
        verdict = "holds" if self.holds else f"{self.refused} refused" if self.refused else "too slow"
        if self.generator_load > 0.9:
            verdict += " (the load generator itself is at its limit)"
        return f"{self.streams:5} streams: median {self.median_ms:6.1f} ms, 99% {self.p99_ms:6.1f} ms, {verdict}"


class _Call(asyncio.Protocol):
    """One stream. A message's turnaround runs from sending it until the output reaches into it."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._handshake = ClientProtocol(parse_uri(url))
        self._headers = headers
        self._buffer = b""
        self._ahead = 0  # bytes of output beyond the start of the oldest unanswered message
        self.admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.unanswered: deque[float] = deque()
        self.turnarounds: list[float] = []
        self.error: ServiceError | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        request = self._handshake.connect()
        request.headers.update(self._headers)
        self.transport.write(request.serialize())

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.admitted.done():
            self.admitted.set_result(False)

    def send(self, frame: bytes) -> None:
        self.unanswered.append(time.perf_counter())
        if not self.transport.is_closing():
            self.transport.write(frame)

    def data_received(self, data: bytes) -> None:
        data = self._buffer + data
        if not self.admitted.done():
            head, complete, rest = data.partition(b"\r\n\r\n")
            if complete:
                self._answered(head.partition(b"\r\n")[0].decode(errors="replace"))
                data = rest
        self._buffer = self._read_frames(data) if self.admitted.done() and self.admitted.result() else data
        now = time.perf_counter()
        while self._ahead > 0 and self.unanswered:
            self._ahead -= _MESSAGE_BYTES
            self.turnarounds.append(now - self.unanswered.popleft())

    def _answered(self, status_line: str) -> None:
        status = status_line.partition(" ")[2]
        if not status.startswith(("101", "503")):
            self.error = ServiceError("refused", f"the server refused the stream with {status!r}")
        self.admitted.set_result(status.startswith("101"))

    def _read_frames(self, data: bytes) -> bytes:
        """Count the audio in every complete frame, and return what is left."""
        while len(data) >= 2:
            start, size = 2, data[1]
            if size >= 126:
                start = 4 if size == 126 else 10
                size = int.from_bytes(data[2:start])
            if len(data) < start + size:
                break
            opcode, payload, data = data[0] & 15, data[start : start + size], data[start + size :]
            if opcode == Opcode.BINARY:
                self._ahead += size
            elif opcode == Opcode.PING:
                self.transport.write(Frame(Opcode.PONG, payload).serialize(mask=True))
            elif opcode == Opcode.TEXT and (message := json.loads(payload))["type"] == "error":
                self.error = ServiceError(message["code"], message["message"])
        return data


def run_trial(
    url: str, streams: int, seconds: float, headers: dict[str, str] | None = None, *, settling_s: float = 1
) -> Trial:
    """Hold `streams` staggered live calls of noisy speech on the WebSocket `url`; count `seconds` after settling."""
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        return runner.run(_run_trial(url, streams, seconds, headers or {}, settling_s))


async def _run_trial(url: str, streams: int, seconds: float, headers: dict[str, str], settling_s: float) -> Trial:
    calls: list[_Call] = []
    try:
        for _ in range(streams):
            calls.append(await _connect(url, headers))
        admitted = [call for call in calls if call.admitted.result()]
        load = await _talk(admitted, settling_s + seconds)
        await asyncio.sleep(_STRAGGLERS_S)
    finally:
        for call in calls:
            call.transport.abort()
    if error := next((call.error for call in calls if call.error), None):
        raise error
    settling = round(settling_s * 1000 / MESSAGE_MS)
    # A pipeline with a long latency leaves its last messages unanswered; they count as late.
    waits = [wait for call in admitted for wait in (call.turnarounds + [math.inf] * len(call.unanswered))[settling:]]
    median, p99 = np.percentile(waits or [math.inf], [50, 99], method="higher") * 1000
    return Trial(streams, streams - len(admitted), float(median), float(p99), load)


def find_capacity(try_streams: Callable[[int], Trial], *, start: int = 8, most: int) -> int:
    """The most streams that hold, to within 5%: doubling from `start`, then halving the gap.

    A count that fails gets a second trial, since one hiccup of the machine would otherwise misdirect the whole search.
    """
    held, failed, streams = 0, None, min(start, most)
    while True:
        if try_streams(streams).holds or try_streams(streams).holds:
            held = streams
        else:
            failed = streams
        if held == most or (failed is not None and failed - held <= max(1, held // 20)):
            return held
        streams = min(2 * held, most) if failed is None else (held + failed) // 2


async def _connect(url: str, headers: dict[str, str]) -> _Call:
    uri = parse_uri(url)
    async with asyncio.timeout(CONNECT_S):
        _, call = await asyncio.get_running_loop().create_connection(
            lambda: _Call(url, headers), uri.host, uri.port, ssl=uri.secure or None
        )
        await call.admitted
    if call.error:
        call.transport.abort()
        raise call.error
    return call


async def _talk(calls: list[_Call], seconds: float) -> float:
    """Send every call a message each 20 ms, spread evenly over the milliseconds. Returns the CPU share used."""
    frames = _speech_frames()
    voices = [(call, itertools.islice(itertools.cycle(frames), index, None)) for index, call in enumerate(calls)]
    slots: list[list[tuple[_Call, Iterator[bytes]]]] = [[] for _ in range(MESSAGE_MS)]
    for index, voice in enumerate(voices):
        slots[index * MESSAGE_MS // len(voices)].append(voice)
    started, cpu_before = time.perf_counter(), time.process_time()
    for tick in range(round(seconds * 1000)):
        if due := slots[tick % MESSAGE_MS]:
            await asyncio.sleep(max(started + tick / 1000 - time.perf_counter(), 0))
            for call, speech in due:
                call.send(next(speech))
    return (time.process_time() - cpu_before) / seconds


@cache
def _speech_frames() -> list[bytes]:
    with (files("hopline_app") / "web/noisy-speech.flac").open("rb") as clip:
        data = pcm.encode(read_audio(clip)[0], pcm.Encoding.s16le).tobytes()
    starts = range(0, len(data) - _MESSAGE_BYTES, _MESSAGE_BYTES)
    return [Frame(Opcode.BINARY, data[start : start + _MESSAGE_BYTES]).serialize(mask=True) for start in starts]
