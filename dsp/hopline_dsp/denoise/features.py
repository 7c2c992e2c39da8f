"""What the network sees of a spectrum. Training calls this same code, so the two cannot drift apart.

Every feature is a ratio, which makes the network deaf to the input's level.
"""

from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats, Spectrum

BINS = 161  # 0 to 8 kHz, 50 Hz apart
LOW_BINS = 64  # up to 3.2 kHz, where harmonics are worth resolving, each bin is a band of its own
BANDS = 88
PLANES = 7  # level, contrast, previous level, then cosine and sine of the phase step in time and in frequency

_MEMORY = np.float32(0.99)  # of the running means, per frame: about a second
_SILENCE = 1e-14  # a frame's power, some 20 dB under that of 16-bit rounding noise
_DYNAMIC_RANGE = np.float32(1e-6)
_LOG_SCALE = 0.25


def _high_bands() -> Floats:
    """Triangles that widen with frequency, [high bands, high bins]. They sum to one at every bin."""
    centres = np.geomspace(LOW_BINS, BINS - 1, BANDS - LOW_BINS)
    bins = np.arange(LOW_BINS, BINS)
    return np.array([np.interp(bins, centres, peak) for peak in np.eye(len(centres))], np.float32)


BANDS_TO_BINS = _high_bands()
_BINS_TO_BANDS = np.ascontiguousarray((BANDS_TO_BINS / BANDS_TO_BINS.sum(axis=1, keepdims=True)).T)
# The two lowest bins hold rumble and any DC offset, which say nothing about how loud the talker is.
_BINS_TO_POWER = np.where(np.arange(BINS) < 2, 0, 1 / BINS).astype(np.float32)
# A tone at the centre of an odd bin turns half a cycle in one hop.
_HOP_ROTATION = np.where(np.arange(LOW_BINS) % 2, -1, 1).astype(np.complex64)


def start(rows: int, channels: int) -> dict[str, Any]:
    return {
        "sums": np.zeros((rows, BANDS + 2), np.float32),
        "level": np.zeros((rows, 1, BANDS), np.float32),
        "low_bins": np.zeros((rows, channels, 1, LOW_BINS), np.complex64),
    }


def extract(spectrum: Spectrum, state: dict[str, Any]) -> tuple[Floats, Spectrum]:
    """Describe `spectrum` [rows, channels, frames, BINS], its channels taken together.

    Returns the features [PLANES, rows, frames, BANDS], and the low bins of each frame's predecessor, rotated to
    line up with it.
    """
    rows, _, frames, _ = spectrum.shape
    planes = np.zeros((PLANES, rows, frames, BANDS), np.float32)
    floor = _describe_levels(_channel_mean(np.square(np.abs(spectrum))), state, planes[:3])

    low = spectrum[..., :LOW_BINS]
    previous = np.concatenate([state["low_bins"], low[:, :, :-1]], axis=2)
    previous *= _HOP_ROTATION
    state["low_bins"] = low[:, :, -1:]
    for plane, neighbour in ((3, previous), (5, spectrum[..., 1 : LOW_BINS + 1])):
        step = _channel_mean(low * neighbour.conj())
        size = np.abs(step)
        size += floor
        np.divide(step.real, size, out=planes[plane, ..., :LOW_BINS])
        np.divide(step.imag, size, out=planes[plane + 1, ..., :LOW_BINS])
    return planes, previous


def _describe_levels(power: Floats, state: dict[str, Any], planes: Floats) -> Floats:
    """Fill the three level planes, and return the power under which a frame's detail is ignored."""
    rows, frames, _ = power.shape
    flat = power.reshape(-1, BINS)
    frame_power = (flat @ _BINS_TO_POWER).reshape(rows, frames, 1)
    floor: Floats = frame_power * _DYNAMIC_RANGE + np.float32(_SILENCE / 100)
    high = (flat[:, LOW_BINS:] @ _BINS_TO_BANDS).reshape(rows, frames, -1)
    log_power = np.concatenate([power[..., :LOW_BINS], high], axis=-1)
    log_power += floor
    np.log(log_power, out=log_power)

    # Digital silence all but drops out of the means, so speech after it is met like the start of a stream.
    # Its weight is not zero because sums that decay into denormal numbers are slow.
    weight = np.where(frame_power > _SILENCE, np.float32(1), np.float32(1e-8))
    sums = np.concatenate([log_power, frame_power + floor, np.ones_like(weight)], axis=-1)
    sums *= weight
    for frame in sums.swapaxes(0, 1):
        frame += _MEMORY * state["sums"]
        state["sums"] = frame
    means = sums / sums[..., -1:]

    np.subtract(log_power, np.log(means[..., BANDS : BANDS + 1]) - 3, out=planes[0])
    np.subtract(log_power, means[..., :BANDS], out=planes[1])
    planes[:2] *= weight * _LOG_SCALE
    np.concatenate([state["level"], planes[0, :, :-1]], axis=1, out=planes[2])
    state["level"] = planes[0, :, -1:]
    return floor


def _channel_mean(x: Any) -> Any:
    return x[:, 0] if x.shape[1] == 1 else x.mean(axis=1)
