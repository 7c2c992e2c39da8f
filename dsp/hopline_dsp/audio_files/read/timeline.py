"""Puts decoded audio where its timestamps say, and tells a real gap from a timestamp that merely wobbles."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median
from typing import Any

_LOOK_AHEAD = 16
_LONGEST_OVERLAP_SECONDS = 0.5


@dataclass(slots=True)
class Span:
    """A stretch of one track: a decoded frame, or silence."""

    seconds: float
    time: float | None = None
    frame: Any = None
    is_damage: bool = False  # silence in place of what could not be decoded
    after_loss: bool = False  # bytes were skipped on the way here, so a gap before it is damage


def place(spans: Iterator[Span], origin: float | None, tick: float, tolerance: float, *, trim: bool) -> Iterator[Span]:
    """`spans`, with silence in each gap, and with `trim` a span of negative length before each overlap.

    `origin` is the time of the first sample, by default the first span's. `tick` is the timestamps' unit.
    """
    ahead = deque(islice(spans, _LOOK_AHEAD))
    expected, is_first, after_loss = origin, True, False
    while ahead:
        span = ahead[0]
        after_loss = after_loss or span.after_loss
        if span.time is not None:
            expected = span.time if expected is None else expected
            if abs(span.time - expected) > (tick / 2 if is_first else tolerance):
                gap = span.time - expected if is_first else _lasting_offset(ahead, expected, tolerance)
                gap = round(gap / tick) * tick
                if gap > 0 or (trim and -_LONGEST_OVERLAP_SECONDS < gap < 0):
                    yield Span(gap, is_damage=after_loss and gap > 0)
                    expected += gap
            else:
                after_loss = False
            is_first = False
        yield ahead.popleft()
        if expected is not None:
            expected += span.seconds
        ahead.extend(islice(spans, 1))


def _lasting_offset(spans: Iterable[Span], expected: float, tolerance: float) -> float:
    """How late or early all of `spans` are, or 0 if that is within their jitter."""
    offsets = []
    for span in spans:
        if span.time is not None:
            offsets.append(span.time - expected)
        expected += span.seconds
    least = min(offsets) if offsets[0] > 0 else max(offsets)
    steps = [later - earlier for earlier, later in pairwise(offsets)]
    # Gaps only ever add up, whereas jitter goes both ways.
    jitter = median(map(abs, steps)) if steps and min(steps) < -tolerance and max(steps) > tolerance else 0
    if least * offsets[0] <= 0 or abs(least) <= max(tolerance, 4 * jitter):
        return 0
    return median(offset for offset in offsets if abs(offset - least) <= tolerance)
