"""Removes steady sound, such as a whine, from the bins above 8 kHz, which the network never hears.

Speech up there is brief fricatives, so whatever a bin never falls below is noise.
"""

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.stages import State

SMOOTHING = np.float32(0.7)
RISE = np.float32(1.07)  # of the floor, per frame: 30 dB a second
DEEPEST = np.float32(1e-3)  # of the floor under the smoothed power, so that a new whine is caught within a second
MARGIN = np.float32(3)  # a floor is the least of the noise, not its mean
TINY = np.float32(1e-18)  # keeps ratios defined, and decaying sums clear of slow denormal numbers


def start(rows: int, bins: int) -> State:
    # The floor falls at once to the first frame's power.
    return {"smoothed": np.zeros((rows, bins), np.float32), "floor": np.full((rows, bins), 1e30, np.float32)}


def gains(power: Floats, state: State) -> Floats:
    """The gain for each of `power` [rows, frames, bins]."""
    power = power + TINY
    smoothed, floor, floors = state["smoothed"], state["floor"], np.empty_like(power)
    for frame in range(power.shape[1]):
        smoothed = SMOOTHING * smoothed + (1 - SMOOTHING) * power[:, frame]
        floor = floors[:, frame] = np.maximum(np.minimum(floor * RISE, smoothed), smoothed * DEEPEST)
    state["smoothed"], state["floor"] = smoothed, floor
    gain: Floats = np.maximum(1 - MARGIN * floors / power, 0)
    return gain
