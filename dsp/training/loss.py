"""How far denoised audio is from the speech. Scenes arrive with their speech at an RMS of one."""

import os

import numpy as np
import torch
from torch import Tensor

from training.batches import HOP, WINDOW
from training.corpus import RATE

# Judged on a longer window than the network's own, which resolves harmonics and exposes inconsistent frames.
_SIZE = 512
_JUDGING_WINDOW = torch.hann_window(_SIZE) / _SIZE**0.5
_COMPRESSION = 0.3
_BARK_BANDS = 48
_LISTENING_LEVEL = 10**8.2
W_LOUD = float(os.environ.get("W_LOUD", 0.05))
W_SNR = float(os.environ.get("W_SNR", 0.005))


def _hearing() -> tuple[Tensor, Tensor]:
    """Bands of equal width in Bark, [bins, bands], and the power at which each becomes audible (Terhardt's curve)."""
    hz = np.fft.rfftfreq(_SIZE, 1 / RATE)
    bark = 13 * np.arctan(0.00076 * hz) + 3.5 * np.arctan((hz / 7500) ** 2)
    centres = np.linspace(bark[3], bark[-1], _BARK_BANDS)
    bands = np.array([np.interp(bark, centres, peak, left=0) for peak in np.eye(_BARK_BANDS)]).T
    khz = np.interp(centres, bark, hz) / 1000
    threshold_db = 3.64 * khz**-0.8 - 6.5 * np.exp(-0.6 * (khz - 3.3) ** 2) + 1e-3 * khz**4
    per_power = _LISTENING_LEVEL / (0.375 * _SIZE / 2)
    return torch.tensor(bands * per_power).float(), torch.tensor(10 ** (threshold_db / 10)).float()


_TO_BARK, _THRESHOLD = _hearing()


def synthesise(spectrum: Tensor) -> Tensor:
    """The samples that two frames of `spectrum` [rows, frames, bins] cover."""
    frames = torch.fft.irfft(spectrum, norm="forward") * torch.from_numpy(WINDOW)
    early, late = frames.split(HOP, dim=-1)
    return (late[:, :-1] + early[:, 1:]).flatten(1)


def judged_spectrum(audio: Tensor) -> Tensor:
    # Cheaper to differentiate than unfold.
    halves = audio[:, : audio.shape[1] // (_SIZE // 2) * (_SIZE // 2)].unflatten(1, (-1, _SIZE // 2))
    spectrum = torch.fft.rfft(torch.cat([halves[:, :-1], halves[:, 1:]], dim=-1) * _JUDGING_WINDOW)
    return torch.view_as_real(spectrum).permute(3, 0, 1, 2).contiguous()


def distance(output: Tensor, speech: Tensor) -> Tensor:
    """The loss between two results of `judged_spectrum`."""
    (output_real, output_imag), (speech_real, speech_imag) = output, speech
    output_power = output_real**2 + output_imag**2 + 1e-7
    speech_power = speech_real**2 + speech_imag**2 + 1e-7
    cross = output_real * speech_real + output_imag * speech_imag + 1e-7

    output_size, speech_size = _power(output_power, _COMPRESSION / 2), _power(speech_power, _COMPRESSION / 2)
    excess = output_size - speech_size
    magnitude = excess**2 + 0.5 * torch.relu(-excess) ** 2
    phase = 2 * output_size * speech_size * (1 - cross * torch.rsqrt(output_power * speech_power))

    error = ((output_real - speech_real) ** 2 + (output_imag - speech_imag) ** 2).mean(dim=(1, 2))
    error_db = 10 * torch.log10(error + 1e-3)
    loudness = _loudness_error(output_power @ _TO_BARK, speech_power @ _TO_BARK)
    return (magnitude + 0.3 * phase).mean() + W_SNR * (error_db.mean() + 30) + W_LOUD * loudness


def _loudness_error(output: Tensor, speech: Tensor) -> Tensor:
    """An audible difference after the manner of PESQ: small errors are masked, and added sound is worse than lost."""
    output_loudness, speech_loudness = (0.187 * _power(power + _THRESHOLD, 0.23) for power in (output, speech))
    masked = 0.25 * torch.minimum(output_loudness, speech_loudness)
    audible = torch.relu((output_loudness - speech_loudness).abs() - masked)
    added = _power((output + 50) / (speech + 50), 1.2).clamp(max=12)
    added = added * torch.sigmoid(2 * (added - 3))
    per_frame = torch.stack([2.1 * torch.sqrt((audible**2).mean(-1) + 1e-6), 0.65 * (audible * added).mean(-1)])
    # The worst moments decide how a recording is judged.
    return (((per_frame**4).mean(-1) + 1e-8) ** 0.25).sum(0).mean()


def _power(x: Tensor, exponent: float) -> Tensor:
    return torch.exp(exponent * torch.log(x))  # several times faster than pow
