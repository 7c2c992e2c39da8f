"""Streaming stages, from which built-in pipelines and plug-ins alike are made.

    frame → reflect-pad → strided conv → [latent stages] → conv-transpose → unpad → overlap-add
    Frame   ReflectPad    StridedConv    your own          ConvTranspose    Unpad   OverlapAdd
                          DftConv                          DftConvTranspose

`Chain` runs stages continuously, each carrying its own history. `Framed` puts a chain between `Frame` and `OverlapAdd`.
"""

from hopline_dsp.stages.base import NOTHING, Block, Chain, Stage, State, join
from hopline_dsp.stages.convolution import ConvTranspose, StridedConv, Windowed
from hopline_dsp.stages.framed import Frame, Framed, OverlapAdd
from hopline_dsp.stages.layers import Pointwise, Residual, padded_conv, trimmed_conv_transpose
from hopline_dsp.stages.padding import ReflectPad, Unpad
from hopline_dsp.stages.resample import Resample
from hopline_dsp.stages.side_outputs import SIDE_INPUTS, SPEECH, hand_out, take_side_input, take_side_outputs
from hopline_dsp.stages.spectrum import DftConv, DftConvTranspose, sine_window

__all__ = [
    "NOTHING",
    "SIDE_INPUTS",
    "SPEECH",
    "Block",
    "Chain",
    "ConvTranspose",
    "DftConv",
    "DftConvTranspose",
    "Frame",
    "Framed",
    "OverlapAdd",
    "Pointwise",
    "ReflectPad",
    "Resample",
    "Residual",
    "Stage",
    "State",
    "StridedConv",
    "Unpad",
    "Windowed",
    "hand_out",
    "join",
    "padded_conv",
    "sine_window",
    "take_side_input",
    "take_side_outputs",
    "trimmed_conv_transpose",
]
