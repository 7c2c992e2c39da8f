"""Pure array operators, time last. Invalid arguments raise `ParameterError`.

`__all__` lists the ten operators. The other names are the pieces that streaming stages build on.
"""

from hopline_dsp.ops.convolution import conv1d, conv_transpose1d
from hopline_dsp.ops.convolution import conv_padding as conv_padding
from hopline_dsp.ops.convolution import conv_transpose_full as conv_transpose_full
from hopline_dsp.ops.convolution import conv_valid as conv_valid
from hopline_dsp.ops.convolution import extra_padding as extra_padding
from hopline_dsp.ops.convolution import weight_norm as weight_norm
from hopline_dsp.ops.framing import frame, linear_overlap_add, overlap_add
from hopline_dsp.ops.padding import depad, expand, mirror_pad, pad1d, unpad1d

__all__ = [
    "conv1d",
    "conv_transpose1d",
    "depad",
    "expand",
    "frame",
    "linear_overlap_add",
    "mirror_pad",
    "overlap_add",
    "pad1d",
    "unpad1d",
]
