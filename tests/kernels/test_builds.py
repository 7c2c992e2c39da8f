"""The kernels under sanitisers, on Arm, with the widest vectors, and on older x86-64 processors.

On Debian these need gcc-aarch64-linux-gnu, mmdebstrap and qemu-user.
"""

import platform
import sys

import pytest

from tests.kernels import arm
from tests.kernels.builds import build_copy, run, run_twin_tests

pytestmark = pytest.mark.timeout(1200)

# An emulator is some fifty times slower. This leaves out the longest tests, and the largest network and rates.
EMULATED = "not (long or denoise or 191300 or 192000 or 64-2 or threads)"
LANES = "from hopline_dsp.kernels.paths import native; print(native.paths()['portable'])"


def test_under_the_address_and_undefined_behaviour_sanitisers(tmp_path):
    checks = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    build_copy(tmp_path, CC="gcc", CFLAGS=f"{checks} -O1 -g1 -Wall -Werror")
    # Python never frees some of its own memory, and its allocator would hide small blocks from the checks.
    runtime = run("gcc", "-print-file-name=libasan.so")
    run_twin_tests(
        tmp_path, selection="not long", LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0", PYTHONMALLOC="malloc"
    )


def test_with_vectors_as_wide_as_those_of_avx512(tmp_path):
    """The compiler splits them, so this covers that path's tiles and layouts on a processor that lacks it."""
    (header := tmp_path / "wide.h").write_text("#undef LANES\n#define LANES 16\n")
    build_copy(tmp_path, CFLAGS=f"-O1 -include {header}")
    assert run(sys.executable, "-c", LANES, PYTHONPATH=tmp_path) == "16"
    run_twin_tests(tmp_path, selection="portable and not long")


def test_on_arm(tmp_path, tmp_path_factory):
    arm.install()
    # The limited API's headers are the same for both architectures, but Debian's Python files one under each.
    (headers := tmp_path_factory.mktemp("headers") / "aarch64-linux-gnu").symlink_to("/usr/include/x86_64-linux-gnu")
    build_copy(tmp_path, CC="aarch64-linux-gnu-gcc", CFLAGS=f"-Wall -Werror -I{headers.parent}")
    assert "fmla\tv" in run("aarch64-linux-gnu-objdump", "-d", *tmp_path.rglob("*.so")), "no NEON was used"
    run_twin_tests(tmp_path, arm.PYTHON, EMULATED, [arm.SITE])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs this machine's Python as an older x86-64")
@pytest.mark.parametrize(("processor", "path"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_one_build_runs_on_older_processors(processor, path):
    work = "h.load('denoise,level').process([0.1] * 800, 16000)"
    script = f"import hopline_dsp as h; {work}; print(h.kernels.current_path())"
    # The machine may have pinned NumPy's BLAS to its own, newer processor.
    assert run("qemu-x86_64", "-cpu", processor, sys.executable, "-c", script, OPENBLAS_CORETYPE=processor) == path
