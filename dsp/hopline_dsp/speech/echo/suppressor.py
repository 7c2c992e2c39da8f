"""A small recurrent network that turns down what the linear filter has left. `training.echo.model` is its twin."""

from collections.abc import Mapping

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.speech.denoise.features import LOW_BINS
from hopline_dsp.speech.echo.clues import Clues
from hopline_dsp.stages import State
from hopline_dsp.stages.layers import sigmoid
from hopline_dsp.stages.lstm import Lstm

CONTEXTS = 2


class Suppressor:
    """A trunk that hears every band, between small layers that the low bins share."""

    def __init__(self, tensors: Mapping[str, Floats]) -> None:
        # The per-bin layers take their bias from a plane of ones.
        self.local, self.refine = (
            np.column_stack([tensors[f"{name}.weight"], tensors[f"{name}.bias"]]) for name in ("local", "refine")
        )
        self.summary, self.head = tensors["summary.weight"], tensors["head.weight"]
        self.encode, self.decode = (np.ascontiguousarray(tensors[f"{name}.weight"].T) for name in ("encode", "decode"))
        self.encode_bias, self.decode_bias = tensors["encode.bias"], tensors["decode.bias"]
        bias = tensors["lstm.bias_ih_l0"] + tensors["lstm.bias_hh_l0"]
        self.lstm = Lstm(tensors["lstm.weight_ih_l0"], tensors["lstm.weight_hh_l0"], bias)

    def __call__(self, clues: Clues, state: State) -> tuple[Floats, Floats]:
        """The gains [rows, BANDS], and the chance [rows] that there is echo and no caller."""
        rows = len(clues.overall)
        ones = np.ones((1, rows * LOW_BINS), np.float32)
        local = np.maximum(self.local @ np.concatenate([clues.planes.reshape(len(clues.planes), -1), ones]), 0)
        summary = (self.summary @ local).reshape(-1, rows, LOW_BINS)
        encoded = np.maximum(np.concatenate([*summary, clues.overall], axis=1) @ self.encode + self.encode_bias, 0)
        decoded = (encoded + self.lstm.step(encoded[:, :, None], state)[:, :, 0]) @ self.decode + self.decode_bias

        context, high, echo = np.split(decoded, [CONTEXTS * LOW_BINS, -1], axis=1)
        context = context.reshape(rows, CONTEXTS, LOW_BINS).swapaxes(0, 1).reshape(CONTEXTS, -1)
        low = context[0] + (self.head @ np.maximum(self.refine @ np.concatenate([local, context, ones]), 0))[0]
        return sigmoid(np.concatenate([low.reshape(rows, -1), high], axis=1)) * sigmoid(-echo), sigmoid(echo[:, 0])
