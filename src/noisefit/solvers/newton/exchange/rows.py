"""Fits through a row that is now an outlier."""

from __future__ import annotations

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.family import LOCATION
from noisefit.model.observation import row_derivatives
from noisefit.numerics import Floats
from noisefit.numerics.bordered import MANY_LEVELS, compact_gram
from noisefit.numerics.symmetric import Gram, Inverse, gram_of, invert, whitening
from noisefit.numerics.threads import add
from noisefit.solvers.newton.ascent import Point
from noisefit.solvers.newton.exchange.pulls import (
    LITTLE_WEIGHT,
    WITHIN_REACH,
    Pulls,
    full_weight_of,
    moved,
    pulls_of,
)
from noisefit.solvers.newton.information import row_variances
from noisefit.solvers.newton.problem import LikelihoodProblem

_EVEN = 0.8  # with this share of the usual information in every direction, no rows are being disowned
_HELD_BY_FEW, _HELD_BY_VERY_FEW = 0.04, 0.4  # the leverage that a row would have at full weight
_MOST_ROWS, _MOST_ROWS_IF_RUGGED = 24, 96


def row_moves(problem: LikelihoodProblem, best: Point) -> list[Floats]:
    """Propose fits through the outliers that few rows keep from the fit, the most promising first."""
    likelihood, theta, design = problem.likelihood, best.theta, problem.design
    family = likelihood.family_at(theta)
    if design is not problem.sample and _is_evenly_held(problem, best):
        return []

    def weights_of(block: Block) -> tuple[Pulls, Floats]:
        pulls = pulls_of(family, block, likelihood.predictors(block, theta))
        return pulls, block.counts_or_ones() * (likelihood.spread / pulls.predictors.scale) ** 2

    def summarise(block: Block) -> tuple[Gram, float]:
        pulls, precisions = weights_of(block)
        return compact_gram(block.x, pulls.weights * precisions), float(
            block.counts_or_ones() @ pulls.outlying
        )

    gram, outliers = design.fold(summarise, add)
    try:
        inverse: Inverse = invert(gram)
    except np.linalg.LinAlgError:
        return []

    # Where most rows are outliers, the scale is finer than their spacing, and any of them can hold a maximum.
    rugged = 2 * outliers > design.tally.nobs
    most = _MOST_ROWS_IF_RUGGED if rugged else _MOST_ROWS
    light = np.inf if rugged else LITTLE_WEIGHT * full_weight_of(family)

    def strongest(table: Floats) -> Floats:
        return table[np.argsort(-table[:, 0])[:most]]

    def candidates(block: Block) -> Floats:
        pulls, precisions = weights_of(block)
        (rows,) = np.nonzero(pulls.outlying)
        leverages = row_variances(block.x.take(rows), inverse) * precisions[rows]
        # A row that still has a say, and shares its coefficient with others, holds no maximum of its own.
        leverages[(pulls.weights[rows] > light) & (leverages <= _HELD_BY_VERY_FEW)] = 0.0
        kept = np.argsort(-leverages)[: min(most, np.count_nonzero(leverages > _HELD_BY_FEW))]
        residuals = (block.y - pulls.predictors.location)[rows[kept]]
        return np.column_stack([leverages[kept], residuals, block.x.take(rows[kept]).table().T])

    table = design.fold(candidates, lambda left, right: strongest(np.vstack([left, right])))
    if not len(table):
        return []
    steps = np.ascontiguousarray((inverse @ table[:, 2:].T).T)
    steps *= (table[:, 1] / np.vecdot(steps, table[:, 2:]))[:, None]

    def after_steps(block: Block) -> tuple[Floats, Floats]:
        predictors, values, pulls = likelihood.predictors(block, theta), [], []
        for shift in block.x.times(steps):
            value, first, _ = row_derivatives(
                family, block, predictors._replace(location=predictors.location + shift)
            )
            values.append(value @ block.counts_or_ones())
            pulls.append(first[LOCATION] * block.counts_or_ones() * (likelihood.spread / predictors.scale))
        return np.array(values), block.x.t_times(np.array(pulls))

    # A step through one row also displaces the others a little, which the next steps would undo.
    values, gradients = design.fold(after_steps, add, block_rows=1 << 14)
    reachable = values + np.vecdot((inverse @ gradients.T).T, gradients)
    promising = reachable > best.value - WITHIN_REACH
    if not problem.sample.block.x.coded:  # a factor's levels have had a search of their own
        promising |= table[:, 0] > _HELD_BY_VERY_FEW
    chosen = [at for at in np.argsort(-reachable) if promising[at]]
    return moved(problem, theta, steps[chosen])


def _is_evenly_held(problem: LikelihoodProblem, best: Point) -> bool:
    """Return whether the information is in proportion to the rows in every direction."""
    width = problem.likelihood.width
    if width > MANY_LEVELS or problem.inverse_gram is None or problem.scale_varies:
        return False
    axes = whitening(gram_of(problem.inverse_gram), 0.0)
    shares = np.linalg.eigvalsh(axes.T @ -np.asarray(best.local.hessian)[:width, :width] @ axes)
    return bool(shares[0] > _EVEN * shares[-1])
