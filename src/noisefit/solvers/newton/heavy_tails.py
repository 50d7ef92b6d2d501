"""Tails so heavy that the likelihood has many maxima, or that the scale collapses onto a few rows.

With df below p / (n - p) the likelihood is unbounded, and gross outliers on few rows draw df toward there.
Newton's method can then step over a shallow maximum, or there is none on the way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Design, OneBlock
from noisefit.model.family import Family
from noisefit.noise.shape import DegreesOfFreedom
from noisefit.numerics import Floats
from noisefit.solvers.newton.adjusted import adjusted_objective, plus_square
from noisefit.solvers.newton.ascent import Point, Status, best_value, maxima, multistart
from noisefit.solvers.newton.exchange.search import best_exchange
from noisefit.solvers.newton.problem import SAMPLED, LikelihoodProblem
from noisefit.solvers.solution import Solution

HELD_NOTE = (
    "Outliers draw df toward 0, where the likelihood has no maximum because the scale collapses onto a few "
    "rows. So df is held at 1, which withstands up to half of the rows being wild."
)
ADJUSTED_NOTE = (
    "With so few rows for each coefficient, the likelihood has no maximum in df: the scale collapses onto "
    "the rows that are fitted exactly. So df is held at {:.3g}, its estimate after allowing for the "
    "coefficients."
)
_STAGE = 1.12  # the factor by which df falls from one point of its profile to the next
_FEW_ROWS = 200  # up to here, an exchange can try about every row, so its start matters little
_INTERVAL_FALL = 1.92  # of the log-likelihood, at the ends of a 95% interval
_GROSS = 1.0  # per row; a lead over Gaussian noise that overfitting cannot give


class Rescue(NamedTuple):
    ends: list[Point]  # regular maxima that were stepped over
    held: Family | None = None  # the family to fit instead, where there are none


class AdjustedDf(NamedTuple):
    df: float
    gaussian: Floats  # the coefficients at df = inf, in working coordinates
    plausibility: float  # of those: 1 within df's 95% interval, and falling with the likelihood beyond it


def rescue(problem: LikelihoodProblem, ends: Sequence[Point], location: Floats, gaussian: float) -> Rescue:
    """Mend a search that collapsed. `location` and `gaussian` are least squares' fit and log-likelihood."""
    likelihood = problem.likelihood
    at, nobs = _df_at(problem), problem.design.tally.nobs
    if at is None or problem.slant_at is not None or not _collapsed(ends):
        return Rescue([])
    objective = problem.objective(problem.design, SAMPLED / nobs)
    cauchy = maxima(multistart(objective.bounded(at, 1.0, 1.0), problem.starts(location)))
    if not cauchy or cauchy[0].value < gaussian + _GROSS * nobs:
        return Rescue([])
    if (found := _down_the_profile(problem, at, cauchy[0].theta)) or best_value(ends) > cauchy[0].value:
        return Rescue(found)
    return Rescue([], likelihood.family.with_shape({likelihood.free[at - likelihood.shape_at]: 1.0}))


def annealed(problem: LikelihoodProblem, best: Point) -> Point:
    """Return in place of a maximum with df below 1 the one that the best Cauchy fit leads to.

    There are countless such maxima, and rounding decides which of them a direct search reaches. The Cauchy
    likelihood is far smoother, and short steps from it do not depend on the order of the rows.
    """
    likelihood, at = problem.likelihood, _df_at(problem)
    if at is None or problem.slant_at is not None:
        return best
    if best.theta[at] <= 1 or problem.design.tally.used <= _FEW_ROWS:  # the coordinate is 1 / df
        return best
    cauchy = replace(
        problem, likelihood=replace(likelihood, family=likelihood.family.with_shape({"df": 1.0}))
    )
    if not (found := maxima(cauchy.refine([np.delete(best.theta, at)]))):
        return best
    start = np.insert(best_exchange(cauchy, found[0]).point.theta, at, 1.0)
    return next(iter(_down_the_profile(problem, at, start)), best)


def sorted_if_rugged(design: Design, problem: LikelihoodProblem, ends: Sequence[Point]) -> Design | None:
    """Return few rows in sorted order, if they are not yet and a search of them has taken df below 1.

    Near a collapse no path is smooth, so only the same rounding gives the same maximum.
    """
    at = _df_at(problem)
    if at is None or design.tally.used > _FEW_ROWS or not any(end.theta[at] > 1 for end in ends):
        return None
    rows = design.sample(_FEW_ROWS).block
    order = np.lexsort((*rows.x.table(), rows.y))
    return None if (np.diff(order) > 0).all() else OneBlock(rows.take(order), design.layout, design.tally)


def _down_the_profile(problem: LikelihoodProblem, at: int, theta: Floats) -> list[Point]:
    """Lower df in stages from that of `theta`, and return the first maximum that they pass."""
    objective = problem.objective(problem.design, SAMPLED / problem.design.tally.nobs)
    held = theta[at]
    while held * _STAGE < objective.upper[at]:
        if not (stage := maxima(multistart(objective.bounded(at, held, held), [theta]))):
            break
        theta = stage[0].theta
        if stage[0].profile_slope(at) < 0:
            bracketed = maxima(multistart(objective.bounded(at, 0.0, held), [theta]))
            if found := maxima(problem.refine([end.theta for end in bracketed])):
                return found
        held *= _STAGE
    return []


def adjusted_df(problem: LikelihoodProblem, ends: Sequence[Point], location: Floats) -> AdjustedDf | None:
    """Return the df that maximises the adjusted likelihood, where the plain one has only collapsed.

    The adjustment cancels the gain from as many exact rows as there are coefficients, but not that from ties.
    """
    at = _df_at(problem)
    if at is None or maxima(ends) or not _collapsed(ends):
        return None
    found = []
    for start in problem.starts(location):
        objective = replace(adjusted_objective(problem, start), tolerance=SAMPLED)
        if (slant_at := problem.slant_at) is not None:  # so few rows say little of a slant
            objective = objective.bounded(slant_at, start[slant_at], start[slant_at])
        found += [
            (end, objective) for end in maxima(multistart(objective, [start])) if not problem.runaway(end)
        ]
    if not found:
        return None
    best, objective = max(found, key=lambda each: each[0].value)
    gaussian = next(iter(maxima(multistart(objective.bounded(at, 0.0, 0.0), [best.theta]))), best)
    return AdjustedDf(
        problem.likelihood.family_at(best.theta).stated("df"),
        gaussian.theta[: problem.likelihood.width],
        math.exp(min(gaussian.value - best.value + _INTERVAL_FALL, 0.0)),
    )


def with_doubt(solution: Solution, problem: LikelihoodProblem, held: AdjustedDf) -> Solution:
    """Return the fit at an estimated df, with its distance from a plausible Gaussian fit as error too.

    A derivative by df would miss this, since a row that is disowned stays so under a small change.
    """
    if solution.basis.unit is not problem.basis.unit:  # ill-conditioning has changed the coordinates
        return solution
    covariance = solution.compact_covariance
    gap = np.zeros((len(covariance), 1))
    gap[: len(held.gaussian), 0] = held.gaussian - solution.location.working / problem.likelihood.spread
    return replace(solution, covariance=plus_square(covariance, gap * math.sqrt(held.plausibility)))


def _df_at(problem: LikelihoodProblem) -> int | None:
    shapes = enumerate(problem.likelihood.shapes, problem.likelihood.shape_at)
    return next((at for at, shape in shapes if isinstance(shape, DegreesOfFreedom)), None)


def _collapsed(ends: Sequence[Point]) -> bool:
    return any(end.status is Status.COLLAPSED for end in ends)
