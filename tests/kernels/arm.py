"""Debian's Python for 64-bit Arm with the packages that the twin tests need, to run under qemu."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

from tests.kernels.builds import run

_PACKAGES = ("numpy", "pydantic", "pytest", "safetensors", "threadpoolctl")

SYSTEM = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "hopline-test-arm")
SITE = SYSTEM / "site"
PYTHON = ("qemu-aarch64", "-cpu", "cortex-a72", "-L", SYSTEM, SYSTEM / "usr/bin/python3.11")


def install():
    """Only unpacks: nothing is installed on this machine, and nothing for Arm is run."""
    if not (SYSTEM / "usr/bin/python3.11").exists():
        mirror = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[0]
        SYSTEM.parent.mkdir(parents=True, exist_ok=True)
        options = ["--variant=extract", "--arch=arm64", "--skip=check/qemu", "--include=python3.11,libstdc++6"]
        run("mmdebstrap", *options, "bookworm", SYSTEM, f"deb {mirror} bookworm main")
    if not SITE.exists():
        platforms = [f"--platform=manylinux{age}_aarch64" for age in ("2014", "_2_28")]
        options = ["--only-binary=:all:", "--python-version=3.11", "--no-compile", *platforms, f"--target={SITE}"]
        run(sys.executable, "-m", "pip", "install", *options, *(f"{name}=={version(name)}" for name in _PACKAGES))
