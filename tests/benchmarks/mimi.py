"""Mimi with 8 codebooks against transformers: the published weights, real speech, one thread.

`--serve` adds live encoders on a server that has one core, which is timed by the wall clock and so needs an idle
machine. HOPLINE_TEST_DATA names the folder that holds eval/.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
from threadpoolctl import threadpool_limits

import hopline_dsp
from tests.benchmarks import encodec
from tests.benchmarks.pinned import pinned_hopline
from tests.support.encodec import speech
from tests.support.mimi import real_speech

SECONDS, CODEBOOKS = 20, 8


def whole_file(function, *args, **options):
    with torch.inference_mode():
        function(*args, **options)
    return SECONDS


def compare(ours, rounds):
    theirs = transformers.MimiModel.from_pretrained("kyutai/mimi")
    audio = real_speech(Path(os.environ["HOPLINE_TEST_DATA"]), SECONDS)
    codes = ours.process(audio, encodec.RATE, direction="encode")
    their_audio, their_codes = torch.from_numpy(audio)[None], torch.from_numpy(codes.astype(int))[None]
    print(f"{'':44}{'× real time':>11}{'× the peer':>11}")
    cases = {
        "encode, transformers, a file": partial(whole_file, theirs.encode, their_audio, num_quantizers=CODEBOOKS),
        "encode, Hopline, a file": partial(whole_file, ours.process, audio, encodec.RATE, direction="encode"),
    }
    for count in (1, 4):
        streams = speech(25 * encodec.CHUNK, channels=count)
        cases[f"encode, Hopline, {count} in 80 ms chunks"] = partial(encodec.in_chunks, ours, streams, "encode")
    encodec.print_speeds(cases, rounds)
    cases = {
        "decode, transformers, a file": partial(whole_file, theirs.decode, their_codes),
        "decode, Hopline, a file": partial(whole_file, ours.process, codes, encodec.RATE, direction="decode"),
    }
    encodec.print_speeds(cases, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    transformers.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mimi.toml").write_text('kind = "mimi"\nmodel = "kyutai/mimi"\n')
        ours = hopline_dsp.load("mimi", folder)
        compare(ours, args.rounds)
        by_cpu_time = partial(encodec.turnarounds_in_cpu_time, ours, direction="encode")
        encodec.print_capacity("encoding, by CPU time", by_cpu_time)
        if args.serve:
            with pinned_hopline(pipelines=folder, shed_load=False) as server:
                query = {"bytes_back": 2 * CODEBOOKS, "pipeline": "mimi", "direction": "encode"}
                encodec.print_capacity("on a server", partial(encodec.turnarounds_on_a_server, server, **query))


if __name__ == "__main__":
    main()
