"""From the exact minimum of the pinball loss to a `Solution`."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import Block, Design, Layout
from noisefit.errors import NoisefitError
from noisefit.model.family import Family, Predictors
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale
from noisefit.numerics import EPSILON
from noisefit.numerics.matrix import COMPILED_FROM_CELLS
from noisefit.numerics.threads import serial_blas
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.quantile.covariance import quantile_covariance
from noisefit.solvers.quantile.search import Optimum, QuantileSearch
from noisefit.solvers.solution import EXACT_FIT, Solution

NOT_UNIQUE = "The optimum is not unique: other coefficients fit exactly as well as these."


def fit_quantile(design: Design, family: Family, covariance: Covariance, start: LeastSquares) -> Solution:
    """Return the exact fit of a family whose loss is the pinball loss."""
    return fit_each(design, [family], covariance, start)[0]


def fit_each(
    design: Design, families: list[Family], covariance: Covariance | None, start: LeastSquares
) -> list[Solution]:
    """Return the fits of several quantiles to the same rows. Without a covariance, their errors are NaN."""
    layout = design.layout
    _refuse_unsupported(layout, families[0])
    if not start.variation.residual and layout.known_scale is None:
        return [_through_every_row(design, family, start) for family in families]
    large = design.tally.used * len(start.location) > COMPILED_FROM_CELLS
    with np.errstate(all="ignore"), serial_blas() if large else nullcontext():
        search = QuantileSearch.of(design, start)
        if start.basis.rotation is None:
            return [_fit(search, family, covariance, start) for family in families]
        return [_fit_twice(design, search, family, covariance, start) for family in families]


def _refuse_unsupported(layout: Layout, family: Family) -> None:
    if layout.mean_scale:
        option = f"scale={layout.mean_scale!r}"
    elif layout.censored:
        option = "censoring (censor, event or interval)"
    elif layout.scale_names is not None:
        option = "a scale formula"
    else:
        return
    raise NoisefitError(
        f"{family} noise cannot be fitted with {option}: the loss is then no linear programme, and "
        "its maximum cannot be guaranteed. Use a smooth noise such as 'logistic' or 'student_t'."
    )


def _through_every_row(design: Design, family: Family, start: LeastSquares) -> Solution:
    return Solution(
        family=family,
        location=Coefficients(design.layout.names, start.basis, start.location, start.coef, 0.0),
        scale=ConstantScale(0.0),
        covariance=np.eye(len(start.location) + 1),
        loglik=math.inf,
        notes=(EXACT_FIT,),
    )


def _fit(
    search: QuantileSearch, family: Family, covariance: Covariance | None, start: LeastSquares
) -> Solution:
    tau, design = family.pinball, search.design
    assert tau is not None
    nobs, known = design.tally.nobs, design.layout.known_scale
    optimum = search.optimum(tau)
    fitted, residuals = optimum.fitted, optimum.residuals
    peak = _log_peak(family)
    mean_loss = _steepness(family) * residuals.loss / nobs
    scale = known or mean_loss * search.weight_unit
    if not scale:
        return _through_every_row(design, family, start)
    free = len(fitted.location) + (1 if known is None else 0)
    misfit = nobs * (mean_loss * search.weight_unit / scale)
    solution = Solution(
        family=family,
        location=Coefficients.of(design.layout.names, search.basis, fitted.location, mean_loss or scale),
        scale=ConstantScale(scale) if known is None else KnownScale(scale),
        covariance=np.full((free, free), np.nan) if covariance is None else np.zeros((0, 0)),
        loglik=nobs * (peak - math.log(scale)) + start.log_weights - misfit,
        df=float(nobs - len(fitted.location)),
        notes=() if optimum.unique else (NOT_UNIQUE,),
    )
    return solution if covariance is None else _with_errors(solution, search, optimum, covariance)


def _fit_twice(
    design: Design, search: QuantileSearch, family: Family, covariance: Covariance | None, start: LeastSquares
) -> Solution:
    """Rotating nearly collinear columns costs them digits. A fit to what the first one leaves needs few."""
    first = _fit(search, family, None, start)
    basis = first.basis
    assert basis.rotation is not None
    origin = None if basis.origin is None else np.append(1.0, -(basis.shift * basis.unit)[1:])
    plain, anchor = replace(basis, rotation=None, origin=origin), basis.rotation @ first.location.working

    def subtract(block: Block) -> Block:
        return replace(block, y=block.y - plain.y_shift - plain.apply(block.x).times(anchor))

    size = abs(basis.y_shift) + float(np.abs(anchor) @ (8 + np.abs(basis.shift * basis.unit)))
    rest = replace(start, basis=replace(basis, y_shift=0.0), location=np.zeros(len(anchor)))
    search = QuantileSearch.of(
        design.mapped(subtract, design.layout), rest, response_rounding=4 * EPSILON * size
    )
    second = _fit(search, family, covariance, rest)
    location = replace(
        second.location,
        basis=replace(basis, y_shift=basis.y_shift + second.basis.y_shift),
        working=first.location.working + second.location.working,
        coef=plain.to_terms(anchor) + second.location.coef,
    )
    return replace(second, location=location)


def _log_peak(family: Family) -> float:
    return float(family.distribution(Predictors(np.zeros(1))).log_prob(np.zeros(1))[0])


def _steepness(family: Family) -> float:
    """Return how far the log density falls for each unit of pinball loss."""
    assert family.pinball is not None
    return math.exp(_log_peak(family)) / (family.pinball * (1 - family.pinball))


def _with_errors(
    solution: Solution, search: QuantileSearch, optimum: Optimum, covariance: Covariance
) -> Solution:
    tau, spread, rank = solution.family.pinball, solution.location.unit, solution.rank
    assert tau is not None
    free = rank + len(solution.scale.names)
    sandwich = quantile_covariance(search, optimum, tau, covariance, spread, free)
    matrix, unidentified = sandwich.matrix, sandwich.unidentified
    if covariance.kind == "model":  # This is no covariance, but the reference for likelihood ratios.
        assert solution.scale.constant is not None
        slope = search.weight_unit * _steepness(solution.family) / solution.scale.constant
        matrix[:rank, :rank] /= slope * spread
    return replace(
        solution,
        covariance=matrix,
        df=sandwich.df if covariance.clusters else solution.df,
        hac_lags=sandwich.lags,
        notes=(*solution.notes, *unidentified.notes),
        unidentified_directions=unidentified.directions,
    )
