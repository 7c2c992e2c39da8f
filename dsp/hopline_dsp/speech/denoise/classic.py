"""A statistical suppressor: a noise tracker and a log-spectral-amplitude gain.

The tracker follows Gerkmann and Hendriks (2012), and the gain Ephraim and Malah (1985).
"""

from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.stages import Block, Stage, State

_TINY = 1e-18  # keeps ratios defined, and decaying sums clear of slow denormal numbers
_SPEECH_SNR = 10 ** (15 / 10)  # what the tracker assumes of a bin that holds speech
_NOISE_RATE = 0.08
_PRESENCE_RATE = 0.06
_OPENING_FRAMES = 8  # taken to be noise, for a first estimate
_SMOOTHING = 0.97  # of the decision-directed SNR
_LEAST_SNR = 10 ** (-25 / 10)


class ClassicSuppressor(Stage):
    """Scale a spectrum [rows, channels, frames, bins], with one gain for the channels of a row."""

    def __init__(self, bins: int) -> None:
        self.bins = bins

    def start(self, rows: int, params: Any) -> State:
        state = {name: np.zeros((rows, self.bins), np.float32) for name in ("noise", "presence", "speech")}
        return state | {"heard": np.zeros((rows, 1), np.float32)}

    def step(self, x: Block, state: State) -> Block:
        power = np.square(np.abs(x)).mean(axis=1)
        sounding = (power.max(axis=-1, keepdims=True) > 1000 * _TINY).astype(np.float32)
        power += _TINY
        gains = np.empty_like(power)
        for frame in range(x.shape[2]):
            _track_noise(power[:, frame], sounding[:, frame], state)
            gains[:, frame] = _gain(power[:, frame], state)
        y: Block = x * gains[:, None]
        return y


def _track_noise(power: Floats, sounding: Floats, state: State) -> None:
    """Move the estimate toward `power` as far as speech is unlikely. Digital silence leaves it as it is."""
    noise = state["noise"]
    snr = power / np.maximum(noise, power / 40)
    odds = (1 + _SPEECH_SNR) * np.exp(snr * (-_SPEECH_SNR / (1 + _SPEECH_SNR)))
    absence = odds / (1 + odds)
    state["presence"] += _PRESENCE_RATE * (1 - absence - state["presence"])
    # A bin that has seemed to be speech for long may be a risen noise, so it is never frozen altogether.
    absence = np.maximum(absence, np.minimum(state["presence"] - 0.98, 0.01))

    heard = state["heard"] = np.minimum(state["heard"] + sounding, _OPENING_FRAMES + 1)
    rate = np.where(heard > _OPENING_FRAMES, _NOISE_RATE * absence, 1 / np.maximum(heard, 1))
    noise += rate * sounding * (power - noise)


def _gain(power: Floats, state: State) -> Floats:
    noise = np.maximum(state["noise"], np.maximum(power, state["speech"]) * 1e-6)
    snr = power / noise
    prior = state["speech"] / noise * _SMOOTHING + np.maximum(snr - 1, 0) * (1 - _SMOOTHING)
    prior = np.maximum(prior, _LEAST_SNR)
    wiener = prior / (1 + prior)
    v = np.minimum(np.maximum(wiener * snr, 1e-6), 40)
    # exp(E1(v)), to within 0.5%.
    squared = np.minimum(wiener * wiener * (1 + 0.5615 * np.exp(-0.83 * v) / v), 1)
    state["speech"] = squared * power
    gain: Floats = np.sqrt(squared)
    return gain
