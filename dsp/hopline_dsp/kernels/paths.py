"""Which code runs: the compiled module's best for this processor, or NumPy."""

import os
from functools import cache
from importlib import import_module
from typing import Any

from hopline_dsp.errors import ParameterError
from hopline_dsp.kernels.build import source_digest

NUMPY = "numpy"
_VARIABLE = "HOPLINE_KERNELS"


def _load() -> tuple[Any, str]:
    """The compiled module, or None and the reason."""
    try:
        module = import_module("hopline_dsp.kernels._native")
    except ModuleNotFoundError:
        return None, "not compiled; install again with a C compiler and Python's headers"
    except ImportError as error:
        return None, f"the compiled module does not load: {error}"
    if module.source_digest() != source_digest():
        return None, "compiled from other source; install again"
    return module, ""


native, _why_absent = _load()


def available_paths() -> list[str]:
    """What can run here, fastest first, of "avx512", "avx2", "portable" and "numpy"."""
    return [*(native.paths() if native else ()), NUMPY]


@cache
def current_path() -> str:
    """The fastest path, or the one that HOPLINE_KERNELS names. Raises `ParameterError` if that cannot run here."""
    available = available_paths()
    if (path := os.environ.get(_VARIABLE) or available[0]) not in available:
        problem = f"{_VARIABLE} must be one of {', '.join(available)} here, got {path!r}"
        raise ParameterError(f"{problem} ({_why_absent})" if _why_absent else problem)
    return path


def describe_path() -> str:
    """The current path, with the reason if it is not the processor's best."""
    path = current_path()
    if path != available_paths()[0]:
        return f"{path} (chosen by {_VARIABLE})"
    return f"{path} ({_why_absent})" if _why_absent else path
