"""Operators that cut a signal into overlapping frames and add frames back together."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import ParameterError
from hopline_dsp.ops.checks import check_integer, check_min_rank

Scalar = TypeVar("Scalar", bound=np.generic)


def frame(x: NDArray[Scalar], *, frame_size: int, frame_step: int) -> NDArray[Scalar]:
    """View [..., T] as its complete frames, [..., frames, frame_size]. The view is read-only, as frames overlap.

    >>> frame(np.arange(6), frame_size=3, frame_step=2).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    check_min_rank("x", x, 1)
    check_integer("frame_size", frame_size, 1)
    check_integer("frame_step", frame_step, 1, frame_size)
    return windows(x, frame_size, frame_step)


def windows(x: NDArray[Scalar], size: int, step: int) -> NDArray[Scalar]:
    """`frame` without its checks, for callers that have made their own. Gaps between windows are allowed."""
    count = max((x.shape[-1] - size) // step + 1, 0)
    shape = (*x.shape[:-1], count, size)
    strides = (*x.strides[:-1], step * x.strides[-1], x.strides[-1])
    if not (x.flags.c_contiguous and x.size and count):
        return as_strided(x, shape, strides, writeable=False)
    # Several times cheaper than as_strided, but only a contiguous array can serve as a buffer.
    view: NDArray[Scalar] = np.ndarray(shape, x.dtype, x, 0, strides)
    view.flags.writeable = False
    return view


def overlap_add(
    frames: NDArray[Scalar], *, frame_step: int, state: NDArray[Scalar] | None = None
) -> tuple[NDArray[Scalar], NDArray[Scalar]]:
    """Add [..., frames, frame_size] at intervals of `frame_step`, giving [..., frames * frame_step] and a new state.

    The state is the unfinished tail, [..., frame_size - frame_step]. Pass it to the next call, which leaves it
    unchanged. Floats are summed as they are; int16 saturates after every frame's addition.

    >>> samples, tail = overlap_add(np.ones((2, 3)), frame_step=2)
    >>> samples.tolist(), tail.tolist()
    ([1.0, 1.0, 2.0, 1.0], [1.0])
    """
    check_min_rank("frames", frames, 2)
    outer, (count, frame_size) = frames.shape[:-2], frames.shape[-2:]
    check_integer("frame_step", frame_step, 1, frame_size)
    if frames.dtype.kind != "f" and frames.dtype != np.int16:
        raise ParameterError(f"frames must be floating point or int16, got {frames.dtype}")
    overlap = frame_size - frame_step

    total = np.zeros((*outer, count * frame_step + overlap), frames.dtype)
    if state is not None:
        if state.shape != (*outer, overlap) or state.dtype != frames.dtype:
            raise ParameterError(
                f"state must be {frames.dtype} of shape {(*outer, overlap)}, got {state.dtype} of shape {state.shape}"
            )
        total[..., :overlap] = state
    add_frames(total, frames, frame_step)
    # The tail is copied so that a waiting stream does not keep a whole block alive.
    return total[..., : count * frame_step], total[..., count * frame_step :].copy()


def add_frames(total: NDArray[Any], frames: NDArray[Any], step: int) -> None:
    """Add frame i of [..., count, size] into `total` at i * step, in place. Each sample gets its oldest frame first."""
    count, size = frames.shape[-2:]
    add = _add_saturating if total.dtype == np.int16 else np.add
    if count * step <= size:
        # No more frames than a frame has hops, so this is the shorter of the two loops.
        for index in range(count):
            target = total[..., index * step : index * step + size]
            add(target, frames[..., index, :], target)
        return

    # One hop of every frame at a time: those never collide. A frame's last hop meets the newest neighbours, so
    # going backwards keeps the order of additions, on which rounding and saturation depend.
    for start in reversed(range(0, size, step)):
        hops = frames[..., start : start + step]
        if hops.shape[-1] == step:
            # Splitting the last axis in two is always a view.
            target = total[..., start : start + count * step].reshape(hops.shape)
        else:
            strides = (*total.strides[:-1], step * total.strides[-1], total.strides[-1])
            target = as_strided(total[..., start:], hops.shape, strides)
        add(target, hops, target)


def _add_saturating(a: NDArray[np.int16], b: NDArray[np.int16], out: NDArray[np.int16]) -> None:
    out[...] = np.clip(np.add(a, b, dtype=np.int32), -32768, 32767)


def linear_overlap_add(frames: Sequence[Floats] | Floats, *, stride: int) -> Floats:
    """Cross-fade a sequence of [..., length] frames, frame i starting at i * stride, as EnCodec joins its segments.

    Every frame is weighted by the start of one triangle as long as the first frame, so later frames may be shorter.
    """
    check_integer("the number of frames", len(frames), 1)
    check_integer("stride", stride, 1)
    for piece in frames:
        check_min_rank("a frame", piece, 1)
    outer, longest = frames[0].shape[:-1], frames[0].shape[-1]
    length = (len(frames) - 1) * stride + frames[-1].shape[-1]
    rising = np.arange(1, longest + 1, dtype=np.float32)
    triangle = np.minimum(rising, rising[::-1])

    total = np.zeros((*outer, length), np.result_type(frames[0], np.float32))
    weights = np.zeros(length, np.float32)
    for index, piece in enumerate(frames):
        start, size = index * stride, piece.shape[-1]
        if piece.shape[:-1] != outer:
            raise ParameterError(f"frame {index} must have the outer shape {outer}, got {piece.shape[:-1]}")
        if size > longest:
            raise ParameterError(f"frame {index} must be at most as long as the first, {longest}, got {size}")
        if start + size > length:
            raise ParameterError(f"frame {index} ends at {start + size}, after the last frame's end at {length}")
        total[..., start : start + size] += triangle[:size] * piece
        weights[start : start + size] += triangle[:size]
    if not weights.all():
        raise ParameterError(f"a stride of {stride} leaves a gap between frames at sample {weights.argmin()}")
    total /= weights
    return total
