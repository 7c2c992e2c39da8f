"""DTLN as a Hopline plug-in: two graphs with an inverse FFT between them, which no pipeline file can describe.

DTLN_MODELS names the folder that holds model_1.onnx and model_2.onnx, from github.com/breizhn/DTLN (MIT).
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from hopline_dsp import Design, Pipeline, ops
from hopline_dsp.stages import Block, Chain, DftConv, ReflectPad, Stage, State, Unpad

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read as onnxruntime loads
import onnxruntime

RATE, BLOCK, HOP = 16000, 512, 128
OVERLAP = BLOCK - HOP


class Dtln(Pipeline):
    description = "DTLN, a two-stage LSTM speech denoiser."
    model_rate = RATE

    def __init__(self) -> None:
        if not (folder := os.environ.get("DTLN_MODELS")):
            raise FileNotFoundError("set DTLN_MODELS to the folder that holds model_1.onnx and model_2.onnx")
        self.masker, self.refiner = (Network(Path(folder, f"model_{number}.onnx")) for number in (1, 2))

    def design(self, sample_rate: int, channels: int, params: Any) -> Design:
        stage = Chain(
            ReflectPad(OVERLAP, OVERLAP, stride=HOP, mode="constant"),
            DftConv(np.ones(BLOCK, np.float32), HOP),
            Enhance(self.masker, self.refiner),
            Unpad(OVERLAP),
        )
        return Design(stage, hop=HOP, warmup=3 * RATE)


class Network:
    """One of the graphs. It takes a single frame of a single stream, and the memory of its LSTMs."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.frame_input, self.memory_input = self.session.get_inputs()

    def start(self, rows: int) -> Block:
        return np.zeros((rows, *self.memory_input.shape), np.float32)

    def run(self, frames: Block, memory: Block) -> Block:
        """Map [rows, 1, frames, size] to the same shape, and update `memory` in place."""
        results = np.empty_like(frames)
        for row, _, index in np.ndindex(frames.shape[:3]):
            feed = {self.frame_input.name: frames[row, :, None, index], self.memory_input.name: memory[row]}
            results[row, :, None, index], memory[row] = self.session.run(None, feed)
        return results


class Enhance(Stage):
    """Spectra in, audio out: a hop of samples for each frame."""

    period = (1, HOP)

    def __init__(self, masker: Network, refiner: Network) -> None:
        self.masker, self.refiner = masker, refiner

    def start(self, rows: int, params: Any) -> State:
        unfinished = np.zeros((rows, 1, OVERLAP), np.float32)
        return {"masker": self.masker.start(rows), "refiner": self.refiner.start(rows), "unfinished": unfinished}

    def step(self, x: Block, state: State) -> Block:
        masked = x * self.masker.run(np.abs(x), state["masker"])
        frames = self.refiner.run(np.fft.irfft(masked), state["refiner"])
        audio, state["unfinished"] = ops.overlap_add(frames, frame_step=HOP, state=state["unfinished"])
        return audio
