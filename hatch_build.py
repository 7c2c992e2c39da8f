"""Compiles the kernels into a wheel or an editable install. Where that fails, the package runs on NumPy."""

import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = Path(__file__).parent / "dsp/hopline_dsp/kernels"


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        in_place = version == "editable"
        try:
            module = runpy.run_path(str(KERNELS / "build.py"))["build"](
                KERNELS if in_place else Path(self._scratch.name)
            )
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The kernels were not compiled, so Hopline will run slower, on NumPy: {error}")
            return
        if not in_place:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(module)] = f"hopline_dsp/kernels/{module.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
