"""Audio files to `.ecdc` and back, in blocks. Whoever has a way to run a stream runs the middle."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import IO

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files import AudioReader, SampleFormat, create_audio
from hopline_dsp.audio_files.blocks import run_blocks
from hopline_dsp.catalogue import find
from hopline_dsp.engine.params import Params
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.engine.stream import Stream
from hopline_dsp.errors import ParameterError, UnknownPipelineError, UnsupportedFileError
from hopline_dsp.models.codecs.encodec.ecdc import GEOMETRIES, FrameWriter, Header, read_frames
from hopline_dsp.models.codecs.encodec.pipeline import Encodec, EncodecParams

_MODELS = {geometry: model for model, geometry in GEOMETRIES.items()}


@dataclass(frozen=True)
class Conversion:
    """Run `blocks` as one stream of this format, and pass all of its output to `write`."""

    pipeline: Encodec
    params: EncodecParams
    sample_rate: int
    channels: int
    output_sample_rate: int | None
    blocks: Iterator[Floats]
    write: Callable[[Floats], None]

    def run(self, on_progress: Callable[[float], object] = lambda seconds: None) -> None:
        """Do so in this thread, reporting the seconds of audio done."""
        plan = self.pipeline.plan(self.params, self.sample_rate, self.channels, self.output_sample_rate)
        for block in run_blocks(Stream(plan, self.params, Params.changed), self.blocks, on_progress):
            self.write(block)


def choose_codec(pipelines: Mapping[str, Pipeline], name: str | None, model: str | None = None) -> Encodec:
    """The pipeline of that name, or else the only one that fits. `model` is the one that a file was made with."""
    wanted = [model] if model else list(GEOMETRIES)
    fitting = {n: p for n, p in pipelines.items() if isinstance(p, Encodec) and _MODELS.get(p.geometry) in wanted}
    kind = " or ".join(wanted)
    if name is not None and find(pipelines, name) not in fitting.values():
        raise ParameterError(f"this needs a pipeline that runs {kind}, and {name} does not")
    if not fitting:
        raise UnknownPipelineError(f'no pipeline runs {kind}; add a pipeline file with kind = "encodec"')
    if name is None and len(fitting) > 1:
        raise ParameterError(f"more than one pipeline fits; choose from {', '.join(fitting)}")
    return fitting[name or next(iter(fitting))]


@contextmanager
def compressing(
    pipeline: Encodec, params: EncodecParams, reader: AudioReader, target: IO[bytes]
) -> Iterator[Conversion]:
    """Write an `.ecdc` file, which always has the model's rate and channels. For a mono model, channels are mixed."""
    geometry = pipeline.geometry
    if 1 < geometry.channels < reader.channels:
        raise UnsupportedFileError(f"{pipeline.name} compresses mono or stereo, not {reader.channels} channels")
    channels, samples = min(reader.channels, geometry.channels), 0

    def blocks() -> Iterator[Floats]:
        nonlocal samples
        for block in reader.blocks():
            samples += block.shape[1]
            yield block if len(block) == channels else block.mean(axis=0, keepdims=True)

    # The header comes first and holds the length, which only the end of the input tells.
    with tempfile.TemporaryFile() as body:
        writer = FrameWriter(body, geometry)
        yield Conversion(pipeline, params, reader.sample_rate, channels, None, blocks(), writer.write)
        writer.finish()
        resampled = -(-samples * geometry.sample_rate // reader.sample_rate)
        Header(_MODELS[geometry], resampled, geometry.codebooks(params.bandwidth)).write(target)
        body.seek(0)
        shutil.copyfileobj(body, target)


@contextmanager
def decompressing(
    pipeline: Encodec,
    header: Header,
    source: IO[bytes],
    target: Path | IO[bytes],
    *,
    format: str | None = None,
    sample_format: SampleFormat | None = None,
    output_sample_rate: int | None = None,
) -> Iterator[Conversion]:
    """Write the audio of the `.ecdc` file whose `header` has just been read from `source`."""
    geometry = header.geometry
    if header.codebooks > (known := len(pipeline.network.codebooks)):
        raise UnsupportedFileError(f"the file uses {header.codebooks} codebooks, and {pipeline.name} has only {known}")
    # Unchecked, as a file may use a number of codebooks that lies between the bandwidths on offer.
    params = pipeline.params_type.model_construct(bandwidth=geometry.bandwidth(header.codebooks), direction="decode")
    rate = pipeline.plan(params, geometry.sample_rate, geometry.channels, output_sample_rate).output_sample_rate
    left = round(Fraction(header.samples * rate, geometry.sample_rate))

    def write(audio: Floats) -> None:
        nonlocal left
        writer.write(audio[:, :left])
        left = max(left - audio.shape[1], 0)

    with create_audio(
        target, sample_rate=rate, channels=geometry.channels, format=format, sample_format=sample_format
    ) as writer:
        blocks = read_frames(source, header)
        yield Conversion(pipeline, params, geometry.sample_rate, geometry.channels, rate, blocks, write)
