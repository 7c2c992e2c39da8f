"""Speech events beside Silero VAD, on calls with another talker. Arguments such as speech_threshold=0.6 tune ours."""

import os
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from silero_vad import VADIterator, load_silero_vad
from threadpoolctl import threadpool_limits

from hopline_dsp import load
from tests.support.event_scores import hopline_events, score_events
from training.talkers import read_calls

SILERO_FRAME = 512
silero_model = cache(partial(load_silero_vad, onnx=True))


def silero_events(audio, rate, after=None):
    """Silero's own streaming detector, with its defaults."""
    delay = 0
    if after:
        audio, delay = load(after).process(audio, rate), rate // 100  # what a stream of it holds back
    detector, events = VADIterator(silero_model(), sampling_rate=rate), []
    for end in range(SILERO_FRAME, len(audio) + 1, SILERO_FRAME):
        found = detector(torch.from_numpy(audio[end - SILERO_FRAME : end].astype(np.float32))) or {}
        events += [(at_sample, end + delay) for at_sample in found.values()]
    return events


def main():
    threadpool_limits(1)
    options = dict(argument.split("=") for argument in sys.argv[1:])
    calls = read_calls(Path(os.environ["HOPLINE_TEST_DATA"], "eval/talkers"))
    detectors = {
        "`isolate`": partial(hopline_events, name="isolate", **options),
        "`denoise`": partial(hopline_events, name="denoise", **options),
        "Silero VAD": silero_events,
        "Silero VAD after `isolate`": partial(silero_events, after="isolate"),
    }
    print("| | Open in pauses | Speech found | Open and found, for a live client | Start known after |")
    print("| --- " * 5 + "|")
    for name, detect in detectors.items():
        s = score_events(detect, calls)
        live = f"{s.open_live:.1%}, {s.found_live:.1%}"
        print(f"| {name} | {s.open:.1%} | {s.found:.1%} | {live} | {s.start_ms:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
