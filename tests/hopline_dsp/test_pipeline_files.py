"""Reading pipeline files and folders of them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from hopline_dsp import load, load_all
from hopline_dsp.errors import PipelineFileError, UnknownPipelineError
from tests.support.models import assert_refused, write_conv, write_toml


def write_half(path, **keys):
    return write_conv(path, {"gain.weight": np.full((1, 1, 1), 0.5)}, layers=[{"type": "conv", "name": "gain"}], **keys)


def test_a_file_is_a_pipeline_of_its_name_whatever_the_working_folder(tmp_path):
    path = write_half(tmp_path / "half.toml", description="Halves.", version=1)
    for pipeline in (load(path), load(str(path)), load_all(tmp_path)["half"]):
        assert (pipeline.name, pipeline.description) == ("half", "Halves.")
        assert pipeline.process(np.ones(3), 16000).tolist() == [0.5] * 3


def test_a_folder_adds_only_its_own_visible_files(tmp_path):
    write_half(tmp_path / "half.toml")
    write_half(tmp_path / "LOUD.TOML")
    (tmp_path / "._half.toml").write_bytes(b"\0\5\26\7")
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "broken.toml").write_text("[")
    assert load_all(tmp_path).keys() - load_all().keys() == {"half", "LOUD"}


def test_a_file_saved_on_windows_loads(tmp_path):
    path = write_half(tmp_path / "half.toml")
    path.write_text(path.read_text() + 'description = "Hälfte"\n', "utf-8-sig", newline="\r\n")
    assert load(path).description == "Hälfte"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": None}, "kind: expected one of conv, onnx, encodec, mimi, got none"),
        ({"kind": ["conv"]}, "kind: expected one of conv, onnx, encodec, mimi, got ['conv']"),
        ({"version": 2, "kind": "future"}, "version: expected at most 1, got 2; upgrade Hopline"),
        ({"version": "1"}, "version: should be a valid integer, got '1'"),
        ({"version": 0}, "version: should be greater than or equal to 1"),
        ({"rate": 8000}, "unknown key 'rate'; expected one of kind, version, description, url, sha256, sample_rate"),
        ({"sample_rate": None}, "sample_rate is required"),
        ({"sample_rate": 16}, "sample_rate: should be greater than or equal to 8000, got 16"),
        ({"weights": "gone.safetensors"}, "weights: expected a file at "),
        ({"weights": "."}, "weights: expected a file at "),
        ({"weights": 3}, "weights: "),
        ({"frame_size": 64}, "frame_step: expected 1 to frame_size (64), got none"),
        ({"frame_size": 64, "frame_step": 65}, "frame_step: expected 1 to frame_size (64), got 65"),
        ({"frame_step": 64}, "frame_size is required with frame_step"),
    ],
)
def test_a_wrong_key_is_named_with_what_was_expected(tmp_path, keys, message):
    assert_refused(write_half(tmp_path / "half.toml", **keys), message)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.toml", b'kind = "conv"\nweights = model', "expected TOML: Invalid value (at line 2"),
        ("a.toml", 'kind = "conv"'.encode("utf-16"), "expected UTF-8 text"),
        ("a.toml", None, "cannot read the file"),
        ("model.pt", b"PK", "expected a pipeline file, NAME.toml"),
    ],
)
def test_what_is_no_pipeline_file_is_refused(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, message)


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "conv", "weights": "model.pt", "layers": [{"type": "relu"}]},
        {"kind": "onnx", "model": "model.pt", "mode": "framed", "frame_size": 8, "frame_step": 4},
    ],
)
def test_a_pickle_is_refused(tmp_path, keys):
    (tmp_path / "model.pt").write_bytes(pickle.dumps({"gain.weight": np.ones((1, 1, 1))}))
    assert_refused(write_toml(tmp_path / "a.toml", **keys), "Pickle files", "never loaded")


def test_a_file_cannot_take_a_built_in_name(tmp_path):
    write_half(tmp_path / "denoise.toml")
    with pytest.raises(PipelineFileError, match=r"denoise\.toml: the name denoise belongs to a built-in pipeline"):
        load_all(tmp_path)


def test_the_folder_must_be_one(tmp_path):
    for folder in (tmp_path / "gone", write_half(tmp_path / "half.toml")):
        with pytest.raises(PipelineFileError, match=f"{folder.name}: expected a folder"):
            load_all(folder)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UnknownPipelineError, match="'denoize'; choose from denoise"):
        load("denoize")


def test_only_the_onnx_kind_needs_its_extra(tmp_path):
    paths = write_half(tmp_path / "half.toml"), write_toml(tmp_path / "b.toml", kind="onnx")
    script = "import sys; sys.modules['onnxruntime'] = None; from hopline_dsp import load; [*map(load, sys.argv[1:])]"
    last_line = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True).stderr.splitlines()[-1]
    assert b"b.toml: kind: onnx needs an extra" in last_line
    assert b"pip install '.[onnx]'" in last_line
