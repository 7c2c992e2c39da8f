"""Other denoisers, an echo canceller and a speech detector, with their delay removed, to compare with ours."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import soxr
from numpy.typing import NDArray

from hopline_dsp import pcm
from hopline_dsp.arrays import Floats

Denoise = Callable[[Floats, int], Floats]
"""Takes mono audio and its rate, and returns as many samples, aligned with it."""


class RnNoise:
    """One stream of RNNoise, from `pyrnnoise`. Its C function is called directly, so no wrapper's cost is timed."""

    RATE, FRAME, DELAY = 48000, 480, 960

    def __enter__(self) -> Self:
        from pyrnnoise import rnnoise

        self._library, self._state = rnnoise.lib, rnnoise.create()
        return self

    def __exit__(self, *error: object) -> None:
        self._library.rnnoise_destroy(self._state)

    def push(self, samples: Floats) -> Floats:
        """Denoise whole frames, at the scale of 16-bit integers, in place."""
        for frame in samples.reshape(-1, self.FRAME):
            pointer = frame.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
            self._library.rnnoise_process_frame(self._state, pointer, pointer)
        return samples


def rnnoise(audio: Floats, rate: int) -> Floats:
    with RnNoise() as denoiser:
        return _in_frames(denoiser.push, audio, rate, RnNoise.RATE, RnNoise.DELAY)


def webrtc(audio: Floats, rate: int) -> Floats:
    """WebRTC's suppressor at level 2, from `webrtc-noise-gain`."""
    from webrtc_noise_gain import AudioProcessor

    processor = AudioProcessor(0, 2)

    def push(samples: Floats) -> Floats:
        frames = np.rint(samples).clip(-32768, 32767).astype("<i2").reshape(-1, 160)
        output = b"".join(processor.Process10ms(frame.tobytes()).audio for frame in frames)
        return np.frombuffer(output, "<i2").astype(np.float32)

    return _in_frames(push, audio, rate, own_rate=16000, delay=96)


def silero(audio: Floats, rate: int) -> NDArray[np.bool_]:
    """The 10 ms frames in which Silero VAD, from `silero-vad`, finds speech more likely than not."""
    frame_centres = np.arange(len(audio) * 100 // rate) * 160 + 80
    return silero_chances(audio, rate)[frame_centres // 512] > 0.5


def silero_chances(audio: Floats, rate: int) -> Floats:
    """One for each 32 ms."""
    import torch

    chances: Floats = (
        _silero_model().audio_forward(torch.from_numpy(soxr.resample(audio, rate, 16000)), 16000)[0].numpy()
    )
    return chances


@cache
def _silero_model() -> Any:
    from silero_vad import load_silero_vad

    return load_silero_vad(onnx=True)


def installed() -> dict[str, Denoise]:
    known = {"RNNoise": ("pyrnnoise", rnnoise), "WebRTC": ("webrtc_noise_gain", webrtc)}
    return {name: denoise for name, (module, denoise) in known.items() if find_spec(module)}


def _in_frames(push: Callable[[Floats], Floats], audio: Floats, rate: int, own_rate: int, delay: int) -> Floats:
    samples, frame = soxr.resample(audio, rate, own_rate) * np.float32(32768), own_rate // 100
    output = push(np.pad(samples, (0, delay + frame + -(len(samples) + delay) % frame)))[delay:]
    aligned: Floats = soxr.resample(output / np.float32(32768), own_rate, rate)[: len(audio)]
    return aligned


class WebRtcModule:
    """WebRTC's canceller and, unless `alone`, its suppressor and gain control, as `livekit` gives them."""

    def __init__(self, rate: int, *, alone: bool = False) -> None:
        from livekit import rtc

        more = {"noise_suppression": not alone, "auto_gain_control": not alone}
        self._module = rtc.AudioProcessingModule(echo_cancellation=True, **more)
        self._frame, self._hop_bytes = lambda data: rtc.AudioFrame(data, rate, 1, rate // 100), rate // 50

    def push(self, microphone: bytes, reference: bytes) -> bytes:
        """Whole hops of 16-bit audio."""
        cleaned = []
        for start in range(0, len(microphone), self._hop_bytes):
            heard, played = (
                self._frame(bytearray(each[start : start + self._hop_bytes])) for each in (microphone, reference)
            )
            self._module.process_reverse_stream(played)
            self._module.process_stream(heard)
            cleaned.append(heard.data)
        return b"".join(cleaned)


def aec3(microphone: Floats, reference: Floats, rate: int) -> Floats:
    """At 8 or 16 kHz."""
    lag = {8000: 84, 16000: 134}[rate]
    more = lag + -(len(microphone) + lag) % (rate // 100)
    sides = (pcm.encode(np.pad(each, (0, more)), pcm.Encoding.s16le).tobytes() for each in (microphone, reference))
    return pcm.decode(WebRtcModule(rate, alone=True).push(*sides), pcm.Encoding.s16le)[lag:][: len(microphone)]
