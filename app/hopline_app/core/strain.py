"""Tells when live audio is running late because the core is full, so that newcomers can be turned away."""

import math
import time

_MEMORY_S = 1.0
_MOST_LATE_SHARE = 0.5


class Strain:
    """The share of recent time that went on work whose audio was already late."""

    def __init__(self) -> None:
        self._share, self._updated = 0.0, time.monotonic()

    def add_late_work(self, seconds: float) -> None:
        # One long pause of the process is a stall, not load.
        self._share = self._decayed() + min(seconds, 0.1) / _MEMORY_S
        self._updated = time.monotonic()

    @property
    def overloaded(self) -> bool:
        return self._decayed() > _MOST_LATE_SHARE

    def _decayed(self) -> float:
        return self._share * math.exp((self._updated - time.monotonic()) / _MEMORY_S)
