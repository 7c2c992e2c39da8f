"""The framed way to stream: overlapping frames, each run on its own, cross-faded back together."""

import numpy as np

from hopline_dsp import ops
from hopline_dsp.stages.base import NOTHING, Block, Stage, State, join


class Frame(Stage):
    """Cut audio into frames [rows, channels, frames, size], starting at every multiple of `step`.

    The last frames of a stream are short, and come out of `short_frames`, one at a time.
    """

    def __init__(self, size: int, step: int) -> None:
        self.size, self.stride = size, step
        self.period = (step, 1)

    def step(self, x: Block, state: State) -> Block:
        x = join(state.get("unframed", NOTHING), x)
        frames = ops.frame(x, frame_size=self.size, frame_step=self.stride)
        state["unframed"] = x[:, :, frames.shape[2] * self.stride :]
        return frames

    def short_frames(self, state: State) -> list[Block]:
        rest = state.get("unframed", NOTHING)
        return [rest[:, :, None, start:] for start in range(0, rest.shape[2], self.stride)]

    def emitted(self, received: int) -> int:
        return max((received - self.size) // self.stride + 1, 0)


class OverlapAdd(Stage):
    """`ops.linear_overlap_add` as a stream: frames [rows, channels, frames, up to size] to audio."""

    def __init__(self, size: int, step: int) -> None:
        self.stride = step
        self.period = (1, step)
        rising = np.arange(1, size + 1, dtype=np.float32)
        self.triangle = np.minimum(rising, rising[::-1])

    def step(self, x: Block, state: State) -> Block:
        rows, channels, frames, length = x.shape
        # The weights ride along as one more channel, to be summed just as the audio is.
        weighted = np.zeros((rows, channels + 1, frames, len(self.triangle)), np.float32)
        np.multiply(x, self.triangle[:length], out=weighted[:, :-1, :, :length])
        weighted[:, -1, :, :length] = self.triangle[:length]
        sums, state["partial"] = ops.overlap_add(weighted, frame_step=self.stride, state=state.get("partial"))
        sums = sums[:, :, : (frames - 1) * self.stride + min(length, self.stride)]
        y: Block = sums[:, :-1] / sums[:, -1:]
        return y


class Framed(Stage):
    """Frame, run every frame through `inner` as a whole signal of its own, and overlap-add."""

    def __init__(self, inner: Stage, *, size: int, step: int) -> None:
        self.frame, self.inner, self.overlap_add = Frame(size, step), inner, OverlapAdd(size, step)
        self.period = (step, step)

    def step(self, x: Block, state: State) -> Block:
        frames = self.frame.step(x, state)
        return self._run(frames, state) if frames.size else NOTHING

    def end(self, state: State) -> Block:
        tail = NOTHING
        for frames in self.frame.short_frames(state):
            tail = join(tail, self._run(frames, state))
        return tail

    def _run(self, frames: Block, state: State) -> Block:
        rows, channels, count, length = frames.shape
        y = self.inner.whole(frames.swapaxes(1, 2).reshape(rows * count, channels, length))
        return self.overlap_add.step(y[:, :, :length].reshape(rows, count, -1, length).swapaxes(1, 2), state)

    def emitted(self, received: int) -> int:
        return self.overlap_add.emitted(self.frame.emitted(received))
