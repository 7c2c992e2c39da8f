"""Real servers that are killed, drained and frozen under a stream."""

import asyncio
import signal
import time

import numpy as np
import pytest
from pesq import pesq

from hopline_client import AccessError, AsyncClient, Client, ConnectionFailedError
from hopline_dsp import load
from tests.hopline_client.relay import http_response, relay_to
from tests.support.server import running_server
from tests.support.speech import clean_speech, from_s16, noise, noisy_speech, to_s16
from tests.support.toy_speech import bursts

AUDIO = to_s16(noise(16000 * 3))
HALF = len(AUDIO) // 2 + 1


def test_a_killed_and_restarted_server_loses_no_audio():
    clean, noisy = np.tile(clean_speech(), 2), np.tile(noisy_speech(), 2)
    speech, cut = to_s16(noisy), 2 * 16000 * 8  # in the middle of a word, and after the warm-up
    with running_server() as first:
        client = Client(first.url, retry_s=120)
        with client.stream(16000, pipeline="passthrough") as exact, client.stream(16000) as denoised:
            exact.send(AUDIO[:HALF])
            denoised.send(speech[:cut])
            head = b""
            while len(head) < cut - 2000:
                head += denoised.receive()
            first.process.kill()
            first.process.wait()
            exact.send(AUDIO[HALF:])
            with running_server(port=first.port):
                assert b"".join(exact.process([])) == AUDIO
                output = from_s16(head + b"".join(denoised.process(speech[cut:])))
            assert exact.reconnections == denoised.reconnections == 1
    unbroken = load("denoise").process(noisy, 16000)
    assert abs(pesq(16000, clean, output, "wb") - pesq(16000, clean, unbroken, "wb")) < 0.05
    seam = slice(len(head) // 2 - 160, len(head) // 2 + 160)
    assert np.abs(np.diff((output - unbroken)[seam])).max() < 0.1 * np.abs(np.diff(unbroken[seam])).max()


async def test_events_and_warnings_come_once_across_a_lost_connection(toy_server, caplog):
    audio = b"RIFF\0\0\0\0WAVE" + to_s16(bursts(24000, (1600, 4000), (8000, 16000), (20000, 24000)))[12:]
    async with (
        relay_to(toy_server) as relay,
        AsyncClient(relay.url).stream(8000, pipeline="loudness,filter", events="speech") as stream,
    ):
        events = stream.events()
        await stream.send(audio[:4000])
        heard = [await anext(events)]
        relay.cut()
        await stream.send(audio[4000:24000])
        heard += [await anext(events) for _ in range(2)]
        relay.cut()
        await stream.send(audio[24000:])
        await stream.end()
        heard += [event async for event in events]
    assert [event.at_sample for event in heard] == [1600, 4000, 8000, 16000, 20000, 24000]
    assert [event.type for event in heard] == ["speech_started", "speech_ended"] * 3
    assert stream.reconnections == 2
    assert [warning.code for warning in stream.warnings] == ["suspect_encoding"]
    assert caplog.messages.count(stream.warnings[0].message) == 1


def test_a_blocking_stream_has_events_too(toy_server):
    with Client(toy_server.url).stream(8000, pipeline="loudness", encoding="S16LE", events="speech") as stream:
        stream.send(to_s16(bursts(8000, (800, 1600))))
        stream.flush()
        assert [event.at_sample for event in stream.take_events()] == [800, 1600]
        stream.send(to_s16(bursts(8000, (2400, 8000))))
        stream.end()
        assert [event.at_sample for event in stream.events()] == [2400, 8000]


async def test_a_draining_server_is_used_until_another_answers(server):
    with running_server(drain_grace_s=120) as leaving:
        async with (
            relay_to(leaving) as relay,
            AsyncClient(relay.url, retry_s=0).stream(16000, pipeline="passthrough") as stream,
        ):
            leaving.process.terminate()
            while len(relay.arrivals) < 2:  # an attempt to move, which the draining server refuses
                await asyncio.sleep(0.02)
            await stream.send(AUDIO[:HALF])
            head = await stream.receive()
            relay.port = server.port
            assert await asyncio.to_thread(leaving.process.wait, 60) == 0
            assert head + b"".join([audio async for audio in stream.process(AUDIO[HALF:])]) == AUDIO
            assert stream.reconnections == 1


@pytest.mark.slow
async def test_a_frozen_server_is_left(server):
    with running_server() as frozen:
        async with (
            relay_to(frozen) as relay,
            AsyncClient(relay.url, timeout_s=2).stream(16000, pipeline="filter") as stream,
        ):
            await stream.update(gain_db=-20)
            await stream.flush()
            frozen.process.send_signal(signal.SIGSTOP)
            try:
                relay.port = server.port
                output = b"".join([audio async for audio in stream.process(AUDIO)])
            finally:
                frozen.process.kill()
    np.testing.assert_allclose(from_s16(output), 0.1 * from_s16(AUDIO), atol=1e-4)


@pytest.mark.slow
def test_a_hung_pipeline_is_noticed_although_its_server_answers_pings(toy_server):
    with Client(toy_server.url, timeout_s=2, retry_s=0).stream(8000, pipeline="trap") as stream:
        stream.send(to_s16(-np.ones(160)))
        with pytest.raises(ConnectionFailedError, match="did not answer"):
            stream.end()


async def test_retry_after_is_honoured(server):
    async with relay_to(server) as relay, AsyncClient(relay.url).stream(16000, pipeline="passthrough") as stream:
        relay.responses = [http_response(502), http_response(503, b"", "Retry-After: 1")]
        relay.cut()
        assert b"".join([audio async for audio in stream.process(AUDIO)]) == AUDIO
        assert relay.arrivals[3] - relay.arrivals[2] >= 1


async def test_a_refusal_that_cannot_be_cured_is_not_retried(server):
    async with relay_to(server) as relay, AsyncClient(relay.url).stream(16000) as stream:
        relay.responses = [http_response(401)]
        relay.cut()
        with pytest.raises(AccessError):
            await stream.end()
        assert len(relay.arrivals) == 2


@pytest.mark.slow
async def test_input_is_taken_during_an_outage_until_the_client_gives_up(server):
    async with relay_to(server) as relay, AsyncClient(relay.url, retry_s=3).stream(16000) as stream:
        relay.responses = [http_response(503)] * 100
        started = time.monotonic()
        relay.cut()
        for _ in range(7):  # more than is ever in flight
            await stream.send(bytes(32000))
        with pytest.raises(ConnectionFailedError, match="could not resume within 3 s"):
            await stream.end()
        assert time.monotonic() - started >= 3
        assert len(relay.arrivals) < 12
