"""What becomes of the near side's messages. It does no I/O and reads no clock."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from hopline_app.relay.dialects.base import (
    AudioFormat,
    Cue,
    Dialect,
    Message,
    Packet,
    UnsupportedAudioError,
)
from hopline_app.relay.reorder import Reorder
from hopline_app.relay.track import Pipe, Track

_MOST_TRACKS = 8  # each change of format makes a new one
_MOST_HELD_BYTES = 1 << 18
_MESSAGE_OVERHEAD = 200
_FEW_MESSAGES = 4
_OPENING_S = 2  # the first call in a format waits while its plan is built
_BLOCKING_S = 0.05


@dataclass(frozen=True)
class Hooks:
    send: Callable[[Message], object]
    """Pass a message on."""
    open: Callable[[AudioFormat], object]
    """Find a pipeline for a track, and later call `Cleaning.opened` or `Cleaning.give_up`."""
    gave_up: Callable[[str, str], object]
    """Told once, with the reason and its details, that no pipeline is needed any more."""


class Cleaning:
    """Every message goes on, in the order that it came in. Only the audio in it changes."""

    def __init__(self, dialect: Dialect, max_wait_s: float, hooks: Hooks) -> None:
        self._dialect, self._max_wait_s, self._hooks, self._send = dialect, max_wait_s, hooks, hooks.send
        self.active = True
        self._tracks: dict[str, Track] = {}
        self._every_track: list[Track] = []
        self._reorders: defaultdict[str, Reorder] = defaultdict(Reorder)

        # Messages are `unread` while a pipeline is being opened, and then `held` until they and all before are ready.
        self._opening: Packet | None = None
        self._unread: deque[Message | Cue] = deque()
        self._held: deque[tuple[Packet | Message, int]] = deque()
        self._bytes = 0

        self._first_in_line: object = None
        self._waited_s = 0.0

    @property
    def congested(self) -> bool:
        """Whether the near side should be made to wait. One large packet must be able to wait for the next."""
        return self._bytes > _MOST_HELD_BYTES and len(self._held) + len(self._unread) > _FEW_MESSAGES

    @property
    def is_empty(self) -> bool:
        return not (self._held or self._unread)

    def receive(self, message: Message | Cue) -> None:
        """Take the near side's next message, or `Cue.FINISH` when it has closed."""
        if self._opening:
            self._unread.append(message)
            self._bytes += _cost(message)
        elif isinstance(message, Cue):
            self._obey(message)
        elif self.active or self._tracks:
            self._read(message)
        else:
            self._hold(message, message)
        self._release()

    def opened(self, pipe: Pipe) -> Track:
        """The pipeline that `Hooks.open` asked for. Pass its output to `take` with the track, then call `resume`."""
        assert self._opening
        track = self._tracks[self._opening.track] = Track(self._opening, pipe, self._dialect)
        self._every_track.append(track)
        return track

    def resume(self) -> None:
        unread, self._unread, self._opening = self._unread, deque(), None
        for message in unread:
            self._bytes -= _cost(message)
            self.receive(message)

    def take(self, track: Track, output: bytes) -> None:
        if self.active:
            track.take(output)
            self._release()

    def give_up(self, reason: str, details: str) -> None:
        """Let the audio pass as it came, for the rest of the call."""
        if self.active:
            self.active = False
            self._hooks.gave_up(reason, details)
            for track in self._every_track:
                track.stop_cleaning()
            self.resume()
            self._release()

    def tick(self, seconds: float) -> None:
        """Called every so many `seconds`, so that nothing waits long for a pipeline, or for audio that never comes."""
        first = self._opening or (self._held[0][0] if self._held else None)
        self._waited_s = self._waited_s + seconds if first is self._first_in_line else 0
        self._first_in_line = first
        if self.active and any(track.lag_after(seconds) >= self._max_wait_s for track in self._every_track):
            self.give_up("too_slow", f"the pipeline fell {self._max_wait_s * 1000:g} ms behind (max_wait_ms)")
        elif self._opening:
            if self._waited_s >= max(self._max_wait_s, _OPENING_S):
                self.give_up("too_slow", f"the pipeline took over {self._waited_s:.0f} s to start")
        elif isinstance(first, Packet) and self._waited_s and (track := self._tracks.get(first.track)):
            # With many messages behind it, the line is fine and this track alone has paused.
            patience = self._max_wait_s if len(self._held) <= _FEW_MESSAGES else _BLOCKING_S
            if track.needs_audio and self._waited_s >= max(patience, track.latency_s + _BLOCKING_S):
                self._stop_waiting_for_stragglers(first.track)
                if not track.is_shifted:
                    track.catch_up()
                self._release()

    def _read(self, message: Message) -> None:
        try:
            found = self._dialect.read(message)
        except UnsupportedAudioError as error:
            self.give_up("unsupported_audio", str(error))
            found = Cue.FINISH
        if isinstance(found, Packet):
            self._add(found, message)
            return
        if found:
            self._obey(found)
        self._hold(message, message)

    def _add(self, packet: Packet, message: Message) -> None:
        track = self._tracks.get(packet.track)
        if track is None or (track.format is not packet.format and track.format != packet.format):
            self._begin_track(packet, message)
            return
        self._hold(packet, message)
        if packet.number is None:
            track.add(packet)
        else:
            for due in self._reorders[packet.track].add(packet, packet.number):
                track.add(due)

    def _begin_track(self, packet: Packet, message: Message) -> None:
        if packet.track in self._tracks:
            self._push_out(packet.track, Cue.FINISH)
        if len(self._every_track) >= _MOST_TRACKS:
            self.give_up("unsupported_audio", "the format keeps changing")
        if self.active:
            self._opening = packet
            self.receive(message)
            self._hooks.open(packet.format)
        else:
            self._hold(message, message)

    def _obey(self, cue: Cue) -> None:
        for name in list(self._tracks):
            self._push_out(name, cue)

    def _push_out(self, name: str, cue: Cue) -> None:
        track = self._tracks[name]
        self._stop_waiting_for_stragglers(name)
        if cue is Cue.FINISH:
            del self._tracks[name], self._reorders[name]
        if end := track.finish() if cue is Cue.FINISH else track.catch_up():
            self._hold(end, end.audio)

    def _stop_waiting_for_stragglers(self, name: str) -> None:
        for packet in self._reorders[name].release():
            self._tracks[name].add(packet)

    def _hold(self, item: Packet | Message, message: Message) -> None:
        self._held.append((item, cost := _cost(message)))
        self._bytes += cost

    def _release(self) -> None:
        held = self._held
        while held:
            item, cost = held[0]
            if isinstance(item, Packet):
                if not item.ready:
                    return
                item = self._dialect.write(item)
            held.popleft()
            self._bytes -= cost
            self._send(item)


def _cost(message: Message | Cue) -> int:
    return 0 if isinstance(message, Cue) else len(message) + _MESSAGE_OVERHEAD
