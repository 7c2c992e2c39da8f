"""kind = "conv": a stack of PyTorch's 1-d convolutions, activations and residual blocks."""

import math
import reprlib
from typing import ClassVar

from pydantic import Field

from hopline_dsp.engine.design import Design
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.models.conv.layers import Built, Layer, build_stack, check_same_format
from hopline_dsp.models.conv.stages import SameLength
from hopline_dsp.models.model_file import ModelFile, ModelPipeline
from hopline_dsp.models.pipeline_file import RelativePath
from hopline_dsp.models.tensors import Tensors
from hopline_dsp.stages import Chain, Framed


class ConvFile(ModelFile):
    weights: RelativePath
    layers: list[Layer] = Field(min_length=1)
    ignore_tensors: list[str] = Field(default_factory=list)

    location_key: ClassVar[str] = "weights"

    def build(self, name: str) -> Pipeline:
        stack = self._stack()
        stage = SameLength(stack.stage)
        if self.frame_size:
            framed = Framed(stage, size=self.frame_size, step=self.frame_step)
            design = Design(framed, self.frame_step, self.channels, warmup=self.frame_size)
        else:
            design = Design(stage, stage.period[0], self.channels, warmup=math.ceil(stack.reach))
        return self.tried(ModelPipeline(name, self, design), "layers")

    def _stack(self) -> Built:
        tensors = Tensors(*self.fetch())
        stack = build_stack(self.layers, tensors, self.channels, "layers")
        if unused := tensors.unused([*self.ignore_tensors, "*.num_batches_tracked"]):
            raise PipelineFileError(
                f"layers: expected every tensor to be used, but no layer takes {reprlib.repr(unused)}; "
                "add the missing layers, or list the tensors in ignore_tensors"
            )
        unchanged = Built(Chain(), self.channels)
        check_same_format(stack, unchanged, "layers: expected the output to have the input's")
        if (surplus := stack.surplus(unchanged).max()) < 0:
            raise PipelineFileError(
                f"layers: expected the output to line up with the input, but it is always {-surplus} sample(s) "
                "short; check each padding"
            )
        return stack
