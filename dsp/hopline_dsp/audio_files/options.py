"""What a user may ask of a file's processing, and what a server may refuse."""

from dataclasses import dataclass

from pydantic import Field

from hopline_dsp.engine.params import Params
from hopline_dsp.errors import ResultTooLargeError


class FileOptions(Params):
    track: int | None = Field(None, ge=1, description="Keep only this audio track, counted from 1")
    bitrate: float | None = Field(None, ge=6, le=6144, description="In kbit/s; by default the input's")
    loudness: float | None = Field(None, ge=-60, le=-5, description="The result's integrated loudness, in LUFS")
    reference_channel: int | None = Field(
        None, ge=0, description="The channel that holds the reference, counted from 0"
    )
    strict: bool = Field(False, description="Make each warning an error")
    in_place: bool = Field(False, description="The result will replace the input, so refuse to lose any of it")


@dataclass(frozen=True)
class Limits:
    max_seconds: float | None = None
    max_result_bytes: int | None = None

    def check_result(self, size: float) -> None:
        if self.max_result_bytes is not None and size > self.max_result_bytes:
            raise self.too_large("the result")

    def too_large(self, what: str) -> ResultTooLargeError:
        return ResultTooLargeError(
            f"{what} would be over the limit of {self.max_result_bytes} bytes (max_result_bytes)"
        )
