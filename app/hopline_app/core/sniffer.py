"""Notices, from its first sound, that a stream is not in the encoding that it claims. No I/O."""

import re

import numpy as np

from hopline_app.core.wire import WireFormat
from hopline_client.messages import StreamWarning
from hopline_dsp import pcm
from hopline_dsp.arrays import Floats
from hopline_dsp.pcm import Encoding

_HEAD_BYTES = 12
_SIGNATURES = {
    "WAV": rb"(RIFF|RIFX|RF64)....WAVE",
    "AIFF": rb"FORM....AIF[FC]",
    "AU": rb"\.snd\0",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    "MP3": rb"ID3[\2\3\4]\0",
    "WebM": rb"\x1a\x45\xdf\xa3",
    "MP4": rb"....ftyp",
}

_SAMPLE_BYTES = 2048
_LEAST_BYTES = 256
_SOUND = re.compile(rb"[^\x00\x80\x7f\xff\x55\xd5]")  # a byte that is not silence in some encoding
_PATIENCE_BYTES = 1 << 20

# Misread bytes make loud noise. The mean step between samples over their mean size is 1.4 for white noise.
_LOUD, _ROUGH = 0.05, 0.6
_QUIETER = 6  # how much quieter the right reading must be
_LEAST_VALUES = 50  # a test tone of a few values can be read in any way


class Sniffer:
    def __init__(self, source: WireFormat) -> None:
        self._source = source
        self._head = self._sample = b""
        self._seen = 0
        self.is_done = False

    def hear(self, data: bytes) -> StreamWarning | None:
        """Take the stream's next bytes, until `is_done`."""
        if self._seen < _HEAD_BYTES:
            self._head += data[:_HEAD_BYTES]
            if len(self._head) >= _HEAD_BYTES and (container := _container(self._head)):
                return self._warn(
                    f"starts with a file's header ({container})", "send bare samples, or upload it to /v1/process"
                )
        if self._sample:
            self._sample += data[:_SAMPLE_BYTES]
        elif sound := _SOUND.search(data, 0, _PATIENCE_BYTES):
            # Silence stands in for what came before, so that the sample starts on a frame of any encoding.
            start = sound.start()
            self._sample = bytes((self._seen + start) % (4 * self._source.channels)) + data[start:][:_SAMPLE_BYTES]
        self._seen += len(data)
        is_enough = len(self._sample) >= _SAMPLE_BYTES or self._seen >= _PATIENCE_BYTES
        return self.conclude() if is_enough else None

    def conclude(self) -> StreamWarning | None:
        """Judge by what has come, if that is enough."""
        frame = 4 * self._source.channels
        sample = self._sample[frame : len(self._sample) // frame * frame]
        self.is_done = len(sample) >= _LEAST_BYTES or self._seen >= _PATIENCE_BYTES
        if len(sample) < _LEAST_BYTES or (claimed := self._source.encoding) is None:
            return None
        if claimed is not Encoding.f32le and _holds_floats(sample):
            return self._warn("looks like 32-bit floats", "set encoding=f32le")
        if claimed is Encoding.f32le:
            return None
        frames = pcm.decode(sample, claimed).reshape(-1, self._source.channels)
        if (level := _level(frames)) < _LOUD or _level(np.diff(frames, axis=0)) < _ROUGH * level:
            return None
        if len(set(memoryview(sample).cast("H"))) < _LEAST_VALUES:
            return None
        return self._find_quieter_reading(sample, level / _QUIETER)

    def _find_quieter_reading(self, sample: bytes, level: float) -> StreamWarning | None:
        if _level(pcm.decode(sample, Encoding.s16le)) < level:
            return self._warn("looks like 16-bit samples", "set encoding=s16le")
        swapped = pcm.decode(np.frombuffer(sample, "<i2").byteswap(), Encoding.s16le)
        if _level(swapped) < level and len(set(sample[::2])) > 1:  # 8-bit audio has no low bytes
            return self._warn(
                "looks like big-endian 16-bit samples, or is a byte out of step", "send whole s16le samples"
            )
        if self._source.encoding is Encoding.s16le:
            law = min(Encoding.mulaw, Encoding.alaw, key=lambda each: _level(pcm.decode(sample, each)))
            if _level(pcm.decode(sample, law)) < level:
                return self._warn("looks like G.711", f"set encoding={law}")
        return None

    def _warn(self, finding: str, fix: str) -> StreamWarning:
        self.is_done = True
        message = f"the audio {finding}, but is being read as raw {self._source.name}; {fix}"
        return StreamWarning(code="suspect_encoding", message=message)


def _level(samples: Floats) -> float:
    return float(np.abs(samples).mean())


def _container(head: bytes) -> str | None:
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def _holds_floats(sample: bytes) -> bool:
    """Whether the upper half of every four bytes is the sign and exponent of an audio sample, and the lower is not."""
    halves = np.frombuffer(sample, "<u2").reshape(-1, 2)
    exponents = (halves[halves.any(axis=1)] >> 7 & 0xFF).astype(int) - 127
    fits = (exponents > -60) & (exponents < 16)
    # Every other sample of a steady tone can pass for an exponent, but not for many different ones.
    return bool(fits[:, 1].all()) and len(set(exponents[:, 1].tolist())) > 4 and bool(fits[:, 0].mean() < 0.7)
