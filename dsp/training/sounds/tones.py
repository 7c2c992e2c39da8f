"""A telephone's signals, which pass but are not speech, and tunes such as are played on hold."""

import numpy as np
from numpy.random import Generator

from hopline_dsp.arrays import Floats
from training.corpus import RATE, Corpus
from training.sounds.noises import SECONDS, scattered, sines

_KEY_ROWS, _KEY_COLUMNS = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
# Dial, ringing, busy and fax tones of many countries.
_PROGRESS = ((350, 440), (440, 480), (480, 620), (400, 450), (350, 450), (375, 400, 425), (400, 425, 450))
_PLAIN_PROGRESS = (400, 425, 440, 450, 1100, 2100)
_NOT_IN_SERVICE = (950, 1400, 1800)
_SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 2, 4, 7, 9))


def key_tones(corpus: Corpus, rng: Generator) -> Floats:
    """Dialling by hand or by machine, at an RMS of one while a key is down."""
    sounds, starts, start = [], [], 0.0
    while start < SECONDS:
        length, gap = 0.04 * 10 ** rng.random(2) if rng.random() < 0.85 else rng.uniform(0.4, 2, 2)
        for _ in range(rng.integers(1, 12) if length < 0.4 else 1):
            hz = np.array([rng.choice(_KEY_ROWS), rng.choice(_KEY_COLUMNS)])
            sounds.append(_signal(hz, length, rng))
            starts.append(start)
            start += length + gap
        start += rng.uniform(0.3, 5)
    return scattered(sounds, np.array(starts))


def call_tones(corpus: Corpus, rng: Generator) -> Floats:
    """Call-progress tones or voicemail beeps, at an RMS of one while they sound."""
    sounds, starts, start, kind = [], [], 0.0, rng.random()
    steady = _PROGRESS[rng.integers(len(_PROGRESS))] if rng.random() < 0.6 else [rng.choice(_PLAIN_PROGRESS)]
    length, gap = 0.2 * 15 ** rng.random(2)
    while start < SECONDS:
        if kind < 0.45:
            sound = _signal(np.array(steady), length, rng)
        elif kind < 0.52:
            sound = np.concatenate([_signal(np.array([hz]), 0.33, rng) * rng.uniform(0.9, 1) for hz in _NOT_IN_SERVICE])
        else:
            sound, gap = _signal(400 * 5.2 ** rng.random(1), 0.12 * 10 ** rng.random(), rng), rng.uniform(0.5, 3)
        sounds.append(sound)
        starts.append(start)
        start += len(sound) / RATE + gap
    return scattered(sounds, np.array(starts))


def tune(corpus: Corpus, rng: Generator) -> Floats:
    """One to three simple instruments in one key."""
    scale, beat, key = np.array(_SCALES[rng.integers(len(_SCALES))]), rng.uniform(0.14, 0.7), rng.uniform(130, 260)
    sounds, starts = [], []
    for part in range(rng.integers(1, 4)):
        numbers = np.arange(1, rng.integers(2, 12))
        strengths = numbers ** -rng.uniform(0.7, 2.8) * np.exp(rng.normal(0, rng.uniform(0, 0.7), len(numbers)))
        attack, decay, legato = 0.003 * 30 ** rng.random(), 0.5 * 16 ** rng.random(), rng.uniform(0.9, 3)
        dulling, gain = rng.choice([0, rng.uniform(0, 1)]), 10 ** (rng.uniform(-9, 0) * bool(part) / 20)
        start, degree = 0.0, rng.integers(len(scale)) + len(scale) * rng.integers(-bool(part), 2)
        while start < SECONDS:
            length, degree = beat * rng.choice([1, 1, 1, 2, 4]), np.clip(degree + rng.integers(-3, 4), -5, 16)
            time = np.arange(int(min(length * legato, 2.5) * RATE), dtype=np.float32) / RATE
            hz = key * 2 ** (degree // len(scale) + scale[degree % len(scale)] / 12) * numbers[:, None]
            partials = np.sin(2 * np.pi * hz * time) * np.exp(-decay * numbers[:, None] ** dulling * time)
            edges = np.minimum(time / attack, 1) * np.minimum(time[::-1] / 0.02, 1)
            sounds.append(gain * strengths @ (partials * (hz < RATE / 2)) * edges)
            starts.append(start)
            start += length
    return scattered(sounds, np.array(starts))


def _signal(hz: Floats, seconds: float, rng: Generator) -> Floats:
    strengths = 10 ** (rng.uniform(-3, 3, len(hz)) / 20)
    return sines(hz, strengths * 2**0.5 / np.linalg.norm(strengths), seconds, rng)
