"""The likelihood and the covariance of an exact quantile fit."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.fused import FusedFold
from noisefit.errors import NoisefitError
from noisefit.noise import Noise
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


def fit_quantile(design: Design, noise: Noise, covariance: Covariance, start: LeastSquares) -> Solution:
    return fit_each(design, [noise], covariance, start)[0]


def fit_each(
    design: Design, noises: list[Noise], covariance: Covariance | None, start: LeastSquares
) -> list[Solution]:
    """Several quantiles of the same rows. Without a covariance, the errors are NaN and cost nothing."""
    layout = design.layout
    if layout.scale_names is not None or layout.censored:
        option = "censor" if layout.censored else "a scale formula"
        raise NoisefitError(
            f"{noises[0]} noise cannot be fitted with {option}: the loss is then no linear programme, and "
            "its maximum cannot be guaranteed. Use a smooth noise such as 'logistic' or 'student_t'."
        )
    if not start.variation.residual and layout.known_scale is None:
        return [_through_every_row(noise, start) for noise in noises]
    large = design.tally.used * len(start.location) > COMPILED_FROM_CELLS
    with np.errstate(all="ignore"), serial_blas() if large else nullcontext():
        search = Search.of(design, start)
        if start.basis.rotation is None:
            return [_fit(search, noise, covariance, start) for noise in noises]
        return [_fit_twice(design, search, noise, covariance, start) for noise in noises]


def _through_every_row(noise: Noise, start: LeastSquares) -> Solution:
    return Solution(
        noise=noise,
        basis=start.basis,
        location=start.location,
        coef=start.coef,
        scale=0.0,
        log_scale=np.array([-math.inf]),
        spread=0.0,
        covariance=np.eye(len(start.location) + 1),
        loglik=math.inf,
        notes=(EXACT_FIT,),
    )


def _fit(search: Search, noise: Noise, covariance: Covariance | None, start: LeastSquares) -> Solution:
    tau, design = noise.pinball, search.design
    assert tau is not None
    nobs, known = design.tally.nobs, design.layout.known_scale
    fitted, residuals, unique = search.optimum(tau)
    peak = float(noise.log_density(np.zeros(1))[0])
    mean_loss = _steepness(noise) * residuals.loss / nobs
    scale = known or mean_loss * search.weight_unit
    if not scale:
        return _through_every_row(noise, start)
    free = len(fitted.location) + (known is None)
    misfit = nobs * (mean_loss * search.weight_unit / scale)
    solution = Solution(
        noise=noise,
        basis=search.basis,
        location=fitted.location,
        coef=search.basis.to_terms(fitted.location),
        scale=scale,
        log_scale=np.array([math.log(scale)] * (known is None)),
        spread=mean_loss or scale,
        covariance=np.full((free, free), np.nan),
        loglik=nobs * (peak - math.log(scale)) + start.log_weights - misfit,
        df=float(nobs - len(fitted.location)),
        notes=() if unique else (NOT_UNIQUE,),
    )
    return solution if covariance is None else _with_errors(solution, search, fitted, residuals, covariance)


def _fit_twice(
    design: Design, search: Search, noise: Noise, covariance: Covariance | None, start: LeastSquares
) -> Solution:
    """Rotating nearly collinear columns costs them digits. A fit to what the first one leaves needs few."""
    first = _fit(search, noise, None, start)
    basis = first.basis
    assert basis.rotation is not None
    origin = None if basis.origin is None else np.append(1.0, -(basis.shift * basis.unit)[1:])
    plain, anchor = replace(basis, rotation=None, origin=origin), basis.rotation @ first.location

    def subtract(block: Block) -> Block:
        return replace(block, y=block.y - plain.y_shift - plain.apply(block.x).times(anchor))

    size = abs(basis.y_shift) + float(np.abs(anchor) @ (8 + np.abs(basis.shift * basis.unit)))
    rest = replace(start, basis=replace(basis, y_shift=0.0), location=np.zeros(len(anchor)))
    search = Search.of(design.mapped(subtract, design.layout), rest, blur=4 * EPSILON * size)
    second = _fit(search, noise, covariance, rest)
    return replace(
        second,
        basis=replace(basis, y_shift=basis.y_shift + second.basis.y_shift),
        location=first.location + second.location,
        coef=plain.to_terms(anchor) + second.coef,
    )


def _steepness(noise: Noise) -> float:
    """The log density falls by this times the pinball loss."""
    assert noise.pinball is not None
    return math.exp(noise.log_density(np.zeros(1))[0]) / (noise.pinball * (1 - noise.pinball))


def _with_errors(
    solution: Solution, search: Search, fitted: Fitted, residuals: Residuals, covariance: Covariance
) -> Solution:
    design, tau, spread = search.design, solution.noise.pinball, solution.spread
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
        assert solution.scale is not None
        matrix = bread
        matrix[:rank, :rank] *= solution.scale / (search.weight_unit * _steepness(solution.noise) * spread)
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
