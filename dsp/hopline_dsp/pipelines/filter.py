"""High-pass, low-pass and gain as one linear-phase FIR."""

import numpy as np
from pydantic import Field

from hopline_dsp import ops
from hopline_dsp.arrays import Floats
from hopline_dsp.engine.design import Design
from hopline_dsp.engine.params import LIVE, Params
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import ParameterError
from hopline_dsp.limits import MAX_RATE
from hopline_dsp.stages import Block, Chain, ReflectPad, State, Windowed

_KAISER_BETA = 6.0  # over 60 dB in the stopband


class FilterParams(Params):
    highpass_hz: float = Field(
        0, ge=0, le=MAX_RATE / 2, title="High-pass (Hz)", description="Cut below this; 0 is off", json_schema_extra=LIVE
    )
    lowpass_hz: float = Field(
        0, ge=0, le=MAX_RATE / 2, title="Low-pass (Hz)", description="Cut above this; 0 is off", json_schema_extra=LIVE
    )
    gain_db: float = Field(0, ge=-60, le=60, title="Gain (dB)", description="Change of level", json_schema_extra=LIVE)


class Filter(Pipeline):
    name = "filter"
    description = "High-pass, low-pass and gain, as a linear-phase FIR."
    params_type = FilterParams
    heavy = False

    def design(self, sample_rate: int, channels: int, params: FilterParams) -> Design:
        hop = sample_rate // 100
        reach = 2 * hop
        stage = Chain(ReflectPad(reach, reach, stride=hop), Fir(sample_rate, hop, reach))
        return Design(stage, hop, warmup=reach + hop, update_lag=reach)

    def check(self, params: FilterParams, sample_rate: int) -> None:
        for name, hz in (("highpass_hz", params.highpass_hz), ("lowpass_hz", params.lowpass_hz)):
            if hz >= sample_rate / 2:
                raise ParameterError(f"{name} must be below half the sample rate, {sample_rate / 2:g}, got {hz:g}")
        if 0 < params.lowpass_hz <= params.highpass_hz:
            raise ParameterError(
                f"lowpass_hz must be above highpass_hz, {params.highpass_hz:g}, got {params.lowpass_hz:g}"
            )


class Fir(Windowed):
    """Convolve each row with its own kernel, a hop at a time by FFT. A new kernel fades in over one hop."""

    def __init__(self, sample_rate: int, hop: int, reach: int) -> None:
        super().__init__(span=hop + 2 * reach, stride=hop)
        self.period = (hop, hop)
        self.sample_rate, self.reach = sample_rate, reach
        self.fft_size = 1 << (self.span - 1).bit_length()
        self.taper = np.kaiser(2 * reach + 1, _KAISER_BETA)
        self.fade_out = np.linspace(1, 0, hop, dtype=np.float32)

    def start(self, rows: int, params: FilterParams) -> State:
        return {"response": ops.expand(self._response(params), (rows, 1, 1, self.fft_size // 2 + 1))}

    def update(self, state: State, params: FilterParams) -> None:
        state.setdefault("fading", state["response"])
        state.update(self.start(len(state["response"]), params))

    def apply(self, x: Block, state: State) -> Block:
        frames = ops.frame(x, frame_size=self.span, frame_step=self.stride)
        spectra = np.fft.rfft(frames, self.fft_size, norm="forward")
        y = self._filtered(spectra, state["response"])
        if "fading" in state:
            y[:, :, :1] += self.fade_out * (self._filtered(spectra[:, :, :1], state.pop("fading")) - y[:, :, :1])
        return y.reshape(*x.shape[:2], -1)

    def _filtered(self, spectra: Block, response: Floats) -> Block:
        # Of a circular convolution, the middle hop is the part that did not wrap round.
        return np.fft.irfft(spectra * response, norm="ortho")[..., self.reach : self.reach + self.stride]

    def _response(self, params: FilterParams) -> Floats:
        """The spectrum of the kernel centred on time zero, which is real, times what the two FFTs leave out."""
        kernel = self._lowpass(params.lowpass_hz or self.sample_rate / 2)
        if params.highpass_hz:
            kernel -= self._lowpass(params.highpass_hz)
        centred = np.roll(np.pad(kernel, (0, self.fft_size - len(kernel))), -self.reach)
        scale = 10 ** (params.gain_db / 20) * self.fft_size**0.5
        response: Floats = (np.fft.rfft(centred).real * scale).astype(np.float32)
        return response

    def _lowpass(self, hz: float) -> Block:
        kernel = np.sinc(2 * hz / self.sample_rate * np.arange(-self.reach, self.reach + 1)) * self.taper
        normalised: Block = kernel / kernel.sum()
        return normalised
