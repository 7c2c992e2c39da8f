"""What EnCodec and Mimi share as pipelines: they run audio to audio, audio to codes, or codes to audio."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from hopline_dsp.engine.design import Codes, Design
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import InvalidAudioError
from hopline_dsp.models.codecs.config import Geometry
from hopline_dsp.stages import Block, Chain, Stage

Direction = Annotated[
    Literal["roundtrip", "encode", "decode"],
    Field(title="Direction", description="Audio to audio, audio to codes, or codes to audio"),
]


class Codec(Pipeline):
    geometry: Geometry
    size_parameter: str
    """The parameter that sets how many codes a frame has."""

    def frame_width(self, params: Any) -> int:
        """The values in one frame of a row's codes."""
        raise NotImplementedError

    def directed(
        self, encoder: Stage, decoder: Stage, params: Any, *, hop: int, row_channels: int, warmup: int
    ) -> Design:
        """The design for `params.direction`. The counts are in samples of audio."""
        width = self.frame_width(params)
        if params.direction == "decode":
            return Design(decoder, 1, row_channels, self.geometry.frames(warmup), takes=Codes(width))
        if params.direction == "encode":
            return Design(encoder, hop, row_channels, warmup, gives=Codes(width))
        return Design(Chain(encoder, decoder), hop, row_channels, warmup)

    def process(self, audio: ArrayLike, sample_rate: int, *, channels: int | None = None, **params: Any) -> Block:
        """As for any pipeline. To decode, `audio` is the codes, and their shape tells the channels."""
        bare = self._bare(params)
        if bare.get("direction") == "decode" and channels is None:
            channels = self._channels_of(np.shape(audio), bare.get(self.size_parameter))
        return super().process(audio, sample_rate, channels=channels, **params)

    def _channels_of(self, shape: tuple[int, ...], size: object) -> int:
        name = self.size_parameter
        params = self.params_type.parse({} if size is None else {name: size})
        width = self.frame_width(params)
        rows, rest = divmod(shape[0] if len(shape) == 2 else 0, width)
        # Two channels have the shape of one with twice the codes, so that is not left to a default.
        if rest or not rows or (rows > 1 and size is None):
            raise InvalidAudioError(
                f"codes with {name}={getattr(params, name):g} have the shape [{width}, frames], got {shape}; "
                f"pass the {name} that they were encoded with"
            )
        return rows * self.geometry.channels
