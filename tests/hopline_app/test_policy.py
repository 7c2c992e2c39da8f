"""Each rule of the scheduling policy, on a given clock."""

import math

import pytest

from hopline_app.core import batches
from hopline_app.core.policy import ON_A_THREAD, ON_THE_LOOP, Policy, Queue
from hopline_client.messages import End
from tests.support.calls import make_call


def opened(count, pace=ON_THE_LOOP, step_cost_s=math.inf, **format_):
    policy, calls = Policy(pace, gather_s=0.006), [make_call(**format_) for _ in range(count)]
    for call in calls:
        policy.open(call, 0, step_cost_s)
    return policy, calls


def feed(policy, calls, seconds, now=0):
    for call in calls:
        call.feed(bytes(round(seconds * call.bytes_per_second)))
        policy.offer(call, now)


def take(policy, now, cost_s=0.001):
    """Take the next turn as a scheduler would, with its output thrown away."""
    turn = policy.next(now)
    steps = batches.gather(turn.shares)
    for batch in steps:
        batch.hand_over([b""] * len(batch.calls))
    for call in turn.shares:
        policy.offer(call, now + cost_s)
    policy.done(turn, now + cost_s, cost_s, sum(batch.seconds for batch in steps))
    return turn


def test_with_less_than_a_hop_waiting_there_is_nothing_to_do():
    policy, calls = opened(1)
    feed(policy, calls, 0.005)
    assert policy.next(0) == math.inf


def test_live_audio_goes_first_and_all_at_once():
    policy, (upload, *live) = opened(4)
    feed(policy, [upload], 5)
    feed(policy, live, 0.02)
    assert take(policy, 0).shares == dict.fromkeys(live, 320)
    assert list(take(policy, 0.001).shares) == [upload]


def test_a_live_call_that_falls_behind_becomes_a_backlog():
    policy, calls = opened(1)
    feed(policy, calls, 0.1)
    feed(policy, calls, 0.02)
    assert policy.next(0).queue is Queue.BACKLOG


@pytest.mark.parametrize(
    ("streams", "step_cost_s", "wait"),
    [(7, 0.002, 0), (24, 0.002, 0.003), (99, 0.002, 0.006), (99, 0.0005, 0.002), (99, 0.0001, 0)],
    ids=["few streams", "a millisecond for eight", "the setting", "cheap steps", "nearly free steps"],
)
def test_live_audio_waits_for_company_only_while_that_pays(streams, step_cost_s, wait):
    policy, calls = opened(streams, step_cost_s=step_cost_s)
    feed(policy, calls[:1], 0.02)
    take(policy, 1, cost_s=0)
    feed(policy, calls[1:2], 0.02, now=1)
    if wait:
        assert policy.next(1) == pytest.approx(wait)
    assert policy.next(1 + wait).waiting_since == 1


def test_nothing_waits_once_every_call_is_ready():
    policy, calls = opened(99)
    feed(policy, calls[:1], 0.02)
    take(policy, 1)
    feed(policy, calls[1:], 0.02)
    calls[0].feed(bytes(640))
    assert policy.offer(calls[0], 1)
    assert len(policy.next(1.001).shares) == 99


@pytest.mark.parametrize(("pace", "slice_s"), [(ON_THE_LOOP, 0.04), (ON_A_THREAD, 2.4)])
def test_slices_settle_at_the_cost_that_the_pace_allows(pace, slice_s):
    policy, (call,) = opened(1, pace)
    feed(policy, [call], 60)
    for _ in range(9):
        turn = policy.next(0)
        audio_s = turn.shares[call] / 16000
        policy.offer(call, 0)
        policy.done(turn, 0, audio_s / 20, audio_s)
    assert audio_s == pytest.approx(slice_s, rel=0.01)


def test_a_wide_backlog_gets_a_single_hop_at_a_time():
    policy, calls = opened(1, rate=192000, channels=16)
    feed(policy, calls, 0.5)
    assert [take(policy, 0, cost_s=0.01).shares[calls[0]] for _ in range(3)] == [1920] * 3


def test_backlogs_share_a_slice_if_they_can_and_otherwise_go_round():
    policy, alike = opened(2)
    policy.open(other := make_call(rate=8000), 0)
    feed(policy, [alike[0], other, alike[1]], 9)
    assert [list(take(policy, 0).shares) for _ in range(3)] == [alike, [other], alike]


def queues_beside_endless_live_audio(policy, live, turns):
    queues = []
    for index in range(turns):
        feed(policy, [live], 0.01, now=index / 100)
        queues.append(take(policy, index / 100).queue)
    return queues


def test_tails_go_one_at_a_time_between_live_turns():
    policy, (live, *ending) = opened(3)
    for call in ending:
        call.control(End())
        policy.offer(call, 0)
    assert queues_beside_endless_live_audio(policy, live, 6) == [Queue.LIVE, Queue.TAILS] * 2 + [Queue.LIVE] * 2


def test_a_backlog_gets_a_turn_every_50_ms_whatever_else_waits():
    policy, (live, upload) = opened(2)
    feed(policy, [upload], 60)
    assert queues_beside_endless_live_audio(policy, live, 60).count(Queue.BACKLOG) == 10


@pytest.mark.parametrize(
    ("pace", "cost_s", "turns", "is_late"),
    [
        (ON_THE_LOOP, 0.02, 60, True),
        (ON_THE_LOOP, 0.009, 200, False),
        (ON_THE_LOOP, 9, 1, False),
        (ON_A_THREAD, 0.02, 60, False),
    ],
    ids=["long turns", "short turns", "one stall", "a heavy pipeline"],
)
def test_long_live_turns_are_strain_which_then_fades(pace, cost_s, turns, is_late):
    policy, calls = opened(1, pace)
    for index in range(turns):
        feed(policy, calls, 0.02)
        take(policy, index * cost_s, cost_s)
    assert policy.strain.is_overloaded(turns * cost_s) == is_late
    assert not policy.strain.is_overloaded(turns * cost_s + 1)


@pytest.mark.parametrize(("count", "open_for_s", "is_late"), [(16, 9, True), (16, 0, False), (15, 9, False)])
def test_many_backlogs_are_strain_unless_they_came_faster_than_they_play(count, open_for_s, is_late):
    policy, calls = opened(count)
    feed(policy, calls, 9)
    for index in range(20):
        take(policy, open_for_s + index / 20, cost_s=0.05)
    assert policy.strain.is_overloaded(open_for_s + 1) == is_late


def test_a_closed_call_gets_no_turn():
    policy, calls = opened(2)
    feed(policy, calls[:1], 0.02)
    feed(policy, calls[1:], 5)
    for call in calls:
        policy.close(call)
    assert policy.next(0) == math.inf
