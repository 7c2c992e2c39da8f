"""A made-up caller on a speakerphone, and a provider that queues, plays and clears the agent's audio as Twilio does."""

import asyncio
import base64
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files

import numpy as np
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from hopline_app.bench.callers import bundled_clip
from hopline_app.bench.twilio import RATE, call_as_it_goes
from hopline_dsp import pcm
from hopline_dsp.arrays import Floats
from hopline_dsp.pcm import Encoding

PACKET = RATE // 50
_ROOM_S, _DIRECT_DB, _DRIVE, _HISS = 0.15, 5, 3, 3e-4


class Speakerphone:
    def __init__(self, caller: Floats, echo_db: float | None, delay_s: float = 0.3, seed: int = 0) -> None:
        """`caller` is all that they say, at 8 kHz. `echo_db` is the echo's level over that of the agent's audio."""
        rng = np.random.default_rng(seed)
        self._caller = caller + _HISS * rng.standard_normal(len(caller), np.float32)
        room = rng.standard_normal(taps := round(_ROOM_S * RATE)) * np.geomspace(1, 0.03, taps)
        room[0] = 10 ** (_DIRECT_DB / 20) * np.linalg.norm(room)
        gain = 0 if echo_db is None else 10 ** (echo_db / 20) / np.linalg.norm(room)
        self._room, self._delay = gain * room, round(delay_s * RATE)
        self._echo = np.zeros(len(caller) + self._delay + taps + PACKET, np.float32)
        self._queue = np.empty(0, np.float32)
        self._position = self._played = 0
        self.interruptions_s: list[float] = []
        """The times at which the agent stopped itself in the middle of its speech."""
        self._speaks_until = -1

    @property
    def played_s(self) -> float:
        return self._played / RATE

    def play(self, audio: Floats) -> None:
        self._queue = np.concatenate([self._queue, audio])

    def clear(self) -> None:
        if self._position <= self._speaks_until:
            self.interruptions_s.append(self._position / RATE)
        self._queue, self._speaks_until = self._queue[:0], -1

    def microphone(self) -> Iterator[Floats]:
        """Its packets of 20 ms. Taking one plays as much of the queue."""
        for now in range(0, len(self._caller) - PACKET + 1, PACKET):
            self._position, (played, self._queue) = now, np.split(self._queue, [PACKET])
            if played.size:
                sound = np.convolve(np.tanh(_DRIVE * played) / _DRIVE, self._room)
                self._echo[now + self._delay :][: len(sound)] += sound
                self._played, self._speaks_until = self._played + len(played), now + 5 * PACKET
            yield self._caller[now : now + PACKET] + self._echo[now : now + PACKET]


def bundled_greeting() -> Floats:
    """A synthetic agent's first words, at 8 kHz."""
    seconds = json.loads((files("hopline_app") / "web/clips/speakerphone.json").read_text())["greeting_s"]
    return bundled_clip("speakerphone.flac", RATE)[1, : round(seconds * RATE)]


async def call_as_twilio(url: str, phone: Speakerphone, call_id: str, **parameters: str) -> None:
    """In real time, until the caller has said everything or the agent hangs up."""
    packets = (pcm.encode(packet, Encoding.mulaw).tobytes() for packet in phone.microphone())
    async with connect(url, proxy=None, max_size=None) as agent:

        async def listen() -> None:
            with suppress(ConnectionClosed):
                async for message in agent:
                    if (event := json.loads(message))["event"] == "media":
                        phone.play(pcm.decode(base64.b64decode(event["media"]["payload"]), Encoding.mulaw))
                    elif event["event"] == "clear":
                        phone.clear()

        listening, started = asyncio.create_task(listen()), time.monotonic()
        with suppress(ConnectionClosed):
            for count, message in enumerate(call_as_it_goes(packets, call_id, **parameters)):
                await agent.send(message)
                await asyncio.sleep(started + count * PACKET / RATE - time.monotonic())
    await listening
