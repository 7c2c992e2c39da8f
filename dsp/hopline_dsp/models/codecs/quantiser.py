"""The residual vector quantiser: latent frames to codes, and back."""

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import InvalidAudioError, ModelError
from hopline_dsp.ops.convolution import project
from hopline_dsp.stages import Block, Stage, State


class Quantise(Stage):
    """Each of `codebooks` [codebooks, entries, width] in turn names its entry nearest to what the others left."""

    def __init__(self, codebooks: Floats) -> None:
        self.codebooks = codebooks
        self.half_norms = np.vecdot(codebooks, codebooks) / 2

    def step(self, x: Block, state: State) -> Block:
        if not np.isfinite(x).all():  # the search would turn it into ordinary codes
            raise ModelError("the encoder produced NaN or infinity")
        rows, width, frames = x.shape
        residual = x.swapaxes(1, 2).reshape(rows * frames, width)
        codes = np.empty((rows, len(self.codebooks), frames), np.float32)
        for index, (entries, half_norms) in enumerate(zip(self.codebooks, self.half_norms, strict=True)):
            closeness = project(residual, entries)
            closeness -= half_norms
            nearest = closeness.argmax(axis=1)
            codes[:, index] = nearest.reshape(rows, frames)
            residual = residual - entries[nearest]
        return codes


class Dequantise(Stage):
    """The sum of the entries that a frame's codes name."""

    def __init__(self, codebooks: Floats) -> None:
        self.codebooks = codebooks

    def step(self, x: Block, state: State) -> Block:
        codes = as_integers(x, self.codebooks.shape[1])
        latent: Floats = self.codebooks[0][codes[:, 0]]
        for index in range(1, len(self.codebooks)):
            latent += self.codebooks[index][codes[:, index]]
        return latent.swapaxes(1, 2)


def as_integers(x: Block, limit: int) -> Block:
    """The engine carries codes as floats. Raises `InvalidAudioError` unless each is a whole number below `limit`."""
    if (wrong := x[(x < 0) | (x >= limit) | (x != np.floor(x))]).size:
        raise InvalidAudioError(
            f"a code must be a whole number from 0 to {limit - 1}, got {wrong[0]:g}; "
            "check that the parameters and channels are those of the encoder"
        )
    return x.astype(np.intp)
