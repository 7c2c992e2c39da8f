"""Pipeline files: NAME.toml, whose `kind` picks the class that checks its keys and builds the pipeline."""

import pkgutil
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from hopline_dsp.errors import HoplineError, PipelineFileError
from hopline_dsp.params import explain
from hopline_dsp.pipeline import Pipeline

FORMAT_VERSION = 1

# Imported on use, because a kind may need the extra of the same name.
_KINDS = {
    "conv": "hopline_dsp.models.conv:ConvFile",
    "onnx": "hopline_dsp.models.onnx:OnnxFile",
    "encodec": "hopline_dsp.encodec.pipeline_file:EncodecFile",
}


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    path = (info.context or {}).get("folder", Path()) / path.expanduser()
    if not path.is_file():
        raise ValueError(f"expected a file at {path}")
    return path


RelativeFile = Annotated[Path, Field(strict=False), AfterValidator(_existing_file)]
"""The type of a key that names an existing file, relative to the pipeline file."""


class Table(BaseModel):
    """A TOML table with a field for each key. Types are strict, so an array is a `list`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class PipelineFile(Table):
    """The keys of every kind. Subclass it, add the kind's own, and write `build`."""

    kind: str
    version: int = FORMAT_VERSION
    description: str = ""
    _folder: Path = Path()

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("folder", Path())

    @property
    def folder(self) -> Path:
        """Where the file lies, for a key that is not always a path."""
        return self._folder

    def build(self, name: str) -> Pipeline:
        """Raise any `HoplineError` that starts with the key at fault; the file's name is put in front."""
        raise NotImplementedError


def read_pipeline_file(path: Path) -> Pipeline:
    """The pipeline that the file describes, named after it. Raises `PipelineFileError`."""
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
        return _kind(keys).model_validate(keys, context={"folder": path.parent}).build(path.stem)
    except ValidationError as error:
        raise PipelineFileError(f"{path}: {explain(error)}") from None
    except (HoplineError, OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise PipelineFileError(f"{path}: {error}") from error


def _kind(keys: dict[str, Any]) -> type[PipelineFile]:
    kind = keys.get("kind")
    if not isinstance(kind, str) or kind not in _KINDS:
        raise PipelineFileError(f"kind: expected one of {', '.join(_KINDS)}, got {kind!r}")
    found: type[PipelineFile] = pkgutil.resolve_name(_KINDS[kind])
    return found
