"""How far denoised audio is from the speech. Scenes arrive with their speech at an RMS of one."""

import torch
from torch import Tensor

from training.batches import WINDOW

# Judged on a longer window than the network's own, which resolves harmonics and exposes inconsistent frames.
_SIZE = 512
_JUDGING_WINDOW = torch.hann_window(_SIZE) / _SIZE**0.5
_COMPRESSION = 0.3
_LEFT_NOISE_WEIGHT = 0.6  # extra, on output that is louder than the speech
_PHASE_WEIGHT = 0.3
_ERROR_DB_WEIGHT = 0.015
_DRY = 10 ** (-26 / 20)


def as_deployed(output: Tensor, noisy: Tensor) -> Tensor:
    """Mix the input back in as an attenuation limit does, so that no effort goes into depths that it would cover."""
    return (1 - _DRY) * output + _DRY * noisy


def synthesise(spectrum: Tensor) -> Tensor:
    """The samples that two frames of `spectrum` [rows, frames, bins] cover."""
    frames: Tensor = torch.fft.irfft(spectrum, norm="forward") * torch.from_numpy(WINDOW)
    early, late = frames.chunk(2, dim=-1)
    return (late[:, :-1] + early[:, 1:]).flatten(1)


def judged_spectrum(audio: Tensor) -> Tensor:
    """[real or imaginary, rows, frames, bins]."""
    # Cheaper to differentiate than unfold.
    halves = audio[:, : audio.shape[1] // (_SIZE // 2) * (_SIZE // 2)].reshape(len(audio), -1, _SIZE // 2)
    spectrum = torch.fft.rfft(torch.cat([halves[:, :-1], halves[:, 1:]], dim=-1) * _JUDGING_WINDOW)
    return torch.view_as_real(spectrum).permute(3, 0, 1, 2).contiguous()


def distance(output: Tensor, speech: Tensor) -> Tensor:
    """The loss between two results of `judged_spectrum`."""
    output_power, speech_power = (output**2).sum(0) + 1e-7, (speech**2).sum(0) + 1e-7
    cosine = ((output * speech).sum(0) + 1e-7) * torch.rsqrt(output_power * speech_power)
    # exp and log are several times faster than pow.
    output_size, speech_size = (torch.exp(_COMPRESSION / 2 * power.log()) for power in (output_power, speech_power))

    excess = output_size - speech_size
    magnitude = excess**2 + _LEFT_NOISE_WEIGHT * torch.relu(excess) ** 2
    phase = 2 * output_size * speech_size * (1 - cosine)
    # The root keeps the noisiest rows from drowning out the nearly clean ones.
    compressed = torch.sqrt((magnitude + _PHASE_WEIGHT * phase).mean(dim=(1, 2)) + 6e-4)
    error_db = 10 * torch.log10(1 + 1000 * ((output - speech) ** 2).sum(0).mean(dim=(1, 2)))
    return (compressed + _ERROR_DB_WEIGHT * error_db).mean()
