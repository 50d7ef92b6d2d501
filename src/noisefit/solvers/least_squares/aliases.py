"""The aliased columns of a wide design, named in float64 and then confirmed against the rows.

The rule is that of the double-double elimination: a column is aliased when rounding of the inputs explains
what the earlier kept columns leave of it. Whatever is not clear by that rule is left to the elimination.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import EPSILON, Flags, Floats, Ints
from noisefit.numerics.bordered import Bordered
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram, invert, rows_at, scaled, selected
from noisefit.numerics.threads import add
from noisefit.solvers.least_squares.normal_equations import (
    allowances,
    clear_of_rounding,
    column_rounding,
    in_range,
    power_of_two,
    relative_noise,
)

_SUSPECT = 1e-6  # a column with a smaller share of its square left is beyond float64, if it is not aliased
_CLEAR_INFLATION = 1e10
_ALIASED_SHARE = 0.5  # of what rounding explains; the margin covers the rounding of the residuals themselves
_RESIDUAL_CELLS = 1 << 20


@dataclass(frozen=True, slots=True)
class AliasSearch:
    """Finds the aliased columns of a design from their sums."""

    gram: Gram  # of `X - shift`
    shift: Floats
    total_weight: float
    has_intercept: bool
    rounding: Floats | None

    def independent(self, among: int) -> Ints | None:
        """Return the independent ones among so many leading columns, or None if in doubt."""
        squares = self.gram.diagonal()[:among]
        (filled,) = np.nonzero(squares)
        if not (len(filled) and in_range(squares[filled])):
            return None
        for ridge in (4 * EPSILON * math.sqrt(len(filled)), 100 * EPSILON * len(filled)):
            with suppress(np.linalg.LinAlgError):
                return filled[_pivots(self._correlations(filled), ridge) > _SUSPECT]
        return None

    def reach_rank(self, rank: int) -> bool:
        """Return whether so many columns are independent beyond doubt."""
        keep = self.independent(2 * rank)
        if keep is None or len(keep) < rank:
            return False
        keep = keep[:rank]
        norms = np.sqrt(self.gram.diagonal()[keep])
        try:
            inflation = invert(self._correlations(keep)).diagonal()
        except np.linalg.LinAlgError:
            return False
        offsets = self.shift[keep] / norms * math.sqrt(self.total_weight)
        tolerances = column_rounding(len(self.shift), self.rounding)[keep]
        noise = relative_noise(offsets, tolerances)
        return inflation.max() < _CLEAR_INFLATION and clear_of_rounding(inflation, noise)

    def aliases(self, design: Design, pilot: Matrix, keep: Ints) -> Floats | None:
        """Return `Basis.aliases` if all but the kept, well-conditioned columns are clearly aliased."""
        squares, width = self.gram.diagonal(), len(self.shift)
        dropped = np.setdiff1d(np.arange(width), keep)
        (filled,) = np.nonzero(squares[dropped])
        norms, reaches = np.sqrt(squares[keep]), keep.searchsorted(dropped)
        solve = _leading_solver(self._correlations(keep), len(np.unique(reaches[filled])))

        def regress(targets: Ints, products: Floats) -> Floats:
            """Return the slopes of these dropped columns on the kept ones before them."""
            return np.asarray(solve(products[:, keep] / norms, reaches[targets]) / norms)

        # Row k turns the shifted columns into what is left of dropped column k.
        leftovers = np.zeros((len(dropped), width))
        leftovers[np.arange(len(dropped)), dropped] = 1.0
        leftovers[np.ix_(filled, keep)] = -regress(filled, rows_at(self.gram, dropped[filled]))
        indicators, left = _indicators(pilot), np.zeros(len(dropped))
        if not (design.layout.weighted or design.layout.counted):
            proven = self._cancel_in_whole_numbers(leftovers[filled], indicators)
            leftovers[filled[proven]] = np.rint(leftovers[filled[proven]])
            filled = filled[~proven]
        blank = np.flatnonzero((squares == 0) & ~indicators)  # or so small that their squares underflow
        if len(filled) or len(blank):
            products, left[filled], stray = _residual_sums(design, self.shift, leftovers[filled], blank)
            if stray:
                return None
            steps = regress(filled, products)
            leftovers[np.ix_(filled, keep)] -= steps
            left[filled] -= np.vecdot(steps, products[:, keep])
        return self._judge(leftovers, dropped, left)

    def _judge(self, leftovers: Floats, dropped: Ints, left: Floats) -> Floats | None:
        spreads = sizes = self.gram.diagonal() / self.total_weight
        if self.has_intercept:
            means = rows_at(self.gram, np.zeros(1, int))[0] / self.total_weight
            means[0] = 0.0
            spreads = np.maximum(sizes - means**2, 0.0)
            sizes = spreads + (means + self.shift) ** 2
            spreads = np.maximum(spreads, sizes * EPSILON**2)
            leftovers[:, 0] -= leftovers @ self.shift
        floors = leftovers**2 @ (sizes * column_rounding(len(sizes), self.rounding) ** 2)
        if not (np.isfinite(floors).all() and (left / self.total_weight <= _ALIASED_SHARE * floors).all()):
            return None
        typical = power_of_two(np.sqrt(np.where(spreads > 0, spreads, 1.0)))
        leftovers /= allowances(np.sqrt(floors), typical[dropped])[:, None]
        return leftovers

    def _cancel_in_whole_numbers(self, leftovers: Floats, indicators: Flags) -> Flags:
        """Return which dependences hold between factors exactly, which their counts prove without a pass."""
        whole = np.rint(leftovers)
        exact = np.abs(whole).sum(axis=1) * self.total_weight < 1 / EPSILON
        cancels = ~(self.gram @ whole.T)[indicators].any(axis=0)
        return np.asarray(exact & cancels & ~whole[:, ~indicators].any(axis=1))

    def _correlations(self, columns: Ints) -> Gram:
        return scaled(selected(self.gram, columns), self.gram.diagonal()[columns] ** -0.5)


def _pivots(correlations: Gram, ridge: float) -> Floats:
    if isinstance(correlations, Bordered):
        return correlations.with_diagonal(np.full(len(correlations), 1 + ridge)).pivots()
    np.fill_diagonal(correlations, 1 + ridge)
    return np.asarray(np.linalg.cholesky(correlations).diagonal() ** 2)


def _leading_solver(matrix: Gram, sizes: int) -> Callable[[Floats, Ints], Floats]:
    """Return what solves each row in as many leading unknowns as its reach, of which there are `sizes`."""
    if isinstance(matrix, Bordered) and sizes * len(matrix.border) <= len(matrix):
        bordered = matrix

        def by_inverses(rows: Floats, reaches: Ints) -> Floats:
            solved = np.zeros(rows.shape)
            for reach in np.unique(reaches).tolist():
                inverse, alike = bordered.select(np.arange(reach)).inverse(), reaches == reach
                solved[alike, :reach] = (inverse @ rows[alike, :reach].T).T
            return solved

        return by_inverses

    from scipy.linalg import solve_triangular

    root = np.linalg.cholesky(np.asarray(matrix))

    def by_substitution(rows: Floats, reaches: Ints) -> Floats:
        along = solve_triangular(root, rows.T, lower=True, check_finite=False)
        along[np.arange(len(root))[:, None] >= reaches] = 0.0
        return np.asarray(solve_triangular(root, along, lower=True, trans="T", check_finite=False).T)

    return by_substitution


def _indicators(x: Matrix) -> Flags:
    """Return the columns known to hold only 0 and 1. A block need not list the levels that it lacks."""
    flags = np.full(x.width + 1, all(part.values is None for part in x.coded))
    for part in sorted(x.coded, key=lambda part: part.values is not None):
        flags[part.columns] = part.values is None
    for dense in x.dense:
        flags[dense.at : dense.at + dense.width] = dense.values is None and dense.at == 0
    return flags[:-1]


def _residual_sums(
    design: Design, shift: Floats, leftovers: Floats, blank: Ints
) -> tuple[Floats, Floats, bool]:
    """Return X'Wr and r'Wr for each leftover r, and whether a column that seemed blank is not."""

    def summarise(block: Block) -> tuple[Floats, Floats, int]:
        x = block.x.standardised(shift, None)
        products, squares = np.zeros(leftovers.shape), np.zeros(len(leftovers))
        step = max(_RESIDUAL_CELLS // max(block.size, 1), 1)
        for first in range(0, len(leftovers), step):
            some = slice(first, first + step)
            residuals = x.times(leftovers[some])
            weighted = block.times_multipliers(residuals)
            products[some], squares[some] = x.t_times(weighted), np.vecdot(weighted, residuals)
        return products, squares, int(len(blank) and x.select(blank).largest().any())

    products, squares, stray = design.fold(summarise, add, block_rows=1 << 16)
    return products, squares, bool(stray)
