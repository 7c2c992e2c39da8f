"""Streamed layers against the whole-signal operators."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hopline_dsp import ops
from hopline_dsp.stages import NOTHING, Chain, Pointwise, Residual, join, layers, padded_conv, trimmed_conv_transpose

chunk_sizes = st.lists(st.integers(1, 12), min_size=1, max_size=6)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_streams_as(stage, sizes, reference):
    """Also checks that `emitted` tells what has really come out."""
    x, state, y, received = noise(2, 3, sum(sizes)), stage.start(2, None), NOTHING, 0
    x.flags.writeable = False
    for size in sizes:
        y = join(y, stage.step(x[:, :, received : received + size], state))
        received += size
        assert y.shape[2] == stage.emitted(received)
    np.testing.assert_allclose(join(y, stage.end(state)), reference(x), atol=1e-4)


@given(
    chunk_sizes,
    st.integers(1, 7),
    st.fixed_dictionaries(
        {
            "stride": st.integers(1, 4),
            "dilation": st.integers(1, 3),
            "causal": st.booleans(),
            "pad_mode": st.sampled_from(["reflect", "constant", "replicate"]),
        }
    ),
)
def test_padded_conv_streams_conv1d(sizes, taps, options):
    assume(options["stride"] <= (taps - 1) * options["dilation"] + 1)
    weights = noise(4, 3, taps), noise(4)
    assert_streams_as(padded_conv(*weights, **options), sizes, lambda x: ops.conv1d(x, *weights, **options))


@given(chunk_sizes, st.integers(1, 4), st.integers(0, 6), st.booleans(), st.sampled_from([0, 0.5, 1]))
def test_trimmed_conv_transpose_streams_conv_transpose1d(sizes, stride, overlap, causal, ratio):
    weights = noise(3, 4, stride + overlap), noise(4)
    options = {"stride": stride, "causal": causal, "trim_right_ratio": ratio}
    stage = trimmed_conv_transpose(*weights, **options)
    assert_streams_as(stage, sizes, lambda x: ops.conv_transpose1d(x, *weights, **options))


@given(chunk_sizes, st.sampled_from([None, 1, 9]), st.booleans())
def test_residual_holds_back_whichever_branch_is_quicker(sizes, shortcut_taps, causal):
    weight, other = noise(3, 3, 5), noise(3, 3, shortcut_taps or 1)
    stage = Residual(
        Chain(Pointwise(np.tanh), padded_conv(weight, causal=causal)), shortcut_taps and padded_conv(other)
    )
    assert_streams_as(
        stage,
        sizes,
        lambda x: ops.conv1d(np.tanh(x), weight, causal=causal) + (ops.conv1d(x, other) if shortcut_taps else x),
    )


@pytest.mark.parametrize(
    ("function", "definition"),
    [
        (layers.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
        (lambda x: layers.elu(x, 1.7), lambda x: np.where(x > 0, x, 1.7 * np.expm1(x))),
        (layers.relu, lambda x: np.where(x > 0, x, 0)),
        (lambda x: layers.leaky_relu(x, 1.5), lambda x: np.where(x > 0, x, 1.5 * x)),
        (layers.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_activations_stay_float32_and_never_overflow(function, definition):
    x = np.append(np.linspace(-8, 8, 1001), [-200, 200]).astype(np.float32)
    with np.errstate(over="raise"):
        y = function(x)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, definition(x.astype(np.float64)), atol=1e-6)
