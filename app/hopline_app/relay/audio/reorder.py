"""Puts a track's numbered packets back in order, so that the pipeline hears them as they were spoken."""

from collections import deque

from hopline_app.relay.dialects.shared.base import Packet

_MOST_EARLY = 2
_REMEMBERED = 50


class Reorder:
    """Numbers that make no sense are taken to have begun again, so no numbering leaves a call uncleaned."""

    def __init__(self) -> None:
        self._next: int | None = None
        self._early: dict[int, Packet] = {}
        self._skips = False  # whether the numbers seem to go up by more than one, so that waiting would be in vain
        self._missing: deque[int] = deque(maxlen=_REMEMBERED)
        self._seen: deque[tuple[int, float | None, int]] = deque(maxlen=_REMEMBERED)

    def add(self, packet: Packet, number: int) -> list[Packet]:
        """The packets whose turn has come. A repeat, or one that was given up on, is made ready as it is."""
        due, mark = [], (number, packet.at_s, hash(packet.audio))
        is_behind = self._next is not None and (number < self._next or number in self._early)
        if is_behind and (number in self._missing or mark in self._seen):
            self._missing = deque((each for each in self._missing if each != number), _REMEMBERED)
            packet.ready = True
            return []
        self._seen.append(mark)
        if self._next is None or is_behind or number > self._next + _REMEMBERED:
            due, self._next = self.release(), number
            self._missing.clear()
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
        if numbers and self._next is not None:
            if numbers[-1] - self._next - len(numbers) < _MOST_EARLY:  # after a wider gap, a stray may have made it
                self._missing.extend(set(range(self._next, numbers[-1])) - set(numbers))
            self._next = numbers[-1] + 1
        return [self._early.pop(number) for number in numbers]
