"""Hopline in one import: `clean` for an array, `load` for a pipeline, and the clients of a server.

>>> import numpy as np
>>> clean(np.zeros((16000, 2), np.int16), 16000).shape
(16000, 2)
"""

from hopline.arrays import clean
from hopline_client import AsyncClient, Client
from hopline_dsp import HoplineError, load

__all__ = ["AsyncClient", "Client", "HoplineError", "clean", "load"]
