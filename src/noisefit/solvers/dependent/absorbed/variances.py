"""The variance of a sum of one effect from each factor: the dummies' share of a row's leverage."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.solvers.dependent.absorbed.equations import TOLERANCE, EffectEquations

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Up to so many levels beside the largest factor's, one inverse serves all rows. Beyond, each takes a solve.
INVERTED_LEVELS = 1000
_MOST_WORK = 2_000_000_000  # rows solved for, times cells: about ten seconds
_HELD_CELLS = 1 << 20


class EffectVariances:
    """Variances are multiples of sigma^2, and hold for sums that the data determine."""

    def __init__(self, equations: EffectEquations) -> None:
        self._equations = equations

    @property
    def most_rows(self) -> float:
        """The number of rows whose variances can be had in reasonable time."""
        equations = self._equations
        return np.inf if equations.others <= INVERTED_LEVELS else _MOST_WORK // len(equations.crossing)

    def of(self, codes: Ints) -> Floats:
        """Return the variance for each column of levels."""
        equations = self._equations
        variances: Floats = 1 / equations.totals[codes[0]]
        if not equations.others:
            return variances
        order, step = np.argsort(codes[0]), max(_HELD_CELLS // equations.others, 1)
        further = self._by_inverse if equations.others <= INVERTED_LEVELS else self._by_solving
        for begin in range(0, len(order), step):
            rows = order[begin : begin + step]
            variances[rows] += further(codes[0, rows], codes[1:, rows] - equations.first)
        return variances

    @cached_property
    def _shares(self) -> csr_array:
        """For each level of the first factor, the share of its weight that each other level has."""
        from scipy.sparse import csr_array

        equations = self._equations
        cells, factors = equations.cells, len(equations.crossing.sizes) - 1
        shares = np.repeat(cells.all_weights() / equations.totals[cells.first_codes()], factors)
        matrix = csr_array(
            (shares, cells.codes.flatten(), cells.starts * factors), shape=(equations.first, equations.others)
        )
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def _inverse(self) -> Floats:
        equations = self._equations
        norms = np.sqrt(equations.totals[equations.first :])
        values, vectors = np.linalg.eigh(equations.cells.times(np.diag(1 / norms)) / norms[:, None])
        kept = slice(len(equations.totals) - equations.rank, None)
        root = vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]
        return np.asarray(root @ root.T)

    def _by_inverse(self, first: Ints, others: Ints) -> Floats:
        levels, places = np.unique(first, return_inverse=True)
        shares = self._shares[levels]
        pulled = shares @ self._inverse
        variances: Floats = shares.multiply(pulled).sum(axis=1)[places]
        for codes in others:
            variances += self._inverse[codes, others].sum(axis=0) - 2 * pulled[places, codes]
        return np.maximum(variances, 0.0)

    def _by_solving(self, first: Ints, others: Ints) -> Floats:
        equations = self._equations
        contrasts = -self._shares[first].toarray().T
        contrasts[others, np.arange(len(first))] += 1.0
        sizes = np.sqrt((1 / equations.totals[equations.first + others]).sum(axis=0))
        solved, residuals = equations.solve_others(contrasts, TOLERANCE * sizes)
        return np.asarray(((contrasts + residuals) * solved).sum(axis=0))
