"""An even level of speech, whoever calls."""

from collections.abc import Collection

from pydantic import Field

from hopline_dsp.engine.design import Design
from hopline_dsp.engine.params import LIVE, Params
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.kernels import NUMPY, current_path
from hopline_dsp.kernels.level import CompiledLeveller
from hopline_dsp.speech.leveller import Leveller
from hopline_dsp.stages.side_outputs import ECHO, FAR, NEAR

_WARMUP_HOPS = 500


class LevelParams(Params):
    target_dbfs: float = Field(
        -23, ge=-60, le=-6, title="Target (dBFS)", description="The RMS of speech", json_schema_extra=LIVE
    )
    max_gain_db: float = Field(
        30, ge=0, le=60, title="Most gain (dB)", description="The most that speech is raised", json_schema_extra=LIVE
    )


class Level(Pipeline):
    name = "level"
    description = "Brings speech to an even level, and adds no latency to a chain."
    params_type = LevelParams
    heavy = False
    side_inputs = (NEAR, FAR, ECHO)

    def __init__(self, *, kernels: str | None = None) -> None:
        """`kernels` is one of `kernels.available_paths()`, to use in place of the current one."""
        self._kernels = kernels

    def side_inputs_among(self, offered: Collection[str]) -> list[str]:
        """A denoiser's chances have already taken the echo into account."""
        return [NEAR, FAR] if NEAR in offered and FAR in offered else super().side_inputs_among(offered)

    def design(self, sample_rate: int, channels: int, params: LevelParams) -> Design:
        hop, path = sample_rate // 100, self._kernels or current_path()
        stage = Leveller(hop) if path == NUMPY else CompiledLeveller(hop, path)
        return Design(stage, hop, warmup=_WARMUP_HOPS * hop)
