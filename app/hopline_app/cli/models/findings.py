"""Measuring a pipeline on a recording, to find what its file gets wrong."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.models.codecs.codec import Codec
from hopline_dsp.models.mixing import NO_LIMIT_DB
from hopline_dsp.models.model_file import ModelPipeline
from hopline_dsp.models.pipeline_file import PipelineFile
from hopline_dsp.stages import Block, Resample

_CHUNK_SECONDS = 0.02
_MOST_DIFFERENCE = 1e-4
_LEAST_EQUAL_CODES = 0.98
_LEAST_LIKENESS = 0.25  # unrelated sounds correlate by less than a tenth


@dataclass(frozen=True)
class Finding:
    subject: str
    result: str
    advice: str = ""
    """What to change. Empty if all is well."""


def examine(pipeline: Pipeline, audio: Floats, sample_rate: int) -> Iterator[Finding]:
    """`audio` is some seconds of one channel. The pipeline runs at its own rate."""
    rate = pipeline.model_rate or sample_rate
    if rate != sample_rate:
        audio = Resample(sample_rate, rate).whole(audio[None, None])[0, 0]
    file = pipeline.file if isinstance(pipeline, ModelPipeline) else None
    audio = np.tile(audio, (file.channels if file else 1, 1))
    params: dict[str, Any] = {}
    if isinstance(pipeline, Codec):
        params["direction"] = "encode"
    elif "attenuation_limit_db" in pipeline.params_type.model_fields:
        params["attenuation_limit_db"] = NO_LIMIT_DB  # input that is mixed in would hide the delay

    stream = pipeline.stream(rate, channels=len(audio), **params)
    yield Finding("latency", f"{stream.latency_ms:.3g} ms at {rate} Hz")

    def run(cuts: Any) -> tuple[Block, float]:
        started = time.process_time()
        output = np.concatenate([*map(stream.push, np.split(audio, cuts, axis=1)), stream.end()], axis=1)
        return output, (time.process_time() - started) * rate / audio.shape[1]

    whole, file_cost = run([])
    if not isinstance(pipeline, Codec):
        yield _delay(audio.mean(axis=0), whole.mean(axis=0), rate, file)
    chunk = round(_CHUNK_SECONDS * rate)
    live, live_cost = run(range(chunk, audio.shape[1], chunk))
    at_random, _ = run(np.sort(np.random.default_rng(0).integers(audio.shape[1], size=20)))
    yield _agreement(np.stack([live, at_random]), whole)
    yield Finding(
        "CPU",
        f"{live_cost:.1%} of a core for one live stream, and {file_cost:.1%} for a file at the same pace",
        "it cannot keep up with live audio on this machine" if live_cost >= 1 else "",
    )


def _delay(x: Floats, y: Floats, rate: int, file: PipelineFile | None) -> Finding:
    lag, likeness = _lag(x, y)
    if likeness < _LEAST_LIKENESS:
        advice = "if it should be, check sample_rate, the window, mask and the axes against the model's own code"
        return Finding("delay", "unknown: the output is not like the input", advice)
    if not lag:
        return Finding("delay", "none: the output lines up with the input")
    result = f"the output is {abs(lag)} samples ({abs(lag) * 1000 / rate:.3g} ms) {'late' if lag > 0 else 'early'}"
    mode, delay = getattr(file, "mode", None), getattr(file, "delay", 0) + lag
    if mode in ("spectrum", "waveform") and delay >= 0:
        return Finding("delay", result, f"put `delay = {delay}` in the file, above any [table]")
    if mode:
        return Finding("delay", result, "check mode, frame_size and frame_step against the model's own code")
    return Finding("delay", result, "check the padding against the model's own code")


def _lag(x: Floats, y: Floats) -> tuple[int, float]:
    """How many samples `y` trails `x`, and their correlation there, from 0 to 1."""
    # Differences flatten the spectrum, or a voice's pitch would make other peaks nearly as high.
    x, y = np.diff(x), np.diff(y)
    size = 2 * len(x)
    correlation = np.abs(np.fft.irfft(np.fft.rfft(y, size) * np.fft.rfft(x, size).conj()))
    peak, scale = int(correlation.argmax()), math.sqrt(float(x @ x) * float(y @ y))
    return peak if peak < len(x) else peak - size, float(correlation[peak]) / scale if scale else 0


def _agreement(streamed: Block, whole: Block) -> Finding:
    if whole.dtype.kind == "u":
        share = (streamed == whole).mean()
        agrees, detail = share >= _LEAST_EQUAL_CODES, f"{share:.1%} of the codes are the same"
    else:
        difference = np.abs(streamed - whole).max()
        agrees, detail = difference <= _MOST_DIFFERENCE, f"the largest difference is {difference:.1g}"
    if agrees:
        return Finding("stream", f"equals the file: {detail}")
    advice = "the model is random, or looks across frames or streams; export it for inference, with its memory as state"
    return Finding("stream", f"differs from the file: {detail}", advice)
