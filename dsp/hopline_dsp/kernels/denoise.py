"""The compiled twin of all the stages of `denoise` and `isolate`."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.kernels.paths import native
from hopline_dsp.kernels.spectral import CompiledSpectralStage, describe_layers, describe_lstm, describe_transform
from hopline_dsp.speech.denoise import features, recall, release, steady
from hopline_dsp.speech.denoise.network import Network
from hopline_dsp.speech.denoise.neural import NeuralSuppressor
from hopline_dsp.stages import Block, State
from hopline_dsp.stages.side_outputs import AGENT, ECHO, SIDE_INPUTS, take_side_input

# c/kernels.h lists what it reads from each.
_MODULES_WITH_CONSTANTS = {"features": features, "release": release, "steady": steady}

# Plans of every rate share one copy of the weights.
_packed: WeakKeyDictionary[Network, dict[str, dict[str, Any]]] = WeakKeyDictionary()


class CompiledDenoiser(CompiledSpectralStage):
    def __init__(self, network: Network, window: Floats, channels: int, path: str) -> None:
        super().__init__(len(window) // 2, channels, channels)
        by_path = _packed.setdefault(network, {})
        if path not in by_path:
            by_path[path] = _describe_network(network, lanes=native.paths()[path])
        description = by_path[path] | describe_transform(window) | {"channels": channels}
        self._denoiser, self.state_size = native.prepare_denoiser(path, description | _MODULES_WITH_CONSTANTS)
        self.side_outputs = network.side_outputs

    def start(self, rows: int, params: Any) -> State:
        return super().start(rows, params) | {SIDE_INPUTS: {}}

    def update(self, state: State, params: Any) -> None:
        dry, release_hops = 10 ** (-params.attenuation_limit_db / 20), release.limit(getattr(params, "release_s", 0))
        state["memory"][:, self.parameters_at :][:, :3] = dry, params.keep_key_tones, release_hops

    def run(self, x: Block, y: Block, told: Floats, state: State) -> None:
        echo, agent = take_side_input(state, ECHO, told.shape[2]), take_side_input(state, AGENT, told.shape[2])
        native.denoise(self._denoiser, x, state["memory"], y, told, state["waiting"], echo, agent)


def _describe_network(network: Network, lanes: int) -> dict[str, Any]:
    matrices = {name: getattr(network, name) for name in ("encode", "notice", "remind", "decode")}
    biases = {name: getattr(network, name) for name in ("encode_bias", "notice_bias", "decode_bias")}
    matrices["bins_to_bands"] = features.BINS_TO_BANDS
    matrices["bands_to_bins"] = NeuralSuppressor(network, features.BINS + 1, 1).bands_to_bins  # one bin for the top
    return {
        **describe_layers(matrices, biases, lanes),
        **describe_lstm("lower", network.lower, lanes),
        **describe_lstm("upper", network.upper, lanes),
        **{name: np.ascontiguousarray(getattr(network, name)) for name in ("local", "summary", "refine", "head")},
        **{"width": network.lower.width, "noticed": len(network.notice_bias), "rates": len(recall.RATES)},
        **{"recall_rates": recall.RATES, "bins_to_power": features.BINS_TO_POWER},
        "may_invert": int(network.may_invert),
    }
