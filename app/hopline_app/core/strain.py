"""Tells when live audio is running late because the core is full, so that newcomers can be turned away."""

import math

_MEMORY_S = 1.0
_MOST_LATE_SHARE = 0.5


class Strain:
    """The share of recent time that went on work whose audio was already late."""

    def __init__(self) -> None:
        self._share, self._updated = 0.0, -math.inf

    def add_late_work(self, seconds: float, now: float) -> None:
        # One long pause of the process is a stall, not load.
        self._share = self._decayed(now) + min(seconds, 0.1) / _MEMORY_S
        self._updated = now

    def is_overloaded(self, now: float) -> bool:
        return self._decayed(now) > _MOST_LATE_SHARE

    def _decayed(self, now: float) -> float:
        return self._share * math.exp((self._updated - now) / _MEMORY_S)
