"""The aliased columns of a wide design, named in float64 and then confirmed against the rows.

The rule is that of the double-double elimination: a column is aliased when rounding of the inputs explains
what the earlier kept columns leave of it. Whatever is not clear by that rule is left to the elimination.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram, invert, rows_at, scaled, selected
from noisefit.numerics.threads import add
from noisefit.solvers.normal_equations import (
    EPSILON,
    allowances,
    clear_of_rounding,
    column_rounding,
    in_range,
    power_of_two,
)

_SUSPECT = 1e-6  # a column with a smaller share of its square left is beyond float64, if it is not aliased
_CLEAR_INFLATION = 1e10
_CLEAR_SHARE = 0.5  # of what rounding explains; the margin covers the rounding of the residuals themselves
_RESIDUAL_CELLS = 1 << 20


@dataclass(frozen=True, slots=True)
class Columns:
    """The sums of a design's columns."""

    gram: Gram  # of `X - shift`
    shift: Floats
    total_weight: float
    has_intercept: bool
    rounding: Floats | None

    def independent(self, among: int) -> Ints | None:
        """Those of so many leading columns that the earlier ones leave something of; None if in doubt."""
        squares = self.gram.diagonal()[:among]
        (filled,) = np.nonzero(squares)
        if not (len(filled) and in_range(squares[filled])):
            return None
        for ridge in (4 * EPSILON * math.sqrt(len(filled)), 100 * EPSILON * len(filled)):
            if (root := self._root(filled, ridge)) is not None:
                return filled[root.diagonal() ** 2 > _SUSPECT]
        return None

    def reach_rank(self, rank: int) -> bool:
        """Whether so many columns are independent beyond doubt."""
        keep = self.independent(2 * rank)
        if keep is None or len(keep) < rank:
            return False
        keep = keep[:rank]
        norms = np.sqrt(self.gram.diagonal()[keep])
        try:
            inflation = invert(scaled(selected(self.gram, keep), 1 / norms)).diagonal()
        except np.linalg.LinAlgError:
            return False
        offsets = self.shift[keep] / norms * math.sqrt(self.total_weight)
        tolerances = column_rounding(len(self.shift), self.rounding)[keep]
        return inflation.max() < _CLEAR_INFLATION and clear_of_rounding(
            inflation, np.hypot(offsets, 1) * tolerances
        )

    def aliases(self, design: Design, pilot: Matrix, keep: Ints) -> Floats | None:
        """`Basis.aliases`, if every other column is clearly aliased."""
        squares, width = self.gram.diagonal(), len(self.shift)
        dropped = np.setdiff1d(np.arange(width), keep)
        if (root := self._root(keep, 0.0)) is None:
            return None
        norms = np.sqrt(squares[keep])

        def regress(targets: Ints, products: Floats) -> tuple[Floats, Floats]:
            """On the kept columns before each target: the slopes, and the sum of squares they explain."""
            along = solve_triangular(root, (products[:, keep] / norms).T, lower=True, check_finite=False)
            along[keep[:, None] > targets] = 0.0
            slopes = solve_triangular(root, along, lower=True, trans="T", check_finite=False)
            return slopes.T / norms, np.sum(along**2, axis=0)

        # Row k turns the shifted columns into what is left of dropped column k.
        leftovers = np.zeros((len(dropped), width))
        leftovers[np.arange(len(dropped)), dropped] = 1.0
        (filled,) = np.nonzero(squares[dropped])
        leftovers[np.ix_(filled, keep)] = -regress(dropped[filled], rows_at(self.gram, dropped[filled]))[0]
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
            steps, explained = regress(dropped[filled], products)
            leftovers[np.ix_(filled, keep)] -= steps
            left[filled] -= explained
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
        if not (np.isfinite(floors).all() and (left / self.total_weight <= _CLEAR_SHARE * floors).all()):
            return None
        typical = power_of_two(np.sqrt(np.where(spreads > 0, spreads, 1.0)))
        leftovers /= allowances(np.sqrt(floors), typical[dropped])[:, None]
        return leftovers

    def _cancel_in_whole_numbers(self, leftovers: Floats, indicators: Flags) -> Flags:
        """Counts of rows are exact, so a dependence between factors is proved without a pass."""
        whole = np.rint(leftovers)
        exact = np.abs(whole).sum(axis=1) * self.total_weight < 1 / EPSILON
        cancels = ~(self.gram @ whole.T)[indicators].any(axis=0)
        return np.asarray(exact & cancels & ~whole[:, ~indicators].any(axis=1))

    def _root(self, columns: Ints, ridge: float) -> Floats | None:
        """The lower Cholesky factor of these columns at a unit diagonal."""
        matrix = np.asarray(scaled(selected(self.gram, columns), self.gram.diagonal()[columns] ** -0.5))
        np.fill_diagonal(matrix, 1 + ridge)
        root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        return None if failed else np.asarray(root)


def _indicators(x: Matrix) -> Flags:
    """The columns known to hold only 0 and 1. A block need not list the levels that it lacks."""
    flags = np.full(x.width + 1, all(part.values is None for part in x.coded))
    for part in sorted(x.coded, key=lambda part: part.values is not None):
        flags[part.columns] = part.values is None
    for dense in x.dense:
        flags[dense.at : dense.at + dense.width] = dense.values is None and dense.at == 0
    return flags[:-1]


def _residual_sums(
    design: Design, shift: Floats, leftovers: Floats, blank: Ints
) -> tuple[Floats, Floats, bool]:
    """X'Wr and r'Wr for each leftover r, and whether a column that seemed blank is not."""

    def summarise(block: Block) -> tuple[Floats, Floats, int]:
        x, multipliers = block.x.standardised(shift, None), block.multipliers()
        products, squares = np.zeros(leftovers.shape), np.zeros(len(leftovers))
        step = max(_RESIDUAL_CELLS // max(block.size, 1), 1)
        for first in range(0, len(leftovers), step):
            some = slice(first, first + step)
            residuals = x.times(leftovers[some])
            weighted = residuals if multipliers is None else residuals * multipliers
            products[some], squares[some] = x.t_times(weighted), np.vecdot(weighted, residuals)
        return products, squares, int(len(blank) and x.select(blank).largest().any())

    products, squares, stray = design.fold(summarise, add, block_rows=1 << 16)
    return products, squares, bool(stray)
