"""Replay without sockets: a real pipeline plays the server, and is lost at random moments."""

import json
import random
from collections import deque
from dataclasses import asdict
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from hopline_app.core.queries import StreamQuery
from hopline_client.errors import ServerError
from hopline_client.ledger import Ledger
from hopline_client.messages import (
    SERVER_MESSAGE,
    Done,
    End,
    Error,
    Flush,
    Flushed,
    Ready,
    SpeechEnded,
    SpeechStarted,
    Updated,
)
from hopline_dsp import load
from hopline_dsp.errors import ParameterError
from tests.hopline_client.toy_pipelines import Decode, Encode, Segments
from tests.support.speech import noise, to_s16
from tests.support.toy_speech import Loudness, bursts


class Peer:
    def __init__(self, pipeline, rate, channels=1, output_rate=None, **options):
        self.stream = pipeline.stream(rate, channels=channels, output_sample_rate=output_rate, **options)
        plan = self.stream.plan
        self.source, self.target = StreamQuery(sample_rate=rate).formats(plan)
        self.pending, self.replies = b"", deque()
        shared = ("sample_rate", "output_sample_rate", "latency_ms", "startup_ms", "warmup_samples")
        self.ready = Ready(
            **{name: getattr(plan, name) for name in (*shared, "align_samples", "align_output_samples")},
            **{"session_id": "", "pipeline": "", "params": {}, "max_message_bytes": 9999, "idle_timeout_s": 1},
            channels=self.source.channels,
            encoding=self.source.name,
            output_channels=self.target.channels,
            output_encoding=self.target.name,
        )

    def hear(self, message):
        if isinstance(message, bytes):
            self.pending += message
            whole = len(self.pending) - len(self.pending) % self.source.frame_bytes
            self.say(self.stream.push(self.source.decode(self.pending[:whole])[0]))
            self.pending = self.pending[whole:]
        elif (message := json.loads(message))["type"] == "update":
            try:
                at_sample = self.stream.update(**message["params"])
                self.replies.append(Updated(params=self.stream.params.model_dump(), at_sample=at_sample))
            except ParameterError:
                self.replies.append(Error(code="invalid_parameter", message="", fatal=False))
        else:
            self.say(self.stream.end())
            self.replies.append({"flush": Flushed, "end": Done}[message["type"]](samples_in=-1, samples_out=-1))

    def say(self, audio):
        self.replies.extend(SERVER_MESSAGE.validate_python(asdict(event)) for event in self.stream.take_events())
        data = self.target.encode(np.atleast_2d(audio).astype(np.float32)[None])[0]
        size = 700 * self.target.frame_bytes
        self.replies.extend(data[start : start + size] for start in range(0, len(data), size))


def converse(make_peer, script, losses, seed):
    """The output, the answers to the script's updates, and the events and counts in their order."""
    dice, script, peer = random.Random(seed), deque(script), make_peer()
    ledger, output, answers, counts = Ledger(peer.ready), b"", {}, []
    for _ in range(100_000):
        if script and not ledger.closing and ledger.backlog < ledger.window and dice.random() < 0.5:
            if isinstance(step := script.popleft(), bytes):
                ledger.add_audio(step)
            elif isinstance(step, dict):
                ledger.add_update(step, partial(answers.__setitem__, len(script)))
            else:
                ledger.closing = step
        if dice.random() < 0.7 and (message := ledger.next_message()) is not None:
            peer.hear(message)
        if peer.replies and dice.random() < 0.7:
            if isinstance(reply := peer.replies.popleft(), bytes):
                output += ledger.take_audio(reply)
            elif isinstance(reply, Updated | Error):
                ledger.take_answer(reply)
            elif isinstance(reply, SpeechStarted | SpeechEnded):
                ledger.take_event(reply)
            elif ledger.take_close(reply):
                counts += [*ledger.events.unread, reply]
                ledger.events.unread.clear()
                if isinstance(reply, Done):
                    return np.frombuffer(output, "<i2").astype(int), answers, counts
            if dice.random() < losses:
                ledger.rewind((peer := make_peer()).ready)
    raise AssertionError("the stream is stuck")


def pieces(frames, channels=1, size=1001):
    data = to_s16(noise(channels, frames, seed=frames))
    return [data[start : start + size] for start in range(0, len(data), size)]


CASES = {
    "passthrough": (lambda: Peer(load("passthrough"), 16000, 2), pieces(9000, 2), 0),
    "resampled": (lambda: Peer(load("passthrough"), 16000, 1, 44100), pieces(9001), 1),
    "length rounds a half": (lambda: Peer(load("passthrough"), 44100, 1, 22050), pieces(20001), 1),
    "segments": (lambda: Peer(Segments(), 8000), pieces(100_000), 0),
    "gives codes": (lambda: Peer(Encode(), 8000, 2), pieces(30_001, 2), 0),
    "takes codes": (lambda: Peer(Decode(), 8000), pieces(600, 3, size=101), 0),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("case", CASES)
def test_lost_connections_change_nothing(case, seed):
    make_peer, audio, steps = CASES[case]
    script = [*audio, Flush(), Flush(), *audio, End()]
    expected, _, expected_counts = converse(make_peer, script, 0, seed)
    output, _, counts = converse(make_peer, script, 0.01 if case == "segments" else 0.15, seed)
    assert expected.any()
    assert counts == expected_counts
    assert np.abs(output - expected).max() <= steps


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["filter", "passthrough,filter"])
def test_updates_are_replayed_at_their_samples(name, seed):
    audio = pieces(12000, size=1234)
    changes = [{"gain_db": -6}, *audio[:5], {"gain_db": 999}, *audio[5:9], {"lowpass_hz": 2000}, {"filter.gain_db": 3}]
    script = [*changes, *audio[9:], {"gain_db": -20}, Flush(), *audio, End()]
    expected, expected_answers, _ = converse(lambda: Peer(load(name), 16000), script, 0, seed)
    output, answers, _ = converse(lambda: Peer(load(name), 16000), script, 0.15, seed)
    assert answers == expected_answers
    assert np.abs(output - expected).max() <= 1


