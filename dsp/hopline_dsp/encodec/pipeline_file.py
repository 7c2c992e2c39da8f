"""`kind = "encodec"`: a transformers checkpoint, from a folder or the Hugging Face hub."""

import re
from pathlib import Path

from pydantic import ValidationError

from hopline_dsp.encodec.config import Config
from hopline_dsp.encodec.network import Network
from hopline_dsp.encodec.pipeline import Encodec
from hopline_dsp.errors import HoplineError, PipelineFileError
from hopline_dsp.models.files import PipelineFile
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.params import explain

_CONFIG, _WEIGHTS = _FILES = ("config.json", "model.safetensors")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_USUAL_BANDWIDTH = 6.0


class EncodecFile(PipelineFile):
    model: str
    revision: str | None = None
    """The branch, tag or commit of a model on the hub."""
    bandwidth: float | None = None
    """The parameter's default."""

    def build(self, name: str) -> Encodec:
        try:
            network = _read(self._model_folder())
        except HoplineError as error:
            raise PipelineFileError(f"model: {error}") from error
        config = network.config
        usual = min(config.target_bandwidths, key=lambda bandwidth: abs(bandwidth - _USUAL_BANDWIDTH))
        bandwidth = usual if self.bandwidth is None else self.bandwidth
        description = self.description or f"EnCodec, a neural audio codec, at {config.sampling_rate / 1000:g} kHz."
        pipeline = Encodec(name, description, network, bandwidth)
        pipeline.parameters("roundtrip", bandwidth)
        return pipeline

    def _model_folder(self) -> Path:
        folder = self.folder / self.model
        if folder.is_dir():
            return folder
        if not _HUB_NAME.fullmatch(self.model):
            raise PipelineFileError(f"expected a folder at {folder}, or a Hugging Face name such as owner/model")
        try:
            from huggingface_hub import snapshot_download
        except ImportError:
            raise PipelineFileError(
                f"there is no folder {folder}, and a Hugging Face name needs Hopline's extra: pip install '.[encodec]'"
            ) from None
        try:
            return Path(snapshot_download(self.model, revision=self.revision, allow_patterns=list(_FILES)))
        except (OSError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise PipelineFileError(
                f"there is no folder {folder}, and Hugging Face gave no {self.model}: {reason}"
            ) from None


def _read(folder: Path) -> Network:
    for name in _FILES:
        if not (folder / name).is_file():
            raise PipelineFileError(f"expected a file at {folder / name}")
    try:
        config = Config.model_validate_json((folder / _CONFIG).read_bytes())
    except ValidationError as error:
        raise PipelineFileError(f"{folder / _CONFIG}: {explain(error)}") from None
    return Network(config, Tensors(folder / _WEIGHTS))
