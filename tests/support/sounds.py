"""Test sounds with known content, made independently of the training scenes."""

import numpy as np
from scipy import signal

from tests.support.speech import noise

KEYS = {key: (row, column) for keys, row in zip(("123A", "456B", "789C", "*0#D"), (697, 770, 852, 941), strict=True)
        for key, column in zip(keys, (1209, 1336, 1477, 1633), strict=True)}  # fmt: skip
VOWELS = {"a": (800, 1200, 2800), "i": (350, 2500, 3200), "u": (380, 900, 2700)}


def vowel(pitch, name="a", seconds=2, rate=16000, vibrato=0.01):
    """Harmonics that fall by 6 dB an octave, through three resonators."""
    time = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(pitch * (1 + vibrato * np.sin(2 * np.pi * 5.5 * time))) / rate
    sound = sum(np.sin(number * phase) / number for number in range(1, int(0.47 * rate / pitch)))
    for formant in VOWELS[name]:
        radius = np.exp(-np.pi * 120 / rate)
        sound = signal.lfilter([1], [1, -2 * radius * np.cos(2 * np.pi * formant / rate), radius**2], sound)
    return (0.05 * sound / sound.std() * signal.windows.tukey(len(sound), 0.05)).astype(np.float32)


def dialled(keys, tone_s=0.08, gap_s=0.08, rate=16000):
    """One row for each key: a gap, then its tone."""
    time = np.arange(int(tone_s * rate)) / rate
    tones = [sum(0.07 * np.sin(2 * np.pi * hz * time) for hz in KEYS[key]) for key in keys]
    return np.pad(np.array(tones, np.float32), ((0, 0), (int(gap_s * rate), 0)))


def bang(seed=0):
    return noise(4800, seed=seed) * np.exp(-np.arange(4800, dtype=np.float32) / 1200)


def room(seed=0, rt60_s=0.5):
    return noise(8000, seed=seed) * 10 ** (-3 * np.arange(8000) / 16000 / rt60_s) + signal.unit_impulse(8000)


def tone(*hz, seconds, rate=8000):
    time = np.arange(int(seconds * rate)) / rate
    return sum(0.07 * np.sin(2 * np.pi * each * time) for each in hz).astype(np.float32)


def tune(seconds=12, rate=8000):
    """Plucked notes of a scale over a bass line."""
    time, random = np.arange(int(0.4 * rate)) / rate, np.random.default_rng(0)

    def note(hz):
        return sum(np.sin(2 * np.pi * number * hz * time) / number**1.5 for number in range(1, 5)) * np.exp(-5 * time)

    steps = random.choice([0, 2, 4, 7, 9, 12], (int(seconds / 0.4), 2))
    return np.concatenate(
        [0.05 * (note(392 * 2 ** (a / 12)) + note(131 * 2 ** (b / 12))) for a, b in steps], dtype="f4"
    )
