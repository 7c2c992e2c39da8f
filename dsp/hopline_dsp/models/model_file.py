"""What the kinds "conv" and "onnx" share: a model of one rate, perhaps run in frames, and tried once at load."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from hopline_dsp.arrays import Floats
from hopline_dsp.engine.design import Design
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import ModelError, PipelineFileError
from hopline_dsp.limits import MAX_CHANNELS, MAX_RATE, MIN_RATE
from hopline_dsp.models.fetched_file import FetchedFile

MOST_SAMPLES = 1 << 21
"""Bounds every count in a file, so that a slip of the keyboard is an error and not a full memory."""

NO_PICKLE = "Pickle files (.pt, .pth, .ckpt) are never loaded, because they can run code"


class ModelFile(FetchedFile):
    sample_rate: int = Field(ge=MIN_RATE, le=MAX_RATE)
    channels: int = Field(default=1, ge=1, le=MAX_CHANNELS)
    frame_size: int = Field(default=0, ge=1, le=MOST_SAMPLES)
    frame_step: int = Field(default=0, ge=1, le=MOST_SAMPLES)

    @model_validator(mode="after")
    def _check_frames(self) -> Self:
        if self.frame_step and not self.frame_size:
            raise ValueError("frame_size is required with frame_step")
        if self.frame_size and not 0 < self.frame_step <= self.frame_size:
            found = self.frame_step or "none"
            raise ValueError(f"frame_step: expected 1 to frame_size ({self.frame_size}), got {found}")
        return self

    def tried(self, pipeline: "ModelPipeline", key: str) -> Pipeline:
        """The pipeline, once it has run. A failure is blamed on `key`."""
        noise = trial_noise(self.channels, pipeline.model_design.hop + self.sample_rate // 50)
        try:
            pipeline.process(noise, self.sample_rate)
        except ModelError as error:
            raise PipelineFileError(f"{key}: expected a trial run on quiet noise to succeed, but {error}") from error
        return pipeline


class ModelPipeline(Pipeline):
    model_rate: int

    def __init__(self, name: str, file: ModelFile, design: Design) -> None:
        self.name, self.description, self.model_rate = name, file.description, file.sample_rate
        self.file, self.model_design = file, design

    def design(self, sample_rate: int, channels: int, params: Any) -> Design:
        return self.model_design


def trial_noise(*shape: int) -> Floats:
    return np.random.default_rng(0).standard_normal(shape, np.float32) / np.float32(20)
