"""The log-likelihood along one coefficient, while all other parameters keep their estimates."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference import losses
from noisefit.inference.fitted import Fitted
from noisefit.model.likelihood import counted_sum
from noisefit.model.observation import row_log_likelihoods
from noisefit.numerics import Floats
from noisefit.numerics.threads import add

_STEPS = np.linspace(-3.0, 3.0, 41)  # in standard errors, as they would be if the others were known
_AT_ESTIMATE = len(_STEPS) // 2
_ROUNDING = 1e-12  # the relative error of a sum of log-likelihoods
_SCALE_FACTORS = (1.0, 0.5, 2.0)  # of the fitted scale, which comes first


class ScaleCurve(NamedTuple):
    """The log-likelihood along the coefficient, at one multiple of the fitted scale."""

    factor: float
    drop: Floats  # from its own highest value
    peak: float  # the coefficient's value there
    highest: float  # NaN for dependent rows, where only differences are found


class LikelihoodSlice(NamedTuple):
    term: str
    estimate: float
    values: Floats  # of the coefficient
    loss_name: str
    loss: Floats
    scale: float | None  # the fitted one, where the rows share it
    curves: list[ScaleCurve]


def likelihood_slice(fitted: Fitted, design: Design, term: str) -> LikelihoodSlice:
    """Return the loss and the log-likelihood around a coefficient's estimate, from one pass."""
    solution, family = fitted.solution, fitted.solution.family
    if term in fitted.aliased:
        raise NoisefitError(f"{quoted(term)} is aliased, so it has no coefficient. Choose another term.")
    if term not in fitted.terms:
        raise NoisefitError(unknown("term", term, fitted.terms))
    if solution.passes_through_every_row:
        raise NoisefitError("The fit passes through every row, so its likelihood has no peak to draw.")
    at = list(fitted.terms).index(term)
    direction, error = _one_error_along(fitted, at)
    factors = _SCALE_FACTORS if family.support.continuous else _SCALE_FACTORS[:1]

    def summarise(block: Block) -> Floats:
        predictors, move = solution.predictors(block), block.x.times(direction)
        totals = np.empty((len(factors), len(_STEPS)))
        for row, column in np.ndindex(totals.shape):
            location, scale = predictors.location + _STEPS[column] * move, predictors.scale * factors[row]
            moved = predictors._replace(location=location, scale=scale)
            totals[row, column] = counted_sum(block, row_log_likelihoods(family, block, moved))
        return totals

    rows = solution.working(design)
    if solution.dependence is not None:
        rows = solution.dependence.whitened(rows)
    with np.errstate(all="ignore"):
        totals = rows.fold(summarise, add)
    estimate = float(solution.location.coef[at])
    values = estimate + error * _STEPS
    curves = [
        ScaleCurve(
            factor, own - own.max(), values[_peak(own)], math.nan if solution.dependence else own.max()
        )
        for factor, own in zip(factors, totals, strict=True)
    ]
    loss_name, loss = _loss(fitted, totals[0, _AT_ESTIMATE] - totals[0])
    scale = solution.scale.constant if family.support.continuous else None
    return LikelihoodSlice(term, estimate, values, loss_name, loss, scale, curves)


def _peak(logliks: Floats) -> int:
    """Return the place of the highest value. On a plateau, as under Laplace noise, it is the estimate."""
    level = math.isclose(logliks[_AT_ESTIMATE], logliks.max(), rel_tol=_ROUNDING)
    return _AT_ESTIMATE if level else int(logliks.argmax())


def _one_error_along(fitted: Fitted, at: int) -> tuple[Floats, float]:
    """Return the move of the working coefficients that raises one coefficient alone, and by how much."""
    location, rank = fitted.solution.location, fitted.solution.rank
    direction = np.linalg.solve(location.weights(), np.eye(rank)[at])
    information = np.linalg.pinv(np.nan_to_num(fitted.solution.covariance[:rank, :rank]), hermitian=True)
    precision = float(direction @ information @ direction)
    # Where a sandwich gives no error, the rows' own number says how narrow the peak is.
    step = location.unit / math.sqrt(precision if precision > 0 else fitted.tally.nobs)
    return step * direction, step * float(location.basis.unit[at])


def _loss(fitted: Fitted, rise: Floats) -> tuple[str, Floats]:
    """Return the plainest loss that the fit minimises, given by how much -log L exceeds its least."""
    scale, squares = fitted.solution.scale.constant, losses.residual_squares(fitted)
    if scale and squares:
        return "residual sum of squares", squares + 2 * scale**2 * rise
    if parts := losses.parts(fitted):
        return "sum of the rows' losses", parts.losses + rise
    return "loss above its minimum", rise
