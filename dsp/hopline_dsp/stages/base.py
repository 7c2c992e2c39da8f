"""The contract that every streaming stage keeps, and the chain that joins stages."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Block = NDArray[Any]
"""[rows, channels, time], with frequency bins as a fourth axis in a spectrum."""

State = dict[Any, Any]
"""Arrays with a row per stream first, of 4 or 8 bytes an element; integers that all rows share; nested states."""

NOTHING: Block = np.empty((0, 0, 0), np.float32)


class Stage:
    """One step of a pipeline. It holds only weights; whatever changes along a stream lives in its state.

    Rows are independent streams. The engine batches those whose states have the same shapes and integers, so a stage
    may branch on shapes and integers, never on samples. It must not write into its input.
    """

    period: tuple[int, int] = (1, 1)
    """The inputs and outputs of one cycle, after which the stage treats time alike again."""

    def start(self, rows: int, params: Any) -> State:
        """The state of a new stream."""
        return {}

    def step(self, x: Block, state: State) -> Block:
        """Take the next input, which is never empty, update `state`, and return all output that is now final."""
        raise NotImplementedError

    def end(self, state: State) -> Block:
        """Return the output that was waiting for more input. Any surplus is cropped from the pipeline's result."""
        return NOTHING

    def update(self, state: State, params: Any) -> None:
        """Bring changed parameters into the state of one stream."""

    def emitted(self, received: int) -> int:
        """How many outputs are final once `received` inputs have come. Latency is derived from this."""
        return received // self.period[0] * self.period[1]

    def whole(self, x: Block, params: Any = None) -> Block:
        """Run `x` as a complete stream."""
        state = self.start(len(x), params)
        return join(self.step(x, state), self.end(state))


class Chain(Stage):
    """Stages in series."""

    def __init__(self, *stages: Stage) -> None:
        self.stages = stages
        inputs = outputs = 1
        for stage in stages:
            common = math.lcm(outputs, stage.period[0])
            inputs, outputs = inputs * common // outputs, common // stage.period[0] * stage.period[1]
        self.period = (inputs, outputs)

    def start(self, rows: int, params: Any) -> State:
        return {index: stage.start(rows, params) for index, stage in enumerate(self.stages)}

    def step(self, x: Block, state: State) -> Block:
        for index, stage in enumerate(self.stages):
            x = stage.step(x, state[index])
            if not x.size:
                break
        return x

    def end(self, state: State) -> Block:
        tail = NOTHING
        for index, stage in enumerate(self.stages):
            tail = join(stage.step(tail, state[index]) if tail.size else NOTHING, stage.end(state[index]))
        return tail

    def update(self, state: State, params: Any) -> None:
        for index, stage in enumerate(self.stages):
            stage.update(state[index], params)

    def emitted(self, received: int) -> int:
        for stage in self.stages:
            received = stage.emitted(received)
        return received


def join(earlier: Block, later: Block) -> Block:
    """Concatenate in time. An empty block may have any shape."""
    if not earlier.size:
        return later
    return np.concatenate((earlier, later), axis=2) if later.size else earlier
