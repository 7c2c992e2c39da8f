"""A call with an echo, made of the bundled speech and independently of the training's calls."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from tests.support.speech import clean_speech, noise


class EchoCall(NamedTuple):
    microphone: np.ndarray
    played: np.ndarray
    caller: np.ndarray


def echo_call(rate=8000, delay_s=0.3, seconds=10, echo_db=-10, caller_from_s=np.inf):
    """The agent talks throughout. The caller has the same words, later and in a deeper voice."""
    length = int(seconds * rate)
    played = np.resize(clean_speech(rate), length)
    caller = np.resize(clean_speech(round(1.3 * rate))[2 * rate :], length) * (
        np.arange(length) >= caller_from_s * rate
    )
    return EchoCall(caller + echo_of(played, rate, delay_s, echo_db) + noise(length, level=1e-4), played, caller)


def echo_of(played, rate, delay_s, echo_db=-10):
    """Through a small loudspeaker that distorts, in a small room."""
    room = noise(rate // 8, level=8 / rate**0.5) * 10 ** (-16 * np.arange(rate // 8) / rate)
    room[0] = 4
    sound = signal.sosfilt(signal.butter(2, 300, "high", fs=rate, output="sos"), np.tanh(3 * played))
    echo = np.pad(signal.oaconvolve(sound, room), (round(delay_s * rate), 0))[: len(played)]
    return (echo * (played.std() / echo.std() * 10 ** (echo_db / 20))).astype(np.float32)
