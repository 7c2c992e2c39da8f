"""`denoise`, or the pipeline named, outside the laboratory: damage, rooms, odd sounds and long waits.

Needs HOPLINE_TEST_DATA.
"""

import os
import sys
from pathlib import Path

import numpy as np
import soxr
from scipy import signal
from threadpoolctl import threadpool_limits

from hopline_dsp import load
from hopline_dsp.audio_files import read_audio
from tests.support.sounds import VOWELS, vowel
from tests.support.speech import level_db
from tests.support.trials import at_level, share_db
from training.scoring import Pair, measure, read_pairs, score

DATA = Path(os.environ["HOPLINE_TEST_DATA"])
pipeline = load(sys.argv[1] if sys.argv[1:] else "denoise")
denoise = pipeline.process


def report(label, pairs):
    print(f"{label:34}{score(lambda audio, rate: audio, pairs)}   →   {score(denoise, pairs)}", flush=True)


def clipped(pair):
    peak = abs(pair.noisy).max() / 4
    return pair._replace(noisy=pair.noisy.clip(-peak, peak))


def in_room(pair, response):
    clean = signal.fftconvolve(pair.clean, response)[: len(pair.clean)]
    clean *= pair.clean.std() / clean.std()
    return Pair(clean, clean + pair.noisy - pair.clean, pair.rate)


def after(lead_in, pairs):
    """The scores, and the level of the first word against the clean one's, when `lead_in(pair)` comes first."""
    scores, first_words = [], []
    for pair in pairs:
        output = denoise(np.concatenate([lead_in(pair), pair.noisy]), pair.rate)[-len(pair.noisy) :]
        onset = np.argmax(abs(pair.clean) > abs(pair.clean).max() / 5)
        word = slice(onset, onset + pair.rate // 4)
        scores.append(measure(pair.clean, output, pair.rate).pesq)
        first_words.append(share_db(pair.clean[word], output[word]))
    return f"PESQ {np.mean(scores):.2f}, first word {np.mean(first_words):+.1f} dB (worst {min(first_words):+.1f})"


def full_band(pairs):
    report("48 kHz", pairs)
    report("the same at 16 kHz", [Pair(*(soxr.resample(x, 48000, 16000) for x in pair[:2]), 16000) for pair in pairs])
    report("the same at 44.1 kHz", [Pair(*(soxr.resample(x, 48000, 44100) for x in pair[:2]), 44100) for pair in pairs])
    top = signal.butter(10, 8500, "high", fs=48000, output="sos")
    clean, noisy, output = (
        signal.sosfiltfilt(top, np.concatenate(parts))
        for parts in zip(*((pair.clean, pair.noisy, denoise(pair.noisy, 48000)) for pair in pairs), strict=True)
    )
    pauses = signal.oaconvolve(clean**2, np.ones(960) / 960, "same") < np.mean(clean**2) / 100
    kept, removed = share_db(clean, output), level_db(output[pauses]) - level_db(noisy[pauses])
    print(f"{'above 8.5 kHz':34}speech {kept:+.1f} dB, noise in its pauses {removed:+.1f} dB")
    whines = [0.02 * np.sin(np.pi / 2 * np.arange(len(pair.clean))) for pair in pairs]
    left = [share_db(whine, denoise(pair.clean + whine, 48000)) for pair, whine in zip(pairs, whines, strict=True)]
    print(f"{'a 12 kHz whine under speech':34}{np.mean(left):+.1f} dB")


def under_speech(sound, pairs):
    """The change in `sound`, mixed 10 dB under the talker, over the frames in which they speak."""
    changes = []
    for index, (clean, _, rate) in enumerate(pairs):
        added = np.resize(np.roll(sound, index * rate), len(clean))
        added *= clean.std() / added.std() / 10**0.5
        speaking = signal.oaconvolve(clean**2, np.ones(320) / 320, "same") > np.mean(clean**2) / 10
        changes.append(share_db(added[speaking], denoise(clean + added, rate)[speaking]))
    return np.mean(changes)


def high_voices(speech):
    for pitch in (330, 440, 550, 700):
        notes = [vowel(pitch, name, vibrato=depth) for name in VOWELS for depth in (0, 0.02)]
        kept = [share_db(note, denoise(np.concatenate([speech, note]), 16000)[len(speech) :]) for note in notes]
        print(f"{f'a vowel held at {pitch} Hz':34}{np.mean(kept):+.1f} dB (worst {min(kept):+.1f})")


def half_an_hour(pairs):
    clean, noisy = (np.concatenate(side)[: 60 * 16000] for side in list(zip(*pairs, strict=True))[:2])
    stream = pipeline.stream(16000)
    output = np.concatenate([*(stream.push(noisy) for _ in range(31)), stream.end()]).reshape(31, 6, -1)
    for label, minute in (("first minute", output[0]), ("after 30 minutes", output[-1])):
        pesq = np.mean([measure(*parts, 16000).pesq for parts in zip(clean.reshape(6, -1), minute, strict=True)])
        print(f"{label:34}PESQ {pesq:.2f}")


def main():
    threadpool_limits(1)
    voicebank, dns = read_pairs(DATA / "eval/voicebank"), read_pairs(DATA / "eval/dns")
    pairs = voicebank[::6] + dns[::6]
    print(f"{len(pairs)} pairs: PESQ / STOI / SI-SDR before and after")
    for dbfs in (-45, -25, -5):
        report(f"{dbfs} dBFS", [at_level(pair, dbfs) for pair in pairs])
    report("clipped at a quarter of the peak", [clipped(pair) for pair in pairs])
    report("a DC offset of 0.1", [pair._replace(noisy=pair.noisy + np.float32(0.1)) for pair in pairs])
    rooms = [read_audio(path)[0][0] for path in sorted((DATA / "corpus/rooms").glob("*.flac"))]
    report("in rooms", [in_room(pair, room) for pair, room in zip(pairs, rooms, strict=False)])
    full_band(read_pairs(DATA / "eval/voicebank-48k"))
    high_voices(dns[0].noisy[:48000])
    for name in ("esc-keyboard-typing", "esc-mouse-click"):
        sound, rate = read_audio(DATA / f"corpus/noise/{name}.opus")
        print(f"{f'{name} under speech':34}{under_speech(soxr.resample(sound[0], rate, 16000), pairs):+.1f} dB")
    minute = 60 * 16000
    print(f"{'at the start of a stream':34}{after(lambda pair: pair.noisy[:0], pairs)}")
    print(f"{'after a minute of silence':34}{after(lambda pair: np.zeros(minute, np.float32), pairs)}")
    print(f"{'after a minute of noise':34}{after(lambda pair: np.resize(pair.noisy - pair.clean, minute), pairs)}")
    half_an_hour(dns)


if __name__ == "__main__":
    main()
