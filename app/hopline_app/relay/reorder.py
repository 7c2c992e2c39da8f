"""Puts a track's numbered packets back in order, so that the pipeline hears them as they were spoken."""

from hopline_app.relay.dialects.base import Packet

_MOST_EARLY = 2
_MOST_LATE = 50  # further back than this, the numbers have begun again


class Reorder:
    def __init__(self) -> None:
        self._next: int | None = None
        self._early: dict[int, Packet] = {}
        self._skips = False  # whether the numbers seem to go up by more than one, so that waiting would be in vain

    def add(self, packet: Packet, number: int) -> list[Packet]:
        """The packets whose turn has come. A repeat, or one that was given up on, is made ready as it is."""
        due = []
        if self._next is None or number < self._next - _MOST_LATE:
            due, self._next = self.release(), number
        if number < self._next or number in self._early:
            packet.ready = True
            return []
        self._early[number] = packet
        while self._next in self._early:
            due.append(self._early.pop(self._next))
            self._next += 1
            self._skips = False
        if self._skips or len(self._early) > _MOST_EARLY:
            self._skips = True
            due += self.release()
        return due

    def release(self) -> list[Packet]:
        """Stop waiting for those that are missing."""
        numbers = sorted(self._early)
        if numbers:
            self._next = numbers[-1] + 1
        return [self._early.pop(number) for number in numbers]
