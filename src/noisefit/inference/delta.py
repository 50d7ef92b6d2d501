"""Errors, tests and intervals of smooth functions of the parameters, by the delta method."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.inference.standard_errors import is_unidentified
from noisefit.inference.tails import critical_values, two_sided_p
from noisefit.model.parameters import root
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.solution import Solution

ESTIMATE_COLUMNS = ("estimate", "se", "statistic", "p_value", "lower", "upper")
NOT_ESTIMABLE = "The data cannot estimate this: it depends on an aliased term, or on a cell without rows."
_NEGLIGIBLE_WEIGHT = 1e-6  # of a coefficient beside the largest; numerical derivatives leave less


class Derived(NamedTuple):
    """Some functions of the parameters at the estimate, with their errors and degrees of freedom."""

    estimate: Floats
    se: Floats
    df: Floats

    def columns(self, level: float) -> dict[str, Floats]:
        """Return `ESTIMATE_COLUMNS`, which test each function against 0."""
        with np.errstate(all="ignore"):
            statistic, reach = self.estimate / self.se, self.se * critical_values(level, self.df)
            tests = statistic, two_sided_p(statistic, self.df)
            columns = self.estimate, self.se, *tests, self.estimate - reach, self.estimate + reach
        return dict(zip(ESTIMATE_COLUMNS, columns, strict=True))


def delta_method(solution: Solution, values: Floats, gradients: Floats) -> Derived:
    """Return the errors of `values`, given a row of derivatives by the variables of the covariance for each.

    A shape at its limit has no variance, and counts as known.
    """
    known = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
    gradients = np.where(known[:, None], gradients, 0.0)
    sizes = np.abs(gradients).max(axis=1, initial=0.0)
    directions = gradients / np.where(sizes > 0, sizes, 1.0)[:, None]  # A variance itself may overflow.
    on_location = directions[:, : solution.rank]
    with np.errstate(all="ignore"):
        se = sizes * root(np.vecdot(directions @ np.nan_to_num(solution.covariance), directions))
        se[~known | is_unidentified(solution, Matrix.of(on_location))] = np.nan
        return Derived(values, se, degrees_of_freedom(solution, on_location))


def degrees_of_freedom(solution: Solution, contrasts: Floats) -> Floats:
    """Return those of each row of weights on the working coefficients.

    Where each coefficient has its own, a combination gets the least among those that it involves.
    """
    df, moving = np.full(len(contrasts), solution.df), np.asarray(contrasts.any(axis=1))
    if not moving.any():
        return df
    if solution.term_df is None:
        df[moving] = solution.degrees_of_freedom(contrasts[moving])
        return df
    weights = np.abs(np.linalg.solve(solution.location.weights().T, contrasts[moving].T).T)
    involved = weights > _NEGLIGIBLE_WEIGHT * weights.max(axis=1, keepdims=True)
    df[moving] = np.where(involved, solution.term_df, np.inf).min(axis=1)
    return df
