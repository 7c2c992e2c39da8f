"""CPU per stream, alone, batched and on a file, beside WebRTC's suppressor: one core, 20 ms at a time, no server.

HOPLINE_KERNELS chooses the path, as anywhere.
"""

import argparse
import time

import numpy as np
from threadpoolctl import threadpool_limits
from webrtc_noise_gain import AudioProcessor

from hopline_dsp import kernels, load, pcm
from hopline_dsp.engine.cursor import Cursor, step
from hopline_dsp.pipelines.denoise import Denoise
from tests.support.speech import noisy_speech, to_s16

SECONDS = 2
PIECES = 50 * SECONDS


def speech(rate=16000):
    return noisy_speech(rate)[: SECONDS * rate]


def webrtc():
    suppress = AudioProcessor(0, 2).Process10ms
    hops = [to_s16(hop) for hop in np.split(speech(), 2 * PIECES)]

    def run():
        for hop in hops:
            suppress(hop)
        return SECONDS

    return run


def stepped(pipeline, streams, audio, encoding=None):
    """As a server steps calls. With an `encoding`, from its bytes and back."""
    params = pipeline.params_type()
    plan = pipeline.plan(params, len(audio) // SECONDS, 1)
    cursors = [Cursor(plan, params) for _ in range(streams)]
    calls = np.stack([np.roll(audio, 997 * index) for index in range(streams)])[:, None]
    pieces = [pcm.encode(piece, encoding) if encoding else piece.copy() for piece in np.split(calls, PIECES, axis=2)]

    def run():
        for piece in pieces:
            if encoding:
                pcm.encode(step(cursors, pcm.decode(piece, encoding).reshape(piece.shape)), encoding)
            else:
                step(cursors, piece)
        return streams * SECONDS

    return run


def pushed(pipeline):
    stream, pieces = pipeline.stream(16000), np.split(speech(), PIECES)

    def run():
        for piece in pieces:
            stream.push(piece)
        return SECONDS

    return run


def whole(pipeline):
    audio = np.tile(speech(), 10)
    return lambda: len(pipeline.process(audio, 16000)) / 16000


def cases():
    pipelines = {name: load(name) for name in ("denoise", "isolate", "level", "denoise-classic")}
    for name, pipeline in (pipelines | {"denoise on NumPy": Denoise(kernels=kernels.NUMPY)}).items():
        yield f"{name}, alone", stepped(pipeline, 1, speech())
        yield f"{name}, batch of 64", stepped(pipeline, 64, speech())
        yield f"{name}, file", whole(pipeline)
    denoise = pipelines["denoise"]
    yield "denoise, alone by Stream.push", pushed(denoise)
    yield "denoise, batch of 8", stepped(denoise, 8, speech())
    yield "denoise, batch of 64, silence", stepped(denoise, 64, 0 * speech())
    yield "denoise, batch of 64, denormals", stepped(denoise, 64, np.float32(1e-39) * speech())
    yield "denoise, batch of 64, 8 kHz µ-law", stepped(denoise, 64, speech(8000), pcm.Encoding.mulaw)
    yield "denoise, batch of 64, 48 kHz", stepped(denoise, 64, speech(48000), pcm.Encoding.s16le)


def cost(run):
    started = time.process_time()
    seconds = run()
    return (time.process_time() - started) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    threadpool_limits(1)
    peer = webrtc()
    runs = {"WebRTC": webrtc(), **dict(cases())}

    # In turns, and each right after the peer, so that a slow spell of the machine hits both sides of a ratio.
    costs = np.array([[(cost(peer), cost(run)) for run in runs.values()] for _ in range(rounds)])
    print(f"kernels: {kernels.describe_path()}\n{'':36}{'µs per 10 ms':>14}{'× real time':>14}{'over WebRTC':>14}")
    for label, (peers, own) in zip(runs, costs.transpose(1, 2, 0), strict=True):
        print(f"{label:36}{np.median(own) * 1e4:14.1f}{1 / np.median(own):14.0f}{np.median(own / peers):14.2f}")


if __name__ == "__main__":
    main()
