"""PESQ and STOI of the published models, which `hopline pull` must list as they are measured here.

A denoiser's PESQ must also be within 0.03 of its score in a streaming loop of its own. Mimi codes the clean VoiceBank
files. HOPLINE_TEST_DATA names the folder that holds models/ and eval/.
"""

import argparse
import os
import runpy
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from pesq import pesq
from pystoi import stoi

from hopline_dsp import load
from hopline_dsp.models.published import PUBLISHED
from tests.support.models import EXAMPLES, load_published, write_toml

DATA = Path(os.environ["HOPLINE_TEST_DATA"])
NAMES = ["gtcrn", "ulunas", "fastenhancer-b", "dtln", "mimi"]
DENOISING = {"VoiceBank": ("voicebank/noisy", {}), "DNS": ("dns/noisy", {})}
CODING = {f"{count} codebooks": ("voicebank/clean", {"codebooks": count}) for count in (8, 32)}
IN_ITS_OWN_LOOP = {
    "gtcrn": {"VoiceBank": 2.49, "DNS": 2.18},
    "ulunas": {"VoiceBank": 2.35},
    "fastenhancer-b": {"VoiceBank": 3.13, "DNS": 2.14},
    "dtln": {"VoiceBank": 2.44, "DNS": 2.29},
}


def load_model(name):
    if name == "dtln":
        os.environ["DTLN_MODELS"] = str(DATA / "models" / "dtln")
        return runpy.run_path(EXAMPLES / "dtln_plugin" / "hopline_dtln.py")["Dtln"]()
    with tempfile.TemporaryDirectory() as folder:
        if name == "mimi":
            return load(write_toml(Path(folder, "mimi.toml"), kind="mimi", model="kyutai/mimi", sample_rate=None))
        return load_published(name, DATA, Path(folder))


def score(pipeline, path, params):
    audio, rate = soundfile.read(path)
    clean, _ = soundfile.read(path.parents[1] / "clean" / path.name)
    result = pipeline.process(audio, rate, **params)
    return pesq(rate, clean, result, "wb"), stoi(clean, result, rate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    print(f"{'model':<16}{'test':<14}{'files':>6}{'PESQ':>7}{'STOI':>7}")
    for name in parser.parse_args().names:
        pipeline = load_model(name)
        for test, (folder, params) in (CODING if name == "mimi" else DENOISING).items():
            scores = [score(pipeline, path, params) for path in (DATA / "eval" / folder).iterdir()]
            means, notes = np.mean(scores, axis=0), ""
            if reference := IN_ITS_OWN_LOOP.get(name, {}).get(test):
                notes += f"   {'met' if abs(means[0] - reference) <= 0.03 else 'MISSED'} {reference}"
            if name in PUBLISHED and not np.allclose(means, PUBLISHED[name].scores[test], atol=0.01):
                notes += f"   LISTED AS {PUBLISHED[name].scores[test]}"
            print(f"{name:<16}{test:<14}{len(scores):>6}{means[0]:>7.3f}{means[1]:>7.3f}{notes}", flush=True)


if __name__ == "__main__":
    main()
