"""Test signals, and the ffmpeg and sox programs as independent writers and readers of audio files."""

import io
import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

PICTURE = "-f lavfi -i testsrc=s=64x48:r=10:d=4"


def tones(channels: int, frames: int, rate: int = 48000) -> np.ndarray:
    """A different tone on each channel, on the 16-bit grid, and low enough to survive in an LFE channel."""
    hertz = 113.0 + 41 * np.arange(channels)[:, None]
    return (np.rint(12000 * np.sin(2 * np.pi * hertz * np.arange(frames) / rate)) / 32768).astype(np.float32)


def snr_db(actual: np.ndarray, expected: np.ndarray) -> float:
    """The worst channel's signal-to-noise ratio."""
    noise = np.square(actual - expected).sum(axis=1) + 1e-20
    return float(10 * np.log10(np.square(expected).sum(axis=1) / noise).min())


def run(program: str, *arguments: object, stdin: bytes = b"") -> bytes:
    """What `program` writes to a pipe. The test is skipped if it is not installed."""
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")
    result = subprocess.run([program, *map(str, arguments)], input=stdin, capture_output=True, check=False)
    if b"no handler for" in result.stderr or b"Unknown encoder" in result.stderr:
        pytest.skip(f"{program} was built without this format")
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def ffmpeg(samples: np.ndarray, rate: int, options: str, output: object = "-") -> bytes:
    """Encode 16-bit audio to a pipe, where no header can be corrected afterwards, or to the file `output`."""
    source = f"-v error -f s16le -ar {rate} -ac {len(samples)} -i -"
    return run("ffmpeg", *source.split(), *options.split(), output, stdin=_s16le(samples))


def sox(samples: np.ndarray, rate: int, options: str) -> bytes:
    """Encode 16-bit audio to a pipe."""
    source = f"-t raw -e signed -b 16 -L -r {rate} -c {len(samples)} -"
    return run("sox", *source.split(), *options.split(), "-", stdin=_s16le(samples))


def make(options: str) -> None:
    run("ffmpeg", "-nostdin", "-v", "error", "-y", *shlex.split(options))


def probe(path: object, options: str = "-show_streams -show_format -show_chapters") -> dict:
    return json.loads(run("ffprobe", "-v", "error", "-of", "json", *options.split(), path))


def extracted(path: object, options: str) -> bytes:
    return run("ffmpeg", "-v", "error", "-i", path, *options.split())


def decoded(path: object, track: int = 0, rate: int = 48000) -> np.ndarray:
    """A track as ffmpeg decodes it, in mono."""
    return np.frombuffer(extracted(path, f"-map 0:a:{track} -ac 1 -ar {rate} -f f32le -"), "<f4")


def lag(actual: np.ndarray, expected: np.ndarray) -> int:
    """By how many samples `actual` comes later."""
    size = 1 << (len(actual) + len(expected)).bit_length()
    peak = int(np.fft.irfft(np.fft.rfft(actual, size) * np.fft.rfft(expected, size).conj()).argmax())
    return peak if peak <= len(actual) else peak - size


def _s16le(samples: np.ndarray) -> bytes:
    return (samples.T * 32768).astype("<i2").tobytes()


def wav_bytes(samples, rate, subtype="PCM_16"):
    """A WAV file of [samples] or [samples, channels], written by soundfile."""
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format="wav")
    return file.getvalue()
