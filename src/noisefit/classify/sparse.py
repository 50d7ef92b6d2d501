"""Rows of a SciPy CSR matrix, with the two products that a multinomial model needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix


class SparseRows(Matrix):
    """Consecutive rows of `whole`. Unless they are all its rows, they must be `compiled`."""

    def __init__(self, whole: Any, rows: range, compiled: bool) -> None:
        super().__init__(len(rows), whole.shape[1], [], (), compiled)
        self.whole, self.rows = whole, rows
        self.ends = whole.indptr[rows.start : rows.stop + 1]
        self.cells = whole.data[self.ends[0] : self.ends[-1]]

    def take(self, rows: Ints | slice) -> Matrix:
        assert isinstance(rows, slice)
        return SparseRows(self.whole, self.rows[rows], self.compiled)

    def position(self, at: int) -> tuple[int, int]:
        """Return the row and the column of one of `cells`."""
        at += self.ends[0]
        return int(np.searchsorted(self.ends, at, side="right")) - 1, int(self.whole.indices[at])

    def times(self, coef: Floats) -> Floats:
        if not self.compiled:
            return np.ascontiguousarray((self.whole @ coef.T).T)
        from noisefit.classify import kernels

        return kernels.sparse_times(self.ends, self.whole.indices, self.whole.data, coef)

    def group_sums(self, codes: Ints, groups: int, weights: Floats | None = None) -> Floats:
        if not self.compiled:
            lengths = np.diff(self.ends)
            places = (codes * self.width).repeat(lengths) + self.whole.indices[: len(self.cells)]
            cells = self.cells if weights is None else self.cells * weights.repeat(lengths)
            return np.bincount(places, cells, groups * self.width).astype(float).reshape(groups, -1)
        from noisefit.classify import kernels

        sums = np.zeros((groups, self.width))
        weights = np.ones(self.size) if weights is None else weights.copy()
        kernels.sparse_sums(self.ends, self.whole.indices, self.whole.data, codes, weights, sums)
        return sums
