"""One pipeline's stages as a part of a chain of pipelines."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hopline_dsp.stages.base import NOTHING, Block, Stage, State


class Wrapper(Stage):
    """A stage around another, with the same timing."""

    def __init__(self, inner: Stage) -> None:
        self.inner, self.period = inner, inner.period

    def start(self, rows: int, params: Any) -> State:
        return self.inner.start(rows, params)

    def step(self, x: Block, state: State) -> Block:
        return self.inner.step(x, state)

    def end(self, state: State) -> Block:
        return self.inner.end(state)

    def update(self, state: State, params: Any) -> None:
        self.inner.update(state, params)

    def emitted(self, received: int) -> int:
        return self.inner.emitted(received)


class OwnParams(Wrapper):
    """Give `inner` its share of the chain's parameters."""

    def __init__(self, inner: Stage, share: Callable[[Any], Any]) -> None:
        super().__init__(inner)
        self.share = share

    def start(self, rows: int, params: Any) -> State:
        return self.inner.start(rows, self.share(params))

    def update(self, state: State, params: Any) -> None:
        self.inner.update(state, self.share(params))


class Cropped(Wrapper):
    """Drop the surplus at the end of `inner`'s output, which the next part would take for input."""

    def __init__(self, inner: Stage, from_rate: int, to_rate: int) -> None:
        super().__init__(inner)
        common = math.gcd(from_rate, to_rate)
        self.down, self.up = from_rate // common, to_rate // common

    def start(self, rows: int, params: Any) -> State:
        return {"inner": self.inner.start(rows, params), "owed": 0}

    def step(self, x: Block, state: State) -> Block:
        y = self.inner.step(x, state["inner"])
        state["owed"] += x.shape[2] * self.up - (y.shape[2] * self.down if y.size else 0)
        return y

    def end(self, state: State) -> Block:
        return self.inner.end(state["inner"])[:, :, : max(-(-state["owed"] // self.down), 0)]

    def update(self, state: State, params: Any) -> None:
        self.inner.update(state["inner"], params)


class Split(Wrapper):
    """Run each row as `ways` narrower ones, for a part that takes fewer channels together than its neighbours."""

    def __init__(self, inner: Stage, ways: int, takes_reference: bool = False) -> None:
        super().__init__(inner)
        self.ways, self.takes_reference = ways, takes_reference

    def start(self, rows: int, params: Any) -> State:
        state = self.inner.start(rows * self.ways, params)
        _reshape_arrays(state, self._folded)
        return state

    def step(self, x: Block, state: State) -> Block:
        narrow = (
            share_reference(x, self.ways) if self.takes_reference else x.reshape(len(x) * self.ways, -1, x.shape[2])
        )
        return self._widened(self._unfolded(state, lambda: self.inner.step(narrow, state)))

    def end(self, state: State) -> Block:
        return self._widened(self._unfolded(state, lambda: self.inner.end(state)))

    def update(self, state: State, params: Any) -> None:
        self._unfolded(state, lambda: self.inner.update(state, params))

    def _unfolded(self, state: State, work: Callable[[], Any]) -> Any:
        """Do `work` while the state has a row for each narrow row."""
        _reshape_arrays(state, lambda shape: (shape[0] * self.ways, *shape[2:]))
        result = work()
        _reshape_arrays(state, self._folded)
        return result

    def _folded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0] // self.ways, self.ways, *shape[1:])

    def _widened(self, y: Block) -> Block:
        return y.reshape(len(y) // self.ways, -1, y.shape[2]) if y.size else NOTHING


def share_reference(x: Block, ways: int) -> Block:
    """Each row, whose last channel is a reference, as `ways` narrower ones that all end with it."""
    if ways == 1:
        return x
    narrow = x[:, :-1].reshape(len(x) * ways, -1, x.shape[2])
    return np.concatenate([narrow, x[:, -1:].repeat(ways, axis=0)], axis=1)


def _reshape_arrays(state: State, reshape: Callable[[tuple[int, ...]], tuple[int, ...]]) -> None:
    for key, value in state.items():
        if isinstance(value, dict):
            _reshape_arrays(value, reshape)
        elif isinstance(value, np.ndarray):
            state[key] = value.reshape(reshape(value.shape))
