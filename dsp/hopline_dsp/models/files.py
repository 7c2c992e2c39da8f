"""Pipeline files: NAME.toml, whose `kind` picks the class that checks its keys and builds the pipeline."""

import pkgutil
import reprlib
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from hopline_dsp.errors import HoplineError, PipelineFileError
from hopline_dsp.engine.params import explain
from hopline_dsp.engine.pipeline import Pipeline

FORMAT_VERSION = 1

# Imported on use, because a kind may need the extra of the same name.
_KINDS = {
    "conv": "hopline_dsp.models.conv.pipeline_file:ConvFile",
    "onnx": "hopline_dsp.models.onnx.pipeline_file:OnnxFile",
    "encodec": "hopline_dsp.models.codecs.encodec.pipeline_file:EncodecFile",
    "mimi": "hopline_dsp.models.codecs.mimi.pipeline:MimiFile",
}


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path)


RelativePath = Annotated[Path, Field(strict=False), AfterValidator(_beside_the_file)]
"""The type of a key that names a file, relative to the pipeline file."""


class Table(BaseModel):
    """A TOML table with a field for each key. Types are strict, so an array is a `list`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {reprlib.repr(key)}; expected one of {', '.join(cls.model_fields)}")
        return keys


class PipelineFile(Table):
    """The keys of every kind. Subclass it, add the kind's own, and write `build`."""

    kind: str
    version: int = Field(default=FORMAT_VERSION, ge=1)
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
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise PipelineFileError(f"cannot read the file: {error.strerror}") from None
    except UnicodeError:
        raise PipelineFileError("expected UTF-8 text; save the file again in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise PipelineFileError(f"expected TOML: {error}") from None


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
