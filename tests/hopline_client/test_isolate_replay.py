"""A new server learns from the replay who the caller is."""

import numpy as np
import pytest

from hopline_client import AsyncClient
from hopline_dsp import load
from tests.hopline_client.relay import relay_to
from tests.support.speech import from_s16, level_db, to_s16
from tests.support.trials import share_db
from training.talkers import PAUSES_S, TURNS_S, during, read_calls

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("lost_at_s", [9.5, 13])  # in a turn, and in the pause after it
async def test_a_replay_keeps_the_caller_and_has_the_other_voice_down(server, test_data, lost_at_s):
    clean, noisy, rate = read_calls(test_data / "eval/talkers")["other"][0]
    audio, cut = to_s16(noisy), int(2 * rate * lost_at_s)
    async with relay_to(server) as relay, AsyncClient(relay.url).stream(rate, pipeline="isolate") as stream:
        head = b""
        for start in range(0, cut, rate):
            await stream.send(audio[start : start + rate])
            while len(head) < start + rate - 2000:
                head += await stream.receive()
        relay.cut()
        output = from_s16(head + b"".join([piece async for piece in stream.process(audio[cut:])]))
        assert stream.reconnections == 1
    later = np.arange(len(clean)) >= lost_at_s * rate
    turns, pause = (during(spans, len(clean), rate) & later for spans in (TURNS_S, PAUSES_S))
    unbroken = load("isolate").process(noisy, rate)
    assert share_db(clean[turns], output[turns]) > share_db(clean[turns], unbroken[turns]) - 0.5
    assert level_db(output[pause]) < level_db(noisy[pause]) - 20
