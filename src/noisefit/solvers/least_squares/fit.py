"""The likelihood and the covariance of a least-squares solution."""

from __future__ import annotations

import math

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.errors import row_label
from noisefit.model.family import Family
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale
from noisefit.numerics import Floats
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram, Inverse, around, with_corner
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import Scores, sandwich
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import EXACT_FIT, Adjusted, Solution

FULL_LEVERAGE = 1 - 1e-9
_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}
_ROWS_NAMED = 5


def fit_gaussian(design: Design, family: Family, covariance: Covariance, start: LeastSquares) -> Solution:
    nobs, rank = design.tally.nobs, len(start.location)
    residual, known = start.variation.residual, design.layout.known_scale
    if known is None:
        scale, spread, df = residual / math.sqrt(nobs), residual / math.sqrt(nobs - rank), float(nobs - rank)
        misfit = float(nobs)
    else:
        scale, spread, df = known, known, math.inf
        misfit = (residual / known) * (residual / known)
    log_scale = math.log(scale) if scale else -math.inf
    bread = with_corner(start.inverse, [0.5 / nobs] * (known is None))
    notes: tuple[str, ...] = () if scale else (EXACT_FIT,)
    blind = None
    if scale and covariance.kind != "model":
        working = design.in_basis(start.basis)
        matrix, cluster_df, blind, notes = _robust(working, start, covariance, bread, scale, spread)
        df = cluster_df if covariance.clusters else df
    else:
        matrix = np.asarray(bread)
    scale_kind = ConstantScale if known is None else KnownScale
    return Solution(
        family=family,
        location=Coefficients(design.layout.names, start.basis, start.location, start.coef, spread),
        scale=scale_kind(scale),
        adjusted=Adjusted(family, scale_kind(spread)),
        covariance=matrix,
        loglik=(start.log_weights - misfit - nobs * math.log(2 * math.pi)) / 2 - nobs * log_scale,
        df=df,
        notes=notes,
        root_sums_of_squares=start.variation,
        unidentified_directions=blind,
    )


def leverage(block: Block, inverse: Floats) -> Floats:
    """Of one observation of each row of a block in working coordinates."""
    distances = block.x.quadratic(inverse)
    return distances if block.weights is None else distances * block.weights


def _robust(
    design: Design, start: LeastSquares, covariance: Covariance, bread: Inverse, scale: float, spread: float
) -> tuple[Floats, float, Floats | None, tuple[str, ...]]:
    location, power = start.location, _LEVERAGE_POWER.get(covariance.kind)
    inverse = np.asarray(start.inverse) if power else np.empty(0)
    scale_is_free = len(bread) > len(location)

    def scores(block: Block, skip_full_leverage: bool = False) -> Scores:
        residuals = (block.y - block.x.times(location)) / spread
        pulls = residuals if block.weights is None else residuals * block.weights
        of_scale = (
            [(Matrix.ones(block.size, block.x.compiled), pulls * residuals * (spread / scale) ** 2 - 1)]
            if scale_is_free
            else []
        )
        if power:
            leverages = leverage(block, inverse)
            pulls = pulls / (1 - leverages) ** power
            pulls[leverages > FULL_LEVERAGE] = 0.0 if skip_full_leverage else np.nan
        return [(block.x, pulls), *of_scale]

    matrix, df = sandwich(design, bread, scores, covariance, len(location))
    if not power or not np.isnan(matrix).any():
        return matrix, df, None, ()

    def full_leverage(block: Block) -> tuple[Gram, list[int]]:
        alone = block.take(np.flatnonzero(leverage(block, inverse) > FULL_LEVERAGE))
        return compact_gram(alone.x, alone.weights), alone.positions().tolist()

    gram, positions = design.fold(full_leverage, add)
    matrix, df = sandwich(design, bread, lambda block: scores(block, True), covariance, len(location))
    rows = ", ".join(map(row_label, positions[:_ROWS_NAMED]))
    if len(positions) > _ROWS_NAMED:
        rows += f" and {len(positions) - _ROWS_NAMED:,} more"
    note = (
        f"The leverage is 1 at {rows}: the fit must pass through such a row, so {covariance.kind} errors "
        "are undefined (NaN) for the coefficients that depend on it."
    )
    blind = around(start.inverse, gram)
    return matrix, df, blind / blind.trace(), (note,)
