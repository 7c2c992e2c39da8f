"""Whether removed speech stood where the caller's should have: after the agent's turn, or after their own last.

A television is removed there too, but it is as loud at other times.
"""

from dataclasses import dataclass

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.speech.measures.spans import Mask

_HEARD = 30  # of kept speech, which shows that the caller has been heard
_ANSWER_WITHIN, _LEAST_ANSWER = 500, 50
_LEAST_SEQUEL = 250  # of removed speech after the caller's last, in a call with no agent to go by
_STANDS_OUT = 4  # times the power that is removed at other times


@dataclass
class _Stretch:
    hops: int = 0
    kept: int = 0
    removed: int = 0
    power: float = 0

    def add(self, kept: Mask, removed_power: Floats) -> None:
        self.hops += len(kept)
        self.kept += int(np.count_nonzero(kept))
        self.removed += int(np.count_nonzero(removed_power))
        self.power += float(removed_power.sum())

    @property
    def mean(self) -> float:
        """Over the time in which the caller was silent, since what lies under them is not counted."""
        return self.power / max(self.hops - self.kept, 1)


class Answers:
    def __init__(self) -> None:
        self._whole, self._behind_the_agent, self._sequel = _Stretch(), _Stretch(), _Stretch()
        self._answer: _Stretch | None = None
        self._loudest_answer = 0.0

    def add(self, agent: Mask, kept: Mask, removed_power: Floats) -> None:
        """`removed_power` is zero in a hop without removed speech."""
        if not self._behind_the_agent.hops:
            self._follow_the_caller(kept, removed_power)
        edges = [0, *(np.flatnonzero(np.diff(agent)) + 1).tolist(), len(agent)]
        for run in map(slice, edges, edges[1:]):
            if agent[run.start]:
                self._behind_the_agent.add(kept[run], removed_power[run])
                self._end_answer()
                self._answer = _Stretch()
            elif answer := self._answer:
                until = int(np.searchsorted(np.cumsum(kept[run]), _HEARD - answer.kept)) + 1
                until = min(until, _ANSWER_WITHIN - answer.hops)
                answer.add(kept[run][:until], removed_power[run][:until])
                if answer.kept >= _HEARD or answer.hops >= _ANSWER_WITHIN:
                    self._end_answer()

    def caller_may_be_lost(self) -> bool:
        """At the end of the call."""
        if self._behind_the_agent.hops:
            self._end_answer()
            return self._loudest_answer > _STANDS_OUT * self._behind_the_agent.mean
        whole, sequel = self._whole, self._sequel
        before = _Stretch(whole.hops - sequel.hops, whole.kept - sequel.kept, 0, max(whole.power - sequel.power, 0))
        return sequel.removed >= _LEAST_SEQUEL and sequel.mean > _STANDS_OUT * before.mean

    def _follow_the_caller(self, kept: Mask, removed_power: Floats) -> None:
        self._whole.add(kept, removed_power)
        start = 0
        if np.count_nonzero(kept) >= _HEARD:
            self._sequel, start = _Stretch(), int(np.flatnonzero(kept)[-1]) + 1
        self._sequel.add(kept[start:], removed_power[start:])

    def _end_answer(self) -> None:
        if self._answer and self._answer.removed >= _LEAST_ANSWER:
            self._loudest_answer = max(self._loudest_answer, self._answer.mean)
        self._answer = None
