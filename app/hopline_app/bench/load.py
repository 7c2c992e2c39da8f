"""A load of live streams on Hopline's own WebSocket."""

import asyncio
import json
import math
import time
from contextlib import ExitStack
from functools import cache

from websockets.frames import Opcode

from hopline_app.bench.callers import MESSAGE_MS, STRAGGLERS_S, Caller, run, speech_packets, talk
from hopline_app.bench.trial import Trial, find_capacity, summarise
from hopline_app.core.errors import ServiceError
from hopline_app.frames import masked_frame
from hopline_dsp.pcm import Encoding

__all__ = ["RATE", "Trial", "find_capacity", "run_trial"]

RATE = 16000
_MESSAGE_BYTES = RATE * MESSAGE_MS // 1000 * 2


class _Stream(Caller):
    """A message's turnaround runs from sending it until the output reaches into it."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        super().__init__(url, headers)
        self._ahead = 0  # bytes of output beyond the start of the oldest unanswered message
        self.turnarounds: list[float] = []

    def on_message(self, opcode: int, payload: bytes) -> None:
        if opcode == Opcode.BINARY:
            self._ahead += len(payload)
            while self._ahead > 0 and (oldest := len(self.turnarounds)) < len(self.sent_at):
                self._ahead -= _MESSAGE_BYTES
                self.turnarounds.append(time.perf_counter() - self.sent_at[oldest])
        elif opcode == Opcode.TEXT and (message := json.loads(payload))["type"] == "error":
            if message["code"] == "server_full":
                self.admitted = False
            else:
                self.error = ServiceError(message["code"], message["message"])


def run_trial(
    url: str, streams: int, seconds: float, headers: dict[str, str] | None = None, *, settling_s: float = 1
) -> Trial:
    """Hold `streams` staggered live calls of noisy speech on the WebSocket `url`; count `seconds` after settling."""
    return run(_run_trial(url, streams, seconds, headers or {}, settling_s))


async def _run_trial(url: str, streams: int, seconds: float, headers: dict[str, str], settling_s: float) -> Trial:
    calls = [_Stream(url, headers) for _ in range(streams)]
    with ExitStack() as cleanup:
        for call in calls:
            await call.connect()
            cleanup.callback(call.transport.abort)
        load = await talk([call for call in calls if call.admitted], _speech_frames(), settling_s + seconds)
        await asyncio.sleep(STRAGGLERS_S)
    if error := next((call.error for call in calls if call.error), None):
        raise error
    admitted, waits = [call for call in calls if call.admitted], []
    for call in admitted:
        # A pipeline with a long latency leaves its last messages unanswered; they count as late.
        unanswered = [math.inf] * (len(call.sent_at) - len(call.turnarounds))
        waits += (call.turnarounds + unanswered)[round(settling_s * 1000 / MESSAGE_MS) :]
    return summarise(streams, len(admitted), waits, load)


@cache
def _speech_frames() -> list[bytes]:
    packets = speech_packets("noisy-speech.flac", RATE, Encoding.s16le)
    return [masked_frame(packet) for packet in packets]
