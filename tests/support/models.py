"""Small users' models made on the spot, and the checks that every one of them must pass."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from hopline_dsp import load
from hopline_dsp.engine.cursor import Cursor, step
from hopline_dsp.errors import PipelineFileError
from tests.support.speech import noise

EXAMPLES = Path(__file__).parents[2] / "dsp" / "examples"
PUBLISHED_FILES = EXAMPLES.parent / "hopline_dsp/models/published"


def write_toml(path, **keys):
    """Keys that are None are left out."""
    keys = {"sample_rate": 16000} | keys
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in keys.items() if value is not None))
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def write_conv(path, tensors, **keys):
    save_file(tensors, weights := path.with_suffix(".safetensors"))
    return write_toml(path, **{"kind": "conv", "weights": weights.name} | keys)


def write_onnx(path, graph, **keys):
    """`graph` is in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> model {graph}')
    onnx.save(model, model_path := path.with_suffix(".onnx"))
    return write_toml(path, **{"kind": "onnx", "model": model_path.name} | keys)


def write_plugin(folder, **entry_points):
    """What installing a package leaves behind. It counts once `folder` is on Python's path."""
    (record := folder / "plugin-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in entry_points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[hopline.pipelines]", *lines]))


def load_published(name, test_data, folder):
    """A pipeline file that `hopline pull` writes, with the model already beside it."""
    path = Path(shutil.copy(PUBLISHED_FILES / f"{name}.toml", folder))
    (model,) = (test_data / "models").glob(f"*/{tomllib.loads(path.read_text())['model']}")
    shutil.copy(model, folder)
    return load(path)


def assert_refused(path, *fragments):
    with pytest.raises(PipelineFileError) as raised:
        load(path)
    file, _, reason = str(raised.value).partition(": ")
    assert file == str(path)
    for fragment in fragments:
        assert fragment in reason


def assert_keeps_the_promise(pipeline, channels=1, rates=(16000, 8000, 44100)):
    """Any split and any company give the whole-file result, after the stated latency."""
    for rate in rates:
        for length in (0, 1, 37, rate // 10 + 3):
            x = noise(channels, length)
            whole = pipeline.process(x, rate)
            assert whole.shape == x.shape
            stream = pipeline.stream(rate, channels=channels)
            cuts = np.sort(np.random.default_rng(length).integers(0, length + 1, 8))
            pieces = [stream.push(piece) for piece in np.split(x, cuts, axis=1)]
            assert_allclose(np.concatenate([*pieces, stream.end()], axis=1), whole, atol=1e-4)
    _assert_batches(pipeline, channels)
    _assert_latency(pipeline, channels)


def _assert_batches(pipeline, channels):
    plan = pipeline.stream(16000, channels=channels).plan
    size = -(-800 // plan.design.hop) * plan.design.hop
    inputs = [noise(channels, hops * size + 1) * hops for hops in (3, 4, 5)]
    cursors = [Cursor(plan, pipeline.params_type()) for _ in inputs]
    starts = [step([cursor], x[None, :, : -2 * size - 1])[0] for cursor, x in zip(cursors, inputs, strict=True)]
    assert len({cursor.layout for cursor in cursors}) == 1
    together = step(cursors, np.stack([x[:, -2 * size - 1 : -1] for x in inputs]))
    for cursor, x, start, middle in zip(cursors, inputs, starts, together, strict=True):
        result = np.concatenate([start, middle, cursor.finish(x[:, -1:])], axis=1)
        assert_allclose(result, pipeline.process(x, 16000), atol=1e-4)


def _assert_latency(pipeline, channels):
    stream, final, waits = pipeline.stream(16000, channels=channels), 0, []
    for received in range(1, 16000):
        if made := stream.push(np.zeros((channels, 1))).shape[1]:
            waits.append((received - final) / 16)
            final += made
        if len(waits) == 4:
            break
    assert waits[0] == pytest.approx(stream.plan.startup_ms)
    assert max(waits[1:]) == pytest.approx(stream.latency_ms)


def assert_replays(pipeline, channels=1, rates=(16000, 8000)):
    """A stream begun `warmup_samples` early goes on as the unbroken one did."""
    for rate in rates:
        plan = pipeline.stream(rate, channels=channels).plan
        start, warmup = 5 * plan.align_samples, plan.warmup_samples
        x = noise(channels, start + warmup + 500)
        replayed = pipeline.process(x[:, start:], rate)
        assert_allclose(replayed[:, warmup:], pipeline.process(x, rate)[:, start + warmup :], atol=1e-4)


def loop_over_blocks(x, size, hop, enhance):
    """The streaming loop that models are published with, less its delay. `enhance` maps a block to a block."""
    padded, y = np.pad(x, (size - hop, size)), np.zeros(len(x) + 2 * size, np.float32)
    for start in range(0, len(padded) - size + 1, hop):
        y[start : start + size] += enhance(padded[start : start + size])
    return y[size - hop :][: len(x)]
