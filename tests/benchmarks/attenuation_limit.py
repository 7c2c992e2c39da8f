"""How the default attenuation limits are chosen: scores on speakers and noises that training set aside."""

import os
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

from hopline_dsp import load
from training.corpus import load_corpus
from training.recipes import RECIPES
from training.validation import Validation

LIMITS_DB = (12, 20, 30, 40, 100)
SCENES = 100


def main():
    threadpool_limits(1)
    corpus, cache = Path(os.environ["HOPLINE_TEST_DATA"], "corpus"), Path(sys.argv[1] if sys.argv[1:] else "runs/cache")
    _, set_aside = load_corpus(corpus / "speech", corpus / "noise", corpus / "rooms", cache)
    for name, recipe in RECIPES.items():
        validation = Validation(set_aside, recipe, SCENES)
        for limit in LIMITS_DB:
            print(f"{name:8}{limit:4} dB  {validation.measure(load(name), attenuation_limit_db=limit)}", flush=True)


if __name__ == "__main__":
    main()
