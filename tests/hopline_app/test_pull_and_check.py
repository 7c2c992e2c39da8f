"""`hopline pull`, from a local server, and `hopline check`."""

import os
import pty
import signal
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import soundfile

from hopline_dsp import load
from hopline_dsp.models.published import PUBLISHED
from tests.support.command import call_hopline
from tests.support.downloads import cut_off, file_server, sha256, stalled
from tests.support.encodec import narrow_models
from tests.support.mimi import write_mimi
from tests.support.models import PUBLISHED_FILES, load_published, write_onnx
from tests.support.server import running_server, wait_until
from tests.support.sockets import open_socket
from tests.support.speech import NOISY_PATH, clean_speech, noisy_speech, snr, to_s16


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def start(home):
    def start(*args, prelude="", stderr=subprocess.PIPE):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HOPLINE_")}
        command = [sys.executable, "-c", f"{prelude}from hopline_app.cli import main; main()", *map(str, args)]
        env["HOPLINE_HOME"] = str(home)
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True)

    return start


@pytest.fixture
def hopline(start, home):
    """Returns the exit status and all that was printed."""

    def run(*args, prelude=""):
        if not prelude:
            result = call_hopline(*args, env={"HOPLINE_HOME": str(home)}, text=True)
            return result.returncode, result.stdout + result.stderr
        output, _ = (process := start(*args, stderr=subprocess.STDOUT, prelude=prelude)).communicate()
        return process.returncode, output

    return run


@pytest.fixture
def mirror(test_data):
    with file_server(
        {f"/{path.name}": path.read_bytes() for path in (test_data / "models").glob("*/*.onnx")}
    ) as served:
        yield served


def test_alone_it_lists_the_models(hopline):
    status, output = hopline("pull")
    assert status == 0
    assert {path.stem for path in PUBLISHED_FILES.glob("*.toml")} == PUBLISHED.keys() <= {*output.split()}
    (row,) = (" ".join(line.split()) for line in output.splitlines() if line.startswith("gtcrn"))
    assert row == "gtcrn denoiser 0.5 MB MIT 32 ms 2.49 / 0.92 VoiceBank"


@pytest.mark.parametrize("name", ["gtcrn", "ulunas", "fastenhancer-b"])
@pytest.mark.slow
def test_a_pulled_denoiser_is_as_listed_and_found_by_name(hopline, mirror, home, name):
    assert hopline("pull", name, "--mirror", mirror.url)[0] == 0
    assert hopline("process", NOISY_PATH, home / "clean.wav", "--pipeline", name)[0] == 0
    assert snr(clean_speech(), soundfile.read(home / "clean.wav")[0]) > snr(clean_speech(), noisy_speech()) + 1
    (model,) = (home / "pipelines").glob("*.onnx")
    assert round(model.stat().st_size / 1e6, 1) == PUBLISHED[name].megabytes
    assert load(name, home / "pipelines").stream(16000).latency_ms == PUBLISHED[name].latency_ms


def test_a_server_finds_it_by_name_and_no_request_downloads(hopline, mirror, home):
    hopline("pull", "GTCRN", "--mirror", mirror.url)
    with running_server(env={"HOPLINE_HOME": str(home)}) as server:
        (home / "pipelines/gtcrn_simple.onnx").unlink()
        (home / "pipelines/late.toml").write_text((home / "pipelines/gtcrn.toml").read_text())
        with open_socket(server, pipeline="gtcrn", attenuation_limit_db=0) as socket:
            assert socket.finish(audio := to_s16(noisy_speech()[:4000])).audio == audio
        with open_socket(server, pipeline="late") as socket:
            assert socket.ready["code"] == "unknown_pipeline"
    assert len(mirror.requests) == 1


def test_pulling_again_fetches_nothing_and_keeps_an_edited_file(hopline, mirror, tmp_path):
    command = ["pull", "gtcrn", "--mirror", mirror.url, "--pipelines", folder := tmp_path / "mine"]
    assert f"gtcrn is in {folder / 'gtcrn.toml'}" in hopline(*command)[1]
    (folder / "gtcrn.toml").write_text("mine")
    assert "kept your own" in hopline(*command)[1]
    assert ((folder / "gtcrn.toml").read_text(), len(mirror.requests)) == ("mine", 1)


