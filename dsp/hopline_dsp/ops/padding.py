"""Operators that grow or crop an array."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.errors import ParameterError
from hopline_dsp.ops.checks import check_choice, check_integer, check_min_rank

Scalar = TypeVar("Scalar", bound=np.generic)
Paddings = Sequence[Sequence[int]] | NDArray[np.integer[Any]]


def pad1d(x: NDArray[Scalar], left: int, right: int, mode: str = "reflect") -> NDArray[Scalar]:
    """Pad [..., T] to [..., left + T + right] with `constant` zeros, the edge (`replicate`) or its `reflect`ion.

    As in EnCodec, an input too short to reflect is first extended with zeros.

    >>> pad1d(np.array([1, 2, 3]), 5, 0).tolist()
    [0, 0, 0, 3, 2, 1, 2, 3]
    """
    check_min_rank("x", x, 1)
    check_integer("left", left, 0)
    check_integer("right", right, 0)
    check_choice("mode", mode, ("reflect", "constant", "replicate"))
    length = x.shape[-1]
    if mode == "reflect":
        return _reflect(x, left, right)

    padded = np.zeros((*x.shape[:-1], left + length + right), x.dtype)
    padded[..., left : left + length] = x
    if mode == "replicate" and left + right:
        if length == 0:
            raise ParameterError("replicate padding needs at least 1 sample, got 0")
        padded[..., :left] = x[..., :1]
        padded[..., left + length :] = x[..., -1:]
    return padded


def _reflect(x: NDArray[Scalar], left: int, right: int) -> NDArray[Scalar]:
    # Slices, because numpy.pad's set-up costs ten times the copy on a live frame.
    length = x.shape[-1]
    missing = max(left, right) + 1 - length
    if missing > 0:
        return _reflect(pad1d(x, 0, missing, "constant"), left, right)[..., : left + length + right]
    return np.concatenate((x[..., left:0:-1], x, x[..., -2 : -2 - right : -1]), axis=-1)


def unpad1d(x: NDArray[Scalar], left: int, right: int) -> NDArray[Scalar]:
    """View [..., T] without its first `left` and last `right` samples."""
    check_min_rank("x", x, 1)
    length = x.shape[-1]
    check_integer("left", left, 0)
    check_integer("right", right, 0)
    check_integer("left + right", left + right, 0, length)
    return x[..., left : length - right]


def mirror_pad(x: NDArray[Scalar], paddings: Paddings, mode: str = "reflect") -> NDArray[Scalar]:
    """Mirror each axis once by its (before, after) pair. `symmetric` repeats the edge and `reflect` does not."""
    check_choice("mode", mode, ("reflect", "symmetric"))
    pairs = _pairs(x, paddings)
    for axis, (size, pair) in enumerate(zip(x.shape, pairs, strict=True)):
        most = size if mode == "symmetric" else max(size - 1, 0)
        check_integer(f"{mode} padding of axis {axis}", max(pair), 0, most)
    if x.ndim == 0:
        return x.copy()
    return np.pad(x, pairs, mode="symmetric" if mode == "symmetric" else "reflect")


def depad(x: NDArray[Scalar], paddings: Paddings) -> NDArray[Scalar]:
    """View `x` with a (before, after) pair cropped from each axis."""
    kept = []
    for axis, (size, (before, after)) in enumerate(zip(x.shape, _pairs(x, paddings), strict=True)):
        check_integer(f"total padding of axis {axis}", before + after, 0, size)
        kept.append(slice(before, size - after))
    return x[tuple(kept)] if kept else x


def _pairs(x: NDArray[Any], paddings: Paddings) -> list[tuple[int, int]]:
    if len(paddings) != x.ndim or any(np.shape(pair) != (2,) for pair in paddings):
        raise ParameterError(f"paddings must be {x.ndim} (before, after) pairs, one per axis, got {paddings!r}")
    for axis, pair in enumerate(paddings):
        for amount in pair:
            check_integer(f"padding of axis {axis}", amount, 0)
    return [(int(before), int(after)) for before, after in paddings]


def expand(x: NDArray[Scalar], shape: Sequence[int]) -> NDArray[Scalar]:
    """Copy `x`, repeating its missing and size-1 axes to `shape`, aligned on the right.

    Any other axis keeps its size, so a target of -1 means "as it is"; a larger target is an error.
    """
    if len(shape) < x.ndim:
        raise ParameterError(f"shape must have at least {x.ndim} axes, got {tuple(shape)}")
    sizes = (1,) * (len(shape) - x.ndim) + x.shape
    result = []
    for axis, (size, target) in enumerate(zip(sizes, shape, strict=True)):
        if size == 1:
            check_integer(f"shape[{axis}]", target, 0)
        elif target > size:
            raise ParameterError(f"shape[{axis}] must be at most {size}, as only size 1 expands, got {target}")
        result.append(target if size == 1 else size)
    return np.broadcast_to(x, result).copy()
