"""Voices that read speech lacks: children's pitches, singing, screams, and a programme of changing speakers."""

import numpy as np
import soxr
from numpy.random import Generator
from scipy import ndimage, signal

from hopline_dsp.arrays import Floats
from training.corpus import RATE, Corpus, cut

_HOP, _SIZE = 160, 512
_HZ = np.fft.rfftfreq(_SIZE, 1 / RATE)
_FRAMES = 1000
_TRANSFORM = signal.ShortTimeFFT(signal.get_window("hann", _SIZE), _HOP, RATE)


def high_voice(corpus: Corpus, rng: Generator) -> Floats:
    """Real speech said again on a high pitch, with its own formants. In half of these, vowels are held and sung."""
    speech = cut(corpus.speech[rng.integers(len(corpus.speech))], _FRAMES * _HOP, rng)
    power = np.square(abs(_TRANSFORM.stft(speech)))[:, :_FRAMES].T + 1e-12
    loudness = power.sum(axis=1) / power.sum(axis=1).mean()
    voiced = (power[:, _HZ < 1800].sum(axis=1) > 0.6 * power.sum(axis=1)) & (loudness > 0.01)
    sung = rng.random() < 0.5
    held = sung & voiced & (loudness > 0.8) & (rng.random(_FRAMES) < 0.06)
    order = np.repeat(np.arange(_FRAMES), np.where(held, 15 * 15 ** rng.random(_FRAMES), 1).astype(int))[:_FRAMES]

    pitch = 230 * 3.2 ** rng.random() * np.exp(_wander(rng, 0.02 if sung else 0.13, frames=15))
    if sung:
        melody = 2 ** (rng.integers(-4, 5, _FRAMES) / 12)
        pitch *= ndimage.uniform_filter1d(melody[np.cumsum(held)[order]], 6) * _vibrato(rng)
    peaks = ndimage.maximum_filter1d(power, 7, axis=1)
    envelope = np.exp(ndimage.gaussian_filter1d(np.log(peaks) / 2, 2.5, axis=1))[order]
    envelope *= np.exp(_wander(rng, 0.15, frames=10))[:, None]
    voicing = ndimage.uniform_filter1d(voiced[order].astype(float), 3)[:, None]

    # A Hann window gathers a quarter of its length from a sinusoid.
    tone = _harmonics(pitch, envelope * voicing * 4 / _SIZE, formant_shift=rng.uniform(1, 1.3))
    breath = _TRANSFORM.stft(rng.standard_normal(len(speech)) / _SIZE**0.5)
    breath[:, :_FRAMES] *= (envelope * (1 - voicing + 10 ** rng.uniform(-2, -0.9))).T
    breath[:, _FRAMES:] = 0
    return (tone + _TRANSFORM.istft(breath, k1=len(speech))).astype(np.float32)


def held_vowels(corpus: Corpus, rng: Generator) -> Floats:
    """Long notes through three formants, some of them perfectly steady."""
    pitch, envelope = np.full(_FRAMES, 200.0), np.zeros((_FRAMES, len(_HZ)))
    start, centre = 0, 130 * 5.8 ** rng.random() ** 0.7
    while start < _FRAMES:
        note = slice(start, start + rng.integers(40, 500))
        pitch[start:] = centre * 2 ** rng.uniform(-0.2, 0.2)
        shape = _formants(rng) * np.maximum(_HZ / pitch[start], 1) ** -rng.uniform(0.3, 1.6)
        envelope[note] = shape / np.linalg.norm(np.interp(pitch[start] * np.arange(1, 20), _HZ, shape))
        start = note.stop + rng.integers(5, 60)
    if rng.random() < 0.65:
        pitch *= _vibrato(rng) * np.exp(_wander(rng, rng.uniform(0, 0.01), frames=3))
    return _harmonics(pitch, ndimage.uniform_filter1d(envelope, rng.integers(1, 9), axis=0), formant_shift=1)


