"""The arithmetic of formulas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from noisefit.numerics import EPSILON

# An angle such as 2 * pi * t / 12 has been rounded a few times.
_ANGLE_ROUNDING = 4 * EPSILON


def sine(angle: Any) -> Any:
    return exact_zeros(np.sin(angle), angle)


def cosine(angle: Any) -> Any:
    return exact_zeros(np.cos(angle), angle)


def exact_zeros(wave: Any, angle: Any) -> Any:
    """Return a sine or cosine with 0 wherever only the angle's rounding keeps it from being 0.

    Left at 1e-16, sin(pi * t) over whole t would be fitted as a predictor in very small units.
    """
    return np.where(np.abs(wave) < _ANGLE_ROUNDING * np.abs(angle), 0.0, wave)


ELEMENTWISE: dict[str, Callable[[Any], Any]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": sine,
    "cos": cosine,
}
EXTREMES: dict[str, np.ufunc] = {
    "pmax": np.maximum,
    "pmin": np.minimum,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.mod,
    "%%": np.mod,
    "^": pow,  # Unlike np.power, this has quick paths for squares and roots.
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
