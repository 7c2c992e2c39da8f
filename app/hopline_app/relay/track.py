"""One voice of a relayed call: its packets' audio goes through a pipeline, and is cut to their sizes again."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from hopline_app.relay.dialects.base import Dialect, Packet
from hopline_client.filters.delay_line import DelayLine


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
        self.format, self._dialect, self._pipe = first.format, dialect, pipe
        self.latency_s = pipe.latency / first.format.sample_rate
        self._line = line = DelayLine(first.format.sample_rate, first.format.channels, first.format.encoding)
        latency, hop = pipe.latency * line.frame_bytes, pipe.hop * line.frame_bytes
        if not _can_wait(len(first.audio), latency, hop):
            line.lengthen(1000 * self.latency_s)
        self._lookahead = latency + -latency % hop  # the most that the pipeline may keep

        self._is_cleaning = True
        self._waiting: deque[Packet] = deque()
        self._last: Packet | None = None  # unless all of it has been asked for
        self._out_at_tick = self._in_at_tick = 0
        self._lag_s = 0.0

    def add(self, packet: Packet) -> None:
        """The packet becomes `ready` when its audio has been replaced."""
        self._last = packet
        self._waiting.append(packet)
        self._line.put_dry(audio := packet.audio)
        self._cut()
        if self._is_cleaning:
            self._pipe.feed(audio)

    def take(self, output: bytes) -> None:
        self._line.put_wet(output)
        self._cut()

    def catch_up(self) -> Packet | None:
        """Get all audio so far out of the pipeline. Feeding it silence does that, and it keeps what it has learned.

        A shifted track returns one more packet, which carries its end.
        """
        if self._last is None:
            return None
        silence, is_shifted = self._line.silence(self._lookahead), self.is_shifted
        self.add(filler := self._dialect.after(self._last, silence) if is_shifted else Packet(self.format, silence))
        self._last = None
        return filler if is_shifted else None

    def finish(self) -> Packet | None:
        """As `catch_up`, but for good, so that the track ends just as the pipeline's whole-file result does."""
        end = self._dialect.after(self._last, bytes(self._line.delay)) if self._last and self.is_shifted else None
        if end:
            self._waiting.append(end)
        self._lookahead = 0
        self._pipe.finish() if self._is_cleaning else self._cut()
        return end

    @property
    def is_shifted(self) -> bool:
        return bool(self._line.delay)

    @property
    def needs_audio(self) -> bool:
        """Whether the pipeline has given all that it can."""
        return len(self._line.dry) <= self._lookahead

    def lag_after(self, seconds: float) -> float:
        """Called every so many `seconds`: how far the pipeline has fallen behind audio that plays in real time."""
        line = self._line
        bytes_out = line.end - len(line.dry)
        if bytes_out + self._lookahead >= self._in_at_tick:
            self._lag_s = 0
        else:
            self._lag_s = max(self._lag_s + seconds - (bytes_out - self._out_at_tick) / line.bytes_per_second, 0)
        self._in_at_tick, self._out_at_tick = line.end, bytes_out
        return self._lag_s

    def stop_cleaning(self) -> None:
        """From here on the audio passes as it came."""
        self._is_cleaning = False
        self._cut()

    def _cut(self) -> None:
        waiting, line = self._waiting, self._line
        if not self._is_cleaning:
            line.settle_dry(len(line.dry))
        while waiting and len(line.settled) >= (size := len(waiting[0].audio)):
            packet = waiting.popleft()
            packet.audio, packet.ready = line.take(size), True


def _can_wait(packet: int, latency: int, hop: int) -> bool:
    """Whether the packets that arrive within the pipeline's latency bring all that it needs to finish one. In bytes."""
    arriving = latency // packet * packet
    # The latency includes the wait for a whole hop, which a packet that ends on a hop does not have.
    needed = latency if packet % hop else latency - hop
    return arriving >= needed
