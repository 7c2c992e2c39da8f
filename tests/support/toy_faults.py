"""A pipeline that fails where it is told to."""

import numpy as np
from pydantic import Field

from hopline_dsp import LIVE, Design, Params, Pipeline
from hopline_dsp.stages import SPEECH, Stage, hand_out


class _Params(Params):
    fault: str = Field("", json_schema_extra=LIVE)


class _Stage(Stage):
    def start(self, rows, params):
        if params.fault == "start":
            raise RuntimeError("told to fail")
        return {}

    def step(self, x, state):
        if x.max() > 0.99:
            raise RuntimeError("too loud")
        hand_out(state, SPEECH, np.ones((len(x), x.shape[2] // 160), np.float32))
        return x / 2


class Fussy(Pipeline):
    """Halves audio at 16 kHz and calls all of it speech. Full scale makes it raise."""

    name = "fussy"
    heavy = False
    params_type = _Params
    side_outputs = (SPEECH,)

    def check(self, params, sample_rate):
        if params.fault == "check":
            raise RuntimeError("told to fail")

    def design(self, sample_rate, channels, params):
        return Design(_Stage(), sample_rate // 100)
