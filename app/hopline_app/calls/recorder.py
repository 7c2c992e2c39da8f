"""Follows what goes into a live call's pipeline and what comes out, a few seconds at a time."""

import random

import numpy as np

from hopline_app.calls.tape import Tape
from hopline_app.core.call import Call
from hopline_dsp import pcm
from hopline_dsp.speech.measures.call import CallMeasures, Measured

_BLOCK_S = 2


class Recorder:
    def __init__(self, call: Call, tape: Tape | None) -> None:
        assert call.source.encoding
        self._listener, self._source, self._encoding, self._tape = (
            call.listener,
            call.source,
            call.source.encoding,
            tape,
        )
        self._measures = CallMeasures(call.plan)
        self._fed, self._cleaned = bytearray(), bytearray()
        self._block_bytes, self._bytes_per_second = int(_BLOCK_S * call.bytes_per_second), call.bytes_per_second
        # Calls that began together must not all be measured at the same moment.
        self._due_bytes = random.uniform(1, 2) * self._block_bytes
        self.seconds = 0.0

    def fed(self, audio: bytes) -> None:
        self._fed += audio
        if len(self._fed) >= self._due_bytes:
            self._due_bytes = self._block_bytes
            self._take_block()

    def cleaned(self, audio: bytes) -> None:
        if self._tape:
            self._cleaned += audio

    def finish(self) -> Measured:
        self._take_block()
        return self._measures.finish()

    def _take_block(self) -> None:
        block = self._fed[: len(self._fed) - len(self._fed) % self._source.frame_bytes]
        del self._fed[: len(block)]
        self.seconds += len(block) / self._bytes_per_second
        audio = pcm.decode(block, self._encoding)[:: self._source.channels]
        self._measures.push(self._listener, np.nan_to_num(audio).clip(-1, 1) if self._encoding == "f32le" else audio)
        if self._tape:
            self._tape.append(block, self._cleaned)
            self._cleaned = bytearray()
