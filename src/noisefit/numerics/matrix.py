"""A block of a design matrix that is described, not stored: views of the user's columns, and level codes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from noisefit.numerics import Array, Floats, Ints, exact
from noisefit.numerics.parts import Coded, Dense, MatrixParts

# Below this many cells in the whole data, loading the compiled kernels costs more than they save.
COMPILED_FROM_CELLS = 200_000


__all__ = ["COMPILED_FROM_CELLS", "Coded", "Dense", "Matrix", "worth_compiling"]


def worth_compiling(cells: float, least: float = COMPILED_FROM_CELLS) -> bool:
    """Return whether a job of so many cells should go to the kernels. With numba turned off, none should."""
    return cells >= least and os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


class Matrix(MatrixParts):
    """`size` rows of `(parts - shift) * unit`. Every column belongs to one part; coded ones have no shift.

    Weights, and other vectors with a value per row, are float64 and may be negative. A NaN or an infinity
    in a cell reaches the diagonal of `gram`. Matrices and the results of `table` are never written to.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing to a copy."""
        return Matrix, (self.size, self.width, self.dense, self.coded, self.compiled, self.shift, self.unit)

    @classmethod
    def of(cls, rows: Array, compiled: bool = False) -> Matrix:
        return cls(len(rows), rows.shape[1], [Dense(0, rows)], compiled=compiled)

    @classmethod
    def by_size(cls, rows: Array) -> Matrix:
        """Return a matrix of rows that belong to no design, which uses the kernels if it is large."""
        return cls.of(rows, worth_compiling(rows.size))

    @classmethod
    def ones(cls, size: int, compiled: bool) -> Matrix:
        """Return the column of a parameter that all rows share."""
        return cls(size, 1, [Dense(0, None)], compiled=compiled)

    @classmethod
    def stack(cls, blocks: Sequence[Matrix]) -> Matrix:
        """Return the rows of several blocks of one design."""

        def joined(pieces: list[Any]) -> Any:
            return None if pieces[0] is None else np.concatenate(pieces)

        def stacked(parts: Sequence[Coded]) -> Coded:
            columns = np.unique(np.concatenate([part.columns for part in parts]))
            codes = joined([columns.searchsorted(part.columns)[part.codes] for part in parts])
            return Coded(codes, columns, joined([part.values for part in parts]))

        first = blocks[0]
        dense = [
            Dense(parts[0].at, joined([part.values for part in parts]))
            for parts in zip(*(block.dense for block in blocks), strict=True)
        ]
        coded = [stacked(parts) for parts in zip(*(block.coded for block in blocks), strict=True)]
        size = sum(block.size for block in blocks)
        return cls(size, first.width, dense, coded, first.compiled, first.shift, first.unit)

    @property
    def of_large_data(self) -> bool:
        """Whether the whole data is so large that a pass over it matters more than any fixed cost."""
        return self.compiled

    def like(self, rows: Array) -> Matrix:
        """Return a matrix of these rows that is multiplied by the same means as this one."""
        return Matrix.of(rows, self.compiled)

    def ones_like(self) -> Matrix:
        """Return a column of ones for the same rows."""
        return Matrix.ones(self.size, self.compiled)

    def take(self, rows: Ints | slice) -> Matrix:
        dense = [Dense(at, None if values is None else values[rows]) for at, values in self.dense]
        coded = [
            Coded(codes[rows], columns, None if values is None else values[rows])
            for codes, columns, values in self.coded
        ]
        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        return Matrix(size, self.width, dense, coded, self.compiled, self.shift, self.unit)

    def select(self, keep: Ints) -> Matrix:
        """Return the columns at these rising positions."""
        if len(keep) == self.width:
            return self
        moved = np.full(self.width + 1, -1)
        moved[keep] = np.arange(len(keep))
        dense = []
        for part in self.dense:
            targets = moved[part.at : part.at + part.width]
            if (targets >= 0).all():
                dense.append(Dense(int(targets[0]), part.values))
            elif part.values is not None and part.values.ndim == 2:
                dense += [Dense(int(at), part.values[:, j]) for j, at in enumerate(targets) if at >= 0]
        coded = [Coded(codes, moved[columns], values) for codes, columns, values in self.coded]
        shift, unit = (None if vector is None else vector[keep] for vector in (self.shift, self.unit))
        return Matrix(self.size, len(keep), dense, coded, self.compiled, shift, unit)

    def with_column(self, values: Array | None) -> Matrix:
        """Return the matrix with one more column on the right, which holds ones for None."""
        shift = None if self.shift is None else np.append(self.shift, 0.0)
        unit = None if self.unit is None else np.append(self.unit, 1.0)
        dense = [*self.dense, Dense(self.width, values)]
        return Matrix(self.size, self.width + 1, dense, self.coded, self.compiled, shift, unit)

    def standardised(self, shift: Floats | None, unit: Floats | None) -> Matrix:
        """Return the same parts with this shift and unit in place of the present ones."""
        return Matrix(self.size, self.width, self.dense, self.coded, self.compiled, shift, unit)

    def dense_part(self) -> Matrix:
        """Return the matrix without its coded columns."""
        bare = Matrix(self.size, self.width, self.dense, (), self.compiled, self.shift, self.unit)
        return bare.select(np.sort(self.dense_columns()))

    def table(self) -> Floats:
        """Return every cell, as width x size. On large data this is for a few rows only."""
        if self._table is None:
            table = (np.zeros if self.coded else np.empty)((self.width, self.size))
            for part in self.dense:
                table[part.at : part.at + part.width] = 1.0 if part.values is None else part.values.T
            for codes, columns, values in self.coded:
                targets = columns[codes]
                (rows,) = np.nonzero(targets >= 0)
                table[targets[rows], rows] = 1.0 if values is None else values[rows]
            if self.shift is not None:
                table -= self.shift[:, None]
            if self.unit is not None:
                table *= self.unit[:, None]
            self._table = table
        return self._table

    def _weighted(self, weights: Floats | None) -> Floats:
        return self.table() if weights is None else self.table() * weights

    def times(self, coef: Floats) -> Floats:
        """Return X b for each row b of `coef`: (width,) gives (size,), and (k, width) gives (k, size)."""
        return self._run("times", coef) if self.compiled else coef @ self.table()

    def t_times(self, vectors: Floats) -> Floats:
        """Return X'v for each row v: (size,) gives (width,), and (k, size) gives (k, width)."""
        return self._run("t_times", vectors) if self.compiled else vectors @ self.table().T

    def gram(self, weights: Floats | None = None) -> Floats:
        """Return X'WX."""
        return self._run("gram", weights) if self.compiled else self._weighted(weights) @ self.table().T

    def cross(self, other: Matrix, weights: Floats | None = None) -> Floats:
        """Return X'WZ, for a Z with the same rows."""
        if self.compiled:
            return self._run("cross", other, weights)
        return self._weighted(weights) @ other.table().T

    def exact_gram(self, weights: Floats | None = None) -> exact.Pair:
        """Return X'WX in double-double, for weights that are not negative."""
        if self.compiled:
            high, low = self._run("exact_gram", weights)
            return high, low
        return exact.gram(self.table(), weights)

    def quadratic(self, middle: Floats) -> Floats:
        """Return x'Mx for each row x, for a symmetric M."""
        if self.compiled:
            return self._run("quadratic", middle)
        return np.asarray(np.einsum("ji,ji->i", middle @ self.table(), self.table()))

    def group_sums(self, codes: Ints, groups: int, weights: Floats | None = None) -> Floats:
        """Return the weighted sum of the rows of each group, as groups x width."""
        if self.compiled:
            return self._run("group_sums", codes, groups, weights)
        sums = [np.bincount(codes, column, groups) for column in self._weighted(weights)]
        return np.array(sums, dtype=float).reshape(self.width, groups).T

    def group_grams(self, codes: Ints, groups: int, weights: Floats | None = None) -> Floats:
        """Return X'WX of each group, as groups x width x width."""
        if self.compiled:
            return self._run("group_grams", codes, groups, weights)
        grams = np.empty((groups, self.width, self.width))
        for at, column in enumerate(self._weighted(weights)):
            grams[:, at] = self.group_sums(codes, groups, column)
        return grams

    def largest(self) -> Floats:
        """Return the largest absolute value in each column."""
        if self.compiled:
            return self._run("largest")
        return np.asarray(np.abs(self.table()).max(axis=1, initial=0.0))

    def _run(self, operation: str, *arguments: object) -> Floats:
        result: Floats = getattr(_kernels(), operation)(self, *arguments)
        return result


def _kernels() -> ModuleType:
    from noisefit.numerics import compiled

    return compiled
