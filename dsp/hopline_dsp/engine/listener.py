"""What one stream has asked for beside its audio, gathered until it is collected."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.engine.events import SpeechEvent, SpeechOptions, SpeechTracker
from hopline_dsp.engine.plan import Plan
from hopline_dsp.errors import ParameterError
from hopline_dsp.stages import SPEECH


class Told:
    """The side outputs of one step of a batch. They are laid out once, so that each listener only cuts out bytes."""

    def __init__(self, side_outputs: Mapping[str, Floats], streams: int) -> None:
        self.rows = {name: len(values) // streams for name, values in side_outputs.items()}
        self.values = {
            name: values.reshape(streams, self.rows[name], values.shape[1]) for name, values in side_outputs.items()
        }
        blobs = {name: np.asarray(values.swapaxes(1, 2), np.float32).tobytes() for name, values in self.values.items()}
        self.blobs = [(name, blob, len(blob) // streams) for name, blob in blobs.items()]


class Listener:
    """Give it to a `Cursor`. When that finishes, it is ready for the next, and keeps what has not been collected."""

    def __init__(self, plan: Plan, speech: SpeechOptions | None = None, side_outputs: Iterable[str] = ()) -> None:
        self.speech, self._plan = speech, plan
        self._events: list[SpeechEvent] = []
        self._kept = {name: bytearray() for name in side_outputs}  # [hops, rows]
        self._rows: dict[str, int] = {}
        for name in {*self._kept, *([SPEECH] if speech else [])} - plan.side_hop_seconds.keys():
            known = ", ".join(plan.side_hop_seconds) or "none"
            raise ParameterError(f"unknown side output {name!r}; this pipeline has: {known}")
        self._restart()

    def take_events(self) -> list[SpeechEvent]:
        events, self._events = self._events, []
        return events

    def take_values(self, name: str) -> Floats:
        """[rows, hops]"""
        if name not in self._kept:
            raise ParameterError(f"open the stream with side_outputs=[{name!r}] to get these values")
        kept, self._kept[name] = self._kept[name], bytearray()
        self._start[name] -= len(kept)
        return np.frombuffer(kept, np.float32).reshape(-1, self._rows.get(name, self._plan.rows)).T.copy()

    def hear(self, told: Told, index: int) -> None:
        """Take the side outputs of the batch's stream of that index."""
        if kept := self._kept:
            self._rows |= told.rows
            for name, blob, size in told.blobs:
                if name in kept:
                    kept[name] += blob[index * size : (index + 1) * size]
        if self._tracker and SPEECH in told.values:
            self._events += self._tracker.push(told.values[SPEECH][index])

    def end(self, side_outputs: Mapping[str, Floats], samples: int) -> None:
        """Take the last side outputs of a stream of that length, less those that describe its padding."""
        heard = {SPEECH: self._tracker.hops} if self._tracker else {}
        for name in self._kept.keys() & side_outputs.keys():
            heard[name] = (len(self._kept[name]) - self._start[name]) // (4 * len(side_outputs[name]))
        missing = {name: max(math.ceil(samples / self._plan.side_hop(name)) - heard[name], 0) for name in heard}
        self.hear(Told({name: side_outputs[name][:, : missing[name]] for name in heard.keys() & side_outputs}, 1), 0)
        if self._tracker:
            self._events += self._tracker.end(samples)
        self._restart()

    def _restart(self) -> None:
        self._start = {name: len(kept) for name, kept in self._kept.items()}  # of this stream's values
        self._tracker = SpeechTracker(self._plan, self.speech) if self.speech else None
