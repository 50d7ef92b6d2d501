"""The fit of a regression with autoregressive noise, its sandwiches, and its profile intervals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.model import Model
from noisefit.errors import DataError, FitError, NoisefitError, quoted
from noisefit.numerics import Floats
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.dependent.autoregression.dependence import Autoregression
from noisefit.solvers.dependent.autoregression.problem import SeriesProblem
from noisefit.solvers.dependent.autoregression.process import Process
from noisefit.solvers.dependent.autoregression.whitened import WhitenedSeries
from noisefit.solvers.dependent.gls import Maximum
from noisefit.solvers.dependent.gls_solution import (
    Estimand,
    ScaledResiduals,
    deviance_rise,
    named_interval,
    solution_of,
    with_sandwich,
)
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution

# A Newton step takes time as the fifth power of the order, and is a fraction of a second at this one.
MAX_ORDER = 50
# The sums of a window of (order + 1) x (coefficients + 1) cells then take 50 MB a copy.
MAX_WINDOW_CELLS = 2500
_SANDWICHES = ("HC0", "HC1", "cluster", "hac")


def fit(design: Design, model: Model, covariance: Covariance, start: LeastSquares) -> Solution:
    """Return the maximum of the exact likelihood, or of the restricted one. `start` is least squares."""
    if covariance.kind not in ("model", *_SANDWICHES):
        raise NoisefitError(
            f"cov={covariance.kind!r} is for independent rows. With correlation, choose from 'model', "
            "'HC0', 'HC1', 'cluster(column)' and 'hac'."
        )
    residuals = ScaledResiduals.of_least_squares(design, start)
    _refuse_beyond_limits(design, model, start)
    problem = SeriesProblem.of(design.in_basis(start.basis), model, residuals)
    best, plain = problem.likelihood.maxima(model.spec.reml)
    dependence = problem.dependence(best)
    unit_root = bool(problem.likelihood.at_bound(best.theta).any())
    at_boundary = tuple(dependence.estimates) if unit_root else ()
    notes = tuple(_notes(problem, unit_root))
    solution = solution_of(design, start, residuals.unit, best, plain, dependence, at_boundary, notes)
    if covariance.kind == "model":
        return solution
    return _with_robust_errors(solution, problem, best, dependence, covariance)


def _notes(problem: SeriesProblem, unit_root: bool) -> Iterator[str]:
    if unit_root:
        yield (
            "The autoregression has a unit root: the noise wanders without a level of its own, so the rows "
            "do not determine the intercept, nor any term that is constant within a series. The other "
            "coefficients and the forecasts rest on the changes from row to row."
        )
    order, _, clock = problem.timeline
    missing, nobs = problem.sums.missing_steps, problem.likelihood.nobs
    if order is not None and missing > nobs:
        yield (
            f"The step of {quoted(order)} is its smallest gap, {clock.describe()}, so {missing:,} steps "
            f"count as missing beside the {nobs:,} rows. If the rows are meant to be neighbours, number "
            "them and use that as the order."
        )


def _with_robust_errors(
    solution: Solution,
    problem: SeriesProblem,
    best: Maximum,
    dependence: Autoregression,
    covariance: Covariance,
) -> Solution:
    """The coefficients' scores are those of least squares on the whitened rows."""
    coef = solution.location.working

    def residuals(block: Block) -> Floats:
        return block.y - block.x.times(coef)

    whitened = WhitenedSeries(problem.series, problem.timeline, dependence.process)
    robust = with_sandwich(solution, whitened, best.regression.inverse, residuals, covariance)
    return replace(robust, dependence=replace(dependence, robust_df=robust.df))


def profile_interval(
    design: Design, model: Model, solution: Solution, name: str, level: float
) -> tuple[float, float]:
    """Return the likelihood-ratio interval of a term, of "scale", or of "ar1", "ar2" and so on."""
    residuals = ScaledResiduals(solution.location.working, solution.scale.constant or 1.0)
    likelihood = SeriesProblem.of(solution.working(design), model, residuals).likelihood
    order = likelihood.order

    def coefficient(lag: int, theta: Floats, sigma: float) -> float:
        return float(Process(likelihood.bounded(theta)).coef[lag - 1])

    # The last coefficient is a partial autocorrelation.
    estimands = {
        f"ar{lag}": Estimand(partial(coefficient, lag), (-1.0, 1.0) if lag == order else (-np.inf, np.inf))
        for lag in range(1, order + 1)
    }
    plain = likelihood.maxima(reml=False)[1]
    rise = deviance_rise(level)
    return named_interval(likelihood.problem, plain, residuals, solution, estimands, name, rise)


def _refuse_beyond_limits(design: Design, model: Model, start: LeastSquares) -> None:
    nobs, rank, lags = design.tally.nobs, len(start.location), model.spec.correlation
    if design.layout.counted:
        raise NoisefitError(
            "counts has no meaning with correlation, since a series has one row for each time. If a row is "
            "the mean of several observations, give their number as weights."
        )
    if lags > MAX_ORDER:
        raise NoisefitError(
            f"correlation='ar({lags})' is beyond the limit of {MAX_ORDER} lags. Put a season into the "
            "formula, as with fourier(), or use cov='hac'."
        )
    if (lags + 1) * (rank + 1) > MAX_WINDOW_CELLS:
        raise NoisefitError(
            f"With correlation='ar({lags})' the limit is {MAX_WINDOW_CELLS // (lags + 1) - 1:,} "
            f"coefficients, and the model has {rank:,}. Use fewer, or clustered or hac errors."
        )
    if nobs <= rank + lags + 1:
        raise DataError(
            f"{nobs:,} rows cannot determine {rank:,} coefficients, a scale and an autoregression of order "
            f"{lags}. Use more rows, fewer terms or a lower order."
        )
    if not start.variation.residual:
        raise FitError(
            "The fit passes through every row, so no noise is left to correlate. Leave out correlation."
        )
