"""The network in PyTorch. `hopline_dsp.speech.denoise.network` is its NumPy twin."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hopline_dsp.speech.denoise import recall
from hopline_dsp.speech.denoise.features import BANDS, BANDS_TO_BINS, LOW_BINS, PLANES, SILENCE, TRENDS, Features
from hopline_dsp.speech.denoise.weights import VERDICTS
from training.network.features import Extractor, Memory, fading_sums

HIDDEN = 160
TRAITS = 14  # of a voice, which the memory of the caller holds beside its level
# Channels of the layers that the low bins share.
LOCAL, SUMMARY, CONTEXT, REFINED = 16, 3, 3, 16
TAPS = 3  # the same bin a frame ago, the bin below and the bin above


class Output(NamedTuple):
    spectrum: Tensor  # [rows, frames, BINS]
    # Log odds, [rows, frames]:
    speech: Tensor
    key_tone: Tensor
    voice: Tensor
    near: Tensor
    noticed_speech: Tensor  # the lower layer's opinion, by which the memory of the caller learns
    # For `training.network.hints`, [rows, frames, HIDDEN]:
    lower: Tensor
    trunk: Tensor


class Denoiser(nn.Module):
    """A recurrent trunk that hears the whole spectrum, between small layers that every low bin shares."""

    def __init__(self) -> None:
        super().__init__()
        self.extract = Extractor()
        self.local = nn.Linear(3 * PLANES, LOCAL)
        self.summary = nn.Linear(LOCAL, SUMMARY, bias=False)
        self.encode = nn.Linear(2 * BANDS + SUMMARY * LOW_BINS + TRENDS, HIDDEN)
        self.lstm0, self.lstm1 = (nn.LSTM(HIDDEN, HIDDEN, batch_first=True) for _ in range(2))
        self.notice = nn.Linear(HIDDEN, 1 + TRAITS)
        self.remind = nn.Linear(len(recall.RATES) * (TRAITS + 2), HIDDEN, bias=False)
        self.gain = nn.Linear(HIDDEN, BANDS)
        self.context = nn.Linear(HIDDEN, CONTEXT * LOW_BINS)
        self.verdicts = nn.Linear(HIDDEN, len(VERDICTS))
        self.refine_local = nn.Linear(LOCAL, REFINED)
        self.refine_context = nn.Linear(CONTEXT + 1, REFINED, bias=False)
        self.head = nn.Linear(REFINED, 1 + 2 * TAPS, bias=False)
        self.register_buffer("bands_to_bins", torch.as_tensor(BANDS_TO_BINS), persistent=False)
        self.register_buffer("rates", torch.as_tensor(recall.RATES)[:, None], persistent=False)
        with torch.no_grad():
            self.head.weight[1:] *= 0.1  # start close to a plain gain
            self.verdicts.bias[1] = -4  # key tones are rare
            for lstm in (self.lstm0, self.lstm1):
                # A third of the cells start out holding what they have for up to a few seconds.
                admit, keep = lstm.bias_ih_l0.view(4, HIDDEN)[:2, : HIDDEN // 3]
                admit.copy_(-keep.uniform_(1, 6))

    def start(self, rows: int) -> Memory:
        cells = {name: torch.zeros(rows, HIDDEN) for name in ("hidden0", "cell0", "hidden1", "cell1")}
        return self.extract.start(rows) | cells | {"caller": torch.as_tensor(recall.start(rows, TRAITS))}

    def forward(self, spectrum: Tensor, memory: Memory) -> Output:
        """Clean `spectrum` [rows, frames, BINS], and put what the next chunk needs into `memory`."""
        heard = self.extract(spectrum, memory)
        padded = functional.pad(heard.planes[..., :LOW_BINS].transpose(0, 1), (1, 1))
        around = torch.cat([padded[..., shift : shift + LOW_BINS] for shift in range(3)], dim=1)
        local = _per_bin(around, self.local.weight, self.local.bias).relu()

        inputs = torch.cat([*heard.planes[:2], *_per_bin(local, self.summary.weight).unbind(1), heard.trends], dim=-1)
        encoded = self.encode(inputs).relu()
        lower = self._recur(0, encoded, memory)
        noticed = self.notice(lower)
        trunk = encoded + self._recur(1, lower + self.remind(self._compare(noticed, heard, memory)), memory)
        low_logit, high_logit = self.gain(trunk).split(LOW_BINS, dim=-1)

        context = torch.stack([low_logit, *self.context(trunk).split(LOW_BINS, dim=-1)], dim=1)
        refine = torch.cat([self.refine_local.weight, self.refine_context.weight], dim=1)
        refined = _per_bin(torch.cat([local, context], dim=1), refine, self.refine_local.bias).relu()
        correction, *taps = _per_bin(refined, self.head.weight).unbind(1)

        low = spectrum[..., :LOW_BINS]
        neighbours = [heard.previous, functional.pad(low[..., :-1], (1, 0)), spectrum[..., 1 : LOW_BINS + 1]]
        for real, imaginary, neighbour in zip(taps[::2], taps[1::2], neighbours, strict=True):
            low = low + torch.complex(real, imaginary) * neighbour
        low = _not_inverted(low, spectrum[..., :LOW_BINS])
        gain = torch.cat([torch.sigmoid(low_logit + correction), torch.sigmoid(high_logit) @ self.bands_to_bins], -1)
        cleaned = torch.cat([low, spectrum[..., LOW_BINS:]], dim=-1) * gain
        return Output(cleaned, *self.verdicts(trunk).unbind(dim=-1), noticed[..., 0], lower, trunk)

    def _recur(self, layer: int, x: Tensor, memory: Memory) -> Tensor:
        names = (f"hidden{layer}", f"cell{layer}")
        y, after = (self.lstm0, self.lstm1)[layer](x, tuple(memory[name][None] for name in names))
        memory |= {name: part[0] for name, part in zip(names, after, strict=True)}
        return y

    def _compare(self, noticed: Tensor, heard: Features, memory: Memory) -> Tensor:
        """`recall.compare`."""
        values = torch.cat([heard.level, noticed[..., 1:].tanh(), torch.ones_like(heard.level)], dim=-1)[:, :, None]
        shares = (noticed[..., :1].sigmoid().square() * heard.sounding)[:, :, None] * self.rates
        sums = fading_sums(shares * values, torch.log1p(-shares), memory["caller"])
        memory["caller"] = sums[:, -1]
        return (values * sums[..., -1:] - functional.pad(sums[..., :-1], (0, 1))).flatten(2)


def _not_inverted(filtered: Tensor, low: Tensor) -> Tensor:
    """Or the network learns to cancel the input that the attenuation limit mixes back in."""
    along = (filtered - low) * (low.conj() / (low.abs().square() + SILENCE))
    return filtered - (along.real + 1).clamp(max=0) * low


def _per_bin(planes: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A layer over the channels of [rows, channels, frames, LOW_BINS]."""
    # As a product for each row, the weight's gradient is many short sums rather than one that nothing can share out.
    mixed = (weight.expand(len(planes), -1, -1) @ planes.flatten(2)).unflatten(2, planes.shape[2:])
    return mixed if bias is None else mixed + bias[:, None, None]
