"""Keeps the arrays of wide, fast layers small, however much audio a step brings."""

import numpy as np

from hopline_dsp.stages import NOTHING, Block, Chain, Stage, State


class Sliced(Chain):
    """A chain that is fed at most `steps` steps at a time.

    Large temporaries fall out of the cache, and the allocator returns them to the system, only to fault them in again.
    """

    def __init__(self, *stages: Stage, steps: int) -> None:
        super().__init__(*stages)
        self.steps = steps

    def step(self, x: Block, state: State) -> Block:
        if x.shape[2] <= self.steps:
            return super().step(x, state)
        pieces = []
        for start in range(0, x.shape[2], self.steps):
            if (piece := super().step(x[:, :, start : start + self.steps], state)).size:
                pieces.append(piece)
        return np.concatenate(pieces, axis=2) if pieces else NOTHING
