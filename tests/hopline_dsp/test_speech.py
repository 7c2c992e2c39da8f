"""Side outputs, and the speech events that are made of one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hopline_dsp import Params, SpeechEvent, load, load_all
from hopline_dsp.engine.chain import chain
from hopline_dsp.engine.cursor import Cursor, step
from hopline_dsp.engine.events import SpeechOptions
from hopline_dsp.engine.listener import Listener
from hopline_dsp.engine.pipeline import split_speech_options
from hopline_dsp.errors import ParameterError
from tests.support.speech import noise
from tests.support.toy_speech import Loudness, bursts

LOUDNESS = Loudness()


class LoudnessAt8k(Loudness):
    model_rate = 8000


def events_of(audio, pipeline=LOUDNESS, rate=16000, cuts=(), **options):
    stream = pipeline.stream(rate, channels=len(np.atleast_2d(audio)), events="speech", **options)
    events = []
    for piece in np.split(audio, cuts, axis=-1):
        stream.push(piece)
        events += stream.take_events()
    stream.end()
    return events + stream.take_events()


def spans(events, channel=0):
    own = [event for event in events if event.channel == channel]
    assert [event.type for event in own] == ["speech_started", "speech_ended"] * (len(own) // 2)
    return [(start.at_sample, end.at_sample) for start, end in zip(own[::2], own[1::2], strict=True)]


def test_events_mark_where_speech_began_and_ended():
    assert events_of(bursts(32000, (8160, 16000))) == [
        SpeechEvent("speech_started", 8160, 0),
        SpeechEvent("speech_ended", 16000, 0),
    ]


@pytest.mark.parametrize(("silence_ms", "expected"), [(100, [(1600, 4800), (6400, 9600)]), (110, [(1600, 9600)])])
def test_a_pause_ends_speech_once_it_is_long_enough(silence_ms, expected):
    assert spans(events_of(bursts(16000, (1600, 4800), (6400, 9600)), speech_silence_ms=silence_ms)) == expected


def test_the_threshold_decides_what_counts():
    faint = 0.3 * bursts(16000, (1600, 4800))
    assert spans(events_of(faint)) == []
    assert spans(events_of(faint, speech_threshold=0.2)) == [(1600, 4800)]


def test_a_click_is_not_speech():
    assert events_of(bursts(16000, (1600, 1760), (3200, 3360))) == []


def test_the_end_closes_speech_and_the_next_stream_counts_from_zero():
    stream = LOUDNESS.stream(16000, events="speech")
    for _ in range(2):
        stream.push(bursts(4799, (1600, 4799)))
        stream.end()
    assert spans(stream.take_events()) == [(1600, 4799)] * 2
    assert stream.take_events() == []


@settings(max_examples=30)
@given(st.lists(st.integers(0, 24000), max_size=12), st.lists(st.integers(0, 24000), max_size=8))
def test_events_alternate_and_do_not_depend_on_the_split(edges, cuts):
    edges = sorted(edges)
    audio = np.stack([bursts(23999, *zip(edges[first::2], edges[first + 1 :: 2], strict=False)) for first in (0, 1)])
    whole = events_of(audio)
    assert events_of(audio, cuts=sorted(cuts)) == whole
    for channel in (0, 1):
        assert spans(whole, channel) == spans(events_of(audio[channel]))


@pytest.mark.parametrize(
    "parts", [[LoudnessAt8k()], [load("filter"), LOUDNESS], [LOUDNESS, load("passthrough")], [LOUDNESS, LOUDNESS]]
)
def test_events_count_input_samples_through_resamplers_and_chains(parts):
    audio = bursts(44100, (4410, 22050))
    assert spans(events_of(audio, chain(parts), 44100, cuts=[5000], output_sample_rate=8000)) == [(4410, 22050)]


def test_the_last_part_that_estimates_speech_is_followed():
    parts = chain([LOUDNESS, load("filter"), LOUDNESS])
    assert events_of(bursts(16000, (0, 8000)), parts, cuts=range(160, 16000, 160), gain_db=-20) == []


def test_channels_keep_their_own_events_beside_a_part_that_links_them():
    audio = np.stack([bursts(16000, (1600, 4800)), bursts(16000, (8000, 9600))])
    events = events_of(audio, chain([LOUDNESS, load("denoise-classic")]), link_channels=True)
    assert [spans(events, channel) for channel in (0, 1)] == [[(1600, 4800)], [(8000, 9600)]]


@pytest.mark.parametrize("length", [0, 1, 160, 161, 1000])
def test_a_side_output_has_one_value_for_each_hop(length):
    stream, audio = LOUDNESS.stream(16000, side_outputs=["speech"]), noise(length)
    stream.push(audio)
    stream.end()
    expected = np.abs(np.pad(audio, (0, -length % 160))).reshape(1, -1, 160).mean(axis=2)
    assert_allclose(stream.take_side_output("speech"), expected, atol=1e-6)


def test_streams_that_listen_share_a_batch_with_those_that_do_not():
    plan = LOUDNESS.plan(Params(), 16000, 1)
    listeners = [Listener(plan, SpeechOptions()), None, Listener(plan, SpeechOptions())]
    cursors = [Cursor(plan, Params(), listener) for listener in listeners]
    step(cursors, np.stack([bursts(16000, (start, 8000)) for start in (160, 320, 480)])[:, None])
    assert [spans(listener.take_events()) for listener in listeners[::2]] == [[(160, 8000)], [(480, 8000)]]
    assert cursors[0].layout is cursors[1].layout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": "music"}, "events: should be 'speech'"),
        ({"speech_threshold": 0.5}, "need events=speech"),
        ({"events": "speech", "speech_threshold": 1}, "speech_threshold: should be less than 1"),
        ({"side_outputs": ["pitch"]}, "this pipeline has: speech"),
    ],
)
def test_a_wrong_request_names_its_fault(options, message):
    with pytest.raises(ParameterError, match=message):
        LOUDNESS.stream(16000, **options)


def test_a_pipeline_without_an_estimate_names_those_that_have_one():
    assert [name for name, each in load_all().items() if "speech" in each.side_outputs] == ["denoise", "isolate"]
    with pytest.raises(ParameterError, match=r"filter does not estimate speech.*denoise or isolate"):
        load("filter").stream(16000, events="speech")
    with pytest.raises(ParameterError, match="use mine, alone"):
        split_speech_options(load("filter"), {"events": "speech"}, {"mine": LOUDNESS, "filter": load("filter")})


def test_process_does_not_drop_events_in_silence():
    with pytest.raises(ParameterError, match="open a stream"):
        LOUDNESS.process(noise(160), 16000, events="speech")
