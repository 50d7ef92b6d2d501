"""Tables with a row for each of very many levels: summed from a matrix's rows, and taken from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix

# Levels with more rows than this in a block are summed apart: one long running sum would lose digits.
_LONG_SUM = 256


def _dense(x: Matrix) -> Matrix:
    return x.like(x.table().T) if x.coded else x


def add_rows(x: Matrix, weights: Floats | None, targets: Ints, sums: Floats, at: int = 0) -> None:
    """Add each weighted row of x to its target row of `sums`, from column `at` on.

    `targets` may have a row for each of several factors.
    """
    if not x.compiled:
        for of_factor in np.atleast_2d(targets):
            sums[:, at : at + x.width] += x.group_sums(of_factor, len(sums), weights)
        return
    from noisefit.numerics.compiled import levels

    levels.add_rows(_dense(x), weights, targets, sums, at)


def less_rows(x: Matrix, sources: Ints, table: Floats) -> Floats:
    """Return the rows of x, each less the rows of the table that its column of `sources` names.

    `sources` is int32 and has a row for each factor. The table may have further columns on its right.
    """
    if not x.compiled:
        rows = x.table().T.copy()
        for of_factor in sources:
            rows -= table[of_factor, : x.width]
        return rows
    from noisefit.numerics.compiled import levels

    return levels.less_rows(_dense(x), sources, table)


class _Waiting(NamedTuple):
    x: Matrix
    weights: Floats | None
    targets: Ints


class LevelSums:
    """The weighted sums of the rows of each level. It is the summary of a fold; `+` merges two in place.

    A block waits until enough rows have come to be worth a table, so that the cost of a fold does not grow
    as the number of blocks times the number of levels.
    """

    def __init__(
        self, sizes: Sequence[int], x: Matrix, weights: Floats | None, targets: Ints, lasting: bool
    ) -> None:
        """`targets` has a row for each factor, whose levels are numbered in one run. `sizes` must fall.

        Rows that are not `lasting` are copied before they wait.
        """
        self._sizes, self._shape = sizes, (sum(sizes), x.width)
        self._table: Floats | None = None
        if not lasting:
            x, weights = x.like(less_rows(x, targets[:0], np.empty((0, 0)))), copied(weights)
        self._waiting = [_Waiting(x, weights, targets)]

    def __add__(self, other: LevelSums) -> LevelSums:
        if self._table is None:
            self._table = other._table
        elif other._table is not None:
            self._table += other._table
        self._waiting += other._waiting
        if self._table is not None or 2 * sum(each.x.size for each in self._waiting) > self._shape[0]:
            self.table()
        return self

    def table(self) -> Floats:
        """Return the sums, which the caller may change."""
        if self._table is None:
            self._table = np.full(self._shape, 0.0)  # unlike `zeros`, this gets huge pages, which fault less
        for x, weights, targets in self._waiting:
            long = self._table[sum(size for size in self._sizes if size * _LONG_SUM >= x.size) :]
            earlier = long.copy()
            long[:] = 0.0
            add_rows(x, weights, targets, self._table)
            long += earlier
        self._waiting = []
        return self._table

    def __getstate__(self) -> tuple[Any, ...]:
        """Only sums travel, and only those of the levels that have some."""
        table = self.table()
        filled = np.flatnonzero(table.any(axis=1))
        return self._sizes, self._shape, filled, table[filled]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._sizes, self._shape, filled, sums = state
        self._table, self._waiting = None, [_Waiting(Matrix.by_size(sums), None, filled[None])]


def copied(values: Floats | None) -> Floats | None:
    """Return values that outlast the buffers of a stream."""
    return None if values is None else values.copy()
