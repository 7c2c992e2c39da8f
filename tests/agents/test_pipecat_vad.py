"""The voice detector that is fed by the filter, in a real Pipecat pipeline."""

import numpy as np
import pytest
from pipecat.audio.vad.vad_analyzer import VADState
from pipecat.frames.frames import (
    FilterEnableFrame,
    UserAudioRawFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.audio.vad_processor import VADProcessor
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.transports.base_transport import TransportParams

from hopline_client.pipecat import HoplineFilter, HoplineVADAnalyzer
from hopline_dsp.errors import ParameterError
from tests.agents.microphone import Microphone
from tests.hopline_client.relay import unused_url
from tests.support.server import as_plugins, running_server
from tests.support.sockets import pieces
from tests.support.speech import to_s16
from tests.support.toy_speech import Loudness, bursts

# Speech from 0.5 to 1.5 s, and from 2 s on a sound that is loud but, for this pipeline, no speech.
AUDIO = to_s16(bursts(48000, (8000, 24000)) + 0.3 * bursts(48000, (32000, 44000)))
PIECES = [AUDIO[start : start + 640] for start in range(0, len(AUDIO), 640)]
QUIETER = {"pipeline": "loudness,filter", "gain_db": -60, "max_wait_ms": 10_000}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    environment = as_plugins(tmp_path, Loudness)
    monkeypatch.syspath_prepend(tmp_path)
    return environment


@pytest.fixture(params=["in process", "server"])
def url(request, plugins):
    if request.param == "server":
        with running_server(env=plugins) as server:
            yield server.url
    else:
        yield None


@pytest.mark.parametrize("names", [["ann"], ["ann", "silent"]])
async def test_the_turn_is_found_and_not_the_loud_sound(url, names):
    audio_filter = HoplineFilter(url, **QUIETER)
    microphone = Microphone(TransportParams(audio_in_enabled=True, audio_in_filter=audio_filter))
    pipeline = Pipeline([microphone, VADProcessor(vad_analyzer=HoplineVADAnalyzer(audio_filter), audio_idle_timeout=0)])
    audio = [
        UserAudioRawFrame(piece if name == "ann" else bytes(640), 16000, 1, user_id=name)
        for piece in PIECES
        for name in names
    ]
    frames, _ = await run_test(pipeline, frames_to_send=[SleepFrame(), *audio], start_timeout=60)
    seconds, found = 0, []
    for frame in frames:
        if isinstance(frame, VADUserStartedSpeakingFrame | VADUserStoppedSpeakingFrame):
            found.append(seconds)
        seconds += 0.02 * (getattr(frame, "user_id", None) == "ann")
    wait = 0.2 / len(names)  # Pipecat's own, which counts every participant's audio
    assert found == pytest.approx([0.5 + wait, 1.5 + wait], abs=0.07)


async def speaking(audio_filter, pieces, keep=slice(None)):
    """The analyser's verdict after each piece, when it is handed them only after all have been filtered."""
    analyser = HoplineVADAnalyzer(audio_filter)
    analyser.set_sample_rate(16000)
    await audio_filter.start(16000)
    filtered = [await audio_filter.filter(piece) for piece in pieces]
    await audio_filter.stop()
    return np.array([await analyser.analyze_audio(piece) == VADState.SPEAKING for piece in filtered[keep]])


async def test_frames_that_wait_or_are_dropped_on_the_way_keep_their_own_estimate(plugins):
    verdicts = await speaking(HoplineFilter(**QUIETER), PIECES, keep=slice(50, None))
    assert verdicts[12:24].all()
    assert not verdicts[28:].any()


@pytest.mark.parametrize("trouble", ["no server", "disabled"])
async def test_without_an_estimate_the_agent_still_hears_what_is_loud(plugins, trouble):
    audio_filter = HoplineFilter(unused_url() if trouble == "no server" else None, **QUIETER)
    await audio_filter.process_frame(FilterEnableFrame(trouble != "disabled"))
    verdicts = await speaking(audio_filter, PIECES)
    assert verdicts[40:70].all()
    assert not verdicts[:25].any()
    assert not verdicts[90:100].any()


def test_a_pipeline_without_an_estimate_is_refused_at_once():
    with pytest.raises(ParameterError, match="filter does not estimate speech"):
        HoplineVADAnalyzer(HoplineFilter(pipeline="filter"))


@pytest.mark.parametrize("last_seen", [PIECES[:20], PIECES[:50]], ids=["in silence", "in speech"])
async def test_the_analyser_goes_by_loudness_once_the_transport_has_dropped_the_filter(plugins, last_seen):
    audio_filter = HoplineFilter(**QUIETER)
    analyser = HoplineVADAnalyzer(audio_filter)
    analyser.set_sample_rate(16000)
    await audio_filter.start(16000)
    for piece in last_seen:
        await analyser.analyze_audio(await audio_filter.filter(piece))
    verdicts = np.array([await analyser.analyze_audio(piece) == VADState.SPEAKING for piece in PIECES])
    assert verdicts[40:70].all()
    assert not verdicts[90:100].any()


async def test_frames_that_end_inside_a_sample_do_not_shift_the_verdicts(plugins):
    verdicts = await speaking(HoplineFilter(**QUIETER), pieces(AUDIO, 321))
    assert np.flatnonzero(np.diff(verdicts)) * 321 / 32000 == pytest.approx([0.7, 1.5], abs=0.07)
