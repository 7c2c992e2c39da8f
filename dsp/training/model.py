"""The denoising network in PyTorch. `hopline_dsp.denoise.network` is its NumPy twin."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hopline_dsp.arrays import Floats
from hopline_dsp.denoise.features import BANDS, BANDS_TO_BINS, LOW_BINS, PLANES

HIDDEN = 128
LAYERS = 2
# Channels of the layers that the low bins share.
LOCAL, SUMMARY, CONTEXT, REFINED = 12, 2, 3, 16
TAPS = 3  # the same bin a frame ago, the bin below and the bin above

Memory = tuple[Tensor, ...]


class Denoiser(nn.Module):
    """A recurrent trunk that hears the whole spectrum, between small layers that every low bin shares."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Linear(3 * PLANES, LOCAL)
        self.summary = nn.Linear(LOCAL, SUMMARY, bias=False)
        self.encode = nn.Linear(2 * BANDS + SUMMARY * LOW_BINS, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, LAYERS, batch_first=True)
        self.gain = nn.Linear(HIDDEN, BANDS)
        self.context = nn.Linear(HIDDEN, CONTEXT * LOW_BINS)
        self.refine_local = nn.Linear(LOCAL, REFINED)
        self.refine_context = nn.Linear(CONTEXT + 1, REFINED, bias=False)
        self.head = nn.Linear(REFINED, 1 + 2 * TAPS, bias=False)
        with torch.no_grad():
            self.head.weight[1:] *= 0.1  # start close to a plain gain
        self.bands_to_bins = torch.from_numpy(BANDS_TO_BINS)

    def start(self, rows: int) -> Memory:
        return torch.zeros(LAYERS, rows, HIDDEN), torch.zeros(LAYERS, rows, HIDDEN)

    def forward(self, planes: Tensor, spectrum: Tensor, previous: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Denoise `spectrum` [rows, frames, BINS], given what `features.extract` made of it."""
        padded = functional.pad(planes[..., :LOW_BINS], (1, 1))
        local = _per_bin(self.local, torch.cat([padded[..., shift : shift + LOW_BINS] for shift in range(3)])).relu_()

        encoded = torch.relu(self.encode(torch.cat([*planes[:2], *_per_bin(self.summary, local)], dim=-1)))
        trunk, memory = self.lstm(encoded, memory)
        trunk = trunk + encoded
        low_logit, high_logit = self.gain(trunk).split(LOW_BINS, dim=-1)

        context = torch.stack([low_logit, *self.context(trunk).split(LOW_BINS, dim=-1)])
        refined = _per_bin(self.refine_local, local).add_(_per_bin(self.refine_context, context)).relu_()
        correction, *taps = _per_bin(self.head, refined)

        low = spectrum[..., :LOW_BINS]
        neighbours = [previous, functional.pad(low[..., :-1], (1, 0)), spectrum[..., 1 : LOW_BINS + 1]]
        for real, imaginary, neighbour in zip(taps[::2], taps[1::2], neighbours, strict=True):
            low = low + torch.complex(real, imaginary) * neighbour
        gain = torch.cat([torch.sigmoid(low_logit + correction), torch.sigmoid(high_logit) @ self.bands_to_bins], -1)
        return torch.cat([low, spectrum[..., LOW_BINS:]], dim=-1) * gain, memory


def _per_bin(layer: nn.Linear, planes: Tensor) -> Tensor:
    """Apply `layer` to the first axis of [channels, rows, frames, LOW_BINS]."""
    mixed: Tensor = _Mix.apply(layer.weight, planes)
    return mixed if layer.bias is None else mixed.add_(layer.bias[:, None, None, None])


class _Mix(torch.autograd.Function):
    """The product of a tiny matrix and a very wide one. In tiles that stay in cache, it takes half of torch's time."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, planes: Tensor) -> Tensor:
        ctx.save_for_backward(weight, planes)
        return _tiled_product(weight, planes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        weight, planes = ctx.saved_tensors
        gradient = gradient.contiguous()
        for_weight = torch.from_numpy((_tiles(gradient) @ _tiles(planes).swapaxes(1, 2)).sum(axis=0))
        return for_weight, _tiled_product(weight.T.contiguous(), gradient) if ctx.needs_input_grad[1] else None


def _tiled_product(weight: Tensor, planes: Tensor) -> Tensor:
    product = torch.empty(len(weight), *planes.shape[1:])
    np.matmul(weight.detach().numpy(), _tiles(planes), out=_tiles(product))
    return product


def _tiles(planes: Tensor) -> Floats:
    width = np.gcd(planes[0].numel(), 512)
    return planes.detach().numpy().reshape(len(planes), -1, width).swapaxes(0, 1)
