"""Brings a track to a stated loudness, as measured after encoding, with FFmpeg's meter and limiter."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import av
import av.filter
import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.file_warnings import Warnings
from hopline_dsp.audio_files.write.encoding import as_frame

_MAX_PEAK_DB = -1.1  # a margin under −1 dBTP, since meters differ
_FIRST_CEILING_DB = -1.4
_LOWEST_CEILING_DB = -24  # the limiter's
_AIM_LU, _PROMISED_LU = 0.2, 0.45
_GATE_LUFS = -70
_MOST_LIMITING_DB = 30
_MOST_TRIALS = 8
_TRUE_PEAK_RATE = 176_400


@dataclass(frozen=True)
class Level:
    lufs: float
    peak_db: float


@dataclass(frozen=True)
class Sound:
    """Audio that can be read again and again."""

    blocks: Callable[[], Iterator[Floats]]
    sample_rate: int
    layout: str


def normalise(
    sound: Sound, lufs: float, measure_stored: Callable[[Iterator[Floats]], Level], warnings: Warnings
) -> Iterator[Floats]:
    """`sound` at `lufs`. A limiter takes loudness away, and a lossy codec moves the peaks, so each setting is tried."""
    start = measure(sound.blocks(), sound.sample_rate, sound.layout)
    if start.lufs <= _GATE_LUFS:
        warnings.add("loudness_missed", "the audio is too short or too quiet to measure, so its level is unchanged")
        return sound.blocks()

    def adjusted(gain: float, ceiling: float) -> Iterator[Floats]:
        louder = (block * np.float32(10 ** (gain / 20)) for block in sound.blocks())
        return louder if start.peak_db + gain <= ceiling else _limited(louder, sound, ceiling)

    gain, ceiling, slope = lufs - start.lufs, _FIRST_CEILING_DB, 1.0
    trials: list[tuple[float, float, Level]] = []
    while len(trials) < _MOST_TRIALS:
        level = measure_stored(adjusted(gain, ceiling))
        if trials and abs(gain - trials[-1][0]) > _AIM_LU:
            slope = min(max((level.lufs - trials[-1][2].lufs) / (gain - trials[-1][0]), 0.1), 1)
        trials.append((gain, ceiling, level))
        if level.peak_db > _MAX_PEAK_DB:
            ceiling = min(ceiling, start.peak_db + gain) - (level.peak_db - _MAX_PEAK_DB) - 0.2
            ceiling = max(ceiling, _LOWEST_CEILING_DB)
        elif abs(level.lufs - lufs) <= _AIM_LU:
            break
        gain = min(gain + (lufs - level.lufs) / slope, lufs - start.lufs + _MOST_LIMITING_DB)

    gain, ceiling, level = min(trials, key=lambda t: (max(t[2].peak_db, _MAX_PEAK_DB), abs(t[2].lufs - lufs)))
    if level.peak_db > _MAX_PEAK_DB or abs(level.lufs - lufs) > _PROMISED_LU:
        reached = f"{level.lufs:.1f} LUFS with peaks of {level.peak_db:.1f} dBTP"
        warnings.add("loudness_missed", f"{lufs:g} LUFS is out of reach; the result is {reached}")
    return adjusted(gain, ceiling)


def measure(blocks: Iterable[Floats], rate: int, layout: str) -> Level:
    readings: dict[str, str] = {}
    # The meter reports only at the end of each 100 ms, and would miss a peak after the last.
    filters = ("asetnsamples", f"n={rate // 10}:pad=1"), ("ebur128", "metadata=1:peak=true")
    for frame in _filtered(blocks, rate, layout, *filters):
        readings = frame.metadata or readings
    peak = float(readings.get("lavfi.r128.true_peak", 0))
    return Level(float(readings.get("lavfi.r128.I", _GATE_LUFS)), 20 * math.log10(max(peak, 1e-3)))


def _limited(blocks: Iterator[Floats], sound: Sound, ceiling_db: float) -> Iterator[Floats]:
    """The limiter runs at a multiple of the rate, where it sees the peaks between samples."""
    rate, channels, owed = sound.sample_rate, av.AudioLayout(sound.layout).nb_channels, 0

    def counted() -> Iterator[Floats]:
        nonlocal owed
        for block in blocks:
            owed += block.shape[1]
            yield block
        yield np.zeros((channels, rate // 10), np.float32)  # to push the end through

    steep = "filter_size=128:cutoff=0.99"
    filters = (
        ("aresample", f"{rate * math.ceil(_TRUE_PEAK_RATE / rate)}:{steep}"),
        ("alimiter", f"limit={10 ** (ceiling_db / 20):.6f}:level=0:latency=1"),
        ("aresample", f"{rate}:{steep}"),
        ("aformat", "sample_fmts=flt"),
    )
    for frame in _filtered(counted(), rate, sound.layout, *filters):
        block = frame.to_ndarray().astype(np.float32, copy=False).reshape(-1, channels).T[:, :owed]
        owed -= block.shape[1]
        yield block


def _filtered(blocks: Iterable[Floats], rate: int, layout: str, *filters: tuple[str, str]) -> Iterator[av.AudioFrame]:
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout=layout, time_base=Fraction(1, rate))
    graph.link_nodes(source, *(graph.add(*named) for named in filters), graph.add("abuffersink")).configure()
    position = 0
    for block in chain((block for block in blocks if block.size), [None]):
        graph.push(None if block is None else as_frame(block, layout, rate, position))
        position += 0 if block is None else block.shape[1]
        with suppress(av.error.BlockingIOError, av.error.EOFError):
            while True:
                yield graph.pull()  # type: ignore[misc]
