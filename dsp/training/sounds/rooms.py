"""The reverberation of rooms, without the direct sound, so that a scene can set the ratio of the two."""

import numpy as np
import soxr
from numpy.random import Generator
from scipy import fft

from hopline_dsp.arrays import Floats
from training.corpus import RATE, Corpus

_TIME = np.arange(RATE) / RATE
_DIRECT_SAMPLES = 40
_OCTAVES = np.log2(fft.rfftfreq(RATE, 1 / RATE).clip(125, None) / 125)


def reverberation(corpus: Corpus, rng: Generator) -> Floats:
    """A second of it, with an energy of one over the frequencies that speech fills."""
    tail = _recorded(corpus, rng) if corpus.rooms and rng.random() < 0.6 else _simulated(rng)
    tail[:_DIRECT_SAMPLES] = 0
    return (tail / np.sqrt(np.mean(np.square(abs(fft.rfft(tail)[100:3000]))))).astype(np.float32)


def _recorded(corpus: Corpus, rng: Generator) -> Floats:
    """A real room, made larger or smaller and more or less damped."""
    response = corpus.rooms[rng.integers(len(corpus.rooms))]
    resized = soxr.resample(np.array(response[abs(response).argmax() :]), RATE, RATE * 2 ** rng.uniform(-0.5, 0.4))
    return np.pad(resized, (0, RATE))[:RATE] * np.exp(-_TIME * max(rng.uniform(-10, 15), 0))


def _simulated(rng: Generator) -> Floats:
    """Reflections that grow denser, and die away sooner the higher their frequency."""
    density = rng.uniform(0.005, 0.05) + np.square(_TIME / rng.uniform(0.02, 0.1))
    reflections = rng.standard_normal(RATE) * (rng.random(RATE) < density) / np.sqrt(density.clip(0, 1))
    reflections[: rng.integers(_DIRECT_SAMPLES, 200)] = 0
    octaves = np.arange(7)[:, None]
    bands = fft.irfft(fft.rfft(reflections) * np.maximum(1 - abs(_OCTAVES - octaves), 0))
    rt60 = 0.15 * 7 ** rng.random() * rng.uniform(0.82, 1.02) ** (octaves - 2)
    return (bands * 10 ** (-3 * _TIME / rt60 + rng.normal(0, 0.1, (7, 1)))).sum(axis=0)
