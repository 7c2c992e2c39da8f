"""What serving GTCRN through Hopline costs beside a bare onnxruntime loop. The limit is 1.15 times.

HOPLINE_TEST_DATA names the folder that holds models/gtcrn.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

from tests.support.models import load_published
from tests.support.speech import noisy_speech

RATE, SIZE, HOP, CHUNK = 16000, 512, 256, 320
SECONDS, LIMIT = 32, 1.15


class BareLoop:
    """The streaming loop that GTCRN is published with: window, FFT, graph, inverse FFT, overlap-add."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.window = np.sqrt(np.hanning(SIZE + 1)[:-1]).astype(np.float32)
        self.feed = {tensor.name: np.zeros(tensor.shape, np.float32) for tensor in self.session.get_inputs()}
        self.pending, self.tail = np.zeros(HOP, np.float32), np.zeros(HOP, np.float32)

    def push(self, chunk):
        pending, feed, hops = np.concatenate([self.pending, chunk]), self.feed, []
        while len(pending) >= SIZE:
            feed["mix"] = np.fft.rfft(pending[:SIZE] * self.window).view(np.float32).reshape(1, -1, 1, 2)
            spectrum, feed["conv_cache"], feed["tra_cache"], feed["inter_cache"] = self.session.run(None, feed)
            frame = np.fft.irfft(spectrum.ravel().view(np.complex64)) * self.window
            hops.append(self.tail + frame[:HOP])
            pending, self.tail = pending[HOP:], frame[HOP:]
        self.pending = pending
        return np.concatenate(hops)


def cpu_seconds(stream, chunks):
    started = time.process_time()
    for chunk in chunks:
        stream.push(chunk)
    return time.process_time() - started


def main():
    with tempfile.TemporaryDirectory() as folder:
        ours = load_published("gtcrn", Path(os.environ["HOPLINE_TEST_DATA"]), Path(folder)).stream(RATE)
        bare = BareLoop(Path(folder, "gtcrn_simple.onnx"))
    x = noisy_speech()[RATE : 3 * RATE]
    np.testing.assert_allclose(ours.push(x), bare.push(x)[HOP:], atol=1e-4)

    print(f"CPU ms for a second of audio; medians of alternating turns over {SECONDS} s")
    print(f"{'fed as':<14}{'bare loop':>10}{'Hopline':>10}{'ratio':>8}   limit {LIMIT}")
    # Short turns, so that both meet the same machine. Eight chunks are a whole number of hops.
    for name, chunks in (("20 ms chunks", np.split(x[: 8 * CHUNK], 8)), ("a file", [x])):
        seconds = sum(map(len, chunks)) / RATE
        turns = range(round(SECONDS / seconds))
        costs = np.array([[cpu_seconds(stream, chunks) for stream in (bare, ours)] for _ in turns])
        bare_ms, our_ms = np.median(costs, axis=0) * 1000 / seconds
        ratio = np.median(costs[:, 1] / costs[:, 0])
        print(f"{name:<14}{bare_ms:>10.1f}{our_ms:>10.1f}{ratio:>8.2f}   {'met' if ratio <= LIMIT else 'MISSED'}")


if __name__ == "__main__":
    main()
