"""Leaving a maximum at which a few rows hold a coefficient, when other rows would hold it better.

A noise that forgives outliers has a maximum for each cluster of a rare level's rows, and for each row that
decides a rare term. These functions propose points from which Newton's method may reach a higher one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.family import LOCATION, Family, Predictors
from noisefit.model.observation import row_derivatives, row_log_likelihoods
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.bordered import MANY_LEVELS, compact_gram
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.symmetric import Gram, Inverse, gram_of, invert, whitening
from noisefit.numerics.threads import add
from noisefit.solvers.newton.ascent import Point
from noisefit.solvers.newton.information import row_variances
from noisefit.solvers.newton.problem import LikelihoodProblem

TIE = 1e-5  # log-likelihoods this close are equal, as those at either of a level's two rows are
_DISOWNED_SHARE = 0.3  # a rival maximum needs about half of a level's rows to be outliers of this one
_SMALL_LEVEL = 100  # larger levels cannot split by chance, so only rows of little weight count as outliers
_LITTLE_WEIGHT = 0.15
_GATHERED_ROWS = 200_000
_TRIALS_PER_LEVEL = 12
_REWEIGHTINGS = 12
_APART = 0.05  # in scales, the distance from which two places are not one maximum
_FAR_APART = 4.0  # and from which a standard error does not cover both
_EVEN = 0.8  # with this share of the usual information in every direction, no rows are being disowned
_HELD_BY_FEW, _HELD_BY_VERY_FEW = 0.04, 0.4  # the leverage that a row would have at full weight
_MOST_ROWS = 24
_WITHIN_REACH = 3.0  # what the other parameters may add to the log-likelihood once they have moved too


class Proposal(NamedTuple):
    theta: Floats
    tied: int = 0  # levels that have another maximum as high


class _Pulls(NamedTuple):
    predictors: Predictors
    z: Floats
    weights: Floats  # those of reweighted least squares, in units of the row's scale
    bends: Floats  # the second derivatives by the location

    @property
    def outlying(self) -> Flags:
        return self.bends > 0


def _pulls(family: Family, block: Block, predictors: Predictors) -> _Pulls:
    _, first, second = row_derivatives(family, block, predictors)
    z, bends = (block.y - predictors.location) / predictors.scale, second[LOCATION, LOCATION]
    weights = np.where(bends > 0, np.abs(first[LOCATION] / z), np.maximum(-bends, first[LOCATION] / z))
    return _Pulls(predictors, z, np.where(np.isfinite(weights), weights, np.abs(bends)), bends)


def _full_weight(family: Family) -> float:
    return float(family.location_information(Predictors(np.zeros(1)))[0])


def _counts(block: Block) -> Floats:
    return np.ones(block.size) if block.counts is None else block.counts


def level_move(problem: LikelihoodProblem, best: Point, at: int) -> Proposal | None:
    """Propose every level of one coded part at its best place while all else is held."""
    if problem.sample.block.x.coded[at].values is not None:
        return None
    if (rows := _doubtful_levels(problem, best.theta, at)) is None:
        return None
    shifts, tied = _best_shifts(problem, best.theta, rows, _levels(rows, at))
    return Proposal(_shifted(problem, best.theta, at, shifts) if shifts.any() else best.theta, tied)


def _levels(block: Block, at: int) -> Ints:
    """Return each row's column in one coded part, plus 1, so that the baseline is level 0."""
    part = block.x.coded[at]
    return part.columns[part.codes] + 1


