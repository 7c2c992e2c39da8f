"""Hopline's signal processing: pipelines that give the same result whole, streamed or batched.

>>> import numpy as np
>>> from hopline_dsp import load
>>> load("denoise").process(np.zeros(16000), 16000).shape
(16000,)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from hopline_dsp.errors import HoplineError

if TYPE_CHECKING:
    from hopline_dsp.catalogue import load, load_all
    from hopline_dsp.engine.design import Codes, Design
    from hopline_dsp.engine.events import SpeechEvent
    from hopline_dsp.engine.params import LIVE, Params
    from hopline_dsp.engine.pipeline import Pipeline
    from hopline_dsp.engine.stream import Stream

__all__ = ["LIVE", "Codes", "Design", "HoplineError", "Params", "Pipeline", "SpeechEvent", "Stream", "load", "load_all"]

# Imported on first use, so that a client, which needs only the errors and `pcm`, does not load the engine.
_HOMES = {
    **dict.fromkeys(("load", "load_all"), "catalogue"),
    **dict.fromkeys(("Codes", "Design"), "engine.design"),
    **dict.fromkeys(("LIVE", "Params"), "engine.params"),
    **{"SpeechEvent": "engine.events", "Pipeline": "engine.pipeline", "Stream": "engine.stream"},
}
_MODULES = ("audio_files", "kernels", "ops", "pcm", "stages")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *_MODULES, "errors"]
