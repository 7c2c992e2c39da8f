"""`denoise` in real use. tests/benchmarks/robustness.py takes the same measures on real recordings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from hopline_dsp import load
from tests.support.speech import clean_speech, level_db, noise, noisy_speech, snr

denoise = load("denoise").process


def kept_db(clean, output):
    """How much of `clean` is in `output`, whatever else is."""
    return 20 * np.log10(output @ clean / (clean @ clean))


def test_it_removes_what_a_statistical_filter_cannot():
    classic = load("denoise-classic").process(noisy_speech(), 16000)
    assert snr(clean_speech(), denoise(noisy_speech(), 16000)) > snr(clean_speech(), classic) + 2


def test_clean_speech_passes():
    assert snr(clean_speech(), denoise(clean_speech(), 16000)) > 25


@pytest.mark.parametrize("gain", [0.03, 30])
def test_the_level_of_the_input_does_not_matter(gain):
    assert_allclose(denoise(noisy_speech() * gain, 16000) / gain, denoise(noisy_speech(), 16000), atol=1e-3)


def reverberant(x):
    response = noise(6400, level=0.03) * np.exp(-np.arange(6400) / 1000) + signal.unit_impulse(6400)
    return signal.fftconvolve(x, response)[: len(x)]


@pytest.mark.parametrize("damage", [lambda x: x.clip(-0.08, 0.08), lambda x: x + 0.2, reverberant])
def test_clipping_an_offset_or_a_room_does_not_erase_speech(damage):
    speech = damage(clean_speech())
    assert kept_db(speech - speech.mean(), denoise(damage(noisy_speech()), 16000)) > -1.5


@pytest.mark.parametrize("level", [0, 0.02])
def test_the_first_word_after_a_minute_of_silence_or_noise_is_whole(level):
    output = denoise(np.concatenate([noise(60 * 16000, level=level), noisy_speech()[:16000]]), 16000)[-16000:]
    assert kept_db(clean_speech()[:16000], output) > -1


@pytest.mark.parametrize("rate", [44100, 48000])
def test_above_8_khz_speech_stays_and_noise_goes(rate):
    def top(x):
        return signal.sosfiltfilt(signal.butter(10, 8500, "high", fs=rate, output="sos"), x)

    # The clip ends at 8 kHz. Its fricatives, shifted up by 6 kHz, stand in for those of a full-band recording.
    speech = clean_speech(rate)
    speech = speech + top(speech * np.cos(2 * np.pi * 6000 * np.arange(len(speech)) / rate))
    noisy = speech + noise(len(speech), level=0.004)
    output, opening = top(denoise(noisy, rate)), slice(rate // 10, rate // 3)
    assert kept_db(top(speech), output) > -2
    assert level_db(output[opening]) < level_db(top(noisy)[opening]) - 12
