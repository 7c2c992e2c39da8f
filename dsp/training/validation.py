"""Scores on speakers and noises that training never hears, through the same range of bandwidths."""

import numpy as np
import torch
from pesq import PesqError, pesq
from pystoi import stoi

from hopline_dsp.arrays import Floats
from hopline_dsp.denoise import features
from hopline_dsp.pipelines.denoise import DenoiseParams
from training.batches import HOP, analyse
from training.corpus import RATE, Corpus
from training.loss import synthesise
from training.model import Denoiser
from training.scenes import SceneMaker

_DRY = 10 ** (-DenoiseParams().attenuation_limit_db / 20)


@torch.no_grad()
def denoise(model: Denoiser, audio: Floats, rate: int = RATE) -> Floats:
    """Run the PyTorch model on 16 kHz audio, padded as the `denoise` pipeline pads it."""
    spectrum = analyse(np.pad(audio, (HOP, HOP + -len(audio) % HOP), "reflect"), rate)[None]
    planes, previous = features.extract(spectrum[:, None], features.start(1, channels=1))
    output, _ = model(*map(torch.from_numpy, (planes, spectrum, previous[:, 0])), model.start(1))
    return synthesise(output)[0, : len(audio)].numpy()


def validate(model: Denoiser, corpus: Corpus, scenes: int) -> dict[str, float]:
    maker = SceneMaker(corpus, 5 * RATE, np.random.default_rng(0))
    noisy_scores, clean_scores = [], []
    for index in range(scenes):
        noisy, speech, rate = maker.make()
        if speech.std() < 0.6:  # mostly pause
            continue
        output = denoise(model, noisy, rate) * (1 - _DRY) + noisy * _DRY
        snr = 10 * np.log10(np.sum(speech**2) / np.sum((output - speech) ** 2))
        noisy_scores.append((_pesq(speech, output), stoi(speech, output, RATE), snr))
        if index % 4 == 0:
            clean_scores.append(_pesq(speech, denoise(model, speech, rate)))
    scores = [*np.nanmean(noisy_scores, axis=0), np.nanmean(clean_scores)]
    return dict(zip(("pesq", "stoi", "snr", "clean_pesq"), (round(float(x), 3) for x in scores), strict=True))


def _pesq(speech: Floats, output: Floats) -> float:
    score = pesq(RATE, speech, output, "wb", on_error=PesqError.RETURN_VALUES)
    return float(score) if score > 0 else np.nan
