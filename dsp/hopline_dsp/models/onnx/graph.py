"""An ONNX graph run frame by frame, with each stream's state tensors fed back to it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import PipelineFileError
from hopline_dsp.models.model_file import NO_PICKLE, trial_noise
from hopline_dsp.stages import Block, State

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read as onnxruntime loads
import onnxruntime

_MOST_ROWS = 64  # in one call, which bounds the graph's working memory
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"} | {
    f"tensor({name})": name
    for name in ("float16", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
}


def open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.enable_mem_reuse = False  # its bookkeeping costs more than it saves on a frame's small tensors
    options.log_severity_level = 4  # its errors are raised too, and would break up a JSON log
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no narrower base
        raise PipelineFileError(
            f"model: expected an ONNX file that onnxruntime can load ({str(error).strip()}). {NO_PICKLE}"
        ) from None


def element_type(argument: Any, key: str) -> np.dtype[Any]:
    if argument.type not in _DTYPES:
        raise PipelineFileError(f"{key}: expected {argument.name} to be a tensor of numbers, got {argument.type}")
    return np.dtype(_DTYPES[argument.type])


@dataclass(frozen=True)
class Port:
    """A tensor that enters or leaves the graph. Outside the graph it is [rows, *shape]."""

    name: str
    shape: tuple[int, ...]
    """For one stream."""
    batch_axis: int | None
    """Where the graph may take more than one stream."""
    dtype: np.dtype[Any]

    def to_graph(self, rows: Block) -> Block:
        swapped = rows if self.batch_axis is None else rows.swapaxes(0, self.batch_axis + 1)
        return swapped[0, ...].astype(self.dtype, copy=False)

    def from_graph(self, tensor: Block) -> Block:
        return tensor[None] if self.batch_axis is None else tensor[None].swapaxes(0, self.batch_axis + 1)


class Graph:
    """`states` pairs each state input with the output that feeds it, and `parameters` an input with its parameter.

    `initial` has every input but the audio, as one new stream feeds it.
    """

    def __init__(
        self,
        session: Any,
        source: Port,
        result: Port,
        states: Mapping[Port, str],
        parameters: Mapping[str, str],
        initial: Mapping[str, Block],
    ) -> None:
        self.session, self.source, self.result = session, source, result
        self.states, self.parameters, self.initial = list(states), parameters, dict(initial)
        self._outputs = [result.name, *states.values()]
        self._fed_back = [port.name for port in states]
        self.rows_a_call = _MOST_ROWS if self._batches_faithfully() else 1

    def start(self, rows: int) -> State:
        state = {}
        for name in (*self._fed_back, *self.parameters):
            tensor = self.initial[name]
            # The engine holds no element narrower than 4 bytes, and a float32 holds any that is.
            state[name] = np.full((rows, *tensor.shape), tensor, tensor.dtype if tensor.itemsize >= 4 else np.float32)
        return state

    def update(self, state: State, params: Any) -> None:
        for name, parameter in self.parameters.items():
            state[name][...] = getattr(params, parameter)

    def run(self, frames: Block, state: State) -> Floats:
        """Turn [frames, rows, *source.shape] into [frames, rows, *result.shape], and update `state`."""
        # A call takes one value of each parameter.
        if self.rows_a_call == 1 or any((state[name] != state[name][:1]).any() for name in self.parameters):
            return self._run(frames, state, 1)
        if self.states:
            return self._run(frames, state, self.rows_a_call)
        for_each_frame = {name: values.repeat(len(frames), axis=0) for name, values in state.items()}
        side_by_side = self._run(frames.reshape(1, -1, *self.source.shape), for_each_frame, self.rows_a_call)
        return side_by_side.reshape(*frames.shape[:2], *self.result.shape)

    def _run(self, frames: Block, state: State, rows_a_call: int) -> Floats:
        if frames.shape[1] <= rows_a_call:
            return self._run_together(frames, state)
        groups = [slice(first, first + rows_a_call) for first in range(0, frames.shape[1], rows_a_call)]
        parts = [{name: tensor[rows] for name, tensor in state.items()} for rows in groups]
        results = [self._run_together(frames[:, rows], part) for rows, part in zip(groups, parts, strict=True)]
        state.update({name: np.concatenate([part[name] for part in parts]) for name in state})
        return np.concatenate(results, axis=1)

    def _run_together(self, frames: Block, state: State) -> Floats:
        source, result, feed = self.source, self.result, self.initial.copy()
        results = np.empty((*frames.shape[:2], *result.shape), np.float32)
        for name in self.parameters:
            feed[name] = state[name][0, ...].astype(feed[name].dtype)
        for port in self.states:
            feed[port.name] = port.to_graph(state[port.name])
        for index in range(len(frames)):
            feed[source.name] = source.to_graph(frames[index])
            frame, *states = self.session.run(self._outputs, feed)
            results[index] = result.from_graph(frame)
            feed.update(zip(self._fed_back, states, strict=True))
        for port in self.states:
            state[port.name] = port.from_graph(feed[port.name]).astype(state[port.name].dtype, copy=False)
        return results

    def _batches_faithfully(self) -> bool:
        """An open batch axis is no proof: exporters bake in sizes, and a model may pool over its whole input."""
        if any(port.batch_axis is None for port in (self.source, self.result, *self.states)):
            return False
        frames = trial_noise(3, 2, *self.source.shape)
        frames[:, 1] *= 4
        try:
            alone, together = (self._run(frames, self.start(2), rows) for rows in (1, 2))
        except Exception:
            return False
        return np.allclose(together, alone, rtol=1e-4, atol=1e-5)
