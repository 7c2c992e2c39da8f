"""Random scenes of a talker in noise.

A corpus has a sound of its own, above all its bandwidth, and a network will take that for the mark of speech and then
erase real talkers. So speed, equalisation, bandwidth and room are all drawn at random, each applied in one long FFT.
"""

import numpy as np
from scipy import fft

from hopline_dsp.arrays import Floats, Spectrum
from training.corpus import RATE, Corpus

_CURVE_HZ = np.geomspace(20, RATE / 2, 14)


class SceneMaker:
    def __init__(self, corpus: Corpus, samples: int, rng: np.random.Generator) -> None:
        self.corpus, self.samples, self.rng = corpus, samples, rng
        self.hz = fft.rfftfreq(samples, 1 / RATE).astype(np.float32)
        position = np.interp(np.log(self.hz + 1), np.log(_CURVE_HZ), np.arange(len(_CURVE_HZ)))
        self.curve_basis = np.maximum(0, 1 - abs(position - np.arange(len(_CURVE_HZ))[:, None])).astype(np.float32)
        self.speech_odds = _odds(corpus.speech, 0.7)
        self.noise_odds = _odds(corpus.noise, 0.5)

    def make(self) -> tuple[Floats, Floats, int]:
        """Return the noisy scene, the speech in it, and the sample rate whose bandwidth they have."""
        rng = self.rng
        channel, rate = self._channel()
        speech = fft.irfft(self._speech() * channel)
        noise = self._noise()
        if self._chance(0.7):
            noise *= channel
        noise = fft.irfft(noise)
        if self._chance(0.2):
            noise *= self._envelope()

        speech *= 1 / _rms(speech)
        snr_db = rng.uniform(25, 55) if self._chance(0.12) else rng.triangular(-6, 9, 29)
        noise *= 10 ** (-snr_db / 20) / _rms(noise)
        speech *= self._pauses()
        noisy = speech + noise
        # A floor as faint as a studio's belongs to the recording; chasing it would only damage clean speech.
        speech += noise * float(np.interp(snr_db, [30, 40], [0, 1]))
        if self._chance(0.04):
            peak = float(abs(noisy).max()) * rng.uniform(0.15, 0.7)
            noisy, speech = noisy.clip(-peak, peak), speech.clip(-peak, peak)
        if self._chance(0.04):
            noisy += rng.uniform(-3, 3)
        if rate == 8000 and self._chance(0.6):
            # G.711's rounding error follows the signal, some 37 dB under it.
            noisy += (abs(noisy) + 0.1) * (rng.random(self.samples, np.float32) - 0.5) * 0.045
        for _ in range(rng.choice([0, 1, 3], p=[0.8, 0.1, 0.1])):
            muted = self._muting(speech)
            noisy[muted] = speech[muted] = 0
        return noisy, speech, rate

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def _speech(self) -> Spectrum:
        recording = self.corpus.speech[self.rng.choice(len(self.speech_odds), p=self.speech_odds)]
        spectrum = self._excerpt(recording, speed=self.rng.uniform(0.85, 1.15))
        spectrum *= self._curve(ripple_db=self.rng.uniform(0, 5), tilt_db=self.rng.normal(0, 6))
        if self._chance(0.3):
            # The proximity effect of a close microphone.
            spectrum *= 1 + self.rng.uniform(0, 4) / (1 + np.square(self.hz / self.rng.uniform(80, 250)))
        return self._in_a_room(spectrum) if self._chance(0.15) else spectrum

    def _noise(self) -> Spectrum:
        sources = [self._recorded_noise, self._coloured_noise, self._hum, self._babble]
        total = np.zeros(len(self.hz), np.complex64)
        for index in range(self.rng.choice([1, 2, 3], p=[0.5, 0.4, 0.1])):
            odds = [0.55, 0.33, 0.08, 0.04] if index else [0.83, 0.08, 0.03, 0.06]
            source = sources[self.rng.choice(len(sources), p=odds)]()
            total += source * (10 ** (self.rng.uniform(-20, 0) / 20 if index else 0) / _rms(source))
        return total

    def _recorded_noise(self) -> Spectrum:
        recording = self.corpus.noise[self.rng.choice(len(self.noise_odds), p=self.noise_odds)]
        spectrum = self._excerpt(recording, speed=2 ** self.rng.uniform(-0.45, 0.55))
        if self._chance(0.15):
            spectrum = spectrum.conj()  # backwards
        spectrum *= self._curve(ripple_db=self.rng.uniform(0, 8), tilt_db=self.rng.normal(-7, 13))
        return self._in_a_room(spectrum) if self._chance(0.12) else spectrum

    def _coloured_noise(self) -> Spectrum:
        white = self.rng.standard_normal(2 * len(self.hz), np.float32).view(np.complex64)
        return white * self._curve(ripple_db=self.rng.uniform(0, 8), tilt_db=self.rng.uniform(-70, 10))

    def _hum(self) -> Spectrum:
        fundamental = self.rng.choice([50, 60, 100, 120, 25 * 2 ** self.rng.uniform(0, 6)])
        harmonics = np.arange(1, min(self.rng.integers(2, 80), RATE / 2 / fundamental))
        strengths = harmonics ** -self.rng.uniform(0.3, 2) * np.exp(self.rng.normal(0, 1, len(harmonics)))
        spectrum = np.zeros(len(self.hz), np.complex64)
        bins = np.rint(harmonics * fundamental * self.samples / RATE).astype(int)
        spectrum[bins] = strengths * np.exp(2j * np.pi * self.rng.random(len(harmonics)))
        return spectrum

    def _babble(self) -> Spectrum:
        talkers = self.rng.integers(len(self.corpus.speech), size=self.rng.integers(5, 14))
        crowd = np.sum([self._cut(self.corpus.speech[talker], self.samples) for talker in talkers], axis=0)
        return self._in_a_room(fft.rfft(crowd) * self._curve(ripple_db=4, tilt_db=self.rng.normal(-6, 8)))

    def _cut(self, recording: Floats, length: int) -> Floats:
        first = self.rng.integers(len(recording))
        piece = recording[first : first + length]
        return np.concatenate([piece, np.resize(recording[: length - len(piece)], length - len(piece))])

    def _excerpt(self, recording: Floats, speed: float) -> Spectrum:
        """The spectrum of a random excerpt. Reading it on the scene's own grid is what changes speed and pitch."""
        source = fft.rfft(self._cut(recording, fft.next_fast_len(int(self.samples * speed), real=True)))
        spectrum = np.zeros(len(self.hz), np.complex64)
        spectrum[: len(source)] = source[: len(spectrum)]
        if (missing := len(spectrum) - len(source)) > 0 and self._chance(0.6):
            # Slowing down empties the top of the band; refill it from just below.
            spectrum[-missing:] = source[-missing:]
        return spectrum

    def _curve(self, ripple_db: float, tilt_db: float) -> Floats:
        points = self.rng.normal(0, ripple_db, len(_CURVE_HZ)) + np.linspace(0, tilt_db, len(_CURVE_HZ))
        curve: Floats = (10 ** (points / 20)).astype(np.float32) @ self.curve_basis
        return curve

    def _in_a_room(self, spectrum: Spectrum) -> Spectrum:
        if not self.corpus.rooms:
            return spectrum
        response = np.array(self.corpus.rooms[self.rng.integers(len(self.corpus.rooms))])
        tail = response[abs(response).argmax() + 40 :]
        tail *= self.rng.uniform(0.1, 1) * np.exp(-np.arange(len(tail)) / RATE * self.rng.uniform(0, 20))
        reverberant: Spectrum = spectrum * fft.rfft(response, self.samples)
        return reverberant

    def _channel(self) -> tuple[Floats, int]:
        """The response of whatever carried the audio, and its sample rate."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.12:
            rate, low, high = 8000, rng.uniform(150, 350), rng.uniform(3300, 3700)
        elif kind < 0.17:
            rate, low, high = 8000, rng.uniform(1, 100), rng.uniform(3600, 4200)
        elif kind < 0.27:
            rate, low, high = int(rng.choice([11025, 12000, RATE, RATE, RATE])), 1, rng.uniform(3400, 7000)
        else:
            rate, low, high = RATE, rng.choice([1, rng.uniform(20, 150)]), rng.uniform(7000, 8600)
        roll_off = 1 / (1 + np.exp(((self.hz - high) / rng.uniform(15, 120)).clip(-20, 20)))
        rise = np.square(np.square(self.hz / np.float32(low)))
        if self._chance(0.5):
            rise = np.square(rise)
        return (roll_off * rise / (1 + rise)).astype(np.float32), rate

    def _envelope(self) -> Floats:
        points = 10 ** (self.rng.normal(0, self.rng.uniform(2, 10), self.rng.integers(3, 40)) / 20)
        return np.interp(np.arange(self.samples), np.linspace(0, self.samples, len(points)), points).astype(np.float32)

    def _muting(self, speech: Floats) -> slice:
        """A stretch of digital silence. Most end in mid-word, as when a voice opens a line's gate."""
        loud = np.flatnonzero(abs(speech) > 1.5)
        end = self.rng.choice(loud) if len(loud) and self._chance(0.85) else self.rng.integers(self.samples)
        return slice(max(end - int(self.rng.uniform(0.2, 2) * RATE), 0), end)

    def _pauses(self) -> Floats:
        """A gate for the talker, so that scenes open with noise alone and have long gaps."""
        gate = np.ones(self.samples, np.float32)
        fade = np.linspace(0, 1, 320, dtype=np.float32)
        if self._chance(0.55):
            opens = int(self.rng.uniform(0.1, 1) * RATE if self._chance(0.85) else self.rng.uniform(0, 0.9) * len(gate))
            gate[:opens] = 0
            gate[opens : opens + len(fade)] = fade
        if self._chance(0.25):
            closes = self.rng.integers(len(gate) // 5, len(gate) * 2 // 3)
            opens = closes + len(fade) + self.rng.integers(len(gate) // 4)
            gate[closes:opens] *= np.pad(fade[::-1], (0, opens - closes - len(fade)))
            gate[opens : opens + len(fade)] *= fade
        return gate


def _odds(recordings: list[Floats], power: float) -> Floats:
    """Favour long recordings, but less than in proportion, so that variety counts too."""
    weights = np.array([len(recording) for recording in recordings]) ** power
    odds: Floats = weights / weights.sum()
    return odds


def _rms(x: Floats | Spectrum) -> float:
    return float(np.sqrt(np.vdot(x, x).real / len(x))) + 1e-9
