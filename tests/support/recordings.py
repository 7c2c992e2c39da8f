"""Two voices to build awkward recordings from, and `process_file` with nothing done to the sound."""

from functools import cache

import numpy as np
import pytest
import soundfile

from hopline_dsp import load
from hopline_dsp.audio_files import FileOptions, open_audio, process_file
from tests.support.media import decoded
from tests.support.speech import NOISY_PATH

RATE = 48000


@cache
def voices():
    """4 s each, on the 16-bit grid."""
    first = np.rint(np.resize(decoded(NOISY_PATH), 4 * RATE) * 16384).astype(np.float32) / 32768
    return first, first[::-1].copy()


@pytest.fixture(autouse=True)
def _beside_two_voices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, voice in zip(("a.wav", "b.wav"), voices(), strict=True):
        soundfile.write(name, (voice * 32768).astype(np.int16), RATE)


def passed_through(source, target, format=None, limits=None, **options):
    """The warnings."""

    def open_stream(rate, channels):
        return load("passthrough").stream(rate, channels=channels)

    chosen = FileOptions.parse(options)
    return process_file(source, target, open_stream, format=format, options=chosen, limits=limits).warnings


def read(path, **options):
    """The samples and the warnings."""
    with open_audio(path, **options) as reader:
        return np.hstack(list(reader.blocks())), reader.warnings
