"""What a pipeline file feeds a graph beside the audio: constants, parameters and the first value of each state."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from hopline_dsp.engine.params import LIVE
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.models.onnx.graph import Port
from hopline_dsp.models.onnx.pipeline import OnnxParams
from hopline_dsp.stages import Block
from hopline_dsp.tables import Table

# What a query, or a call of the library or a client, takes beside a pipeline's parameters.
_OPTIONS = {
    *("pipeline", "sample_rate", "channels", "encoding", "output_sample_rate", "output_encoding", "format"),
    *("sample_format", "events", "speech_threshold", "speech_silence_ms"),
    *("self", "audio", "source", "target", "on_progress", "side_outputs"),
}


def _free_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError("expected a name of small letters, digits and _; `input` can hold the graph's own")
    if name in _OPTIONS or name in OnnxParams.model_fields or hasattr(OnnxParams, name) or name.startswith("model_"):
        raise ValueError("expected another name, as Hopline uses this one; `input` can hold the graph's own")
    return name


ParameterName = Annotated[str, AfterValidator(_free_name)]


class Parameter(Table):
    """An input that each stream sets for itself, and may change."""

    input: str | None = None
    default: bool | int | float
    minimum: int | float | None = None
    maximum: int | float | None = None
    description: str | None = None

    def field(self, name: str, tensor: Block) -> tuple[type, Any]:
        """The type and field of the parameter that fills `tensor`."""
        about: dict[str, Any] = {"description": self.description, "json_schema_extra": LIVE}
        if tensor.dtype.kind == "b":
            return bool, Field(bool(self.default), **about)
        key, least, most = f"parameters.{name}", self.minimum, self.maximum
        if least is None or most is None:
            raise PipelineFileError(f"{key}: minimum and maximum are required, since clients choose the value")
        if not least <= self.default <= most:
            raise PipelineFileError(f"{key}.default: expected {least} to {most}, got {self.default}")
        for bound, value in (("minimum", least), ("maximum", most)):
            filled((), tensor.dtype, value, f"{key}.{bound}")
        kind = float if tensor.dtype.kind == "f" else int
        return kind, Field(kind(self.default), ge=kind(least), le=kind(most), **about)


def initial_state(port: Port, value: float | str, folder: Path) -> Block:
    """`value` is a number for every element, or the name of a .npy file in `folder`."""
    key = f"initial_state.{port.name}"
    if not isinstance(value, str):
        return filled(port.shape, port.dtype, value, key)
    try:
        stored = np.lib.format.open_memmap(folder / value, "r")
    except (OSError, ValueError) as error:
        raise PipelineFileError(f"{key}: expected a number, or a file written by numpy.save: {error}") from None
    if stored.shape != port.shape or not np.can_cast(stored.dtype, port.dtype, "same_kind"):
        raise PipelineFileError(
            f"{key}: expected {value} to be {port.dtype} {list(port.shape)}, got {stored.dtype} {list(stored.shape)}"
        )
    return np.array(stored, port.dtype)


def filled(shape: Sequence[int], dtype: np.dtype[Any], value: float, key: str) -> Block:
    with np.errstate(all="ignore"):
        element = np.array(value).astype(dtype)
    if not np.isclose(float(element), value, rtol=1e-3 if dtype.kind == "f" else 0):
        raise PipelineFileError(f"{key}: expected a value that fits {dtype}, got {value}")
    return np.full(shape, element)


def smallest(declared: list[Any]) -> list[int]:
    """A graph declares an open size as a name or as None."""
    return [size if isinstance(size, int) else 1 for size in declared]