def test_encodec_is_checked_against_the_sum_that_its_server_states(hopline, home):
    files = {f"/encodec/{path.name}": path.read_bytes() for path in (narrow_models().folder / "mono").iterdir()}
    with file_server(files) as server:
        assert hopline("pull", "encodec", "--mirror", server.url)[0] == 0
    keys = tomllib.loads((home / "pipelines/encodec.toml").read_text())
    assert keys["sha256"] == sha256(files["/encodec/model.safetensors"])


@pytest.mark.parametrize(
    ("name", "files", "prelude", "message"),
    [
        ("gtcrn", {"/gtcrn_simple.onnx": b"a login page"}, "", "to have the SHA-256 b4718df6"),
        ("mimi", {"/mimi/config.json": b"{}", "/mimi/model.safetensors": cut_off(bytes(99))}, "", "cannot fetch"),
        ("encodec", {"/encodec/config.json": b"{}", "/encodec/model.safetensors": b"?"}, "", "expected a safetensors"),
        ("gtcrn", {}, "import sys; sys.modules['onnxruntime'] = None; ", "pip install '.[onnx]'"),
        ("../gtcrn", {}, "", "choose from gtcrn"),
    ],
    ids=["other bytes", "cut off", "will not load", "no extra", "unknown"],
)
def test_a_failure_is_one_line_and_leaves_nothing(hopline, home, name, files, prelude, message):
    with file_server(files) as server:
        status, output = hopline("pull", name, "--mirror", server.url, prelude=prelude)
    (line,) = output.splitlines()
    assert (status, message in line, home.exists()) == (1, True, False), line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_shows_progress_and_an_interruption_leaves_nothing(start, home, number):
    screen, terminal = pty.openpty()
    with file_server({"/mimi/config.json": b"{}", "/mimi/model.safetensors": stalled(bytes(1 << 20))}) as server:
        process = start("pull", "mimi", "--mirror", server.url, stderr=terminal, prelude=_A_REAL_TERMINAL)
        os.close(terminal)
        wait_until(lambda: b"50%" in os.read(screen, 1 << 16), "the bar")
        process.send_signal(number)
        process.communicate()
    os.close(screen)
    assert (process.returncode, home.exists()) == (128 + number, False)


_A_REAL_TERMINAL = "import os; os.environ['TERM'] = 'xterm'; "


@pytest.mark.parametrize(("delay", "found"), [(0, "256 samples (16 ms) late"), (300, "44 samples (2.75 ms) early")])
def test_check_finds_the_delay_that_a_file_needs(hopline, test_data, tmp_path, delay, found):
    load_published("fastenhancer-b", test_data, tmp_path)
    path = tmp_path / "fastenhancer-b.toml"
    path.write_text("attenuation_limit_db = 3\n" + path.read_text().replace("delay = 256", f"delay = {delay}"))
    status, output = hopline("check", path)
    assert (status, found in output, "`delay = 256`" in output) == (1, True, True), output


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("y = Neg(x)", 0, "the output lines up"),
        ("n = RandomNormalLike<scale = 0.001>(x)  y = Add(x, n)", 1, "differs from the file"),
        ("y = Sub(x, x)", 1, "the output is not like the input"),
    ],
)
def test_check_says_what_is_wrong(hopline, tmp_path, body, status, message):
    graph = f"(float[1, 2, 256] x) => (float[1, 2, 256] y) {{ {body} }}"
    keys = {"mode": "waveform", "frame_size": 256, "frame_step": 256, "channels": 2, "sample_rate": 8000}
    found, output = hopline("check", write_onnx(tmp_path / "a.toml", graph, **keys))
    assert (found, message in output, "% of a core" in output) == (status, True, True), output


def test_check_compares_a_codecs_codes_on_a_recording_of_ones_own(hopline, tmp_path):
    path = write_mimi(tmp_path)
    soundfile.write(tmp_path / "silence.wav", np.zeros(32000), 16000)
    assert "1 s of sound" in hopline("check", path, "--audio", tmp_path / "silence.wav")[1]
    assert "equals the file" in hopline("check", path, "--audio", NOISY_PATH)[1]
