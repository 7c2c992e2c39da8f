"""A file's blocks of audio through a stream."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.engine.events import SpeechEvent
from hopline_dsp.engine.plan import Plan


class BlockStream(Protocol):
    """A `Stream`, or anything that runs one elsewhere."""

    @property
    def plan(self) -> Plan: ...

    def push(self, audio: Floats, /, reference: Floats | None = None) -> Any: ...

    def take_events(self) -> list[SpeechEvent]: ...

    def end(self) -> Any: ...


def run_blocks(
    stream: BlockStream, blocks: Iterable[Floats], on_progress: Callable[[float], object] = lambda seconds: None
) -> Iterator[Floats]:
    """The output of `blocks`, run as one whole stream. Both are [channels, n]."""
    done = 0
    for block in blocks:
        yield np.atleast_2d(stream.push(block))
        done += block.shape[1]
        on_progress(done / stream.plan.input_rate)
    yield np.atleast_2d(stream.end())
