"""The strided and transposed convolutions whose kernels are a windowed DFT, computed by FFT."""

import numpy as np

from hopline_dsp import ops
from hopline_dsp.arrays import Floats
from hopline_dsp.stages.base import NOTHING, Block, Stage, State
from hopline_dsp.stages.convolution import Windowed


def sine_window(size: int) -> Floats:
    """Used for both analysis and synthesis at half overlap, it reconstructs its input."""
    return np.sin(np.pi * (np.arange(size) + 0.5) / size).astype(np.float32)


class DftConv(Windowed):
    """Audio to a spectrum [rows, channels, frames, bins], as `numpy.fft.rfft` of each windowed frame."""

    def __init__(self, window: Floats, hop: int) -> None:
        super().__init__(len(window), hop)
        # Asked for no scaling, NumPy transforms float32 in double precision, at twice the cost.
        self.window = window * np.float32(len(window))

    def apply(self, x: Block, state: State) -> Block:
        frames = ops.frame(x, frame_size=self.span, frame_step=self.stride)
        return np.fft.rfft(frames * self.window, norm="forward")


class DftConvTranspose(Stage):
    """A spectrum back to audio: inverse FFT, window, overlap-add."""

    def __init__(self, window: Floats, hop: int) -> None:
        self.window, self.hop = window, hop
        self.period = (1, hop)

    def step(self, x: Block, state: State) -> Block:
        frames = np.fft.irfft(x, len(self.window))
        frames *= self.window
        y, state["partial"] = ops.overlap_add(frames, frame_step=self.hop, state=state.get("partial"))
        return y

    def end(self, state: State) -> Block:
        tail: Block = state.get("partial", NOTHING)
        return tail