def _doubtful_levels(problem: LikelihoodProblem, theta: Floats, at: int) -> Block | None:
    """Return the rows of the levels with many outliers, or a share of each if they are too many to hold."""
    likelihood, count = problem.likelihood, problem.likelihood.width + 1
    family = likelihood.family_at(theta)
    full_weight = _full_weight(family)

    def tally(block: Block) -> Floats:
        pulls, levels, counts = (
            _pulls(family, block, likelihood.predictors(block, theta)),
            _levels(block, at),
            _counts(block),
        )
        light = pulls.outlying & (pulls.weights < _LITTLE_WEIGHT * full_weight)
        return np.array(
            [
                np.bincount(levels, each, count)
                for each in (None, counts, counts * pulls.outlying, counts * light)
            ],
            float,
        )

    rows, observations, outlying, light = problem.design.fold(tally, add)
    doubtful = np.where(rows <= _SMALL_LEVEL, outlying, light) > _DISOWNED_SHARE * observations
    if not doubtful.any():
        return None
    most = (
        np.inf
        if rows[doubtful].sum() <= _GATHERED_ROWS
        else max(_GATHERED_ROWS / doubtful.sum(), _SMALL_LEVEL)
    )
    shares = doubtful * np.minimum(most / np.maximum(rows, 1), 1.0)

    def gather(block: Block) -> list[Block]:
        return [block.take(np.flatnonzero(uniform_hash(block.positions()) < shares[_levels(block, at)]))]

    return Block.stack(problem.design.fold(gather, add))


def _best_shifts(problem: LikelihoodProblem, theta: Floats, rows: Block, levels: Ints) -> tuple[Floats, int]:
    """Return how far each level should move, and how many have two best places."""
    family, count = problem.likelihood.family_at(theta), problem.likelihood.width + 1
    predictors, counts = problem.likelihood.predictors(rows, theta), _counts(rows)
    residuals = rows.y - predictors.location
    centres = np.bincount(levels, predictors.location, count) / np.maximum(
        np.bincount(levels, None, count), 1
    )
    outlying = np.flatnonzero(_pulls(family, rows, predictors).outlying)
    outlying = outlying[np.lexsort((residuals[outlying], levels[outlying]))]
    sizes = np.bincount(levels[outlying], minlength=count)
    firsts = np.cumsum(sizes) - sizes

    def settle(shifts: Floats, among: Ints) -> tuple[Floats, Floats]:
        block, own, groups = rows.take(among), predictors.take(among), levels[among]
        for _ in range(_REWEIGHTINGS):
            pulls = _pulls(family, block, own._replace(location=own.location + shifts[groups]))
            precisions = counts[among] * (problem.likelihood.spread / own.scale) ** 2
            pull, weight, bend = (
                np.bincount(groups, each * precisions, count)
                for each in (pulls.weights * pulls.z * own.scale, pulls.weights, -pulls.bends)
            )
            # Reweighting alone creeps along a flat top, so Newton's step serves where it is not far longer.
            curvature = np.where(bend > 0, np.maximum(bend, weight / 8), weight / 2)
            shifts = shifts + pull / np.where(curvature > 0, curvature, 1.0)
        logs = row_log_likelihoods(family, block, own._replace(location=own.location + shifts[groups]))
        return shifts, np.bincount(groups, logs * counts[among], count).astype(float)

    with np.errstate(all="ignore"):
        values = np.bincount(levels, row_log_likelihoods(family, rows, predictors) * counts, count)
        chosen, tied = np.zeros(count), np.zeros(count, bool)
        scales = np.bincount(levels, np.broadcast_to(predictors.scale, rows.size), count) / np.maximum(
            np.bincount(levels, None, count), 1
        )
        for trial in range(min(_TRIALS_PER_LEVEL, int(sizes.max()))):
            tried = sizes > trial
            rank = ((trial + 0.5) * np.maximum(sizes / _TRIALS_PER_LEVEL, 1)).astype(int)
            starts = np.where(tried, residuals[outlying[np.minimum(firsts + rank, len(outlying) - 1)]], 0.0)
            shifts, trial_values = settle(starts, np.flatnonzero(tried[levels]))
            higher = tried & (trial_values > values + TIE)
            equal = (
                tried & (np.abs(trial_values - values) <= TIE) & (np.abs(shifts - chosen) > _APART * scales)
            )
            # Of two equal places, that nearer the bulk of the response is the less likely to be an outlier's.
            taken = higher | (equal & (np.abs(centres + shifts) < np.abs(centres + chosen)))
            tied = (tied & ~higher) | (equal & (np.abs(shifts - chosen) > _FAR_APART * scales))
            chosen, values = np.where(taken, shifts, chosen), np.where(taken, trial_values, values)
    return chosen, int(tied.sum())


