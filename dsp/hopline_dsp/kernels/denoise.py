"""The compiled twin of all the stages of `denoise` and `isolate`."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.kernels.paths import native
from hopline_dsp.speech.denoise import features, recall, release, steady
from hopline_dsp.speech.denoise.network import SIDE_OUTPUTS, Network
from hopline_dsp.speech.denoise.neural import NeuralSuppressor
from hopline_dsp.stages import NOTHING, Block, ReflectPad, Stage, State, join
from hopline_dsp.stages.side_outputs import HANDED_OUT

_PANEL = 32
_CACHE_LINE = 64
_LARGEST_RADIX = 31  # a transform's cost grows with its prime factors, and past this a chirp is cheaper

# The start of a row's state. c/descriptions.h lays out the rest.
_DRY, _KEEP_KEY_TONES, _RELEASE, _HISTORY = range(4)

# c/kernels.h lists what it reads from each.
_MODULES_WITH_CONSTANTS = {"features": features, "release": release, "steady": steady}

# Plans of every rate share one copy of the weights.
_packed: WeakKeyDictionary[Network, dict[str, dict[str, Any]]] = WeakKeyDictionary()


class CompiledDenoiser(Stage):
    """Once a stream is under way, its state is one array that changes in place, which the engine need not pack."""

    def __init__(self, network: Network, window: Floats, channels: int, path: str) -> None:
        self.hop = hop = len(window) // 2
        self.period, self.channels, self._pad = (hop, hop), channels, ReflectPad(hop, hop, stride=hop)
        by_path = _packed.setdefault(network, {})
        if path not in by_path:
            by_path[path] = _describe_network(network, lanes=native.paths()[path])
        description = by_path[path] | _describe_transform(window) | {"channels": channels}
        self._denoiser, self._state_size = native.prepare_denoiser(path, description | _MODULES_WITH_CONSTANTS)
        self._side_outputs = network.side_outputs

    def start(self, rows: int, params: Any) -> State:
        state = {"memory": np.zeros((rows, self._state_size), np.float32), "waiting": 0, "padding": {}}
        self.update(state, params)
        return state

    def update(self, state: State, params: Any) -> None:
        state["memory"][:, _DRY] = 10 ** (-params.attenuation_limit_db / 20)
        state["memory"][:, _KEEP_KEY_TONES] = params.keep_key_tones
        state["memory"][:, _RELEASE] = release.limit(getattr(params, "release_s", 0))

    def step(self, x: Block, state: State) -> Block:
        if "padding" in state:
            x = self._pad.step(x, state["padding"])
            if state["padding"]["recent"].shape[2] == 2 * self.hop:
                del state["padding"]  # from here on, the kernel's history has all that the end needs
        return self._run(x, state) if x.size else NOTHING

    def end(self, state: State) -> Block:
        size, shape = self.channels * self.hop, (len(state["memory"]), self.channels, -1)
        history, overlap, _ = np.split(state["memory"][:, _HISTORY:], [2 * size, 3 * size], axis=1)
        padding = state.get("padding", {"recent": history.reshape(shape), "phase": state["waiting"] - self.hop})
        x = self._pad.end(padding)
        return join(self._run(x, state), overlap.reshape(shape)) if x.size else NOTHING

    def emitted(self, received: int) -> int:
        return max(received // self.hop - 1, 0) * self.hop

    def _run(self, x: Block, state: State) -> Block:
        """Take padded input. "waiting" counts the samples that the next frame already has."""
        rows, channels, samples = x.shape
        hop, waiting = self.hop, state["waiting"]
        frames, rest = divmod(waiting + samples - hop, hop)
        y = np.empty((rows, channels, frames * hop), np.float32)
        chances = np.empty((rows, len(SIDE_OUTPUTS), frames), np.float32)
        native.denoise(self._denoiser, np.ascontiguousarray(x, np.float32), state["memory"], y, chances, waiting)
        state["waiting"] = hop + rest
        if frames:
            state.setdefault(HANDED_OUT, []).extend(zip(self._side_outputs, chances.swapaxes(0, 1), strict=False))
        return y if waiting else y[:, :, hop:]  # a stream's first hop is its padding


def _describe_network(network: Network, lanes: int) -> dict[str, Any]:
    matrices = {name: getattr(network, name) for name in ("encode", "notice", "remind", "decode")}
    biases = {name: getattr(network, name) for name in ("encode_bias", "notice_bias", "decode_bias")}
    for name, lstm in (("lower", network.lower), ("upper", network.upper)):
        # Their gates are scaled for tanh. Doubled, they suit a sigmoid.
        matrices |= {f"{name}_input": 2 * lstm.input_weight.T, f"{name}_hidden": 2 * lstm.hidden_weight.T}
        biases[f"{name}_bias"] = 2 * lstm.bias
    matrices["bins_to_bands"] = features.BINS_TO_BANDS
    matrices["bands_to_bins"] = NeuralSuppressor(network, features.BINS + 1, 1).bands_to_bins  # one bin for the top
    return {
        **{name: _panels(matrix, lanes) for name, matrix in matrices.items()},
        **{name: np.pad(bias, (0, -len(bias) % _PANEL)) for name, bias in biases.items()},
        **{name: np.ascontiguousarray(getattr(network, name)) for name in ("local", "summary", "refine", "head")},
        **{"width": network.lower.width, "noticed": len(network.notice_bias), "rates": len(recall.RATES)},
        **{"recall_rates": recall.RATES, "bins_to_power": features.BINS_TO_POWER},
    }


def _panels(matrix: Floats, lanes: int) -> NDArray[Any]:
    """[inputs, outputs] as [panels, inputs, _PANEL], in bfloat16 if that changes no value."""
    padded = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % _PANEL)))
    panels: NDArray[Any] = padded.reshape(len(matrix), -1, _PANEL).swapaxes(0, 1)
    bits = np.ascontiguousarray(panels).view(np.uint32)
    if not (bits & 0xFFFF).any():
        panels = (bits >> 16).astype(np.uint16).reshape(-1, 2, lanes).swapaxes(1, 2).reshape(panels.shape)
    room = np.empty(panels.nbytes + _CACHE_LINE, np.uint8)
    aligned = np.ndarray(panels.shape, panels.dtype, room, offset=-room.ctypes.data % _CACHE_LINE)
    aligned[:] = panels
    return aligned


def _describe_transform(window: Floats) -> dict[str, Any]:
    hop = size = rest = len(window) // 2
    for factor in range(2, _LARGEST_RADIX + 1):
        while rest % factor == 0:
            rest //= factor
    tables = {"turns": -1j * np.exp(-1j * np.pi * np.arange(hop + 1) / hop)}
    if rest > 1:
        size = 1 << (2 * hop).bit_length()
        tables["chirp"] = chirp = np.exp(-1j * np.pi * np.arange(hop) ** 2 / hop)
        both_ways = np.concatenate([chirp, np.zeros(size - 2 * hop + 1), chirp[:0:-1]])
        tables["chirp_spectrum"] = np.fft.fft(both_ways.conj(), norm="forward")
    tables["roots"] = np.exp(-2j * np.pi * np.arange(size) / size)
    pairs = {name: np.stack([table.real, table.imag], axis=1, dtype=np.float32) for name, table in tables.items()}
    return pairs | {"hop": hop, "size": size, "window": window}
