"""`import hopline`: arrays as their libraries return them, and pipelines in a process pool."""

import copy
import doctest
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

import hopline
from hopline_dsp import load_all
from hopline_dsp.errors import InvalidAudioError
from tests.support.models import write_onnx, write_plugin
from tests.support.speech import noisy_speech

STEREO = np.stack([noisy_speech()[:8000], noisy_speech()[20000:28000]])
GAIN = "(float[N, 64] x, float[1] gain) => (float[N, 64] y) { y = Mul(x, gain) }"


def test_its_example_runs():
    assert doctest.testmod(hopline) == (0, 2)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("channels", [1, 2])
def test_what_scipy_reads_is_cleaned_as_what_soundfile_reads(tmp_path, subtype, channels):
    soundfile.write(source := tmp_path / "in.wav", STEREO[:channels].T, 16000, subtype)
    rate, given = wavfile.read(source)
    result = hopline.clean(given, rate)
    assert (result.shape, result.dtype) == (given.shape, given.dtype)
    wavfile.write(tmp_path / "out.wav", rate, result)
    expected = hopline.load("denoise").process(soundfile.read(source)[0].T, rate).T
    assert_allclose(soundfile.read(tmp_path / "out.wav")[0], expected, atol=0.004 if "U8" in subtype else 2e-5)


@pytest.mark.parametrize("audio", [STEREO, STEREO[:1], STEREO.astype(">f8")], ids=["stereo", "one row", "big-endian"])
def test_channels_may_be_first_or_last(audio):
    first, last = (hopline.clean(each, 16000, "denoise,level", target_dbfs=-20) for each in (audio, audio.T))
    assert (first.shape, first.dtype) == (audio.shape, audio.dtype)
    assert_array_equal(first, last.T)
    assert_array_equal(first, hopline.load("denoise,level").process(audio, 16000, target_dbfs=-20))


@pytest.mark.parametrize("shape", [(0,), (1,), (0, 2), (2, 0), (1, 1), (17, 16)])
def test_the_shortest_audio_keeps_its_shape(shape):
    assert hopline.clean(np.zeros(shape, np.int16), 8000).shape == shape


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.int32])
def test_integers_clip_and_do_not_wrap(kind):
    top = np.iinfo(kind).max
    assert (hopline.clean(np.full(4000, top - 9, kind), 8000, "filter", gain_db=20) == top).all()


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.zeros((2, 8)), "first or last"),
        (np.zeros((100, 100)), "1 to 16 channels"),
        (np.zeros((1, 2, 100)), r"shape \(1, 2, 100\)"),
        (16000, r"shape \(\)"),
        ([1, 2, 3], "int64"),
        (np.zeros(99, complex), "complex"),
        (np.array([0, np.nan]), "NaN"),
    ],
)
def test_what_could_be_misread_gets_a_message(audio, message):
    with pytest.raises(InvalidAudioError, match=message):
        hopline.clean(audio, 16000)


def test_built_in_pipelines_files_plugins_and_chains_run_in_a_process_pool(tmp_path, monkeypatch):
    write_plugin(tmp_path, loudness="tests.support.toy_speech:Loudness")
    monkeypatch.syspath_prepend(tmp_path)
    keys = {"mode": "framed", "frame_size": 64, "frame_step": 40, "constants": {"gain": 0.5}}
    write_onnx(tmp_path / "half.toml", GAIN, **keys)
    monkeypatch.chdir(tmp_path)
    pipelines = [*load_all().values(), *map(hopline.load, ["denoise,level", "half.toml", "loudness,half.toml"])]
    monkeypatch.chdir("/")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for pipeline in pipelines:
            assert_array_equal(pool.submit(pipeline.process, STEREO, 16000).result(), pipeline.process(STEREO, 16000))
        assert pool.submit(partial(hopline.clean, pipeline=pipelines[0]), STEREO.T, 16000).result().shape == (8000, 2)


def test_a_pickle_is_small_and_gives_the_same_pipeline_but_a_copy_is_another():
    chain = hopline.load("isolate,level")
    chain.process(STEREO, 16000)
    assert len(pickled := pickle.dumps(chain)) < 500
    assert pickle.loads(pickled) is chain
    assert copy.copy(chain.parts[0]) is not chain.parts[0]


def test_a_file_that_has_changed_is_read_again(tmp_path):
    for second, gain in enumerate([0.5, 0.25]):
        keys = {"mode": "framed", "frame_size": 64, "frame_step": 40, "constants": {"gain": gain}}
        os.utime(path := write_onnx(tmp_path / "gain.toml", GAIN, **keys), (second, second))
        remade = pickle.loads(pickle.dumps(hopline.load(path)))
        assert_allclose(remade.process(STEREO, 16000), STEREO * gain, atol=1e-5)


def test_the_client_loads_little_of_the_signal_processing():
    program = "import hopline_client, sys; print(sum(name.startswith('hopline_dsp') for name in sys.modules))"
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 10


def test_public_modules_are_there_after_importing_the_package_alone():
    program = "import hopline_dsp as h; h.ops.frame, h.stages.Chain, h.errors.ModelError, h.kernels.NUMPY, h.Stream"
    subprocess.run([sys.executable, "-c", program], check=True)
