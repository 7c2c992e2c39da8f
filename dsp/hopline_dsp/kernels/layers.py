"""The codecs' hottest layers, for float32 arrays that are not empty. Each runs its NumPy twin if it must."""

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.kernels.paths import NUMPY, current_path, native
from hopline_dsp.ops import convolution
from hopline_dsp.stages import layers

_MOST_LINES = 8  # with more, BLAS is quicker


def elu(x: Floats, path: str | None = None) -> Floats:
    if (path := path or current_path()) == NUMPY:
        return layers.elu(x)
    y = np.empty(x.shape, np.float32)
    native.elu(path, x.ravel()[None], y.reshape(1, -1))
    return y


def project(lines: Floats, weight: Floats, path: str | None = None) -> Floats:
    """`lines @ weight.T`, for a weight in C order."""
    if (path := path or current_path()) == NUMPY or len(lines) > _MOST_LINES:
        return convolution.project(lines, weight)
    result = np.empty((len(lines), len(weight)), np.float32)
    native.project(path, np.ascontiguousarray(lines), weight, result)
    return result
