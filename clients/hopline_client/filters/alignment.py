"""Frames of 16-bit audio that end inside a sample.

Either the next frame has the rest of that sample, or it starts afresh and those bytes were strays. The wrong reading is
loud noise, and would stay so for the rest of the call.
"""

import numpy as np

_ROUGHER = 4


def missing_bytes(held: int, audio: bytes, channels: int) -> int:
    """After `held` bytes of input, how many to put before `audio` so that its samples are read whole."""
    if not (partial := held % (2 * channels)):
        return 0
    missing = 2 * channels - partial
    # With an even number missing, both readings are smooth, and only the channels may have changed places.
    return missing if _roughness(audio[missing:], channels) > _ROUGHER * _roughness(audio, channels) else 0


def _roughness(audio: bytes, channels: int) -> float:
    samples = np.frombuffer(audio, "<i2", len(audio) // 2).astype(np.float32)
    return float(np.abs(samples[channels:] - samples[:-channels]).sum())
