"""Pipelines that installed packages add through an entry point."""

import re
import tomllib

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from hopline_dsp import load, load_all
from hopline_dsp.errors import ModelError, PipelineFileError
from tests.support.models import EXAMPLES, assert_keeps_the_promise, loop_over_blocks, write_onnx, write_plugin
from tests.support.speech import noisy_speech


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(**entry_points):
        write_plugin(tmp_path, **entry_points)
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.fixture
def dtln_installed(install, monkeypatch):
    project = tomllib.loads((EXAMPLES / "dtln_plugin" / "pyproject.toml").read_text())["project"]
    install(**project["entry-points"]["hopline.pipelines"])
    monkeypatch.syspath_prepend(EXAMPLES / "dtln_plugin")


@pytest.fixture(params=["stand-ins", "published"])
def dtln_models(request, tmp_path):
    if request.param == "published":
        return request.getfixturevalue("test_data") / "models" / "dtln"
    for number, size in ((1, 257), (2, 512)):
        frame = f"float[1, 1, {size}]"
        graph = f"({frame} x, {frame} last) => ({frame} y, {frame} next) {{ next = Tanh(x)  y = Add(next, last) }}"
        write_onnx(tmp_path / f"model_{number}.toml", graph)
    return tmp_path


def test_dtln_equals_the_published_streaming_loop(dtln_installed, dtln_models, monkeypatch):
    monkeypatch.setenv("DTLN_MODELS", str(dtln_models))
    pipeline, x = load_all()["dtln"], noisy_speech()[16000:24003]

    def stateful(number):
        session = onnxruntime.InferenceSession(dtln_models / f"model_{number}.onnx")
        frame, memory = session.get_inputs()
        feed = {memory.name: np.zeros(memory.shape, np.float32)}

        def run(values):
            result, feed[memory.name] = session.run(None, feed | {frame.name: np.float32([[values]])})
            return result.ravel()

        return run

    first, second = stateful(1), stateful(2)

    def enhance(block):
        spectrum = np.fft.rfft(block)
        return second(np.fft.irfft(spectrum * first(abs(spectrum))))

    assert_allclose(pipeline.process(x, 16000), loop_over_blocks(x, 512, 128, enhance), atol=1e-4)
    assert pipeline.stream(16000).latency_ms == 32
    assert_keeps_the_promise(pipeline, rates=[16000, 48000])


def test_a_plugin_that_fails_is_named_and_leaves_the_built_in_ones_loadable(dtln_installed, monkeypatch):
    monkeypatch.delenv("DTLN_MODELS", raising=False)
    with pytest.raises(ModelError, match=r"plug-in dtln \(hopline_dtln:Dtln\) failed to load: .* set DTLN_MODELS"):
        load_all()
    assert load("filter").name == "filter"


@pytest.mark.parametrize(
    ("entry_points", "message"),
    [
        ({"mine": "no_such_module:Mine"}, "failed to load: ModuleNotFoundError"),
        ({"mine": "builtins:dict"}, "expected it to make a Pipeline, got dict"),
        ({"denoise": "builtins:dict"}, "its name belongs to a built-in pipeline"),
    ],
)
def test_a_wrong_entry_point_is_refused(install, entry_points, message):
    install(**entry_points)
    with pytest.raises(ModelError, match=message):
        load_all()


def test_a_file_cannot_take_a_plugins_name(install, tmp_path):
    install(mine="hopline_dsp.pipelines.filter:Filter")
    (tmp_path / "mine.toml").touch()
    with pytest.raises(PipelineFileError, match="the name mine belongs to a plug-in"):
        load_all(tmp_path)


def test_the_plugin_in_the_docs_works(install, tmp_path):
    page = (EXAMPLES.parents[1] / "docs" / "plugins.md").read_text()
    code, project = (re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("python", "toml"))
    (tmp_path / "my_repeat.py").write_text(code)
    install(**tomllib.loads(project)["project"]["entry-points"]["hopline.pipelines"])

    stream = (pipeline := load("repeat")).stream(8000, level=0.25)
    assert pipeline.name == "repeat"
    assert stream.push(np.ones(1600))[[799, 800]].tolist() == [1, 1.25]
    stream.update(level=1)
    assert stream.push(np.ones(80))[-1] == 2
    assert_keeps_the_promise(pipeline)
