"""Lets a removed voice back in once the caller has gone, since it may be somebody who has taken over the call.

When the time is up the network starts afresh, and so takes whoever speaks next for the caller. Counts are of hops.
"""

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.stages import State

WORD = 25  # of unbroken speech, which shows that the caller is still there
SURE = 0.8  # the chance of speech in such a word; a voice that is in doubt is also turned down
LEAST_REMOVED = 10  # before the clock starts; the end of the caller's own word can pass for less
_MARGIN = 30  # for those, and for the network to find its feet

# A caller answers when the agent stops. So once the agent has been heard, only its pauses count, and they count twice.
# The gaps between its sentences do not, and a pause gets back the time that it took to tell it from one.
SENTENCE_GAP, HEAD_START = 50, 140


def start(rows: int) -> State:
    return {name: np.zeros(rows, np.float32) for name in ("limit", "spoken", "removed", "alone", "hush", "has_agent")}


def limit(release_s: float) -> float:
    """How long a removed voice may go on alone."""
    return max(round(100 * release_s) - _MARGIN, 1) if release_s else np.inf


def hops_left(state: State) -> float:
    """No row is due before so many more hops."""
    return float(max((state["limit"] - state["alone"] - HEAD_START).min() / 2, 1))


def is_due(speech: Floats, voice: Floats, agent: Floats, state: State) -> NDArray[np.bool_]:
    """Count the next hops [rows, hops], at most `hops_left` of them, and say which rows must now start afresh."""
    spoken, removed, alone, hush, has_agent = (
        state[name] for name in ("spoken", "removed", "alone", "hush", "has_agent")
    )
    removing = (voice > 0.5) & (speech <= 0.5)
    for is_caller, is_removed, is_agent in zip(speech.T > SURE, removing.T, agent.T > 0.5, strict=True):
        hush, has_agent = np.maximum(hush - 1, np.float32(SENTENCE_GAP) * is_agent), np.maximum(has_agent, is_agent)
        spoken = np.minimum(spoken + 1, WORD) * is_caller
        has_gone = spoken < WORD
        removed = np.minimum(removed + is_removed, LEAST_REMOVED) * has_gone
        counts = (removed == LEAST_REMOVED) & (hush == 0)
        alone = (alone + counts * (1 + has_agent)) * has_gone
    due: NDArray[np.bool_] = counts & (alone >= state["limit"] - HEAD_START * has_agent)
    state.update(spoken=spoken, removed=removed * ~due, alone=alone * ~due, hush=hush, has_agent=has_agent)
    return due
