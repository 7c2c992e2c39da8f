"""Pipelines whose cost is the same on any machine."""

import time

from hopline_dsp import Design, Pipeline
from hopline_dsp.stages import Chain, Stage


class _Burn(Stage):
    def step(self, x, state):
        until = time.thread_time() + x.size / 16000 / 10
        while time.thread_time() < until:
            pass
        return x


class Tenth(Pipeline):
    """Each channel at 16 kHz takes a tenth of a core."""

    name = "tenth"
    heavy = False

    def design(self, sample_rate, channels, params):
        return Design(_Burn(), sample_rate // 100)


class _Stall(Stage):
    def step(self, x, state):
        if x.max() > 0.9:
            time.sleep(0.04)
        return x


class Sluggish(Pipeline):
    """Costs nothing until it meets a high sample, and then 40 ms a step."""

    name = "sluggish"
    heavy = False

    def design(self, sample_rate, channels, params):
        return Design(_Stall(), sample_rate // 100)


class Heavy(Pipeline):
    """Changes nothing, on a thread of its own."""

    name = "heavy"

    def design(self, sample_rate, channels, params):
        return Design(Chain(), sample_rate // 100)
