"""The 48 kHz model's normalisation, which is why it can stream only a segment at a time."""

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.stages import NOTHING, Block, Stage, State, join

_EPSILON = 1e-5


class GroupNorm(Stage):
    """Normalise over all channels and all time, then scale and shift each channel. It emits only at the end."""

    def __init__(self, gain: Floats, bias: Floats) -> None:
        self.gain, self.bias = gain[:, None], bias[:, None]

    def step(self, x: Block, state: State) -> Block:
        state["held"] = join(state.get("held", NOTHING), x)
        return NOTHING

    def end(self, state: State) -> Block:
        if (x := state.pop("held", None)) is None:
            return NOTHING
        y: Block = x - x.mean(axis=(1, 2), keepdims=True)
        variance = np.vecdot(y, y).mean(axis=1)[:, None, None] / y.shape[2]
        y *= self.gain / np.sqrt(variance + _EPSILON)
        y += self.bias
        return y

    def emitted(self, received: int) -> int:
        return 0
