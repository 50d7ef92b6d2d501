"""A start for the simplex method that spares it a pivot for each level of a wide factor."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.solvers.quantile.interior import interior_step
from noisefit.solvers.quantile.programme import VACANT, Programme, smallest

_TIED = 1e-4  # Rows nearer to the fit than this share of the typical distance are not told apart yet.
_MAX_ROUNDS = 4  # Each gains four digits or more, and only jitter of 13 digits parts tied rows.


def wide_start(programme: Programme) -> tuple[Ints, Floats]:
    """Return the rows of a vertex near the minimum, with some places vacant, and the step to it."""
    width = programme.x.width
    step, unsettled = np.zeros(width), programme
    for _ in range(_MAX_ROUNDS):
        inner = interior_step(unsettled)
        rows, to_levels = _level_quantiles(programme.moved(inner))
        programme, step = programme.moved(inner + to_levels), step + inner + to_levels
        # Where many rows tie on the fit, they make a problem of their own at a finer scale.
        typical = smallest(np.abs(unsettled.residuals), unsettled.x.size // 2)
        tied = np.flatnonzero(np.abs(programme.residuals) <= _TIED * typical)
        if len(tied) < 2 * width:
            break
        unsettled = programme.part(tied)
    return rows, step


def _level_quantiles(programme: Programme) -> tuple[Ints, Floats]:
    """Return the start that is best for each level of the widest factor, and the step to it.

    With the other coefficients held, a level's best fit passes through its own quantile. So all levels get
    their rows at once, and only the places of the other columns are left vacant.
    """
    x, weights = programme.x, programme.weights
    rows, step = np.full(x.width, VACANT), np.zeros(x.width)
    factors = [part.columns[part.codes] for part in x.coded if part.values is None]
    if not factors:
        return rows, step
    column_of_row = max(factors, key=lambda columns: np.count_nonzero(np.bincount(columns + 1)))
    order = np.lexsort((programme.residuals, column_of_row))
    order = order[column_of_row[order] >= 0]
    if not len(order):
        return rows, step
    columns, firsts, sizes = np.unique(column_of_row[order], return_index=True, return_counts=True)
    units = np.ones(len(columns)) if x.unit is None else x.unit[columns]
    reached = np.append(0.0, np.cumsum(weights[order]))
    weight_below = (
        programme.tau * (reached[firsts + sizes] - reached[firsts]) + programme.rest[columns] / units
    )
    places = reached[1:].searchsorted(reached[firsts] + weight_below).clip(firsts, firsts + sizes - 1)
    rows[columns] = order[places]
    step[columns] = programme.residuals[rows[columns]] / units
    return rows, step
