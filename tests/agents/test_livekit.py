"""The frame processor, with LiveKit's own frames and audio stream."""

import asyncio

import numpy as np
import pytest
from livekit import rtc

from hopline_client.livekit import HoplineProcessor
from hopline_dsp import load
from hopline_dsp.errors import ParameterError
from tests.support.speech import from_s16, level_db, noise, noisy_speech, to_s16


def frames(audio, rate, sizes):
    audio, start = np.atleast_2d(audio), 0
    for size in sizes:
        yield rtc.AudioFrame(to_s16(audio[:, start : start + size]), rate, len(audio), size, userdata={"at": start})
        start += size


def run(processor, audio, rate, sizes):
    output = b""
    for frame in frames(audio, rate, sizes):
        result = processor._process(frame)
        for name in ("sample_rate", "num_channels", "samples_per_channel", "userdata"):
            assert getattr(result, name) == getattr(frame, name)
        output += bytes(result.data)
    return from_s16(output).reshape(-1, len(np.atleast_2d(audio))).T


def test_frames_keep_their_size_at_a_fixed_delay_through_changes_of_format():
    processor, sizes = HoplineProcessor(), [1200, 1, 0, 77, 480, 2400] * 4
    for rate, channels in [(16000, 1), (24000, 1), (48000, 2), (22050, 2)]:
        audio = from_s16(to_s16(noise(channels, sum(sizes)))).reshape(-1, channels).T
        delay = 2 * (rate // 100)
        expected = np.pad(load("denoise").process(audio, rate), ((0, 0), (delay, 0)))[:, :-delay]
        np.testing.assert_allclose(run(processor, audio, rate, sizes), expected, atol=1e-4)


def test_updates_outlast_a_change_of_rate_and_wrong_ones_are_refused():
    processor = HoplineProcessor("filter")
    run(processor, noise(800), 8000, [800])
    processor.update(gain_db=-20)
    with pytest.raises(ParameterError):
        processor.update(gain_db=999)
    for rate in (8000, 16000):
        assert level_db(run(processor, noise(8000), rate, [800] * 10)[:, 4000:]) == pytest.approx(-40, abs=0.5)
    with pytest.raises(ParameterError):
        HoplineProcessor(nope=1)


def test_disabled_it_changes_nothing_and_later_plays_nothing_stale():
    processor = HoplineProcessor("passthrough")
    run(processor, noise(800), 16000, [800])
    processor.enabled = False
    (frame,) = frames(noise(800), 16000, [800])
    assert processor._process(frame) is frame
    processor.enabled = True
    assert not run(processor, np.zeros(800), 16000, [800]).any()


async def test_inside_a_real_audio_stream():
    source = rtc.AudioSource(48000, 1)
    track = rtc.LocalAudioTrack.create_audio_track("microphone", source)
    streams = [rtc.AudioStream(track, sample_rate=24000, noise_cancellation=p) for p in (None, HoplineProcessor())]

    async def listen(stream):
        heard = b""
        async for event in stream:
            if len(heard := heard + bytes(event.frame.data)) >= 2 * 24000:
                break
        return from_s16(heard)[:24000]

    async def speak():
        for frame in frames(noisy_speech(48000), 48000, [480] * 150):
            await source.capture_frame(frame)

    plain, denoised, _ = await asyncio.gather(*map(listen, streams), speak())
    for closable in (*streams, source):
        await closable.aclose()
    assert level_db(denoised[6000:10000]) < level_db(plain[6000:10000]) - 6  # before the speech
    assert level_db(denoised[14000:]) == pytest.approx(level_db(plain[14000:]), abs=3)
