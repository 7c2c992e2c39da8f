"""The package as users get it: built from a git URL into a wheel, and run away from the checkout."""

import os
import re
import shutil
import site
import subprocess
import sys

import pytest
import soundfile

from tests.support.manual import ROOT
from tests.support.speech import NOISY_PATH, clean_speech, noisy_speech, snr

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")
@pytest.mark.parametrize("has_compiler", [True, False])
def test_installed_from_git_it_denoises_without_the_checkout(tmp_path, has_compiler):
    target = tmp_path / "installed"
    compiler = {} if has_compiler else {"CC": "no-such-compiler"}
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
    subprocess.run([*install, f"git+{ROOT.as_uri()}"], env=os.environ | compiler, check=True)
    tag = next(target.glob("*.dist-info/WHEEL")).read_text()
    assert ("Tag: cp311-abi3-" if has_compiler else "Tag: py3-none-any") in tag
    assert {path.name for path in target.iterdir() if path.suffix != ".dist-info"} == {
        *("bin", "hopline", "hopline_app", "hopline_client", "hopline_dsp")
    }

    # -S keeps the editable install's path file from being read; the dependencies are still found.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), *site.getsitepackages()])}
    hopline = [sys.executable, "-S", target / "bin/hopline"]
    version = subprocess.check_output([*hopline, "--version"], env=environment, stderr=subprocess.STDOUT, text=True)
    assert re.search("avx|portable" if has_compiler else r"numpy \(not compiled", version)
    subprocess.run([*hopline, "process", NOISY_PATH, "clean.wav"], cwd=tmp_path, env=environment, check=True)
    assert snr(clean_speech(), soundfile.read(tmp_path / "clean.wav")[0]) > snr(clean_speech(), noisy_speech()) + 3
