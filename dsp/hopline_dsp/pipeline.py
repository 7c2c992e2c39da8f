"""What every pipeline is: a name, its parameters, and a way to build stages for a sample rate."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from hopline_dsp.errors import InvalidAudioError, ParameterError
from hopline_dsp.limits import MAX_CHANNELS, MAX_RATE, MIN_RATE
from hopline_dsp.ops.checks import check_integer
from hopline_dsp.params import Params
from hopline_dsp.plan import Design, Plan
from hopline_dsp.stages import Block, Chain, Resample
from hopline_dsp.stream import Stream

# A plan lasts as long as some stream uses it, so clients' odd rates leave nothing behind.
_plans: WeakValueDictionary[tuple[Any, ...], Plan] = WeakValueDictionary()


class Pipeline:
    """Subclass it, set the attributes and write `design`."""

    name: str
    description: str = ""
    params_type: type[Params] = Params
    model_rate: int | None = None
    """The only rate that the stages can run at, if there is one. Other rates are resampled to it and back."""
    heavy: bool = True
    """A server runs a heavy pipeline on a thread of its own. Only one that steps in microseconds is not heavy."""

    def design(self, sample_rate: int, channels: int, params: Any) -> Design:
        """Build the stages. They are shared between streams, so live parameters belong in `Stage.start`."""
        raise NotImplementedError

    def check(self, params: Any, sample_rate: int) -> None:
        """Raise `ParameterError` for parameters that do not suit this rate."""

    def process(
        self,
        audio: ArrayLike,
        sample_rate: int,
        *,
        channels: int | None = None,
        output_sample_rate: int | None = None,
        **params: Any,
    ) -> Block:
        """Run a whole signal: floats of the shape [samples] or [channels, samples].

        `channels` is for decoding codes, whose shape does not tell it.
        """
        shape = np.shape(audio)
        channels = channels or (shape[0] if len(shape) == 2 else 1)
        if channels > MAX_CHANNELS:
            raise InvalidAudioError(f"audio must be [channels, samples], {MAX_CHANNELS} channels at most, got {shape}")
        stream = self.stream(sample_rate, channels=channels, output_sample_rate=output_sample_rate, **params)
        return np.concatenate([stream.push(audio), stream.end()], axis=-1)

    def stream(
        self, sample_rate: int, *, channels: int = 1, output_sample_rate: int | None = None, **params: Any
    ) -> Stream:
        """Open a stream, whose output equals that of `process` however its input is split."""
        parsed = self.params_type.parse(params)
        plan = self.plan(parsed, sample_rate, channels, output_sample_rate)
        return Stream(plan, parsed, partial(self.change, sample_rate=sample_rate))

    def change(self, params: Params, changes: Mapping[str, Any], sample_rate: int) -> Params:
        """The parameters after a change in mid-stream. Raises `ParameterError`."""
        changed = params.changed(changes)
        self.check(changed, sample_rate)
        return changed

    def plan(self, params: Params, sample_rate: int, channels: int, output_sample_rate: int | None = None) -> Plan:
        """The plan that all streams of this format and these fixed parameters share. Raises `ParameterError`."""
        output_rate = sample_rate if output_sample_rate is None else output_sample_rate
        check_integer("sample_rate", sample_rate, MIN_RATE, MAX_RATE)
        check_integer("output_sample_rate", output_rate, MIN_RATE, MAX_RATE)
        check_integer("channels", channels, 1, MAX_CHANNELS)
        self.check(params, sample_rate)
        key = (self, sample_rate, output_rate, channels, params.fixed())
        if (plan := _plans.get(key)) is None:
            plan = _plans.setdefault(key, self._make_plan(params, int(sample_rate), int(channels), int(output_rate)))
        return plan

    def _make_plan(self, params: Params, sample_rate: int, channels: int, output_rate: int) -> Plan:
        inner_rate = self.model_rate or sample_rate
        design = self.design(inner_rate, channels, params)
        if channels % design.row_channels:
            raise ParameterError(f"channels must be a multiple of {design.row_channels} here, got {channels}")
        return Plan(_resampled(design, sample_rate, inner_rate, output_rate), sample_rate, output_rate, channels)


def _resampled(design: Design, input_rate: int, inner_rate: int, output_rate: int) -> Design:
    """Put resamplers around `design` where rates differ, and restate its counts at the input's rate."""
    if inner_rate != output_rate and not design.gives_codes:
        stage = Chain(design.stage, Resample(inner_rate, output_rate))
        design = replace(design, stage=stage, warmup=design.warmup + (1 if design.takes_codes else inner_rate // 100))
    if input_rate != inner_rate and not design.takes_codes:
        hop, ratio = input_rate // 100, input_rate / inner_rate
        design = replace(
            design,
            stage=Chain(Resample(input_rate, inner_rate), design.stage),
            hop=hop,
            warmup=math.ceil(design.warmup * ratio) + hop,
            update_lag=math.ceil(design.update_lag * ratio / hop) * hop,
        )
    return design
