"""Lets a removed voice back in once the caller has gone, since it may be somebody who has taken over the call.

When the time is up the network starts afresh, and so takes whoever speaks next for the caller. Counts are of hops.
"""

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.stages import State

WORD = 15  # of unbroken speech, which shows that the caller is still there
LEAST_REMOVED = 10  # before the clock starts; the end of the caller's own word can pass for less
_MARGIN = 30  # for those, and for the network to find its feet


def start(rows: int) -> State:
    return {name: np.zeros(rows, np.float32) for name in ("limit", "spoken", "removed", "alone")}


def limit(release_s: float) -> float:
    """How long a removed voice may go on alone."""
    return max(round(100 * release_s) - _MARGIN, 1) if release_s else np.inf


def hops_left(state: State) -> float:
    """No row is due before so many more hops."""
    return float(max((state["limit"] - state["alone"]).min(), 1))


def is_due(speech: Floats, voice: Floats, state: State) -> NDArray[np.bool_]:
    """Count the next chances [rows, hops], at most `hops_left` of them, and say which rows must now start afresh."""
    spoken, removed, alone = state["spoken"], state["removed"], state["alone"]
    for is_caller, is_anyone in zip(speech.T > 0.5, voice.T > 0.5, strict=True):
        spoken = np.minimum(spoken + 1, WORD) * is_caller
        has_gone = spoken < WORD
        removed = np.minimum(removed + (is_anyone & ~is_caller), LEAST_REMOVED) * has_gone
        alone = (alone + (removed == LEAST_REMOVED)) * has_gone
    due: NDArray[np.bool_] = alone >= state["limit"]
    state.update(spoken=spoken, removed=removed * ~due, alone=alone * ~due)
    return due
