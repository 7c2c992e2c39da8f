"""Values that a stage hands out beside its audio, one for each hop, such as the chance of speech.

They wait in the stage's own state, so they pass through any stage that wraps it. The engine takes or drops them after
every step.
"""

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.stages.base import State

HANDED_OUT = "side outputs"

SPEECH = "speech"
"""The side output that holds the chance of speech, from 0 to 1."""


def hand_out(state: State, name: str, values: Floats) -> None:
    """From `step` or `end`, give the next `values` [rows, hops]. A stream's value k describes its sample k * hop."""
    state.setdefault(HANDED_OUT, []).append((name, values))


def take_side_outputs(state: State) -> dict[str, Floats]:
    """Remove and return all that has been handed out in `state` and the states within it."""
    taken: dict[str, Floats] = {}
    for name, values in state.pop(HANDED_OUT, ()):
        taken[name] = np.concatenate((taken[name], values), axis=1) if name in taken else values
    for inner in state.values():
        if isinstance(inner, dict):
            taken |= take_side_outputs(inner)
    return taken
