"""Pipeline files: NAME.toml, whose `kind` picks the class that checks its keys and builds the pipeline."""

import pkgutil
import reprlib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import HoplineError, PipelineFileError
from hopline_dsp.models.pipeline_file import FORMAT_VERSION, PipelineFile
from hopline_dsp.tables import explain, read_toml

# Imported on use, because a kind may need the extra of the same name.
_KINDS = {
    "conv": "hopline_dsp.models.conv.pipeline_file:ConvFile",
    "onnx": "hopline_dsp.models.onnx.pipeline_file:OnnxFile",
    "encodec": "hopline_dsp.models.codecs.encodec.pipeline_file:EncodecFile",
    "mimi": "hopline_dsp.models.codecs.mimi.pipeline:MimiFile",
}


def read_pipeline_file(path: Path) -> Pipeline:
    """The pipeline that the file describes, named after it. Raises `PipelineFileError`."""
    try:
        return parse_keys(_read_keys(path), path.parent).build(path.stem)
    except (HoplineError, OSError) as error:
        raise PipelineFileError(f"{path}: {error}") from error


def parse_keys(keys: dict[str, Any], folder: Path) -> PipelineFile:
    """The keys of a file in `folder`, checked by their kind. Raises `PipelineFileError`."""
    try:
        return _kind(keys).model_validate(keys, context={"folder": folder})
    except ValidationError as error:
        raise PipelineFileError(explain(error)) from None


def _read_keys(path: Path) -> dict[str, Any]:
    if path.suffix.lower() != ".toml":
        raise PipelineFileError("expected a pipeline file, NAME.toml, which in turn names the model's file")
    return read_toml(path)


def _kind(keys: dict[str, Any]) -> type[PipelineFile]:
    # First, since a newer format may have kinds and keys that would be reported as mistakes.
    if isinstance(version := keys.get("version"), int) and version > FORMAT_VERSION:
        raise PipelineFileError(
            f"version: expected at most {FORMAT_VERSION}, got {version}; upgrade Hopline to read it"
        )
    kind = keys.get("kind")
    if not isinstance(kind, str) or kind not in _KINDS:
        found = "none" if kind is None else reprlib.repr(kind)
        raise PipelineFileError(f"kind: expected one of {', '.join(_KINDS)}, got {found}")
    try:
        file_type: type[PipelineFile] = pkgutil.resolve_name(_KINDS[kind])
    except ImportError as error:
        raise PipelineFileError(
            f"kind: {kind} needs an extra ({error}); in Hopline's checkout, pip install '.[{kind}]'"
        ) from None
    return file_type
