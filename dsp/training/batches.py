"""Scenes served a few seconds at a time, so that the network's state is carried further than its gradients."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft

from hopline_dsp.arrays import Floats, Spectrum
from hopline_dsp.denoise import features
from hopline_dsp.stages import sine_window
from training.corpus import RATE, Corpus
from training.scenes import SceneMaker

HOP = RATE // 100
WINDOW = sine_window(2 * HOP)
FRAMES = 200
CHUNKS_PER_SCENE = 4
# The share of scenes that follow the last one with no reset, as on a long call.
RUN_ON = 0.25


@dataclass(frozen=True)
class Batch:
    planes: torch.Tensor  # [PLANES, rows, frames, BANDS]
    spectrum: torch.Tensor  # [rows, frames, BINS]
    previous: torch.Tensor  # [rows, frames, LOW_BINS]
    speech: torch.Tensor  # [rows, (frames - 1) * HOP]: the samples that two frames cover
    continues: torch.Tensor  # [rows]: 0 where a stream starts


def analyse(audio: Floats, rate: int = RATE) -> Spectrum:
    """The spectrum [frames, BINS] of 16 kHz audio, with only the bins that a stream at `rate` would have."""
    frames = np.lib.stride_tricks.sliding_window_view(audio, 2 * HOP)[::HOP]
    spectrum: Spectrum = fft.rfft(frames * WINDOW, norm="forward")
    spectrum[:, rate // 100 + 1 :] = 0
    return spectrum


class Batches:
    def __init__(self, corpus: Corpus, rows: int, rng: np.random.Generator) -> None:
        self.rng, self.rows = rng, rows
        self.maker = SceneMaker(corpus, CHUNKS_PER_SCENE * FRAMES * HOP, rng)
        self.state = features.start(rows, channels=1)
        # Rows are staggered, so every batch has streams of every age.
        self.chunks = [self._scene()[row % CHUNKS_PER_SCENE :] for row in range(rows)]

    def _scene(self) -> list[tuple[Spectrum, Floats]]:
        noisy, speech, rate = self.maker.make()
        spectrum = analyse(np.pad(noisy, (HOP, 0), "reflect"), rate)
        chunks = speech.reshape(CHUNKS_PER_SCENE, -1)[:, :-HOP]
        return list(zip(np.split(spectrum, CHUNKS_PER_SCENE), chunks, strict=True))

    def next(self) -> Batch:
        continues = np.ones(self.rows, np.float32)
        for row, chunks in enumerate(self.chunks):
            if not chunks:
                chunks += self._scene()
                continues[row] = self.rng.random() < RUN_ON
                # Scenes all have their talker at one level; a new one must be able to arrive louder or softer.
                shift = self.rng.normal(0, 2)
                self.state["sums"][row, : features.BANDS] += shift * self.state["sums"][row, -1]
                self.state["sums"][row, features.BANDS] *= np.exp(shift)
        self.state = {name: array.copy() for name, array in self.state.items()}
        for array in self.state.values():
            array[continues == 0] = 0
        spectrum, speech = (np.stack(part) for part in zip(*(chunks.pop(0) for chunks in self.chunks), strict=True))
        planes, previous = features.extract(spectrum[:, None], self.state)
        return Batch(
            torch.from_numpy(planes),
            torch.from_numpy(spectrum),
            torch.from_numpy(previous[:, 0]),
            torch.from_numpy(speech),
            torch.from_numpy(continues),
        )
