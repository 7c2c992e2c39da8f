"""The stages that hand frames to an ONNX graph in the layout it wants, and put its answers back together."""

from typing import Any

import numpy as np

from hopline_dsp import ops
from hopline_dsp.arrays import Floats
from hopline_dsp.models.onnx.graph import Graph
from hopline_dsp.stages import Block, Framed, Stage, State

# Where a block has each axis. A graph's other axes, "batch" and "frames", have a size of 1 for one stream.
_POSITIONS = {"channels": 1, "samples": 3, "bins": 3, "complex": 4}


class GraphStage(Stage):
    """Run a graph on every frame of [rows, channels, frames, samples or bins], with re and im as a fifth axis."""

    def __init__(self, graph: Graph, input_axes: list[str], output_axes: list[str]) -> None:
        self.graph = graph
        self._into_order = _order(input_axes)
        self._out_of_order = np.argsort(_order(output_axes)).tolist()
        sizes = dict(zip(output_axes, graph.result.shape, strict=True))
        self._result_shape = [sizes.get(axis, 1) for axis in _own_axes(output_axes)]

    def start(self, rows: int, params: Any) -> State:
        state = self.graph.start(rows)
        self.update(state, params)
        return state

    def update(self, state: State, params: Any) -> None:
        self.graph.update(state, params)

    def step(self, x: Block, state: State) -> Block:
        outer = (x.shape[2], len(x))
        results = self.graph.run(x.transpose(self._into_order).reshape(*outer, *self.graph.source.shape), state)
        return results.reshape(*outer, *self._result_shape).transpose(self._out_of_order)


def _own_axes(axes: list[str]) -> list[str]:
    """Those of a graph's axes that a block has too. A block always has channels."""
    return [axis for axis in (axes if "channels" in axes else ["channels", *axes]) if axis in _POSITIONS]


def _order(axes: list[str]) -> list[int]:
    """The transposition from a block to [frames, rows, *own axes in the graph's order]."""
    return [2, 0, *(_POSITIONS[axis] for axis in _own_axes(axes))]


class SpectrumModel(GraphStage):
    """A graph without a "complex" axis takes magnitudes, or gives magnitudes or real gains."""

    def __init__(self, graph: Graph, input_axes: list[str], output_axes: list[str], *, mask: bool) -> None:
        super().__init__(graph, input_axes, output_axes)
        self.takes_pairs, self.gives_pairs, self.mask = "complex" in input_axes, "complex" in output_axes, mask

    def step(self, x: Block, state: State) -> Block:
        y = super().step(x[..., None].view(np.float32) if self.takes_pairs else np.abs(x), state)
        if self.gives_pairs:
            y = np.ascontiguousarray(y).view(np.complex64)[..., 0]
        if self.mask:
            y = y * x
        elif not self.gives_pairs:
            y = y * np.exp(1j * np.angle(x))
        return y


class FramedModel(Framed):
    """Unlike other framed stages, a graph has parameters, and needs a stream's short last frames filled."""

    def start(self, rows: int, params: Any) -> State:
        return {"graph": self.inner.start(rows, params)}

    def update(self, state: State, params: Any) -> None:
        self.inner.update(state["graph"], params)

    def _run(self, frames: Block, state: State) -> Block:
        length = frames.shape[3]
        y = self.inner.step(ops.pad1d(frames, 0, self.frame.size - length, "constant"), state["graph"])
        return self.overlap_add.step(y[..., :length], state)


class WindowedOverlapAdd(Stage):
    """Frames [rows, channels, frames, size] to audio. The last, unfinished sums are dropped."""

    def __init__(self, window: Floats, hop: int) -> None:
        self.window, self.period = window, (1, hop)

    def step(self, x: Block, state: State) -> Block:
        y, state["partial"] = ops.overlap_add(x * self.window, frame_step=self.period[1], state=state.get("partial"))
        return y
