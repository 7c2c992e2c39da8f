"""The bundled synthetic speech, and ways to compare audio."""

from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import soundfile
import soxr

NOISY_PATH = Path(str(files("hopline_app") / "web/clips/noisy-speech.flac"))
CLEAN_PATH = Path(__file__).with_name("clean-speech.flac")


@cache
def _read(path, rate):
    audio, own_rate = soundfile.read(path, dtype="float32")
    audio = audio if rate == own_rate else soxr.resample(audio, own_rate, rate)
    audio.flags.writeable = False
    return audio


def noisy_speech(rate=16000):
    return _read(NOISY_PATH, rate)


def clean_speech(rate=16000):
    return _read(CLEAN_PATH, rate)


def noise(*shape, seed=0, level=0.1):
    return (np.random.default_rng(seed).standard_normal(shape) * level).astype(np.float32)


def level_db(audio):
    return 10 * np.log10(np.mean(np.square(audio, dtype=np.float64)) + 1e-30)


def snr(reference, audio):
    return level_db(reference) - level_db(audio - reference)


def to_s16(audio):
    return np.rint(audio.T * 32768).clip(-32768, 32767).astype("<i2").tobytes()


def from_s16(data):
    return np.frombuffer(data, "<i2").astype(np.float32) / 32768
