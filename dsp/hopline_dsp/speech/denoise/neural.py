"""The neural suppressor: a gain for every band and, on the low bins, a short complex filter."""

from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats, Spectrum
from hopline_dsp.speech.denoise import features, release, steady
from hopline_dsp.speech.denoise.features import BINS, LOW_BINS, SILENCE
from hopline_dsp.speech.denoise.network import SIDE_OUTPUTS, Network
from hopline_dsp.stages import NOTHING, Block, Stage, State, hand_out, join
from hopline_dsp.stages.side_outputs import AGENT, ECHO, SIDE_INPUTS, SPEECH, VOICE, take_side_input

# Above 8 kHz, which the network never hears, the gain follows the mean of these bins': 5 to 7 kHz.
_BINS_THAT_GUIDE_THE_TOP = slice(100 - LOW_BINS, 140 - LOW_BINS)


class NeuralSuppressor(Stage):
    """Clean a spectrum [rows, channels, frames, bins], with one filter for the channels of a row."""

    def __init__(self, network: Network, bins: int, channels: int) -> None:
        self.network, self.channels, self.top_bins = network, channels, max(bins - BINS, 0)
        top = features.BANDS_TO_BINS[:, _BINS_THAT_GUIDE_THE_TOP].mean(axis=1, keepdims=True)
        spread = np.concatenate([features.BANDS_TO_BINS, top.repeat(self.top_bins, axis=1)], axis=1)
        self.bands_to_bins = np.ascontiguousarray(spread[:, : bins - LOW_BINS])

    def start(self, rows: int, params: Any) -> State:
        state: State = {"features": features.start(rows, self.channels), "network": self.network.start(rows)}
        if self.top_bins:
            state["top"] = steady.start(rows, self.top_bins)
        state |= {"release": release.start(rows), "keep_key_tones": np.empty((rows, 1), np.float32), SIDE_INPUTS: {}}
        self.update(state, params)
        return state

    def update(self, state: State, params: Any) -> None:
        state["keep_key_tones"][:] = params.keep_key_tones
        state["release"]["limit"][:] = release.limit(getattr(params, "release_s", 0))

    def step(self, x: Block, state: State) -> Block:
        y = NOTHING
        while x.size:
            frames = int(min(release.hops_left(state["release"]), x.shape[2]))
            y, x = join(y, self._clean(x[:, :, :frames], state)), x[:, :, frames:]
        return y

    def _clean(self, x: Block, state: State) -> Block:
        rows, _, frames, bins = x.shape
        low_band = x[..., :BINS]
        if bins < BINS:
            low_band = np.concatenate([x, np.zeros((*x.shape[:3], BINS - bins), x.dtype)], axis=3)
        heard = features.extract(low_band, state["features"])
        told = (take_side_input(state, name, frames) for name in (ECHO, AGENT))
        echo, agent = (np.zeros((rows, frames), np.float32) if each is None else each for each in told)
        estimate = self.network(heard, echo, state["network"])
        chances = dict(zip(SIDE_OUTPUTS, estimate.chances.reshape(-1, rows, frames), strict=True))
        for name in self.network.side_outputs:
            hand_out(state, name, chances[name])
        if (due := release.is_due(chances[SPEECH], chances[VOICE], agent, state["release"])).any():
            _forget(state, due)

        gain = np.concatenate([estimate.low_gains, estimate.high_gains @ self.bands_to_bins], axis=1)
        gain = gain.reshape(rows, frames, bins)
        if self.top_bins:
            gain[..., BINS:] *= steady.gains(np.square(np.abs(x[..., BINS:])).mean(axis=1), state["top"])
        y = _filtered(x, heard.previous, estimate.taps, self.network.may_invert)
        y *= gain[:, None]

        # A frame with a key's tone passes untouched: wholly from even odds, and not at all under about 1 in 8.
        untouched = (estimate.key_tone.reshape(rows, frames) / 2 + 1).clip(0, state["keep_key_tones"])
        if untouched.any():
            y += (x - y) * untouched[:, None, :, None]
        return y


def _forget(state: State, rows: Block) -> None:
    """All that those rows have learnt of the call."""
    heard, network = state["features"], state["network"]
    cells = (*network["lower"].values(), *network["upper"].values())
    for memory in (heard["sums"], heard["long_sums"], network["caller"], *cells):
        memory[rows] = 0


def _filtered(x: Spectrum, previous: Spectrum, tap_parts: Floats, may_invert: bool) -> Spectrum:
    """A copy of `x` with each low bin's three neighbours mixed in."""
    taps = np.empty((3, *tap_parts.shape[1:]), np.complex64)
    taps.real, taps.imag = tap_parts[::2], tap_parts[1::2]
    on_previous, on_below, on_above = taps.reshape(3, len(x), 1, -1, LOW_BINS)
    added = on_previous * previous
    added += on_above * x[..., 1 : LOW_BINS + 1]
    added[..., 1:] += on_below[..., 1:] * x[..., : LOW_BINS - 1]
    y, low = x.copy(), x[..., :LOW_BINS]
    if not may_invert:
        # A bin that was turned upside down would cancel the input that the attenuation limit mixes back in.
        along, power = ((each * low.conj()).real.mean(axis=1, keepdims=True) for each in (added, low))
        added -= np.minimum(along / (power + SILENCE) + 1, 0) * low
    y[..., :LOW_BINS] += added
    return y
