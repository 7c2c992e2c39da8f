"""WebSocket clients that talk in real time, much cheaper than the server that they measure.

A general WebSocket client costs as much a message as the server does. So the library only shakes hands here;
after that, ready-made frames are written, and of the answers little more than the headers is read.
"""

import asyncio
import itertools
import time
from collections.abc import Coroutine, Iterator, Sequence
from importlib.resources import files
from typing import Any, TypeVar, cast

from uvicorn.loops.auto import auto_loop_factory
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri
from websockets.utils import apply_mask

from hopline_app.core.errors import ServiceError
from hopline_app.network.frames import find_payload
from hopline_dsp import load, pcm
from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files import read_audio

T = TypeVar("T")

MESSAGE_MS = 20
CONNECT_S = 30
STRAGGLERS_S = 0.5


class Peer(asyncio.Protocol):
    """Either end of a WebSocket."""

    is_client = True

    def __init__(self) -> None:
        self._buffer = b""
        self._has_head = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def on_head(self, lines: list[str]) -> None:
        """The handshake's request or response."""

    def on_message(self, opcode: int, payload: bytes) -> None:
        """A client's payload is still masked."""

    def data_received(self, data: bytes) -> None:
        data = self._buffer + data
        if not self._has_head:
            head, complete, rest = data.partition(b"\r\n\r\n")
            if complete:
                self._has_head, data = True, rest
                self.on_head(head.decode(errors="replace").split("\r\n"))
        self._buffer = self._read_frames(data) if self._has_head else data

    def _read_frames(self, data: bytes) -> bytes:
        """Handle every complete frame, and return what is left."""
        at = 0
        while at < len(data):
            start, end = find_payload(data, at)
            if end > len(data):
                break
            opcode, payload, at = data[at] & 15, data[start:end], end
            if opcode == Opcode.PING:
                payload = payload if self.is_client else apply_mask(payload, data[start - 4 : start])
                self.transport.write(Frame(Opcode.PONG, payload).serialize(mask=self.is_client))
            else:
                self.on_message(opcode, payload)
        return data[at:]


class Caller(Peer):
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        super().__init__()
        self._uri, self._headers = parse_uri(url), headers
        self._answered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.admitted = False
        self.error: ServiceError | None = None
        self.sent_at: list[float] = []

    async def connect(self) -> None:
        """A full server leaves it not `admitted`. Any other refusal raises `ServiceError`."""
        uri, loop = self._uri, asyncio.get_running_loop()
        request = ClientProtocol(uri).connect()
        request.headers.update(self._headers)
        async with asyncio.timeout(CONNECT_S):
            await loop.create_connection(lambda: self, uri.host, uri.port, ssl=uri.secure or None)
            self.transport.write(request.serialize())
            await self._answered
        if self.error:
            self.transport.abort()
            raise self.error

    def on_head(self, lines: list[str]) -> None:
        status = lines[0].partition(" ")[2]
        self.admitted = status.startswith("101")
        if not self.admitted:
            self.transport.abort()
            if not status.startswith("503"):
                self.error = ServiceError("refused", f"the server refused the stream with {status!r}")
        self._answered.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._answered.done():
            self._answered.set_result(None)

    def send(self, frame: bytes) -> None:
        self.sent_at.append(time.perf_counter())
        if not self.transport.is_closing():
            self.transport.write(frame)


def run(trial: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        return runner.run(trial)


def cycle_from(frames: list[bytes], index: int) -> Iterator[bytes]:
    return itertools.islice(itertools.cycle(frames), index % len(frames), None)


async def talk(callers: Sequence[Caller], frames: list[bytes], seconds: float) -> float:
    """Have every caller send a frame each 20 ms, spread evenly over the milliseconds. Returns the CPU share used."""
    slots: list[list[tuple[Caller, Iterator[bytes]]]] = [[] for _ in range(MESSAGE_MS)]
    for index, caller in enumerate(callers):
        slots[index * MESSAGE_MS // len(callers)].append((caller, cycle_from(frames, index)))
    started, cpu_before = time.perf_counter(), time.process_time()
    for tick in range(round(seconds * 1000)):
        if due := slots[tick % MESSAGE_MS]:
            await asyncio.sleep(max(started + tick / 1000 - time.perf_counter(), 0))
            for caller, speech in due:
                caller.send(next(speech))
    return (time.process_time() - cpu_before) / seconds


def bundled_clip(name: str, rate: int) -> Floats:
    """[channels, samples]"""
    with (files("hopline_app") / "web/clips" / name).open("rb") as file:
        audio, own_rate = read_audio(file)
    return audio if rate == own_rate else load("passthrough").process(audio, own_rate, output_sample_rate=rate)


def speech_packets(clip: str, rate: int, encoding: pcm.Encoding) -> list[bytes]:
    """A bundled clip in pieces of 20 ms."""
    audio = bundled_clip(clip, rate)[0]
    data, size = pcm.encode(audio, encoding).tobytes(), rate * MESSAGE_MS // 1000 * encoding.width
    return [data[start : start + size] for start in range(0, len(data) - size + 1, size)]
