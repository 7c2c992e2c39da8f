"""The two denoisers: one frame of stages around a different suppressor."""

import numpy as np
from pydantic import Field

from hopline_dsp.denoise.classic import ClassicSuppressor
from hopline_dsp.denoise.network import NeuralSuppressor, bundled_network
from hopline_dsp.params import LIVE, Params
from hopline_dsp.pipeline import Pipeline
from hopline_dsp.plan import Design
from hopline_dsp.stages import Block, Chain, DftConv, DftConvTranspose, ReflectPad, Stage, State, Unpad, sine_window

_WARMUP_HOPS = 300


def _limit(default: float) -> float:
    description = "The most that noise is turned down. The input is mixed back in at this level; 0 leaves it untouched"
    title = "Attenuation limit (dB)"
    return Field(default, ge=0, le=100, title=title, description=description, json_schema_extra=LIVE)


class DenoiseParams(Params):
    attenuation_limit_db: float = _limit(20)
    link_channels: bool = Field(False, title="Link channels", description="One gain for all, to keep a stereo image")


class ClassicParams(DenoiseParams):
    attenuation_limit_db: float = _limit(24)


class Denoise(Pipeline):
    name = "denoise"
    description = "Removes noise from speech with a small neural network."
    params_type = DenoiseParams
    heavy = False

    def design(self, sample_rate: int, channels: int, params: DenoiseParams) -> Design:
        hop = sample_rate // 100
        window = sine_window(2 * hop)
        row_channels = channels if params.link_channels else 1
        stage = Chain(
            ReflectPad(hop, hop, stride=hop),
            DftConv(
                window * np.float32(1 / len(window)), hop
            ),  # scaled so that a sound has the same spectrum at every rate
            AttenuationLimit(self.suppressor(hop + 1, row_channels)),
            DftConvTranspose(window * len(window), hop),
            Unpad(hop),
        )
        return Design(stage, hop, row_channels, warmup=_WARMUP_HOPS * hop, update_lag=hop)

    def suppressor(self, bins: int, channels: int) -> Stage:
        return NeuralSuppressor(bundled_network(), bins, channels)


class DenoiseClassic(Denoise):
    name = "denoise-classic"
    description = "Removes steady noise from speech with a statistical suppressor."
    params_type = ClassicParams

    def suppressor(self, bins: int, channels: int) -> Stage:
        return ClassicSuppressor(bins)


class AttenuationLimit(Stage):
    """Mix the input back into a suppressor's output. The synthesis window cross-fades any change."""

    def __init__(self, suppressor: Stage) -> None:
        self.suppressor = suppressor

    def start(self, rows: int, params: DenoiseParams) -> State:
        state = {"suppressor": self.suppressor.start(rows, params), "dry": np.empty((rows, 1, 1, 1), np.float32)}
        self.update(state, params)
        return state

    def update(self, state: State, params: DenoiseParams) -> None:
        state["dry"][:] = 10 ** (-params.attenuation_limit_db / 20)

    def step(self, x: Block, state: State) -> Block:
        # As pairs of floats, which NumPy scales faster than complex numbers.
        wet = self.suppressor.step(x, state["suppressor"]).view(np.float32)
        wet *= 1 - state["dry"]
        wet += state["dry"] * x.view(np.float32)
        return wet.view(np.complex64)
