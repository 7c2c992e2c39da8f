"""PESQ of the example models in Hopline, beside their scores in a streaming loop of their own. The limit is 0.03 apart.

HOPLINE_TEST_DATA names the folder that holds models/ and eval/.
"""

import os
import runpy
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from pesq import pesq

from tests.support.models import EXAMPLES, load_example

REFERENCE = {
    ("gtcrn", "voicebank"): 2.49,
    ("gtcrn", "dns"): 2.18,
    ("ulunas", "voicebank"): 2.35,
    ("dtln", "voicebank"): 2.44,
    ("dtln", "dns"): 2.29,
}


def score(pipeline, noisy_path):
    noisy, rate = soundfile.read(noisy_path)
    clean, _ = soundfile.read(noisy_path.parents[1] / "clean" / noisy_path.name)
    return pesq(rate, clean, pipeline.process(noisy, rate), "wb")


def main():
    data = Path(os.environ["HOPLINE_TEST_DATA"])
    os.environ["DTLN_MODELS"] = str(data / "models" / "dtln")
    with tempfile.TemporaryDirectory() as folder:
        pipelines = {name: load_example(name, data, Path(folder)) for name in ("gtcrn", "ulunas")}
    pipelines["dtln"] = runpy.run_path(EXAMPLES / "dtln_plugin" / "hopline_dtln.py")["Dtln"]()

    print(f"{'model':<8}{'set':<11}{'files':>6}{'reference':>11}{'Hopline':>9}")
    for (name, pairs), reference in REFERENCE.items():
        scores = [score(pipelines[name], path) for path in (data / "eval" / pairs / "noisy").iterdir()]
        verdict = "met" if abs(np.mean(scores) - reference) <= 0.03 else "MISSED"
        print(f"{name:<8}{pairs:<11}{len(scores):>6}{reference:>11.2f}{np.mean(scores):>9.3f}   {verdict}", flush=True)


if __name__ == "__main__":
    main()
