"""Copies of `hopline_dsp` with the kernels built another way, and the twin tests run on them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TWIN_TESTS = sorted((ROOT / "tests/hopline_dsp").glob("test_kernels*.py"))


def run(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "HOPLINE_KERNELS"}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout.strip()


def build_copy(folder, **variables):
    shutil.copytree(ROOT / "dsp/hopline_dsp", folder / "hopline_dsp", ignore=shutil.ignore_patterns("*.so"))
    run(sys.executable, folder / "hopline_dsp/kernels/build.py", **variables)


def run_twin_tests(folder, python=(sys.executable,), selection="", packages=(), **variables):
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, [folder, *packages])), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    where = "from hopline_dsp.kernels import _native, paths; assert paths.native; print(_native.__file__)"
    assert Path(run(*python, "-c", where, **variables)).is_relative_to(folder)
    # A sanitiser's report would be lost with the output that pytest captures from a process that it ends.
    options = ["-q", "-x", "--capture=sys", "--noconftest", "-p", "no:cacheprovider", "-k", selection]
    assert "skipped" not in run(*python, "-m", "pytest", *options, *TWIN_TESTS, **variables)
