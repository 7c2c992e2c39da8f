"""Analysis windows by name, and the synthesis window that undoes one."""

from typing import Literal

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.stages import sine_window

WindowName = Literal["rectangular", "hann", "sqrt_hann", "hamming", "sine", "vorbis"]


def named_window(name: WindowName, size: int, frame_size: int) -> Floats:
    """Periodic, and centred in the frame, as in `torch.stft`."""
    match name:
        case "rectangular":
            window = np.ones(size)
        case "hann":
            window = np.hanning(size + 1)[:-1]
        case "sqrt_hann":
            window = np.sqrt(np.hanning(size + 1)[:-1])
        case "hamming":
            window = np.hamming(size + 1)[:-1]
        case "sine":
            window = sine_window(size).astype(np.float64)
        case "vorbis":
            window = np.sin(np.pi / 2 * sine_window(size) ** 2)
    left = (frame_size - size) // 2
    return np.pad(window, (left, frame_size - size - left)).astype(np.float32)


def dual_window(window: Floats, step: int) -> Floats:
    """The synthesis window with which an unchanged frame gives back the input, as in `torch.istft`."""
    phases = np.arange(len(window)) % step
    overlapped = np.bincount(phases, np.square(window, dtype=np.float64))
    if overlapped.min() < 1e-8:
        raise PipelineFileError(f"frame_step: expected windows that overlap enough to cover every sample, got {step}")
    dual: Floats = (window / overlapped[phases]).astype(np.float32)
    return dual
