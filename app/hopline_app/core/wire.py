"""Interleaved bytes to and from the engine's arrays, a whole batch at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hopline_client.messages import CODES
from hopline_dsp import pcm
from hopline_dsp.arrays import Floats


@dataclass(frozen=True)
class WireFormat:
    encoding: pcm.Encoding | None  # None for a codec's codes
    channels: int

    @property
    def name(self) -> str:
        return self.encoding or CODES

    @cached_property
    def frame_bytes(self) -> int:
        return (self.encoding.width if self.encoding else 2) * self.channels

    def decode(self, data: bytes | bytearray, streams: int = 1) -> Floats:
        """[streams, channels, samples], from equally long pieces laid end to end."""
        flat = pcm.decode(data, self.encoding) if self.encoding else np.frombuffer(data, "<u2").astype(np.float32)
        return flat.reshape(streams, -1, self.channels).swapaxes(1, 2)

    def encode(self, audio: Floats) -> list[bytes]:
        """The bytes of each stream of [streams, channels, samples]."""
        interleaved = audio.swapaxes(1, 2)
        data = (pcm.encode(interleaved, self.encoding) if self.encoding else interleaved.astype("<u2")).tobytes()
        size = len(data) // len(audio)
        return [data[index * size : (index + 1) * size] for index in range(len(audio))]
