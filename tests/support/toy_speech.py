"""A pipeline whose chance of speech is known exactly."""

import numpy as np

from hopline_dsp import Design, Pipeline
from hopline_dsp.stages import SPEECH, Chain, ReflectPad, Windowed, hand_out


class _Loudness(Windowed):
    def __init__(self, hop):
        super().__init__(2 * hop, hop)
        self.period = (hop, hop)

    def apply(self, x, state):
        hop = self.stride
        hops = x[:, :, hop:].reshape(*x.shape[:2], -1, hop)
        hand_out(state, SPEECH, np.abs(hops).mean(axis=(1, 3)).clip(0, 1))
        return x[:, :, hop:]


class Loudness(Pipeline):
    """Changes nothing. The chance of speech in a hop is its mean magnitude."""

    name = "loudness"
    heavy = False
    side_outputs = (SPEECH,)

    def design(self, sample_rate, channels, params):
        hop = sample_rate // 100
        return Design(Chain(ReflectPad(hop, hop, stride=hop, mode="constant"), _Loudness(hop)), hop, warmup=50 * hop)


def bursts(length, *spans):
    """Audio in which `Loudness` finds speech at each (start, end)."""
    audio = np.zeros(length, np.float32)
    for start, end in spans:
        audio[start:end] = 0.95
    return audio
