"""`hopline_dsp.speech.denoise.features` in PyTorch, for one channel and at most a few seconds at a time."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from hopline_dsp.speech.denoise import features
from hopline_dsp.speech.denoise.features import BANDS, LOG_SCALE, LOW_BINS, SILENCE, Features

Memory = dict[str, Tensor]
"""What is carried from one chunk to the next, with a row for each stream first. It starts as zeros."""


class Extractor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        for name in ("BINS_TO_BANDS", "BINS_TO_POWER", "HOP_ROTATION"):
            self.register_buffer(name.lower(), torch.as_tensor(getattr(features, name)), persistent=False)

    def start(self, rows: int) -> Memory:
        return {name: torch.as_tensor(array) for name, array in features.start(rows, channels=1).items()}

    def forward(self, spectrum: Tensor, memory: Memory) -> Features:
        """Describe `spectrum` [rows, frames, BINS]."""
        power = torch.view_as_real(spectrum).square().sum(dim=-1)
        frame_power = (power * self.bins_to_power).sum(dim=-1, keepdim=True)
        sounding = torch.where(frame_power > SILENCE, 1.0, 1e-8)
        floor = frame_power * float(features.DYNAMIC_RANGE) + SILENCE / 100
        frame_power = frame_power + floor

        log_power = (torch.cat([power[..., :LOW_BINS], power[..., LOW_BINS:] @ self.bins_to_bands], -1) + floor).log()
        means = _running_means([log_power, frame_power], sounding, features.MEMORY, memory, "sums")
        mean_root = _running_means([frame_power**0.25], sounding, features.LONG_MEMORY, memory, "long_sums")
        level, running_level, scale = frame_power.log(), means[..., BANDS:].log(), sounding * LOG_SCALE
        trends = (torch.cat([level, running_level], dim=-1) - 4 * mean_root.log()) * scale
        relative, contrast = (log_power - running_level + 3) * scale, (log_power - means[..., :BANDS]) * scale
        planes = [relative, contrast, torch.cat([memory["level"], relative[:, :-1]], dim=1)]

        low = spectrum[..., :LOW_BINS]
        previous = torch.cat([memory["low_bins"][:, 0], low[:, :-1]], dim=1) * self.hop_rotation
        for neighbour in (previous, spectrum[..., 1 : LOW_BINS + 1]):
            step = low * neighbour.conj()
            planes += [
                functional.pad(part / (step.abs() + floor), (0, BANDS - LOW_BINS)) for part in (step.real, step.imag)
            ]
        memory["level"], memory["low_bins"] = relative[:, -1:], low[:, None, -1:]
        return Features(torch.stack(planes), trends, level * LOG_SCALE, sounding, previous)


def fading_sums(values: Tensor, log_kept: Tensor, before: Tensor) -> Tensor:
    """Each of sums[t] = kept[t] * sums[t - 1] + values[t] along axis 1, without a loop."""
    faded = log_kept.cumsum(dim=1).exp()
    return faded * (before[:, None] + (values / faded).cumsum(dim=1))


def _running_means(values: list[Tensor], weight: Tensor, kept: float, memory: Memory, name: str) -> Tensor:
    weighted = torch.cat([*values, torch.ones_like(weight)], dim=-1) * weight
    sums = fading_sums(weighted, weight * math.log(kept), memory[name])
    memory[name] = sums[:, -1]
    return sums[..., :-1] / sums[..., -1:]
