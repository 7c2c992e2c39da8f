"""The stages and activations that only users' convolution stacks need."""

import copy
import math
from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.ops.framing import windows
from hopline_dsp.stages import NOTHING, Block, Stage, State, Windowed, join
from hopline_dsp.stages.layers import sigmoid


class SameLength(Stage):
    """Make a stack give exactly as much as it takes, and never run ahead of its input.

    Strides drop the end of most inputs. Such an input is extended with silence, a stride at a time, until the output
    covers it. Any other is left alone, so that its last samples are PyTorch's too.
    """

    def __init__(self, stack: Stage) -> None:
        self.stack, self.period = stack, stack.period

    def start(self, rows: int, params: Any) -> State:
        return {"stack": self.stack.start(rows, params), "owed": 0, "phase": 0}

    def step(self, x: Block, state: State) -> Block:
        if "silence" not in state:
            state["silence"] = np.zeros((*x.shape[:2], 1), np.float32)
        state["phase"] = (state["phase"] + x.shape[2]) % self.period[0]
        owed = state["owed"] + x.shape[2]
        y = join(state.pop("early", NOTHING), self.stack.step(x, state["stack"]))
        if y.shape[2] > owed:
            y, state["early"] = y[:, :, :owed], y[:, :, owed:]
        state["owed"] = owed - y.shape[2]
        return y

    def end(self, state: State) -> Block:
        owed, stride = state["owed"], self.period[0]
        if not owed:
            return NOTHING
        final, missing = NOTHING, stride - state["phase"]
        while (tail := join(final, self.stack.end(copy.deepcopy(state["stack"])))).shape[2] < owed:
            final = join(final, self.stack.step(state["silence"].repeat(missing, axis=2), state["stack"]))
            missing = stride
        return tail[:, :, :owed]

    def emitted(self, received: int) -> int:
        return min(self.stack.emitted(received), received)


class GroupedConv(Windowed):
    """Correlate each of `groups` runs of channels with its own part of `weight` [out, in / groups, taps]."""

    def __init__(self, weight: Floats, bias: Floats | None, *, stride: int, dilation: int, groups: int) -> None:
        super().__init__((weight.shape[2] - 1) * dilation + 1, stride)
        self.kernels = weight.reshape(groups, len(weight) // groups, -1)
        self.bias, self.dilation = bias, dilation

    def apply(self, x: Block, state: State) -> Block:
        unfolded = windows(x, self.span, self.stride)[..., :: self.dilation].swapaxes(2, 3)
        steps = unfolded.shape[3]
        y: Block = (self.kernels @ unfolded.reshape(len(x), len(self.kernels), -1, steps)).reshape(len(x), -1, steps)
        return y if self.bias is None else y + self.bias[:, None]


class Repeat(Stage):
    """Nearest-neighbour upsampling."""

    def __init__(self, factor: int) -> None:
        self.period = (1, factor)

    def step(self, x: Block, state: State) -> Block:
        return x.repeat(self.period[1], axis=2)


def silu(x: Floats) -> Floats:
    return x * sigmoid(x)


def softplus(x: Floats) -> Floats:
    y: Floats = np.logaddexp(x, 0)
    return y


def mish(x: Floats) -> Floats:
    return x * np.tanh(softplus(x))


def gelu(x: Block) -> Block:
    # NumPy has no erf. This is Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
    t = 1 / (1 + 0.3275911 / math.sqrt(2) * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    y: Block = np.maximum(x, 0) - 0.5 * np.abs(x) * series * np.exp(-0.5 * x * x)
    return y


def gelu_tanh(x: Block) -> Block:
    cubic: Block = math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)
    return x * sigmoid(cubic)


def glu(x: Floats) -> Floats:
    values, gates = np.split(x, 2, axis=1)
    return values * sigmoid(gates)


def snake(x: Floats, alpha: Floats) -> Floats:
    y: Floats = x + np.square(np.sin(alpha * x)) / (alpha + 1e-9)
    return y
