"""The network's memory of the caller: running means that move only while the caller speaks.

A bang or a silence, however long, therefore leaves them alone, and a few seconds of a new caller replace them.
"""

import numpy as np

from hopline_dsp.arrays import Floats

# How far a frame of certain speech moves each mean: one holds the last 0.7 s of speech, the other the last 4 s.
RATES = np.array([1 / 70, 1 / 400], np.float32)


def start(rows: int, traits: int) -> Floats:
    """For each rate, the sums of the level and of the traits, and last how full those sums are, from 0 to 1."""
    return np.zeros((rows, len(RATES), traits + 2), np.float32)


def compare(values: Floats, speaking: Floats, sums: Floats) -> tuple[Floats, Floats]:
    """Learn from `values` [rows, frames, level and traits], as far as `speaking` [rows, frames, 1] says.

    Returns how each frame differs from what is remembered, scaled by how full the memory is, and that fullness,
    as [rows, frames, rates * (level, traits and fullness)]; and the sums to go on from.
    """
    rows, frames, _ = values.shape
    values = np.concatenate([values, np.ones_like(speaking)], axis=-1)[:, :, None]
    shares = speaking[:, :, None] * RATES[:, None]
    history, kept = shares * values, 1 - shares
    for frame in range(frames):
        history[:, frame] += kept[:, frame] * sums
        sums = history[:, frame]
    compared = values * history[..., -1:]
    compared[..., :-1] -= history[..., :-1]
    return compared.reshape(rows, frames, -1), sums
