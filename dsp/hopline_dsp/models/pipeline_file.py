"""What every kind of pipeline file has."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.tables import Table

FORMAT_VERSION = 1


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path)


RelativePath = Annotated[Path, Field(strict=False), AfterValidator(_beside_the_file)]
"""The type of a key that names a file, relative to the pipeline file."""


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
