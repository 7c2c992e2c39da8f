"""Puts a track's numbered packets back in order, so that the pipeline hears them as they were spoken."""

from hopline_app.transports.relay.dialects.base import Packet

_MOST_EARLY = 2


class Reorder:
    def __init__(self) -> None:
        self._next: int | None = None
        self._early: dict[int, Packet] = {}

    def add(self, packet: Packet, number: int) -> list[Packet]:
        """The packets whose turn has come. A repeat, or one that was given up on, is made ready as it is."""
        if self._next is None:
            self._next = number
        if number < self._next or number in self._early:
            packet.ready = True
            return []
        self._early[number] = packet
        due = []
        while self._next in self._early:
            due.append(self._early.pop(self._next))
            self._next += 1
        return due + self.release() if len(self._early) > _MOST_EARLY else due

    def release(self) -> list[Packet]:
        """Stop waiting for those that are missing."""
        numbers = sorted(self._early)
        if numbers:
            self._next = numbers[-1] + 1
        return [self._early.pop(number) for number in numbers]
