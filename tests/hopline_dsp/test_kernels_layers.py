"""The codecs' compiled layers against float64, on every path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hopline_dsp.kernels import available_paths, layers

pytestmark = pytest.mark.parametrize("path", available_paths())


@pytest.mark.parametrize("length", [1, 17, 1000])
def test_elu(path, length):
    x = np.random.default_rng(0).standard_normal((2, length, 3), np.float32).swapaxes(1, 2) * 4
    assert_allclose(layers.elu(x, path), np.where(x > 0, x, np.expm1(x.astype(float))), atol=5e-7)


def test_elu_passes_on_what_shows_a_broken_model(path):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 0], np.float32)
    assert_allclose(layers.elu(x, path), [np.nan, np.inf, -1, 1e30, -1, 0])


@pytest.mark.parametrize("count", [1, 2, 3, 8, 9])
@pytest.mark.parametrize(("outputs", "depth"), [(1, 1), (5, 37), (64, 512)])
def test_project(path, count, outputs, depth):
    random = np.random.default_rng(0)
    lines, weight = random.standard_normal((depth, count), np.float32).T, random.random((outputs, depth), np.float32)
    assert_allclose(layers.project(lines, weight, path), lines.astype(float) @ weight.T, atol=1e-4)


def test_project_refuses_shapes_that_do_not_fit(path):
    with pytest.raises(ValueError, match=r"shape|mismatch"):
        layers.project(np.ones((2, 8), np.float32), np.ones((4, 9), np.float32), path)
