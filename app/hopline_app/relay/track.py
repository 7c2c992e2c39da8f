"""One voice of a relayed call: its packets' audio goes through a pipeline, and is cut to their sizes again."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hopline_app.core.wire import WireFormat
from hopline_app.relay.dialects.base import Dialect, Packet

_FADE_S = 0.005


@dataclass(frozen=True)
class Pipe:
    """A pipeline's stream, whose output is due at `Track.take`. Its counts are in samples."""

    feed: Callable[[bytes], object]
    finish: Callable[[], object]
    latency: int
    hop: int


class Track:
    """A pipeline needs some of the audio that follows a sample before it can give that sample back.

    So a short packet waits for the next, and leaves with exactly its own audio. A long one would then be later than
    the pipeline's latency. It leaves at once instead, and the track's audio is shifted by that latency.
    """

    def __init__(self, first: Packet, pipe: Pipe, dialect: Dialect) -> None:
        self.format, self._dialect, self._feed, self._finish = first.format, dialect, pipe.feed, pipe.finish
        self.latency_s = pipe.latency / first.format.sample_rate
        self._wire = WireFormat(first.format.encoding, first.format.channels)
        size, latency, hop = len(first.audio), *(each * self._wire.frame_bytes for each in (pipe.latency, pipe.hop))
        needed = latency if size % hop else latency - hop
        self._shift = latency if latency // size * size < needed else 0
        self._lookahead = latency + -latency % hop  # the most that the pipeline may keep

        self._waiting: deque[Packet] = deque()
        self._last: Packet | None = None  # unless all of it has been asked for
        self._raw = bytearray()  # what the pipeline has yet to give back
        self._clean = bytearray(self._silence(self._shift))  # what it gave that no packet has taken yet
        self._latest_output = b""
        self._fade: list[float] = []  # after the pipeline: how much of its last sample each of the next ones keeps

        self._bytes_out = self._out_at_tick = self._in_at_tick = 0
        self._lag_s = 0.0

    def add(self, packet: Packet) -> None:
        """The packet becomes `ready` when its audio has been replaced."""
        self._last = packet
        self._waiting.append(packet)
        self._raw += (audio := packet.audio)
        if self._shift:
            self._cut()
        self._feed(audio)

    def take(self, output: bytes) -> None:
        del self._raw[: len(output)]
        self._bytes_out += len(output)
        self._latest_output = output
        self._clean += output
        self._cut()

    def catch_up(self) -> Packet | None:
        """Get all audio so far out of the pipeline. Feeding it silence does that, and it keeps what it has learned.

        A shifted track returns one more packet, which carries its end.
        """
        if self._last is None:
            return None
        silence = self._silence(self._lookahead)
        self.add(filler := self._dialect.after(self._last, silence) if self._shift else Packet(self.format, silence))
        self._last = None
        return filler if self._shift else None

    def finish(self) -> Packet | None:
        """As `catch_up`, but for good, so that the track ends just as the pipeline's whole-file result does."""
        end = self._dialect.after(self._last, bytes(self._shift)) if self._last and self._shift else None
        if end:
            self._waiting.append(end)
        self._lookahead = 0
        self._finish()
        return end

    @property
    def is_shifted(self) -> bool:
        return bool(self._shift)

    @property
    def needs_audio(self) -> bool:
        """Whether the pipeline has given all that it can."""
        return len(self._raw) <= self._lookahead

    def lag_after(self, seconds: float) -> float:
        """Called every so many `seconds`: how far the pipeline has fallen behind audio that plays in real time."""
        if self._bytes_out + self._lookahead >= self._in_at_tick:
            self._lag_s = 0
        else:
            done_s = (self._bytes_out - self._out_at_tick) / self._wire.frame_bytes / self.format.sample_rate
            self._lag_s = max(self._lag_s + seconds - done_s, 0)
        self._in_at_tick, self._out_at_tick = self._bytes_out + len(self._raw), self._bytes_out
        return self._lag_s

    def stop_cleaning(self) -> None:
        """From here on the audio passes as it came, faded in from the pipeline's last sample."""
        steps = round(_FADE_S * self.format.sample_rate) if self._latest_output else 0
        self._fade = np.linspace(1, 0, steps, endpoint=False).tolist()
        self._feed = self._finish = self._pass_raw
        self._pass_raw()

    def _pass_raw(self, _: bytes = b"") -> None:
        wire, frame = self._wire, self._wire.frame_bytes
        if self._fade and (count := min(len(self._fade), len(self._raw) // frame)):
            last, raw = wire.decode(self._latest_output[-frame:]), wire.decode(self._raw[: count * frame])
            self._clean += wire.encode(raw + (last - raw) * np.array(self._fade[:count], np.float32))[0]
            del self._fade[:count], self._raw[: count * frame]
        if not (self._fade and self._lookahead):  # else part of a sample waits for its fade
            self._clean += self._raw
            self._raw.clear()
        self._cut()

    def _cut(self) -> None:
        waiting, clean = self._waiting, self._clean
        while waiting and len(clean) >= (size := len(waiting[0].audio)):
            packet = waiting.popleft()
            packet.audio, packet.ready = bytes(clean[:size]), True
            del clean[:size]

    def _silence(self, size: int) -> bytes:
        return self._wire.encode(np.zeros((1, self._wire.channels, size // self._wire.frame_bytes), np.float32))[0]
