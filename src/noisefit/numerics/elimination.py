"""Gaussian elimination of a Gram matrix in double-double, which decides its rank column by column."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, exact
from noisefit.numerics.matrix import worth_compiling

# From this width on, the elimination takes longer than loading the kernels, and far longer than float64.
WIDE_ELIMINATION = 80


def eliminate(gram: exact.Pair, uncertainties: Floats) -> tuple[Floats, Floats]:
    """Eliminate in place, and return D L' on and above the diagonal, with the inverse of L below it.

    Also returns the size of each pivot that the columns' uncertainties explain. A column whose pivot is
    no larger is aliased, and eliminates nothing.
    """
    high, low = gram
    subtract_outer = _subtract_outer
    if worth_compiling(len(high), WIDE_ELIMINATION):
        from noisefit.numerics import compiled

        subtract_outer = compiled.subtract_outer
    floors = np.zeros(len(high))
    for k in range(len(high) - 1):
        carried = high[k, :k] * uncertainties[:k]
        floors[k] = carried @ carried + uncertainties[k] ** 2
        later = slice(k + 1, None)
        high[later, k] = low[later, k] = 0.0
        if high[k, k] > floors[k]:
            multipliers = exact.over((high[k, later], low[k, later]), (float(high[k, k]), float(low[k, k])))
            row = high[k].copy(), low[k].copy()
            row[0][k], row[1][k] = 1.0, 0.0
            subtract_outer(high[later], low[later], multipliers, row)
    return high, floors


def _subtract_outer(high: Floats, low: Floats, left: exact.Pair, right: exact.Pair) -> None:
    high[:], low[:] = exact.plus((high, low), exact.times((-left[0][:, None], -left[1][:, None]), right))
