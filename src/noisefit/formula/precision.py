"""A float32 holds 0.2 as 0.200000003. Where that difference would decide something, it is taken out."""

from __future__ import annotations

from typing import Any

import numpy as np

from noisefit.numerics import Array, Floats

# Every decimal of 6 digits survives storage as a float32, and 9 digits tell any two float32 apart.
_FLOAT32_DIGITS = range(6, 10)


def is_float32(column: object) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == np.float32


def as_decimals(values: Array) -> Floats:
    """Return each float32 as the shortest decimal that is stored as it. Whole numbers stay as they are."""
    decimals = values.astype(float)
    rows = np.flatnonzero(np.floor(decimals) < decimals)
    exponents = np.floor(np.log10(np.abs(decimals[rows])))
    for digits in _FLOAT32_DIGITS:
        unit = 10.0 ** (digits - 1 - exponents)
        candidates = np.rint(decimals[rows] * unit) / unit
        found = candidates.astype(np.float32) == values[rows]
        decimals[rows[found]] = candidates[found]
        rows, exponents = rows[~found], exponents[~found]
    return decimals


def tied_to(column: Array, other: Any) -> Floats:
    """Return `other`, but the float32 column's own value wherever `other` would be stored as that."""
    return np.where(np.asarray(other, np.float32) == column, column, np.asarray(other, float))