def _shifted(problem: LikelihoodProblem, theta: Floats, at: int, shifts: Floats) -> Floats:
    """Return the coefficients that move each level's rows by its shift."""

    def summarise(block: Block) -> tuple[Gram, Floats]:
        return compact_gram(block.x), block.x.t_times(shifts[_levels(block, at)])

    gram, products = problem.design.fold(summarise, add)
    moved = theta.copy()
    moved[: len(products)] += invert(gram) @ products / problem.likelihood.spread
    return moved


def row_moves(problem: LikelihoodProblem, best: Point) -> list[Proposal]:
    """Propose fits through the outliers that few rows keep from the fit, the most promising first."""
    likelihood, theta, design = problem.likelihood, best.theta, problem.design
    family, width = likelihood.family_at(theta), likelihood.width
    if design is not problem.sample and _is_evenly_held(problem, best):
        return []

    def weights_of(block: Block) -> tuple[_Pulls, Floats]:
        pulls = _pulls(family, block, likelihood.predictors(block, theta))
        return pulls, _counts(block) * (likelihood.spread / pulls.predictors.scale) ** 2

    def gram(block: Block) -> Gram:
        pulls, precisions = weights_of(block)
        return compact_gram(block.x, pulls.weights * precisions)

    try:
        inverse: Inverse = invert(design.fold(gram, add))
    except np.linalg.LinAlgError:
        return []

    light = _LITTLE_WEIGHT * _full_weight(family)

    def strongest(table: Floats) -> Floats:
        return table[np.argsort(-table[:, 0])[:_MOST_ROWS]]

    def candidates(block: Block) -> Floats:
        pulls, precisions = weights_of(block)
        (rows,) = np.nonzero(pulls.outlying)
        leverages = row_variances(block.x.take(rows), inverse) * precisions[rows]
        # A row that still has a say, and shares its coefficient with others, holds no maximum of its own.
        leverages[(pulls.weights[rows] > light) & (leverages <= _HELD_BY_VERY_FEW)] = 0.0
        kept = np.argsort(-leverages)[: min(_MOST_ROWS, np.count_nonzero(leverages > _HELD_BY_FEW))]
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
            values.append(value @ _counts(block))
            pulls.append(first[LOCATION] * _counts(block) * (likelihood.spread / predictors.scale))
        return np.array(values), block.x.t_times(np.array(pulls))

    # A step through one row also displaces the others a little, which the next steps would undo.
    values, gradients = design.fold(after_steps, add, block_rows=1 << 14)
    reachable = values + np.vecdot((inverse @ gradients.T).T, gradients)
    promising = reachable > best.value - _WITHIN_REACH
    if not problem.sample.block.x.coded:  # a factor's levels have had a search of their own
        promising |= table[:, 0] > _HELD_BY_VERY_FEW
    chosen = [at for at in np.argsort(-reachable) if promising[at]]
    return [
        Proposal(np.append(theta[:width] + steps[at] / likelihood.spread, theta[width:])) for at in chosen
    ]


def _is_evenly_held(problem: LikelihoodProblem, best: Point) -> bool:
    """Return whether the information is in proportion to the rows in every direction."""
    width = problem.likelihood.width
    if width > MANY_LEVELS or problem.inverse_gram is None or problem.scale_varies:
        return False
    axes = whitening(gram_of(problem.inverse_gram), 0.0)
    shares = np.linalg.eigvalsh(axes.T @ -np.asarray(best.local.hessian)[:width, :width] @ axes)
    return bool(shares[0] > _EVEN * shares[-1])
