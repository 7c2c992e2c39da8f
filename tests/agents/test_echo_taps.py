"""The taps that give `echo` its reference. tests/telephony has Pipecat's in a whole bot."""

import numpy as np
import pytest
from livekit.agents import AgentSession
from livekit.agents.voice import io

from hopline_client.filters.played import Played
from hopline_client.livekit import HoplineProcessor
from hopline_client.pipecat import HoplineEchoTap, HoplineFilter
from hopline_dsp.errors import ParameterError
from tests.agents.test_livekit import frames, run
from tests.support.speech import clean_speech, from_s16, level_db, to_s16


class Loudspeaker(io.AudioOutput):
    def __init__(self):
        super().__init__(label="test", capabilities=io.AudioOutputCapabilities(pause=True), sample_rate=48000)
        self.told = []

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        self.told.append("frame")

    def flush(self):
        super().flush()
        self.told.append("flush")

    def clear_buffer(self):
        self.told.append("clear")


@pytest.mark.parametrize(("clears", "fall_db"), [(False, (30, 200)), (True, (-1, 1))])
async def test_livekits_output_passes_on_and_its_echo_is_removed_unless_it_was_never_played(clears, fall_db):
    processor, session, loudspeaker = HoplineProcessor("echo"), AgentSession(), Loudspeaker()
    session.output.audio = loudspeaker
    session.output.audio = processor.tap(session.output.audio)
    run(processor, np.zeros(240), 24000, [240])
    for frame in frames(clean_speech(48000), 48000, [4800] * 50):
        await session.output.audio.capture_frame(frame)
    session.output.audio.flush()
    if clears:
        session.output.audio.clear_buffer()
    echo = 0.3 * np.pad(clean_speech(24000), (6000, 0))[:120000]
    heard = run(processor, echo, 24000, [1200] * 100)
    assert loudspeaker.told == ["frame"] * 50 + ["flush"] + ["clear"] * clears
    assert fall_db[0] < level_db(echo[48000:]) - level_db(heard[:, 48000:]) < fall_db[1]


def test_a_tap_on_a_pipeline_without_echo_is_refused():
    for make in (lambda: HoplineProcessor().tap(Loudspeaker()), lambda: HoplineEchoTap(HoplineFilter())):
        with pytest.raises(ParameterError, match="put echo first"):
            make()


def test_playing_goes_on_while_the_caller_is_muted_but_not_while_it_is_paused():
    now, ramp = [100.0], from_s16(to_s16(np.arange(80000) / 80000))
    played = Played(lambda: now[0])
    played.add(to_s16(ramp), 8000, 1)
    assert played.take(160, 8000)[0] == 0
    now[0] += 2
    assert played.take(160, 8000)[0] == ramp[16000]
    played.set_paused(True)
    now[0] += 3
    assert not played.take(160, 8000).any()
    played.set_paused(False)
    assert played.take(160, 8000)[0] == ramp[16160]
