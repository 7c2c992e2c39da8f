"""Finding pipelines by name."""

import reprlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from hopline_dsp.errors import UnknownPipelineError
from hopline_dsp.models.files import read_pipeline_file
from hopline_dsp.pipeline import Pipeline
from hopline_dsp.pipelines.denoise import Denoise, DenoiseClassic
from hopline_dsp.pipelines.filter import Filter
from hopline_dsp.pipelines.passthrough import Passthrough


def load(name: str | Path) -> Pipeline:
    """The pipeline of that name. Raises `UnknownPipelineError`."""
    if Path(name).suffix == ".toml":
        return read_pipeline_file(Path(name))
    return find(_built_in(), str(name))


def load_all(folder: str | Path | None = None) -> dict[str, Pipeline]:
    """Every pipeline by name."""
    files = sorted(Path(folder).glob("*.toml")) if folder else []
    return _built_in() | {path.stem: read_pipeline_file(path) for path in files}


def find(pipelines: Mapping[str, Pipeline], name: str) -> Pipeline:
    if name not in pipelines:
        raise UnknownPipelineError(f"unknown pipeline {reprlib.repr(name)}; choose from {', '.join(pipelines)}")
    return pipelines[name]


@cache
def _built_in() -> dict[str, Pipeline]:
    return {pipeline.name: pipeline for pipeline in (Denoise(), DenoiseClassic(), Filter(), Passthrough())}
