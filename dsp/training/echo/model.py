"""The learnt parts of `echo` in PyTorch. `hopline_dsp.speech.echo` has their NumPy twins, and all the rest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hopline_dsp.speech.denoise.features import LOW_BINS
from hopline_dsp.speech.echo import clues, delay
from hopline_dsp.speech.echo.hearing import BANDS
from hopline_dsp.speech.echo.suppressor import CONTEXTS

SKETCHING, HIDDEN = 32, 96
LOCAL, SUMMARY, REFINED = 12, 2, 12  # channels of the layers that the low bins share


class EchoModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.microphone, self.reference = (
            nn.Sequential(nn.Linear(2 * LOW_BINS + 1, SKETCHING), nn.ReLU(), nn.Linear(SKETCHING, delay.TRAITS + 1))
            for _ in range(2)
        )
        self.local, self.summary = nn.Linear(clues.PLANES, LOCAL), nn.Linear(LOCAL, SUMMARY, bias=False)
        self.encode = nn.Linear(SUMMARY * LOW_BINS + clues.OVERALL, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, batch_first=True)
        self.decode = nn.Linear(HIDDEN, CONTEXTS * LOW_BINS + BANDS - LOW_BINS + 1)
        self.refine, self.head = nn.Linear(LOCAL + CONTEXTS, REFINED), nn.Linear(REFINED, 1, bias=False)
        with torch.no_grad():
            for sketcher in (self.microphone, self.reference):
                sketcher[2].bias[-1] = 0.3  # pitch counts from the start

    def delay_chances(self, outlines: Tensor, pitches: Tensor, playing: Tensor) -> Tensor:
        """`delay.follow`, for whole calls [microphone and reference, rows, frames, ...]. The last is of no echo."""
        outputs = torch.stack([self.microphone(outlines[0]), self.reference(outlines[1])])
        near, far = torch.cat([pitches * outputs[..., -1:], outputs[..., :-1]], dim=-1)
        rows, frames, _ = near.shape
        # In blocks, since the product of every frame with every other would be mostly waste.
        far = functional.pad(far * playing, (0, 0, delay.LAGS - 1, 0)).unfold(1, 100 + delay.LAGS - 1, 100)
        products = near.view(rows, -1, 100, delay.SKETCH) @ far
        diagonals = functional.pad(products.flatten(2), (0, 100)).unflatten(2, (100, -1))[..., : delay.LAGS].flip(-1)
        odds = functional.pad(diagonals.reshape(rows, frames, -1), (0, 1))
        odds = odds.clamp(-delay.MOST_EVIDENCE, delay.MOST_EVIDENCE).exp()

        chances = prior = torch.tensor([*[delay.PRIOR] * delay.LAGS, 0.5])
        history = []
        for frame_odds, change in zip(odds.unbind(1), (playing * delay.CHANGE).unbind(1), strict=True):
            chances = chances.lerp(prior, change) * frame_odds
            history.append(chances := chances / chances.sum(dim=1, keepdim=True))
        return torch.stack(history, dim=1)

    def suppress(self, planes: Tensor, overall: Tensor) -> tuple[Tensor, Tensor]:
        """From planes [rows, frames, PLANES, LOW_BINS] to the gains, and the log odds of an echo alone."""
        rows, frames, *_ = planes.shape
        local = _per_bin(planes.transpose(1, 2), self.local).relu()
        encoded = self.encode(torch.cat([*_per_bin(local, self.summary).unbind(1), overall], dim=-1)).relu()
        context, high, echo = self.decode(encoded + self.lstm(encoded)[0]).tensor_split([CONTEXTS * LOW_BINS, -1], -1)
        context = context.reshape(rows, frames, CONTEXTS, LOW_BINS).transpose(1, 2)
        low = (
            context[:, 0] + _per_bin(_per_bin(torch.cat([local, context], dim=1), self.refine).relu(), self.head)[:, 0]
        )
        return torch.cat([low, high], dim=-1).sigmoid() * torch.sigmoid(-echo), echo[..., 0]


def _per_bin(planes: Tensor, layer: nn.Linear) -> Tensor:
    """A layer over the channels of [rows, channels, frames, LOW_BINS]."""
    mixed = (layer.weight.expand(len(planes), -1, -1) @ planes.flatten(2)).unflatten(2, planes.shape[2:])
    return mixed if layer.bias is None else mixed + layer.bias[:, None, None]
