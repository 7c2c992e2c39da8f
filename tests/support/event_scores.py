"""How well a detector's events follow the caller in the calls of `training.talkers`."""

from typing import NamedTuple

import numpy as np

from hopline_dsp import load
from training.talkers import FRAME_RATE, TURNS_S, caller_speech, score_detector


class EventScores(NamedTuple):
    open: float
    found: float
    open_live: float  # from the arrival of one event to that of the next, instead of between their `at_sample`s
    found_live: float
    start_ms: float  # the median audio from a turn's onset until its event arrives


def hopline_events(audio, rate, name, **options):
    """Alternating starts and ends, each as its sample and the input that had been pushed when it came."""
    stream, hop, events = load(name).stream(rate, events="speech", **options), rate // FRAME_RATE, []
    for start in range(0, len(audio), hop):
        stream.push(audio[start : start + hop])
        events += [(event.at_sample, start + hop) for event in stream.take_events()]
    stream.end()
    return events + [(event.at_sample, len(audio)) for event in stream.take_events()]


def score_events(detect, calls):
    every_call = [call for of_a_kind in calls.values() for call in of_a_kind]
    events = {id(call.noisy): np.reshape(detect(call.noisy, call.rate), (-1, 2)) for call in every_call}

    def frames(audio, rate, column):
        centres = (np.arange(len(audio) * FRAME_RATE // rate) + 0.5) * rate / FRAME_RATE
        return np.searchsorted(events[id(audio)][:, column], centres) % 2 == 1

    waits = []
    for call in every_call:
        speech, live = caller_speech(call), frames(call.noisy, call.rate, 1)
        for start, end in (np.multiply(turn, FRAME_RATE).astype(int) for turn in TURNS_S):
            onset = start + np.argmax(speech[start:end])
            if not live[onset]:  # or this turn has no event of its own
                waits.append(np.argmax([*live[onset:end], True]) * 1000 / FRAME_RATE)
    marked, arrived = (score_detector(lambda *call, c=column: frames(*call, c), calls) for column in (0, 1))
    return EventScores(*marked, *arrived, float(np.median(waits)))
