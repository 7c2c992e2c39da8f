"""A stream's nested state as one flat array, so that joining a batch costs a single copy whatever the pipeline."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.stages import Block, State
from hopline_dsp.stages.side_outputs import HANDED_OUT

# One (key, kind, detail) for each entry of a state.
Description = tuple[tuple[Any, Any, Any], ...]

# Each dictionary of a state, with what it held when it was unpacked.
Trail = list[tuple[State, State]]


class Layout:
    """The shapes and integers of a state. Equal layouts are normally one object, so they compare by identity."""

    def __init__(self, description: Description) -> None:
        self._width = 0
        self._entries = self._locate(description)

    def _locate(self, description: Description) -> Description:
        entries = []
        for key, kind, detail in description:
            if kind is dict:
                detail = self._locate(detail)
            elif kind is not int:
                start = self._width
                self._width += math.prod(detail) * kind.itemsize // 4
                is_flat = kind == np.float32 and len(detail) == 1
                detail = (slice(start, self._width), None if is_flat else detail)
            entries.append((key, kind, detail))
        return tuple(entries)

    def unpack(self, packed: Floats, trail: Trail | None = None) -> State:
        """The state, as views of `packed`. A `trail` is filled for `is_in_place`."""
        return _unpack(self._entries, packed, [] if trail is None else trail)


_layout = lru_cache(maxsize=4096)(Layout)


def pack(state: State, rows: int) -> tuple[Layout, Floats]:
    """Copy `state` into [rows, width]. The floats are only a container for the arrays' bits."""
    columns: list[Block] = []
    layout = _layout(_describe(state, columns))
    return layout, np.concatenate(columns, axis=1) if columns else np.empty((rows, 0), np.float32)


def is_in_place(trail: Trail) -> bool:
    """Whether a state has changed only within its arrays, so that it is still packed where it came from."""
    for state, before in trail:
        state.pop(HANDED_OUT, None)
        if len(state) != len(before):
            return False
        for key, was in before.items():
            now = state.get(key)
            if now is not was and not (type(now) is type(was) is int and now == was):
                return False
    return True


def _describe(state: State, columns: list[Block]) -> Description:
    entries: list[tuple[Any, Any, Any]] = []
    state.pop(HANDED_OUT, None)  # nobody asked for them
    for key, value in state.items():
        if isinstance(value, dict):
            entries.append((key, dict, _describe(value, columns)))
        elif isinstance(value, int):
            entries.append((key, int, value))
        else:
            entries.append((key, value.dtype, value.shape[1:]))
            flat = value.reshape(len(value), -1)
            columns.append(flat if flat.dtype == np.float32 else np.ascontiguousarray(flat).view(np.float32))
    return tuple(entries)


def _unpack(entries: Description, packed: Floats, trail: Trail) -> State:
    state: State = {}
    for key, kind, detail in entries:
        if kind is dict:
            state[key] = _unpack(detail, packed, trail)
        elif kind is int:
            state[key] = detail
        else:
            columns, shape = detail
            flat = packed[:, columns]
            state[key] = flat if shape is None else flat.view(kind).reshape(len(packed), *shape)
    trail.append((state, state.copy()))
    return state
