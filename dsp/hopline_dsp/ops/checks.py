"""Argument checks whose errors name the value and its bound."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopline_dsp.errors import ParameterError


def check_integer(name: str, value: object, low: int, high: int | None = None) -> None:
    if not isinstance(value, (int, np.integer)):
        raise ParameterError(f"{name} must be an integer, got {value!r}")
    if value < low or (high is not None and value > high):
        bound = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ParameterError(f"{name} must be {bound}, got {value}")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ParameterError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def check_min_rank(name: str, array: NDArray[Any], rank: int) -> None:
    if array.ndim < rank:
        raise ParameterError(f"{name} must have a rank of at least {rank}, got shape {array.shape}")


def check_rank(name: str, array: NDArray[Any], rank: int) -> None:
    if array.ndim != rank:
        raise ParameterError(f"{name} must have a rank of {rank}, got shape {array.shape}")