def talk(seed):
    """Two channels of short words and pauses, the last of them cut off, in messages of any size."""
    dice = np.random.default_rng(seed)
    edges = dice.integers(100, 2500, (2, 20, 2)).cumsum(axis=None).reshape(2, 20, 2)
    data = to_s16(np.stack([bursts(36000, *(own - own[0, 0] + 500)) for own in edges]))
    cuts = [0, *sorted(dice.integers(0, len(data), 40)), len(data)]
    return [data[start:end] for start, end in pairwise(cuts)]


def by_channel(messages):
    return [[each for each in messages if getattr(each, "channel", channel) == channel] for channel in (0, 1)]


@pytest.mark.parametrize("seed", range(10, 22))
def test_a_replay_neither_repeats_nor_drops_an_event(seed):
    script = [*talk(seed), Flush(), *talk(seed + 100), End()]
    make_peer = partial(Peer, Loudness(), 8000, 2, events="speech", speech_silence_ms=100)
    expected = by_channel(converse(make_peer, script, 0, seed)[2])
    assert len(expected[0]) > 12
    assert by_channel(converse(make_peer, script, 0.04, seed)[2]) == expected


@pytest.mark.parametrize("seed", range(12))
def test_events_alternate_and_go_forward_although_each_server_judges_differently(seed):
    dice = random.Random(seed)

    def make_peer():
        options = {"speech_silence_ms": dice.choice([0, 100, 900]), "speech_threshold": dice.choice([0.1, 0.9, 0.99])}
        return Peer(Loudness(), 8000, 2, events="speech", **options)

    for *events, done in by_channel(converse(make_peer, [*talk(seed), End()], 0.04, seed)[2]):
        assert [event.type for event in events] == ["speech_started", "speech_ended"] * (len(events) // 2)
        positions = [0, *(event.at_sample for event in events), done.samples_in]
        assert positions == sorted(positions)


@pytest.mark.parametrize(("rate", "output_rate"), [(8012, 44101), (11025, 8001)])
def test_a_replay_between_unrelated_rates_is_short_and_in_step(rate, output_rate):
    make_peer = partial(Peer, load("filter"), rate, 1, output_rate)
    ready = make_peer().ready
    assert ready.align_samples <= rate
    assert ready.align_samples * output_rate == ready.align_output_samples * rate
    script = [*pieces(5 * rate + 1, size=rate // 3), End()]
    (expected, _, expected_counts), (output, _, counts) = (converse(make_peer, script, p, 1) for p in (0, 0.005))
    assert counts == expected_counts
    assert np.abs(output - expected).max() <= 1


@pytest.mark.parametrize("name", ["denoise", "denoise,level"])
@pytest.mark.parametrize(("rate", "output_rate"), [(8012, 44101), (191999, 8000), (22050, 48000), (11025, 8000)])
def test_little_more_than_the_warm_up_is_ever_replayed(name, rate, output_rate):
    plan = load(name).stream(rate, output_sample_rate=output_rate).plan
    assert plan.align_samples * (1 + plan.align_output_samples % 2) < 5 * rate


def test_an_endless_stream_keeps_only_its_warm_up():
    ready = Peer(load("denoise"), 16000).ready
    ledger = Ledger(ready)
    for _ in range(600):
        ledger.add_audio(bytes(32000))
        ledger.add_update({"attenuation_limit_db": 3}, lambda answer: None)
        while isinstance(message := ledger.next_message(), bytes):
            ledger.take_audio(message)
        ledger.take_answer(Updated(params={}, at_sample=0))
    ledger.rewind(ready)
    replay = list(iter(ledger.next_message, None))
    assert 0 <= sum(len(m) for m in replay if isinstance(m, bytes)) // 2 - ready.warmup_samples < ready.align_samples
    assert sum(isinstance(message, str) for message in replay) < 10


def test_audio_in_flight_is_bounded():
    ledger = Ledger(Peer(load("passthrough"), 16000).ready)
    ledger.add_audio(bytes(32000 * 60))
    assert 32000 < sum(map(len, iter(ledger.next_message, None))) < 32000 * 5


def test_a_replica_with_another_pipeline_is_refused():
    with pytest.raises(ServerError, match="different pipeline"):
        Ledger(Peer(load("passthrough"), 8000).ready).rewind(Peer(Encode(), 8000).ready)
