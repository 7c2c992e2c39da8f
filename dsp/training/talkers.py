"""Measures on calls with another talker. The caller speaks in three fixed turns, and a file's name gives its kind."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pystoi import stoi

from hopline_dsp.arrays import Floats
from training.peers import Denoise
from training.scoring import Pair, read_named_pairs, si_sdr

TURNS_S = ((0.5, 4), (8, 11), (16, 19))
PAUSES_S = ((4.5, 8), (11.5, 16))
FRAME_RATE = 100
_KINDS = ("other", "alone-room", "alone-quieter")
_MOST_FALL_DB = 40
_SPEECH_RANGE_DB = 25

Calls = dict[str, list[Pair]]
Frames = NDArray[np.bool_]
Detect = Callable[[Floats, int], Frames]
"""Takes mono audio and its rate, and says which of its 10 ms frames are speech."""


class TalkerScores(NamedTuple):
    pauses: float  # how far the level falls in the caller's pauses, in dB
    si_sdr: float
    stoi: float
    alone_room: float  # a lone caller's second turn against its clean level, in dB
    alone_quieter: float

    def __str__(self) -> str:
        return "{:.1f} / {:.1f} / {:.3f} / {:+.1f} / {:+.1f}".format(*self)


def read_calls(folder: Path) -> Calls:
    return sort_calls(read_named_pairs(folder))


def sort_calls(pairs: dict[str, Pair]) -> Calls:
    """The pairs of each kind, or nothing unless there are some of every kind."""
    calls = {kind: [pair for name, pair in pairs.items() if kind in name] for kind in _KINDS}
    return calls if all(calls.values()) else {}


def score_talkers(denoise: Denoise, calls: Calls) -> TalkerScores:
    def with_another(call: Pair) -> tuple[float, float, float]:
        output = denoise(call.noisy, call.rate)
        fall = -_change_db(call.noisy, output, during(PAUSES_S, len(output), call.rate))
        return min(fall, _MOST_FALL_DB), si_sdr(call.clean, output), stoi(call.clean, output, call.rate)

    def alone(call: Pair) -> float:
        return _change_db(call.clean, denoise(call.noisy, call.rate), during(TURNS_S[1:2], len(call.clean), call.rate))

    together = np.mean([with_another(call) for call in calls["other"]], axis=0).tolist()
    return TalkerScores(*together, *(float(np.mean([alone(call) for call in calls[kind]])) for kind in _KINDS[1:]))


def score_detector(detect: Detect, calls: Calls) -> tuple[float, float]:
    """The share of the pauses beside another voice that `detect` calls speech, and that of the caller's speech."""
    opened, found = [], []
    for kind, of_that_kind in calls.items():
        for call in of_that_kind:
            detected = detect(call.noisy, call.rate)
            found.append(detected[caller_speech(call)].mean())
            if kind == "other":
                opened.append(detected[during(PAUSES_S, len(detected), FRAME_RATE)].mean())
    return float(np.mean(opened)), float(np.mean(found))


def caller_speech(call: Pair) -> Frames:
    """The frames of the turns that are within 25 dB of the caller's level."""
    hop = call.rate // FRAME_RATE
    power = np.square(call.clean[: len(call.clean) // hop * hop]).reshape(-1, hop).mean(axis=1)
    turns = during(TURNS_S, len(power), FRAME_RATE)
    return turns & (power > power[turns].mean() * 10 ** (-_SPEECH_RANGE_DB / 10))


def during(spans_s: tuple[tuple[float, float], ...], length: int, rate: int) -> Frames:
    time = np.arange(length) / rate
    return np.any([(start <= time) & (time < end) for start, end in spans_s], axis=0)


def _change_db(before: Floats, after: Floats, where: Frames) -> float:
    return float(10 * np.log10((np.sum(after[where] ** 2) + 1e-20) / np.sum(before[where] ** 2)))
