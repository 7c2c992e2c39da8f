"""Whether one more call fits on a core. It goes by prices, so a burst is judged before any of it speaks."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from hopline_app.core.prices import MESSAGE_S, Price
from hopline_dsp import Params, Pipeline
from hopline_dsp.engine.plan import Plan

_MOST_LOAD = 0.8  # of a core; nearer to 1, each hiccup takes too long to work off
_STEPS_PER_MESSAGE = 2  # the fewest that answer every call of a plan within a message's length
_RELAY_MESSAGES = 4  # a relay unwraps each message, and carries the agent's too


@dataclass(frozen=True)
class Order:
    """All that it takes to open a call."""

    pipeline: Pipeline
    params: Params
    plan: Plan
    price: Price
    is_relayed: bool = False

    @cached_property
    def load(self) -> float:
        return (self.price.call_s + (_RELAY_MESSAGES if self.is_relayed else 1) * self.price.message_s) / MESSAGE_S


class Budget:
    """The share of a core that is promised to the open calls, speaking or not."""

    def __init__(self) -> None:
        self._orders: dict[object, tuple[Order, Callable[[], bool]]] = {}

    @property
    def load(self) -> float:
        return _load_of([order for order, _ in self._orders.values()])

    def fits(self, order: Order) -> bool:
        """A lone call always does: however slow it is, it delays nobody.

        A relayed call has no other server to go to, and can give way later. So silent streams do not count against it.
        """
        others = [each for each, is_silent in self._orders.values() if not (order.is_relayed and is_silent())]
        return not others or _load_of([*others, order]) <= _MOST_LOAD

    @contextmanager
    def reserve(self, order: Order, is_silent: Callable[[], bool] = lambda: False) -> Iterator[None]:
        self._orders[key := object()] = order, is_silent
        try:
            yield
        finally:
            del self._orders[key]


def _load_of(orders: list[Order]) -> float:
    calls, steps = Counter(order.plan for order in orders), {order.plan: order.price.step_s for order in orders}
    step_s = sum(steps[plan] * min(count, _STEPS_PER_MESSAGE) for plan, count in calls.items())
    return sum(order.load for order in orders) + step_s / MESSAGE_S
