"""kind = "onnx": a graph that takes and gives one frame of spectrum or waveform at a time."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from hopline_dsp.engine.design import Design
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.models.mixing import NO_LIMIT_DB
from hopline_dsp.models.model_file import MOST_SAMPLES, ModelFile
from hopline_dsp.models.onnx.graph import Graph, Port, element_type, open_session
from hopline_dsp.models.onnx.inputs import Parameter, ParameterName, filled, initial_state, smallest
from hopline_dsp.models.onnx.pipeline import OnnxPipeline, params_type
from hopline_dsp.models.onnx.stages import FramedModel, GraphStage, SpectrumModel, WindowedOverlapAdd
from hopline_dsp.models.onnx.windows import WindowName, dual_window, named_window
from hopline_dsp.models.pipeline_file import RelativePath
from hopline_dsp.stages import Chain, DftConv, DftConvTranspose, Frame, Pointwise, ReflectPad, Stage, Unpad

_Axis = Literal["batch", "channels", "frames", "samples", "bins", "complex"]

_SPECTRUM_AXES = ["batch", "bins", "frames", "complex"]  # torch.view_as_real(torch.stft(...))
_WAVEFORM_AXES_BY_RANK = {1: ["samples"], 2: ["batch", "samples"], 3: ["batch", "channels", "samples"]}
_FOREIGN_KEYS = {
    "spectrum": set(),
    "waveform": {"mask"},
    "framed": {
        *("mask", "delay", "window", "window_size", "synthesis_window"),
        *("state", "state_shapes", "initial_state", "warmup_ms"),
    },
}


class OnnxFile(ModelFile):
    model: RelativePath
    mode: Literal["spectrum", "waveform", "framed"]
    frame_size: int = Field(ge=1, le=MOST_SAMPLES)
    window: WindowName = "rectangular"
    window_size: PositiveInt | None = None
    synthesis_window: WindowName | None = None
    delay: int = Field(default=0, ge=0, le=MOST_SAMPLES)
    input: str | None = None
    output: str | None = None
    input_axes: list[_Axis] | None = None
    output_axes: list[_Axis] | None = None
    mask: bool = False
    state: dict[str, str] = Field(default_factory=dict)
    state_shapes: dict[str, list[PositiveInt]] = Field(default_factory=dict)
    initial_state: dict[str, bool | int | float | str] = Field(default_factory=dict)
    constants: dict[str, bool | int | float] = Field(default_factory=dict)
    parameters: dict[ParameterName, Parameter] = Field(default_factory=dict)
    warmup_ms: float = Field(default=3000, ge=0, le=60_000)
    attenuation_limit_db: float = Field(default=NO_LIMIT_DB, ge=0, le=NO_LIMIT_DB)
    keep_high_band: bool = False

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        if foreign := sorted(self.model_fields_set & _FOREIGN_KEYS[self.mode]):
            raise ValueError(f'{foreign[0]}: expected no such key with mode = "{self.mode}"')
        if self.mode == "spectrum" and "window" not in self.model_fields_set:
            raise ValueError('window is required with mode = "spectrum": the one that the model was trained with')
        if self.window_size and self.window_size > self.frame_size:
            raise ValueError(f"window_size: expected at most frame_size ({self.frame_size}), got {self.window_size}")
        for key in ("state_shapes", "initial_state"):
            if strays := getattr(self, key).keys() - self.state.keys():
                raise ValueError(f"{key}.{min(strays)}: expected one of the keys of state, {list(self.state)}")
        return self

    def build(self, name: str) -> Pipeline:
        graph, input_axes, output_axes = self._graph()
        stage: Stage
        if self.mode == "framed":
            stage = FramedModel(GraphStage(graph, input_axes, output_axes), size=self.frame_size, step=self.frame_step)
        else:
            stage = self._continuous(graph, input_axes, output_axes)
        memory = round(self.warmup_ms * self.sample_rate / 1000) if self.state else 0
        late = (self.frame_size + self.delay) * self.frame_step  # a whole number of hops, by which output has begun
        design = Design(stage, self.frame_step, self.channels, self.frame_size + memory, late - stage.emitted(late))
        own = {key: self.parameters[key].field(key, graph.initial[name]) for name, key in graph.parameters.items()}
        params = params_type(self.attenuation_limit_db, self.keep_high_band, own)
        return self.tried(OnnxPipeline(name, self, design, params), "model")

    def _continuous(self, graph: Graph, input_axes: list[str], output_axes: list[str]) -> Stage:
        size, step, window_size = self.frame_size, self.frame_step, self.window_size or self.frame_size
        window = named_window(self.window, window_size, size)
        if self.mode == "waveform" and graph.result.shape[output_axes.index("samples")] < size:
            synthesis = np.ones(step, np.float32)
        elif self.synthesis_window:
            synthesis = named_window(self.synthesis_window, window_size, size)
        else:
            synthesis = dual_window(window, step)
        stages: list[Stage]
        if self.mode == "spectrum":
            model = SpectrumModel(graph, input_axes, output_axes, mask=self.mask)
            stages = [DftConv(window, step), model, DftConvTranspose(synthesis, step)]
        else:
            stages = [Frame(size, step), Pointwise(lambda frames: frames * window)]
            stages += [GraphStage(graph, input_axes, output_axes), WindowedOverlapAdd(synthesis, step)]
        lag = len(synthesis) - step + self.delay
        # Silence on both sides, as a hand-written streaming loop has in its buffers.
        return Chain(ReflectPad(size - step, lag + -lag % step, stride=step, mode="constant"), *stages, Unpad(lag))

    def _graph(self) -> tuple[Graph, list[str], list[str]]:
        """Match the keys to the graph's inputs, and one trial frame to the outputs that they promise."""
        session = open_session(*self.fetch())
        inputs = {argument.name: argument for argument in session.get_inputs()}
        outputs = {argument.name: argument for argument in session.get_outputs()}
        initial, parameters = {}, {}
        for name, value in self.constants.items():
            initial[name] = _constant(_claim(inputs, name, "constants"), value, f"constants.{name}")
        for name, parameter in self.parameters.items():
            argument = _claim(inputs, parameter.input or name, f"parameters.{name}.input")
            initial[argument.name] = _constant(argument, parameter.default, f"parameters.{name}.default")
            parameters[argument.name] = name
        state_inputs = [_claim(inputs, name, "state") for name in self.state]
        for name, output in self.state.items():
            _claim(outputs, output, f"state.{name}")
        audio_in, audio_out = _claim(inputs, self.input, "input"), _claim(outputs, self.output, "output")
        if inputs:
            raise PipelineFileError(f"state: expected an entry here or in constants for the inputs {list(inputs)}")

        default = _SPECTRUM_AXES if self.mode == "spectrum" else _WAVEFORM_AXES_BY_RANK.get(len(audio_in.shape), [])
        input_axes, output_axes = list(self.input_axes or default), list(self.output_axes or self.input_axes or default)
        source = self._audio_port(audio_in, "input", input_axes, audio_in.shape or [None] * len(input_axes))
        batch_symbol = audio_in.shape[source.batch_axis] if audio_in.shape and source.batch_axis is not None else None
        states = {self._state_port(argument, batch_symbol): self.state[argument.name] for argument in state_inputs}

        for port in states:
            initial[port.name] = initial_state(port, self.initial_state.get(port.name, 0), self.folder)
        feed = initial | {source.name: np.zeros(source.shape, source.dtype)}
        try:
            frame, *fed_back = session.run([audio_out.name, *states.values()], feed)
        except Exception as error:
            shapes = {name: list(tensor.shape) for name, tensor in feed.items()}
            raise PipelineFileError(f"model: expected it to run on inputs of the shapes {shapes}: {error}") from None
        for (port, output), tensor in zip(states.items(), fed_back, strict=True):
            if (found := _describe(np.asarray(tensor))) != (expected := _describe(feed[port.name])):
                raise PipelineFileError(f"state.{port.name}: expected {output} to be {expected}, got {found}")
        result = self._audio_port(audio_out, "output", output_axes, list(np.shape(frame)))
        return Graph(session, source, result, states, parameters, initial), input_axes, output_axes

    def _audio_port(self, argument: Any, key: str, axes: list[str], found: list[Any]) -> Port:
        sizes = {"batch": 1, "channels": self.channels, "frames": 1}
        content = {"bins": self.frame_size // 2 + 1, "complex": 2} if self.mode == "spectrum" else {}
        sizes |= content or {"samples": self.frame_size}
        needed = ["bins" if content else "samples", *(["channels"] if self.channels > 1 else [])]
        if len(set(axes)) < len(axes) or not set(needed) <= set(axes) <= set(sizes):
            raise PipelineFileError(
                f"{key}_axes: expected a different one of {list(sizes)} for each axis of {argument.name} {found}, "
                f"{' and '.join(needed)} among them, got {axes}"
            )
        shapes = [[sizes[axis] for axis in axes]]
        if key == "output" and self.mode == "waveform" and self.frame_step < self.frame_size:
            shapes.append([self.frame_step if axis == "samples" else sizes[axis] for axis in axes])
        if not (shape := next((shape for shape in shapes if _fits(shape, found)), None)):
            raise PipelineFileError(
                f"{key}: expected {argument.name} to have the shape {' or '.join(map(str, shapes))} for the axes "
                f"{axes}, got {found}; check frame_size, channels and {key}_axes"
            )
        if (dtype := element_type(argument, key)).kind != "f":
            raise PipelineFileError(f"{key}: expected {argument.name} to hold floats, got {dtype}")
        return Port(argument.name, tuple(shape), axes.index("batch") if "batch" in axes else None, dtype)

    def _state_port(self, argument: Any, batch_symbol: object) -> Port:
        name, declared = argument.name, argument.shape
        open_axes = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
        shape = self.state_shapes.get(name, smallest(declared))
        if len(open_axes) > 1 and name not in self.state_shapes:
            raise PipelineFileError(f"state_shapes.{name}: expected one stream's shape, as the graph says {declared}")
        if declared and not _fits(shape, declared):
            raise PipelineFileError(f"state_shapes.{name}: expected a shape that fits {declared}, got {shape}")
        candidates = [axis for axis in open_axes if shape[axis] == 1]
        batch_axis = min(candidates, key=lambda axis: declared[axis] != batch_symbol, default=None)
        return Port(name, tuple(shape), batch_axis, element_type(argument, f"state.{name}"))


def _claim(unclaimed: dict[str, Any], name: str | None, key: str) -> Any:
    """Take one of the graph's inputs or outputs. The last one left needs no name."""
    if name is None and len(unclaimed) == 1:
        (name,) = unclaimed
    if name is None or name not in unclaimed:
        found = "none" if name is None else repr(name)
        raise PipelineFileError(f"{key}: expected one of the graph's {list(unclaimed)}, got {found}")
    return unclaimed.pop(name)


def _constant(argument: Any, value: float, key: str) -> Any:
    return filled(smallest(argument.shape), element_type(argument, key), value, key)


def _fits(shape: list[int], declared: list[Any]) -> bool:
    return len(shape) == len(declared) and all(
        size == wanted for size, wanted in zip(shape, declared, strict=True) if isinstance(wanted, int)
    )


def _describe(tensor: Any) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}"
