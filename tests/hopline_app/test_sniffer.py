"""Audio in the wrong encoding is noticed, and audio in the right one is left alone."""

import numpy as np
import pytest

from hopline_app.core.sniffer import Sniffer
from hopline_app.core.wire import WireFormat
from hopline_dsp import pcm
from tests.support.media import wav_bytes
from tests.support.sockets import pieces
from tests.support.speech import NOISY_PATH, clean_speech, noise, noisy_speech, to_s16


def verdict(data, encoding="s16le", channels=1, size=640):
    sniffer = Sniffer(WireFormat(pcm.Encoding(encoding), channels))
    for piece in pieces(data, size):
        warning = sniffer.hear(piece)
        if sniffer.is_done:
            break
    else:
        warning = sniffer.conclude()
    return warning and warning.message


def encoded(audio, encoding):
    return pcm.encode(np.asarray(audio, np.float32), pcm.Encoding(encoding)).tobytes()


MISLABELLED = {
    "a WAV file": (lambda: wav_bytes(noisy_speech(), 16000), "s16le", "(WAV)"),
    "a WAV file as G.711": (lambda: wav_bytes(noisy_speech(), 8000, "ULAW"), "mulaw", "(WAV)"),
    "a FLAC file": (NOISY_PATH.read_bytes, "s16le", "(FLAC)"),
    "floats": (lambda: encoded(noisy_speech(), "f32le"), "s16le", "encoding=f32le"),
    "floats of white noise": (lambda: encoded(noise(4000), "f32le"), "s16le", "encoding=f32le"),
    "floats after silence": (lambda: bytes(64000) + encoded(clean_speech(), "f32le"), "s16le", "encoding=f32le"),
    "10 ms of floats": (lambda: encoded(noise(160), "f32le"), "s16le", "encoding=f32le"),
    "big-endian": (lambda: np.frombuffer(to_s16(noisy_speech()), "<i2").byteswap().tobytes(), "s16le", "big-endian"),
    "16 bits as G.711": (lambda: to_s16(noisy_speech()), "mulaw", "encoding=s16le"),
    "G.711 as 16 bits": (lambda: encoded(noisy_speech(8000), "mulaw"), "s16le", "encoding=mulaw"),
    "A-law as 16 bits": (lambda: encoded(noisy_speech(8000), "alaw"), "s16le", "encoding=alaw"),
}


@pytest.mark.parametrize("size", [7, 640, 1 << 20])
@pytest.mark.parametrize("case", MISLABELLED)
def test_the_likely_cause_is_named(case, size):
    make, encoding, words = MISLABELLED[case]
    assert words in verdict(make(), encoding, size=size)


@pytest.mark.parametrize("encoding", pcm.Encoding)
def test_audio_that_is_what_it_claims_draws_no_warning(encoding):
    time = np.arange(4000) / 16000
    tones = [np.sin(2 * np.pi * hz * time) for hz in (50, 440, 1000, 3000, 4000, 7000)]
    speech = [audio[start:][:4000] for audio in (clean_speech(), noisy_speech()) for start in range(0, 48000, 1500)]
    for signal in [*tones, *map(np.sign, tones), *speech, noise(4000), np.ones(4000), np.zeros(4000), np.zeros(0)]:
        for gain in (0.001, 0.03, 0.4, 1, 8):
            for channels in (1, 2):
                assert verdict(encoded(signal * gain, encoding), encoding, channels) is None
