"""Make the bundled clip: a synthetic voice in generated noise. Needs `pip install piper-tts huggingface-hub`.

The voice is Piper's en_US-ljspeech-medium, trained on the public-domain LJ Speech recordings.
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice

RATE = 16000
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = "Hello, can you hear me? There is a fan running, and someone keeps typing right beside the phone."
ROOT = Path(__file__).parents[2]


def speak() -> NDArray[np.float64]:
    model, config = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    voice = PiperVoice.load(model, config)
    pause = np.zeros(voice.config.sample_rate // 4)
    sentences = [part for sentence in voice.synthesize(TEXT) for part in (sentence.audio_float_array, pause)]
    speech = soxr.resample(np.concatenate([pause, pause, *sentences]), voice.config.sample_rate, RATE)
    return 0.06 * speech / speech.std()


def fan_and_typing(samples: int) -> NDArray[np.float64]:
    rng, hz, time = np.random.default_rng(0), np.fft.rfftfreq(samples, 1 / RATE), np.arange(samples) / RATE
    fan = np.fft.irfft(np.fft.rfft(rng.standard_normal(samples)) / (hz + 150) ** 0.7, samples)
    hum = sum(np.sin(2 * np.pi * 100 * harmonic * time) / harmonic**2 for harmonic in range(1, 6))
    noise = 0.02 * fan / fan.std() + 0.008 * hum
    for start in np.cumsum(rng.uniform(0.09, 0.4, 100) * RATE).astype(int):
        key = noise[start : start + 600]
        ring = np.sin(2 * np.pi * rng.uniform(1500, 3500) * time[: len(key)]) + rng.standard_normal(len(key))
        key += rng.uniform(0.03, 0.09) * ring * np.exp(-300 * time[: len(key)])
    return noise


if __name__ == "__main__":
    clean = speak()
    soundfile.write(ROOT / "tests/support/clean-speech.flac", clean, RATE)
    soundfile.write(ROOT / "app/hopline_app/web/noisy-speech.flac", clean + fan_and_typing(len(clean)), RATE)
