"""CPU per stream, alone and batched, beside RNNoise: one core, 16 kHz, 20 ms at a time, no server."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from hopline_dsp import engine, load
from tests.support.speech import noisy_speech
from training.peers import RnNoise

ROUNDS = 7
PIECE = 320


def live(name, streams, audio):
    pipeline = load(name)
    params = pipeline.params_type()
    plan = pipeline.plan(params, 16000, 1)
    cursors = [engine.Cursor(plan, params) for _ in range(streams)]
    calls = np.stack([np.roll(audio, 997 * index) for index in range(streams)])[:, None]

    def run():
        for piece in np.split(calls, len(audio) // PIECE, axis=2):
            engine.step(cursors, piece)
        return streams * len(audio) / 16000

    return run


def whole(name, audio):
    return lambda: len(load(name).process(audio, 16000)) / 16000


def main():
    threadpool_limits(1)
    speech = noisy_speech()[:32000]
    with RnNoise() as peer:
        cases = {"RNNoise": lambda: len(peer.push(noisy_speech(48000)[:96000] * 32768)) / 48000}
        for name in ("denoise", "denoise-classic"):
            cases[f"{name}, alone"] = live(name, 1, speech)
            cases[f"{name}, batch of 64"] = live(name, 64, speech)
            cases[f"{name}, batch of 64, silence"] = live(name, 64, 0 * speech)
            cases[f"{name}, file"] = whole(name, np.tile(speech, 10))

        # In turns, so that a slow spell of the machine hits every case alike.
        costs = {label: [] for label in cases}
        for _ in range(ROUNDS):
            for label, run in cases.items():
                started = time.process_time()
                seconds = run()
                costs[label].append((time.process_time() - started) / seconds)

    print(f"{'':40}{'µs per 10 ms':>14}{'× real time':>14}{'× RNNoise':>12}")
    for label, cost in costs.items():
        ratio = np.median(np.divide(costs["RNNoise"], cost))
        print(f"{label:40}{np.median(cost) * 1e4:14.1f}{1 / np.median(cost):14.0f}{ratio:12.1f}")


if __name__ == "__main__":
    main()
