"""Right values that the bundled weights do not reach. Such a test fails once they do, so that its mark is removed."""

import pytest

KNOWN = pytest.mark.xfail(strict=True, raises=AssertionError, reason="a shortfall of the weights; see their model card")


def short(*values):
    """One case of a parametrised test."""
    return pytest.param(*values, marks=KNOWN)
