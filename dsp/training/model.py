"""The denoising network in PyTorch. `hopline_dsp.denoise.network` is its NumPy twin."""

import os

import torch
from torch import Tensor, nn
from torch.nn import functional

from hopline_dsp.denoise.features import BANDS, BANDS_TO_BINS, LOW_BINS, PLANES

Memory = tuple[Tensor, Tensor]
HIDDEN = int(os.environ.get("HIDDEN", 128))
LOCAL = int(os.environ.get("LOCAL", 12))
TAPS = int(os.environ.get("TAPS", 3))
SUMMARY = 2
CONTEXT = 3
REFINED = int(os.environ.get("REFINED", 16))


class Denoiser(nn.Module):
    """A recurrent trunk that hears the whole spectrum, between small layers that every low bin shares."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Linear(3 * PLANES, max(LOCAL, 1))
        self.summary = nn.Linear(max(LOCAL, 1), SUMMARY, bias=False)
        self.encode = nn.Linear(2 * BANDS + SUMMARY * LOW_BINS * bool(LOCAL), HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, num_layers=2, batch_first=True)
        self.gain = nn.Linear(HIDDEN, BANDS)
        self.context = nn.Linear(HIDDEN, CONTEXT * LOW_BINS)
        self.refine_local = nn.Linear(max(LOCAL, 1), REFINED)
        self.refine_context = nn.Linear(CONTEXT + 1, REFINED, bias=False)
        self.head = nn.Linear(REFINED, 1 + 2 * TAPS, bias=False)
        with torch.no_grad():
            self.head.weight[1:] *= 0.1
        self.bands_to_bins = torch.from_numpy(BANDS_TO_BINS)

    def start(self, rows: int) -> Memory:
        return torch.zeros(2, rows, HIDDEN), torch.zeros(2, rows, HIDDEN)

    def forward(self, planes: Tensor, spectrum: Tensor, previous: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Denoise `spectrum` [rows, frames, BINS], given what `features.extract` made of it."""
        heard = list(planes[:2])
        if LOCAL:
            padded = functional.pad(planes[..., :LOW_BINS], (1, 1))
            neighbours = torch.cat([padded[..., shift : shift + LOW_BINS] for shift in range(3)])
            local = _per_bin(self.local, neighbours).relu_()
            heard += _per_bin(self.summary, local).unbind()
        encoded = torch.relu(self.encode(torch.cat(heard, dim=-1)))
        trunk, memory = self.lstm(encoded, memory)
        trunk = trunk + encoded
        low_logit, high_logit = self.gain(trunk).split(LOW_BINS, dim=-1)

        low = spectrum[..., :LOW_BINS]
        if LOCAL:
            context = torch.stack([low_logit, *self.context(trunk).split(LOW_BINS, dim=-1)])
            refined = _per_bin(self.refine_local, local, plus=_per_bin(self.refine_context, context)).relu_()
            correction, *taps = _per_bin(self.head, refined).unbind()
            low_logit = low_logit + correction
            below = functional.pad(low[..., :-1], (1, 0))
            for index, neighbour in enumerate([previous, below, spectrum[..., 1 : LOW_BINS + 1]][:TAPS]):
                low = low + torch.complex(*taps[2 * index : 2 * index + 2]) * neighbour
        gain = torch.cat([torch.sigmoid(low_logit), torch.sigmoid(high_logit) @ self.bands_to_bins], dim=-1)
        return torch.cat([low, spectrum[..., LOW_BINS:]], dim=-1) * gain, memory


def _per_bin(layer: nn.Linear, planes: Tensor, plus: Tensor | None = None) -> Tensor:
    """Apply `layer` to the first axis."""
    return _PerBin.apply(planes, layer.weight, layer.bias, plus)


class _PerBin(torch.autograd.Function):
    """A product with a tiny matrix and a very wide one, at which NumPy's BLAS is several times faster."""

    @staticmethod
    def forward(ctx, planes, weight, bias, plus):
        ctx.save_for_backward(planes, weight)
        y = _tiled(weight, planes)
        if bias is not None:
            y += bias[:, None, None, None]
        if plus is not None:
            y += plus
        return y

    @staticmethod
    def backward(ctx, grad):
        planes, weight = ctx.saved_tensors
        grad = grad.contiguous()
        needs = ctx.needs_input_grad
        return (
            _tiled(weight.T.contiguous(), grad) if needs[0] else None,
            torch.from_numpy((_tiles(grad) @ _tiles(planes).swapaxes(1, 2)).sum(0)),
            grad.flatten(1).sum(1) if needs[2] else None,
            grad if needs[3] else None,
        )


def _tiles(x):
    return x.detach().numpy().reshape(len(x), -1, 64 * (8 if x[0].numel() % 512 == 0 else 1)).swapaxes(0, 1)


def _tiled(weight, x):
    y = torch.empty(len(weight), *x.shape[1:])
    import numpy as np
    np.matmul(weight.detach().numpy(), _tiles(x), out=_tiles(y))
    return y
