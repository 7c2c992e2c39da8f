"""Hopline's signal processing: pipelines that give the same result whole, streamed or batched.

>>> import numpy as np
>>> load("denoise").process(np.zeros(16000), 16000).shape
(16000,)
"""

from hopline_dsp.catalogue import load, load_all
from hopline_dsp.engine.design import Codes, Design
from hopline_dsp.errors import HoplineError
from hopline_dsp.engine.params import LIVE, Params
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.engine.events import SpeechEvent
from hopline_dsp.engine.stream import Stream

__all__ = ["LIVE", "Codes", "Design", "HoplineError", "Params", "Pipeline", "SpeechEvent", "Stream", "load", "load_all"]
