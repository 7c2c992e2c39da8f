"""Pipeline files whose model is a transformers checkpoint, in a folder or on the Hugging Face hub."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from hopline_dsp.errors import HoplineError, PipelineFileError
from hopline_dsp.models.download import one_line
from hopline_dsp.models.fetched_file import FetchedFile, Source
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.tables import explain

_CONFIG, WEIGHTS = _FILES = ("config.json", "model.safetensors")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

Config = TypeVar("Config", bound=BaseModel)
Network = TypeVar("Network")


class CheckpointFile(FetchedFile):
    """`url` is that of a folder with both files, and `sha256` that of the weights."""

    model: str
    revision: str | None = None
    """The branch, tag or commit of a model on the hub."""

    def sources(self) -> list[Source]:
        folder, url = self._model_folder(), self.url and self.url.rstrip("/")
        return [
            Source(folder / _CONFIG, url and f"{url}/{_CONFIG}", None),
            Source(folder / WEIGHTS, url and f"{url}/{WEIGHTS}", self.sha256),
        ]

    def read(self, config_type: type[Config], build: Callable[[Config, Tensors], Network]) -> Network:
        config, weights = self.fetch()
        try:
            return build(config_type.model_validate_json(config.read_bytes()), Tensors(weights))
        except ValidationError as error:
            raise PipelineFileError(f"model: {config}: {explain(error)}") from None
        except HoplineError as error:
            raise PipelineFileError(f"model: {error}") from error

    def _model_folder(self) -> Path:
        folder = self.folder / self.model
        if folder.is_dir() or self.url:
            return folder
        if not _HUB_NAME.fullmatch(self.model):
            raise PipelineFileError(f"expected a folder at {folder}, or a Hugging Face name such as owner/model")
        try:
            return _from_the_hub(self.model, self.revision)
        except ImportError:
            extra = f"Hopline's extra: pip install '.[{self.kind}]'"
            raise PipelineFileError(f"there is no folder {folder}, and a Hugging Face name needs {extra}") from None
        except Exception as error:  # those of the hub's HTTP library, whichever that is, have no narrower base
            raise PipelineFileError(
                f"there is no folder {folder}, and Hugging Face gave no {self.model}: {one_line(error)}"
            ) from None


def _from_the_hub(model: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    cached = [hub.try_to_load_from_cache(model, name, revision=revision) for name in _FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    # Asked once, within HF_HUB_ETAG_TIMEOUT. A download would keep trying a silent hub for minutes.
    hub.get_hf_file_metadata(
        hub.hf_hub_url(model, _CONFIG, revision=revision), timeout=hub.constants.HF_HUB_ETAG_TIMEOUT
    )
    _, weights = (hub.hf_hub_download(model, name, revision=revision) for name in _FILES)
    return Path(weights).parent
