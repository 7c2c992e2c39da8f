"""Whether one more call fits on a core. It goes by prices, so a burst is judged before any of it speaks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hopline_app.core.prices import MESSAGE_S, Price
from hopline_dsp import Params, Pipeline
from hopline_dsp.engine.plan import Plan

_MOST_LOAD = 0.8  # of a core; nearer to 1, each hiccup takes too long to work off
_STEPS_PER_MESSAGE = 2  # the fewest that answer every call of a plan within a message's length


@dataclass(frozen=True)
class Order:
    """All that it takes to open a call."""

    pipeline: Pipeline
    params: Params
    plan: Plan
    price: Price
    messages: float = 1
    """What its transport does for each message, as a multiple of reading and answering one."""

    @property
    def load(self) -> float:
        return (self.price.call_s + self.messages * self.price.message_s) / MESSAGE_S


class Budget:
    """The share of a core that is promised to the open calls, speaking or not."""

    def __init__(self) -> None:
        self._calls: Counter[Plan] = Counter()
        self._step_loads: dict[Plan, float] = {}
        self._call_load = 0.0

    @property
    def load(self) -> float:
        steps = sum(load * min(self._calls[plan], _STEPS_PER_MESSAGE) for plan, load in self._step_loads.items())
        return self._call_load + steps

    def fits(self, order: Order) -> bool:
        """A lone call always does: however slow it is, it delays nobody."""
        is_alone = not self._calls
        with self.reserve(order):
            return is_alone or self.load <= _MOST_LOAD

    @contextmanager
    def reserve(self, order: Order) -> Iterator[None]:
        plan = order.plan
        self._calls[plan] += 1
        self._step_loads.setdefault(plan, order.price.step_s / MESSAGE_S)
        self._call_load += order.load
        try:
            yield
        finally:
            self._call_load -= order.load
            self._calls[plan] -= 1
            if not self._calls[plan]:
                del self._calls[plan], self._step_loads[plan]
