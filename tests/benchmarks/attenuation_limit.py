"""How the default attenuation limit is chosen: scores on speakers and noises that training set aside."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from pesq import NoUtterancesError
from threadpoolctl import threadpool_limits

from hopline_dsp import load
from training.corpus import RATE, load_corpus
from training.scenes import SceneMaker
from training.scoring import Scores, measure

LIMITS_DB = (12, 16, 20, 24, 30, 100)
SCENES = 100


def main():
    threadpool_limits(1)
    corpus, cache = Path(os.environ["HOPLINE_TEST_DATA"], "corpus"), Path(sys.argv[1] if sys.argv[1:] else "runs/cache")
    _, set_aside = load_corpus(corpus / "speech", corpus / "noise", corpus / "rooms", cache)
    maker, scores = SceneMaker(set_aside, 5 * RATE, np.random.default_rng(1)), []
    while len(scores) < SCENES:
        noisy, speech, _ = maker.make()
        if speech.std() > 0.6:  # not mostly pause
            with suppress(NoUtterancesError):
                outputs = (load("denoise").process(noisy, RATE, attenuation_limit_db=limit) for limit in LIMITS_DB)
                scores.append([measure(speech, output, RATE) for output in outputs])
    for limit, mean in zip(LIMITS_DB, np.mean(scores, axis=0), strict=True):
        print(f"{limit:4} dB  {Scores(*mean)}")


if __name__ == "__main__":
    main()
