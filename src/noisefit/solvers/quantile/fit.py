"""The likelihood and the covariance of an exact quantile fit."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.fused import FusedFold
from noisefit.errors import NoisefitError
from noisefit.model.family import Family, Predictors
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale
from noisefit.numerics import EPSILON, Floats
from noisefit.numerics.matrix import COMPILED_FROM_CELLS, Matrix
from noisefit.numerics.threads import add, serial_blas
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import Scores, sandwich
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.quantile import density
from noisefit.solvers.quantile.programme import signs
from noisefit.solvers.quantile.residuals import Fitted, Residuals
from noisefit.solvers.quantile.search import Search
from noisefit.solvers.solution import EXACT_FIT, Solution

NOT_UNIQUE = "The optimum is not unique: other coefficients fit exactly as well as these."
TIED = (
    "So many rows lie exactly on the fit that the noise has no density there, "
    "and the coefficients' standard errors are undefined (NaN)."
)
SPARSE = (
    "Some coefficients rest on too few rows to show the density of the noise at the fit, "
    "so their standard errors are undefined (NaN)."
)


def fit_quantile(design: Design, family: Family, covariance: Covariance, start: LeastSquares) -> Solution:
    return fit_each(design, [family], covariance, start)[0]


def fit_each(
    design: Design, families: list[Family], covariance: Covariance | None, start: LeastSquares
) -> list[Solution]:
    """Several quantiles of the same rows. Without a covariance, the errors are NaN and cost nothing."""
    layout = design.layout
    if layout.scale_names is not None or layout.mean_scale or layout.censored:
        option = "censoring (censor, event or interval)" if layout.censored else "a scale formula"
        if layout.mean_scale:
            option = f"scale={layout.mean_scale!r}"
        raise NoisefitError(
            f"{families[0]} noise cannot be fitted with {option}: the loss is then no linear programme, and "
            "its maximum cannot be guaranteed. Use a smooth noise such as 'logistic' or 'student_t'."
        )
    if not start.variation.residual and layout.known_scale is None:
        return [_through_every_row(design, family, start) for family in families]
    large = design.tally.used * len(start.location) > COMPILED_FROM_CELLS
    with np.errstate(all="ignore"), serial_blas() if large else nullcontext():
        search = Search.of(design, start)
        if start.basis.rotation is None:
            return [_fit(search, family, covariance, start) for family in families]
        return [_fit_twice(design, search, family, covariance, start) for family in families]


def _through_every_row(design: Design, family: Family, start: LeastSquares) -> Solution:
    return Solution(
        family=family,
        location=Coefficients(design.layout.names, start.basis, start.location, start.coef, 0.0),
        scale=ConstantScale(0.0),
        covariance=np.eye(len(start.location) + 1),
        loglik=math.inf,
        notes=(EXACT_FIT,),
    )


def _fit(search: Search, family: Family, covariance: Covariance | None, start: LeastSquares) -> Solution:
    tau, design = family.pinball, search.design
    assert tau is not None
    nobs, known = design.tally.nobs, design.layout.known_scale
    fitted, residuals, unique = search.optimum(tau)
    peak = _log_peak(family)
    mean_loss = _steepness(family) * residuals.loss / nobs
    scale = known or mean_loss * search.weight_unit
    if not scale:
        return _through_every_row(design, family, start)
    free = len(fitted.location) + (known is None)
    misfit = nobs * (mean_loss * search.weight_unit / scale)
    solution = Solution(
        family=family,
        location=Coefficients.of(design.layout.names, search.basis, fitted.location, mean_loss or scale),
        scale=ConstantScale(scale) if known is None else KnownScale(scale),
        covariance=np.full((free, free), np.nan),
        loglik=nobs * (peak - math.log(scale)) + start.log_weights - misfit,
        df=float(nobs - len(fitted.location)),
        notes=() if unique else (NOT_UNIQUE,),
    )
    return solution if covariance is None else _with_errors(solution, search, fitted, residuals, covariance)


def _fit_twice(
    design: Design, search: Search, family: Family, covariance: Covariance | None, start: LeastSquares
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
    search = Search.of(design.mapped(subtract, design.layout), rest, blur=4 * EPSILON * size)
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
    """The log density falls by this times the pinball loss."""
    assert family.pinball is not None
    return math.exp(_log_peak(family)) / (family.pinball * (1 - family.pinball))


def _with_errors(
    solution: Solution, search: Search, fitted: Fitted, residuals: Residuals, covariance: Covariance
) -> Solution:
    design, tau, spread = search.design, solution.family.pinball, solution.location.unit
    assert tau is not None
    nobs, rank, free = design.tally.nobs, len(fitted.location), len(solution.covariance)
    mean_loss = residuals.loss / nobs
    # Squared signs should average tau (1 - tau). In a tail they fall short, as the fit takes up its rows.
    squares = residuals.below * (1 - tau) ** 2 + (nobs - residuals.below - residuals.on_fit) * tau**2
    boost = math.sqrt((nobs - residuals.on_fit) * tau * (1 - tau) / squares) if squares else 0.0

    def scores(block: Block) -> Scores:
        pulls = signs(block.y, tau)
        of_scale = (
            [(Matrix.ones(block.size, block.x.compiled), block.y * pulls / mean_loss - 1)]
            if free > rank
            else []
        )
        if covariance.kind == "nid":
            pulls[:] = math.sqrt(tau * (1 - tau))
        else:
            pulls[block.y == 0] = 0.0
            pulls *= boost
        return [(block.x, pulls if block.weights is None else pulls * block.weights), *of_scale]

    design = design.mapped(lambda block: replace(block, y=fitted.residuals(block)), design.layout)
    both = FusedFold(design, density.window_grams(residuals, fitted.resolution), add)
    meat, cluster_df = sandwich(both, np.eye(free), scores, covariance, rank)
    in_window, on_fit = both.summary
    if covariance.kind != "nid":  # rows on the fit have no side, and count as independent
        small_sample = nobs / (nobs - rank) if covariance.kind in ("HC1", "cluster") else 1.0
        meat[:rank, :rank] += on_fit * (tau * (1 - tau) * small_sample)
    bread, notes = np.eye(free) / nobs, solution.notes
    width = residuals.window[1] - residuals.window[0]
    empty = np.eye(rank)
    if covariance.kind == "nid" and rank:
        curvature = density.neighbour_gram(search, tau, spread, fitted.resolution)
        bread[:rank, :rank], empty = density.inverted(search, curvature)
    elif width > 0 and rank:
        inverse, empty = density.window_inverse(search, design, residuals, in_window)
        bread[:rank, :rank] = inverse * (width / spread / density.inverse_bias(tau, nobs, rank))
    matrix = bread @ meat @ bread
    if covariance.kind == "model":  # no covariance, but the yardstick for likelihood ratios
        assert solution.scale.constant is not None
        matrix = bread
        matrix[:rank, :rank] *= solution.scale.constant / (
            search.weight_unit * _steepness(solution.family) * spread
        )
    if covariance.kind == "nid":
        matrix[:rank, rank:] = matrix[rank:, :rank] = 0.0
    blind: Floats | None = None
    if rank and empty.shape[1] == rank:
        matrix[:rank] = matrix[:, :rank] = np.nan
        notes += (TIED if residuals.on_fit > rank else SPARSE,)
    elif empty.size:
        axes = np.linalg.qr(empty)[0]
        blind, notes = axes @ axes.T / axes.shape[1], (*notes, SPARSE)
    df = cluster_df if covariance.clusters else solution.df
    return replace(solution, covariance=matrix, df=df, notes=notes, unidentified_directions=blind)
