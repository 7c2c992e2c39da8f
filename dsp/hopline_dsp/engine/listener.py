"""What one stream has asked for beside its audio, gathered until it is collected."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.engine.events import SpeechEvent, SpeechOptions, SpeechTracker
from hopline_dsp.engine.plan import Plan
from hopline_dsp.errors import ParameterError
from hopline_dsp.stages import SPEECH


class Listener:
    """Give it to a `Cursor`. When that finishes, it is ready for the next, and keeps what has not been collected."""

    def __init__(self, plan: Plan, speech: SpeechOptions | None = None, side_outputs: Iterable[str] = ()) -> None:
        self.speech, self._plan = speech, plan
        self._events: list[SpeechEvent] = []
        self._values: dict[str, list[Floats]] = {name: [] for name in side_outputs}
        self._names = {*self._values, SPEECH} if speech else set(self._values)
        for name in self._names - plan.side_hop_seconds.keys():
            known = ", ".join(plan.side_hop_seconds) or "none"
            raise ParameterError(f"unknown side output {name!r}; this pipeline has: {known}")
        self._restart()

    def take_events(self) -> list[SpeechEvent]:
        events, self._events = self._events, []
        return events

    def take_values(self, name: str) -> Floats:
        """[rows, hops]"""
        if name not in self._values:
            raise ParameterError(f"open the stream with side_outputs=[{name!r}] to get these values")
        pieces, self._values[name] = self._values[name], []
        return np.concatenate(pieces, axis=1) if pieces else np.empty((self._plan.rows, 0), np.float32)

    def hear(self, side_outputs: Mapping[str, Floats]) -> None:
        """Take this stream's side outputs of one step."""
        for name, values in side_outputs.items():
            if name in self._names:
                self._heard[name] += values.shape[1]
                if name in self._values:
                    self._values[name].append(values.copy())  # or it would keep its whole batch alive
                if name == SPEECH and self._tracker:
                    self._events += self._tracker.push(values)

    def end(self, side_outputs: Mapping[str, Floats], samples: int) -> None:
        """Take the last side outputs of a stream of that length, less those that describe its padding."""
        for name in self._names & side_outputs.keys():
            missing = math.ceil(samples / self._plan.side_hop(name)) - self._heard[name]
            self.hear({name: side_outputs[name][:, : max(missing, 0)]})
        if self._tracker:
            self._events += self._tracker.end(samples)
        self._restart()

    def _restart(self) -> None:
        self._heard = dict.fromkeys(self._names, 0)
        self._tracker = SpeechTracker(self._plan, self.speech) if self.speech else None
