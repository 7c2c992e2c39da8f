"""An ONNX model as a pipeline, with the parameters that any denoiser should have."""

from dataclasses import replace
from typing import Any

from pydantic import Field, create_model

from hopline_dsp.engine.design import Design
from hopline_dsp.engine.params import LIVE, Params
from hopline_dsp.engine.pipeline import resampled
from hopline_dsp.models.mixing import NO_LIMIT_DB, MixInput, WithInput, with_high_band, with_top_gain
from hopline_dsp.models.model_file import ModelFile, ModelPipeline
from hopline_dsp.stages import Chain


class OnnxParams(Params):
    attenuation_limit_db: float
    keep_high_band: bool


def params_type(attenuation_limit_db: float, keep_high_band: bool, own: dict[str, Any]) -> type[OnnxParams]:
    """With these defaults, and the fields of the graph's `own` parameters."""
    limit = Field(
        attenuation_limit_db,
        ge=0,
        le=NO_LIMIT_DB,
        title="Attenuation limit (dB)",
        description=f"The input is mixed back in this far down; {NO_LIMIT_DB} mixes in none",
        json_schema_extra=LIVE,
    )
    high_band = Field(
        keep_high_band, title="Keep the high band", description="Pass what is above the model's band, at its gain"
    )
    fields = {"attenuation_limit_db": (float, limit), "keep_high_band": (bool, high_band), **own}
    return create_model("OnnxParams", __base__=OnnxParams, **fields)


class OnnxPipeline(ModelPipeline):
    def __init__(self, name: str, file: ModelFile, design: Design, params: type[OnnxParams]) -> None:
        super().__init__(name, file, design)
        self.params_type = params

    def design_rate(self, sample_rate: int, params: OnnxParams) -> int:
        return max(sample_rate, self.model_rate) if params.keep_high_band else self.model_rate

    def design(self, sample_rate: int, channels: int, params: OnnxParams) -> Design:
        design = self.model_design
        if sample_rate > self.model_rate:
            design = replace(design, stage=with_top_gain(design.stage, self.model_rate, design.row_channels))
            design = resampled(design, sample_rate, self.model_rate, sample_rate)
            design = replace(design, stage=with_high_band(design.stage))
        return replace(design, stage=Chain(WithInput(design.stage), MixInput(sample_rate // 100)))
