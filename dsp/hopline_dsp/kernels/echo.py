"""The compiled twin of all the stages of `echo`."""

from functools import lru_cache
from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.kernels.paths import native
from hopline_dsp.kernels.spectral import CompiledSpectralStage, describe_layers, describe_lstm, describe_transform
from hopline_dsp.speech.echo import canceller, clues, delay, hearing, linear
from hopline_dsp.speech.echo.canceller import EchoNetwork
from hopline_dsp.stages import Block, State

# c/kernels.h lists what it reads from each.
_MODULES_WITH_CONSTANTS = {"canceller": canceller, "clues": clues, "delay": delay, "hearing": hearing, "linear": linear}


class CompiledCanceller(CompiledSpectralStage):
    side_outputs = canceller.SIDE_OUTPUTS

    def __init__(self, network: EchoNetwork, window: Floats, path: str) -> None:
        super().__init__(len(window) // 2, inputs=2, outputs=1)
        description = _describe_network(network, native.paths()[path]) | describe_transform(window)
        self._canceller, self.state_size = native.prepare_canceller(path, description | _MODULES_WITH_CONSTANTS)
        self._past_size, self._spare_hops = native.past_size()

    def start(self, rows: int, params: Any) -> State:
        pasts = np.fromiter((np.zeros(self._past_size, np.float32) for _ in range(rows)), object)
        return super().start(rows, params) | {"pasts": pasts}

    def update(self, state: State, params: Any) -> None:
        state["memory"][:, self.parameters_at] = 10 ** (-params.echo_limit_db / 20)

    def run(self, x: Block, y: Block, told: Floats, state: State) -> None:
        if told.shape[2] > self._spare_hops:
            state["pasts"] = np.fromiter(map(np.copy, state["pasts"]), object)
        native.cancel(self._canceller, x, state["memory"], y, told, state["waiting"], tuple(state["pasts"]))


@lru_cache(maxsize=4)  # plans of every rate share one copy of the weights
def _describe_network(network: EchoNetwork, lanes: int) -> dict[str, Any]:
    suppressor = network.suppressor
    matrices = {"encode": suppressor.encode, "decode": suppressor.decode}
    biases = {"encode_bias": suppressor.encode_bias, "decode_bias": suppressor.decode_bias}
    for side, sketcher in (("microphone", network.microphone), ("reference", network.reference)):
        matrices |= {f"{side}_first": sketcher.first, f"{side}_second": sketcher.second}
        biases |= {f"{side}_first_bias": sketcher.first_bias, f"{side}_second_bias": sketcher.second_bias}
    return {
        **describe_layers(matrices, biases, lanes),
        **describe_lstm("lstm", suppressor.lstm, lanes),
        **{name: np.ascontiguousarray(getattr(suppressor, name)) for name in ("local", "summary", "refine", "head")},
        **{
            "width": suppressor.lstm.width,
            "shares": linear.SHARES,
            "high_edges": hearing.HIGH_EDGES.astype(np.float32),
        },
    }
