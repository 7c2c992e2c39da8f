"""Finding pipelines: built in, added by an installed plug-in, or described by a pipeline file."""

import copy
import reprlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from hopline_dsp.errors import ModelError, PipelineFileError, UnknownPipelineError
from hopline_dsp.models.files import read_pipeline_file
from hopline_dsp.pipeline import Pipeline
from hopline_dsp.pipelines.denoise import Denoise, DenoiseClassic
from hopline_dsp.pipelines.filter import Filter
from hopline_dsp.pipelines.passthrough import Passthrough

_PLUGIN_GROUP = "hopline.pipelines"


def load(name: str | Path) -> Pipeline:
    """The built-in pipeline or plug-in of that name, or the pipeline that a NAME.toml file describes.

    Raises `UnknownPipelineError`, `PipelineFileError`, or `ModelError` for a plug-in that fails.
    """
    if isinstance(name, str):
        if name in _built_in():
            return _built_in()[name]
        if name in (plugins := _plugins()):
            return _load_plugin(plugins[name])
        if not Path(name).suffix:
            raise _unknown(name, [*_built_in(), *plugins])
    return read_pipeline_file(Path(name))


def load_all(folder: str | Path | None = None) -> dict[str, Pipeline]:
    """Every pipeline by name: the built-in ones, plug-ins, and each NAME.toml in `folder`. Raises as `load` does."""
    pipelines = _built_in() | {name: _load_plugin(entry) for name, entry in _plugins().items()}
    for path in _pipeline_files(Path(folder)) if folder is not None else ():
        if path.stem in pipelines:
            owner = "a built-in pipeline" if path.stem in _built_in() else "a plug-in or another file"
            raise PipelineFileError(f"{path}: the name {path.stem} belongs to {owner}; rename the file")
        pipelines[path.stem] = read_pipeline_file(path)
    return pipelines


def find(pipelines: Mapping[str, Pipeline], name: str) -> Pipeline:
    """Look up a name that came from a client. Unlike `load`, this never opens a file."""
    if name not in pipelines:
        raise _unknown(name, pipelines)
    return pipelines[name]


def _unknown(name: str, known: Iterable[str]) -> UnknownPipelineError:
    return UnknownPipelineError(f"unknown pipeline {reprlib.repr(name)}; choose from {', '.join(known)}")


@cache
def _built_in() -> dict[str, Pipeline]:
    return {pipeline.name: pipeline for pipeline in (Denoise(), DenoiseClassic(), Filter(), Passthrough())}


def _pipeline_files(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise PipelineFileError(f"{folder}: expected a folder of NAME.toml files: {error.strerror}") from None
    # Editors and macOS leave hidden files beside the real ones.
    return [path for path in paths if path.suffix.lower() == ".toml" and not path.name.startswith(".")]


def _plugins() -> dict[str, EntryPoint]:
    plugins: dict[str, EntryPoint] = {}
    for entry in sorted(entry_points(group=_PLUGIN_GROUP), key=lambda entry: entry.name):
        if entry.name in _built_in() or entry.name in plugins:
            owner = plugins[entry.name].value if entry.name in plugins else "a built-in pipeline"
            raise ModelError(f"plug-in {entry.name} ({entry.value}): its name belongs to {owner}")
        plugins[entry.name] = entry
    return plugins


def _load_plugin(entry: EntryPoint) -> Pipeline:
    plugin = f"plug-in {entry.name} ({entry.value})"
    try:
        made = entry.load()()
    except Exception as error:
        raise ModelError(f"{plugin} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(made, Pipeline):
        raise ModelError(f"{plugin}: expected it to make a Pipeline, got {type(made).__name__}")
    pipeline = copy.copy(made)  # it may be one that is also served under another name
    pipeline.name = entry.name
    return pipeline
