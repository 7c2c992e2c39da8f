"""What a trial of some number of calls found, and the search for the most that hold."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DEADLINE_MS = 20


@dataclass(frozen=True)
class Trial:
    streams: int
    refused: int
    median_ms: float
    p99_ms: float
    generator_load: float
    """The share of a core that the generator used. Near 1, it is the generator that was measured."""
    uncleaned: int = 0
    """Relayed calls whose audio passed as it came."""
    most_ms: float = math.inf

    @property
    def holds(self) -> bool:
        return not (self.refused or self.uncleaned) and self.p99_ms <= DEADLINE_MS

    def __str__(self) -> str:
        verdict = "holds" if self.holds else f"{self.refused} refused" if self.refused else "too slow"
        if self.uncleaned:
            verdict = f"{self.uncleaned} passed uncleaned"
        if self.generator_load > 0.9:
            verdict += " (the load generator itself is at its limit)"
        return f"{self.streams:5} streams: median {self.median_ms:6.1f} ms, 99% {self.p99_ms:6.1f} ms, {verdict}"


def summarise(streams: int, admitted: int, turnarounds: list[float], generator_load: float) -> Trial:
    median, p99, most = np.percentile(turnarounds or [math.inf], [50, 99, 100], method="higher") * 1000
    return Trial(streams, streams - admitted, float(median), float(p99), generator_load, most_ms=float(most))


def find_capacity(try_streams: Callable[[int], Trial], *, start: int = 8, most: int) -> int:
    """The most streams that hold, to within 5%: doubling from `start`, then halving the gap.

    A count that fails gets a second trial, since one hiccup of the machine would otherwise misdirect the whole search.
    """
    held, failed, streams = 0, None, min(start, most)
    while True:
        if try_streams(streams).holds or try_streams(streams).holds:
            held = streams
        else:
            failed = streams
        if held == most or (failed is not None and failed - held <= max(1, held // 20)):
            return held
        streams = min(2 * held, most) if failed is None else (held + failed) // 2
