"""How a matrix is described: all that the kernels read of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.numerics import Array, Floats, Ints


class Dense(NamedTuple):
    """Consecutive columns from column `at` on: a 1-D or 2-D array of any real type and strides, or ones."""

    at: int
    values: Array | None

    @property
    def width(self) -> int:
        return 1 if self.values is None or self.values.ndim == 1 else self.values.shape[1]


class Coded(NamedTuple):
    """Row i has `values[i]`, or 1, in column `columns[codes[i]]`; in none where that is -1."""

    codes: Ints
    columns: Ints
    values: Floats | None = None


class MatrixParts:
    """The fields of a `Matrix`, without its operations."""

    __slots__ = ("_table", "coded", "compiled", "dense", "plan", "shift", "size", "unit", "width")

    def __init__(
        self,
        size: int,
        width: int,
        dense: Sequence[Dense],
        coded: Sequence[Coded] = (),
        compiled: bool = False,
        shift: Floats | None = None,
        unit: Floats | None = None,
    ) -> None:
        self.size = size
        self.width = width
        self.dense = dense
        self.coded = coded
        self.compiled = compiled
        self.shift = shift
        self.unit = unit
        self.plan: Any = None  # the addresses of the parts, once a kernel has needed them
        self._table: Floats | None = None  # every cell, once NumPy has needed them

    def dense_columns(self) -> Ints:
        return np.array([at for part in self.dense for at in range(part.at, part.at + part.width)], dtype=int)
