"""Compiled twins of the stages that cost the most. docs/kernels.md describes them.

The NumPy stages are their specification, and run in their place where nothing was compiled.
"""

from hopline_dsp.kernels.paths import NUMPY, available_paths, current_path, describe_path

__all__ = ["NUMPY", "available_paths", "current_path", "describe_path"]
