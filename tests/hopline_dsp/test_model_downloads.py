"""Where a pipeline file's model comes from: `url` and `sha256`, or the hub. Every server here is a local one."""

import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save

from hopline_dsp import load
from hopline_dsp.models import download
from tests.support.downloads import cut_off, file_server, moved_to, sha256, silent, stalled
from tests.support.encodec import narrow_models
from tests.support.models import assert_refused, write_toml

HALF = save({"gain.weight": np.full((1, 1, 1), 0.5)})


@pytest.fixture
def write(tmp_path):
    keys = {"kind": "conv", "weights": "weights/half.safetensors", "layers": [{"type": "conv", "name": "gain"}]}
    return lambda **more: write_toml(tmp_path / "half.toml", **keys | {"sha256": sha256(HALF)} | more)


def checkpoint(prefix):
    return {f"{prefix}/{path.name}": path.read_bytes() for path in (narrow_models().folder / "mono").iterdir()}


def test_a_model_is_fetched_once(write):
    with file_server({"/old": moved_to("/new"), "/new": HALF}) as server:
        for _ in range(2):
            assert load(write(url=f"{server.url}/old")).process(np.ones(1), 16000) == 0.5
        assert server.requests == ["/old", "/new"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "the server answered 404 Not Found"),
        (HALF + b"!", f"to have the SHA-256 {sha256(HALF)}, got {sha256(HALF + b'!')}"),
        (cut_off(HALF), "without sending complete message body"),
        (stalled(HALF), "timed out"),
        (moved_to("/half"), "redirects"),
    ],
    ids=["missing", "other bytes", "cut off", "stalled", "a loop"],
)
def test_a_failed_download_leaves_nothing_behind(write, tmp_path, monkeypatch, answer, message):
    if message == "timed out":
        monkeypatch.setattr(download, "_TIMEOUT_S", 0.2)
    with file_server({"/half": answer}) as server:
        assert_refused(path := write(url=f"{server.url}/half"), "weights: ", message)
    assert list(tmp_path.iterdir()) == [path]


def test_an_error_does_not_repeat_the_secrets_of_an_address(write):
    with file_server({}) as server:
        path = write(url=server.url.replace("//", "//me:secret@") + "/half?token=secret")
        assert_refused(path, f"cannot fetch {server.url}/half: ")


def test_a_file_that_is_there_is_checked_and_never_replaced(write, tmp_path):
    (model := tmp_path / "mine").write_bytes(HALF)
    assert load(write(weights="mine", sha256=sha256(HALF).upper()))
    model.write_bytes(b"mine")
    with file_server({"/half": HALF}) as server:
        assert_refused(write(weights="mine", url=f"{server.url}/half"), "SHA-256", "remove it to fetch it again")
    assert model.read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "http://127.0.0.1:1/", "sha256": None}, "sha256 is required with url"),
        ({"url": "half.safetensors"}, "url: expected an address that starts with https://"),
        ({"url": "http://"}, "cannot fetch"),
        ({"sha256": "abc"}, "sha256: expected 64 hexadecimal digits"),
    ],
)
def test_a_wrong_key_is_named(write, keys, message):
    assert_refused(write(**keys), message)


def test_a_checkpoint_comes_whole_or_not_at_all(tmp_path):
    with file_server(files := checkpoint("/mono")) as server:
        keys = {"kind": "encodec", "model": "codec", "url": f"{server.url}/mono/", "sample_rate": None}
        assert_refused(path := write_toml(tmp_path / "a.toml", **keys, sha256="0" * 64), "model: ", "SHA-256")
        assert list(tmp_path.iterdir()) == [path]
        assert load(write_toml(path, **keys, sha256=sha256(files["/mono/model.safetensors"]))).model_rate == 24000


def load_from_the_hub(folder, **variables):
    """What another process prints on loading owner/codec: its rate, or a `HoplineError`."""
    path = write_toml(folder / "a.toml", kind="encodec", model="owner/codec", sample_rate=None)
    script = (
        "import sys, hopline_dsp as h\ntry: print(h.load(sys.argv[1]).model_rate)\nexcept h.HoplineError as e: print(e)"
    )
    env = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    env |= {"HF_HOME": str(folder / "hub"), "HF_HUB_CACHE": str(folder / "hub"), "HF_HUB_OFFLINE": "0"} | variables
    return subprocess.run(
        [sys.executable, "-c", script, path], env=env, capture_output=True, text=True, timeout=55
    ).stdout


def test_the_hub_is_not_asked_for_what_is_in_its_cache(tmp_path):
    with file_server(checkpoint("/owner/codec/resolve/main")) as hub:
        assert load_from_the_hub(tmp_path, HF_ENDPOINT=hub.url) == "24000\n"
        hub.requests.clear()
        assert load_from_the_hub(tmp_path, HF_ENDPOINT=hub.url) == "24000\n"
        assert not hub.requests


def test_a_silent_hub_is_given_up_on(tmp_path):
    with file_server({"/owner/codec/resolve/main/config.json": silent}) as hub:
        (line,) = load_from_the_hub(tmp_path, HF_ENDPOINT=hub.url, HF_HUB_ETAG_TIMEOUT="1").splitlines()
    assert "Hugging Face gave no owner/codec: timed out" in line


def test_a_proxy_that_refuses_gives_one_line(tmp_path):
    with file_server({}) as proxy:
        hub = proxy.url.replace("http", "https")
        (line,) = load_from_the_hub(tmp_path, HF_ENDPOINT=hub, HTTPS_PROXY=proxy.url).splitlines()
    assert "Hugging Face gave no owner/codec: 404" in line
