"""`isolate` keeps the caller. tests/benchmarks/keeping_the_caller.py stages the same trials with more people."""

from functools import partial

import numpy as np
import pytest

from hopline_dsp import load
from tests.support import trials
from tests.support.event_scores import hopline_events, score_events
from tests.support.sounds import room
from tests.support.speech import clean_speech, level_db, noise
from tests.support.trials import RATE
from training.scoring import as_telephone
from training.talkers import PAUSES_S, during, read_calls, score_talkers

pytestmark = pytest.mark.slow

isolate = load("isolate").process


@pytest.fixture(scope="module")
def cast(test_data):
    return trials.cast(test_data, 5)


@pytest.fixture(scope="module")
def calls(test_data):
    return read_calls(test_data / "eval/talkers")


def test_only_isolate_removes_a_voice_across_the_room():
    people, echo = (clean_speech(), np.roll(clean_speech(13000), 20000)), trials.with_directness(room(), 0)
    assert trials.long_pause(isolate, people, echo, seconds=6) < -25
    assert trials.long_pause(load("denoise").process, people, echo, seconds=6) > -3


def test_calls_with_another_talker(calls):
    scores = score_talkers(isolate, calls)
    assert np.greater_equal(scores, (27, 13, 0.93, -1, -1.5)).all(), scores


@pytest.mark.parametrize("line", [as_telephone, *(lambda call, db=db: trials.at_level(call, db) for db in (-45, -5))])
def test_calls_through_mu_law_and_at_any_level(calls, line):
    scores = score_talkers(isolate, {kind: [line(call) for call in each[::3]] for kind, each in calls.items()})
    assert scores.pauses > 25, scores
    assert min(scores.alone_room, scores.alone_quieter) > -1.5, scores


def test_speech_events_follow_the_caller(calls):
    scores = score_events(partial(hopline_events, name="isolate"), calls)
    assert scores.open <= 0.05, scores
    assert scores.found >= 0.97, scores
    assert scores.start_ms <= 60, scores


def test_level_does_not_bring_the_other_voice_back(calls):
    def pauses_db(name):
        outputs = [load(name).process(trials.at_level(call, -45).noisy, RATE) for call in calls["other"]]
        return np.mean(
            [level_db(x[during(PAUSES_S, len(x), RATE)]) - level_db(x[8 * RATE : 11 * RATE]) for x in outputs]
        )

    assert pauses_db("isolate,level") < pauses_db("isolate") + 1


def test_a_loud_sound_does_not_cost_the_next_turn(test_data, cast):
    for people, _ in cast:
        for name, sound in trials.loud_sounds(test_data, people).items():
            assert trials.after_a_loud_sound(isolate, people, sound) > -1.5, name


def test_a_voice_that_was_there_first_is_down_from_the_first_pause(cast):
    assert np.mean([trials.other_voice_first(isolate, *call) for call in cast]) < -20


@pytest.mark.parametrize("under_db", [0, 15])
def test_the_telephone_can_be_handed_over(cast, under_db):
    assert min(trials.handed_over(isolate, people, under_db) for people, _ in cast) > -1.5


def test_the_caller_can_go_on_more_softly(cast):
    assert min(trials.moved_away(isolate, people, None) for people, _ in cast) > -1.5


def test_the_caller_can_walk_across_the_room(cast):
    assert min(trials.moved_away(isolate, *call) for call in cast) > -1.5


@pytest.mark.parametrize("level", [0, 3e-4])
def test_the_first_word_after_a_minute_of_silence_is_whole(cast, level):
    assert min(trials.first_word_after(isolate, people, noise(60 * RATE, level=level)) for people, _ in cast[:2]) > -1
