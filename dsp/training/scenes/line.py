"""What a handset and a network do to a call. Each step takes and gives [the mixture, what should be kept of it].

The network is not asked to undo any of this, so what should be kept suffers it too.
"""

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn import functional

from training import codecs
from training.corpus import RATE
from training.recipes import Recipe

_SIZE, _HOP, _PACKET = 512, RATE // 100, RATE // 50


def carried(pair: Tensor, recipe: Recipe, is_narrow: bool) -> Tensor:
    # A handset that does one of these often does the others, so a third of the time they share one draw.
    draws = torch.rand(1).expand(4) if _uniform(0, 1) < 1 / 3 else torch.rand(4)
    shares = (recipe.suppressor, recipe.gain_control, recipe.coded * is_narrow, recipe.lost_packets)
    for step, draw, share in zip((_suppressed, _gain_controlled, _coded, _with_losses), draws, shares, strict=True):
        if draw < share:
            pair = step(pair)
    return pair


def _suppressed(pair: Tensor) -> Tensor:
    """Spectral subtraction of whatever the quieter frames hold, which eats into faint voices and their echoes."""
    spectra = _spectra(pair)
    power = spectra[0].abs().square() + 1e-20
    noise = power[:, ::8].quantile(_uniform(0.1, 0.4), dim=1, keepdim=True) * _uniform(2, 8)
    span = int(_uniform(1, 5))
    smoothed = functional.avg_pool1d(functional.pad(power, (span - 1, 0)), span, 1)
    gains = (1 - noise / smoothed).clamp(min=0) ** _uniform(0.5, 1.5)
    return _audio(spectra * gains.clamp(min=10 ** (_uniform(-25, -8) / 20)), pair.shape[1])


def _gain_controlled(pair: Tensor) -> Tensor:
    """A gain that falls at once and soon rises again, so that a voice in a pause can get as loud as the caller."""
    level_db = 10 * (pair[0].view(-1, _HOP).var(dim=1) + 1e-14).log10()
    attack, release_db = _uniform(0.2, 1), 0.06 * 15 ** _uniform(0, 1)
    release = _uniform(0.01, 0.12) if _uniform(0, 1) < 0.4 else None  # some follow the level, and some ramp
    loud_db = float(level_db.quantile(0.93))
    floor_db = loud_db - _uniform(12, 36)
    envelope = [_uniform(floor_db, loud_db)]
    for db in level_db.clamp(min=floor_db).tolist():
        rise = db - envelope[-1]
        envelope.append(
            envelope[-1] + (attack * rise if rise > 0 else release * rise if release else max(rise, -release_db))
        )
    lead = int(_uniform(0, 4))
    envelope_db = torch.tensor(envelope + envelope[-1:] * lead)[lead:][: len(level_db)]
    gains = 10 ** ((loud_db - envelope_db) * _uniform(0.7, 1) / 20)
    controlled = pair * functional.interpolate(gains[None, None], pair.shape[1], mode="linear")[0]
    return controlled * (pair[0].std() / (controlled[0].std() + 1e-12))


def _coded(pair: Tensor) -> Tensor:
    """A codec keeps no waveform, so what should be kept is the same share of each bin that it was before."""
    gain = 10 ** (_uniform(-32, -18) / 20) / (float(pair[0].std()) + 1e-9)
    gain = min(gain, 0.98 / (float(pair[0].abs().max()) + 1e-9))
    narrow = soxr.resample(pair[0].cpu().numpy() * np.float32(gain), RATE, codecs.RATE)
    if _uniform(0, 1) < 0.15:
        narrow = codecs.through_gsm(narrow)
    else:
        narrow = codecs.through_amr(narrow, codecs.AMR_KBITS[int(len(codecs.AMR_KBITS) * _uniform(0, 1) ** 2)])
    coded = torch.as_tensor(soxr.resample(narrow, codecs.RATE, RATE)) / gain
    mixture, kept, after = _spectra(torch.stack([*pair, coded]))
    share = (kept.abs() / (mixture.abs() + 1e-12)).clamp(max=1)
    return torch.stack([coded, _audio(after * share, pair.shape[1])])


def _with_losses(pair: Tensor) -> Tensor:
    """Lost packets become silence, or fainter copies of the one before."""
    packets, fade = pair.clone().view(2, -1, _PACKET), 0 if _uniform(0, 1) < 0.5 else _uniform(0.5, 1)
    lost = torch.rand(packets.shape[1]) < _uniform(0.005, 0.06)
    lost |= lost.roll(1) & (torch.rand(len(lost)) < 0.3)
    for index in lost[1:].nonzero().flatten().tolist():
        packets[:, index + 1] = packets[:, index] * fade
    return packets.flatten(1)


def _spectra(audio: Tensor) -> Tensor:
    return torch.stft(audio, _SIZE, _SIZE // 2, window=torch.hann_window(_SIZE).sqrt(), return_complex=True)


def _audio(spectra: Tensor, samples: int) -> Tensor:
    return torch.istft(spectra, _SIZE, _SIZE // 2, window=torch.hann_window(_SIZE).sqrt(), length=samples)


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))