def screams(corpus: Corpus, rng: Generator) -> Floats:
    """Cries that rise and fall, far above any speaking pitch, with the flutter and the breath that make them rough."""
    pitch, envelope = np.full(_FRAMES, 600.0), np.zeros((_FRAMES, len(_HZ)))
    start, centre = 0, 300 * 5.5 ** rng.random()
    while start < _FRAMES - 20:
        cry = slice(start, min(start + rng.integers(25, 250), _FRAMES))
        progress = np.linspace(0.02, 0.98, cry.stop - start)
        arch = np.sin(np.pi * progress ** rng.uniform(0.4, 1.3)) ** rng.uniform(0.15, 0.8)
        pitch[cry] = centre * 2 ** (rng.uniform(-0.2, 0.2) + rng.uniform(0.1, 0.7) * (arch - 1))
        shape = _formants(rng) ** 0.6 * np.maximum(_HZ / 1500, 1) ** -rng.uniform(0.5, 2.5) * (0.6 * centre < _HZ)
        envelope[cry] = arch[:, None] * shape / np.linalg.norm(np.interp(centre * np.arange(1, 12), _HZ, shape))
        start = cry.stop + rng.integers(5, 50)
    pitch *= np.exp(_wander(rng, rng.uniform(0.003, 0.03), frames=1) + _wander(rng, rng.uniform(0, 0.04), frames=8))
    tone = _harmonics(pitch, envelope, formant_shift=1.2, highest=2000)
    flutter = soxr.resample(rng.standard_normal(len(tone) // 40), 1, 40) * rng.uniform(0, 0.7)
    breath = _TRANSFORM.stft(rng.standard_normal(len(tone)))
    breath[:, :_FRAMES] *= envelope.T
    breath[:, _FRAMES:] = 0
    hiss = _TRANSFORM.istft(breath, k1=len(tone))
    return (tone * (1 + flutter) + hiss * (tone.std() / hiss.std() * 10 ** rng.uniform(-1.6, -0.1))).astype(np.float32)


def programme(corpus: Corpus, rng: Generator) -> Floats:
    """One speaker after another, as from a television."""
    speakers = [corpus.speech[index] for index in rng.integers(len(corpus.speech), size=3)]
    turns = [cut(speakers[turn % 3], int(rng.uniform(1.5, 7) * RATE), rng) for turn in range(8)]
    return np.concatenate([turn * signal.windows.tukey(len(turn), 0.02) for turn in turns]).astype(np.float32)


def _harmonics(pitch: Floats, envelope: Floats, formant_shift: float, highest: float = 850) -> Floats:
    """Every harmonic of `pitch` [frames], at the amplitude that `envelope` [frames, bins] has there."""
    pitch = pitch.clip(100, highest)
    phase = (np.cumsum(_per_sample(pitch), dtype=np.float64) / RATE % 1 * 2 * np.pi).astype(np.float32)
    total = np.zeros_like(phase)
    for number in range(1, int(RATE / 2 / pitch.min()) + 1):
        hz = number * pitch
        amplitude = ndimage.map_coordinates(envelope, [np.arange(_FRAMES), hz / formant_shift / _HZ[1]], order=1)
        total += _per_sample(amplitude * (hz < 7800)) * np.sin(number * phase + number**2)
    return total


def _per_sample(track: Floats) -> Floats:
    track = track.astype(np.float32)[:, None]
    return (
        track + np.diff(track, axis=0, append=track[-1:]) * np.linspace(0, 1, _HOP, False, dtype=np.float32)
    ).ravel()


def _formants(rng: Generator) -> Floats:
    centres, widths = rng.uniform([300, 950, 2400], [1000, 2400, 3500])[:, None], rng.uniform(60, 250, (3, 1))
    if rng.random() < 0.5:  # resonators in series, as in a throat
        return (centres**2 / np.hypot(centres**2 - _HZ**2, widths * _HZ)).prod(axis=0)
    return (1 / (1 + np.square((_HZ - centres) / widths))).sum(axis=0) + 10 ** rng.uniform(-2, 0.5)


def _vibrato(rng: Generator) -> Floats:
    return 1 + rng.uniform(0, 0.035) * np.sin(2 * np.pi * rng.uniform(4, 7) * np.arange(_FRAMES) * _HOP / RATE)


def _wander(rng: Generator, spread: float, frames: int) -> Floats:
    smooth = ndimage.gaussian_filter1d(rng.standard_normal(_FRAMES), frames)
    return smooth * spread / smooth.std()
