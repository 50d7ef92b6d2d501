"""Leaving a maximum at which a few rows hold a coefficient, when other rows would hold it better.

A noise that forgives outliers has a maximum for each cluster of a rare level's rows, and for each row that
decides a rare term. These functions propose points from which Newton's method may reach a higher one.
"""

from __future__ import annotations

from collections.abc import Sequence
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
_REWEIGHTINGS, _SETTLED = 60, 1e-3  # the most steps, and one that is short enough, in scales
_APART = 0.01  # in scales, the distance from which two places are not one maximum
_FAR_APART = 4.0  # and from which a standard error does not cover both
_EVEN = 0.8  # with this share of the usual information in every direction, no rows are being disowned
_HELD_BY_FEW, _HELD_BY_VERY_FEW = 0.04, 0.4  # the leverage that a row would have at full weight
_MOST_ROWS, _MOST_ROWS_IF_RUGGED = 24, 96
# When a level moves, the parameters that all rows share gain about this much each, over the number of rows.
_SHARED_GAIN = 100.0
_MOST_RIVALS = 24
_WITHIN_REACH = 3.0  # what the other parameters may add to the log-likelihood once they have moved too


class LevelMoves(NamedTuple):
    """What the search of one factor's levels proposes."""

    best: Floats | None = None  # every level at its best place, unless all are there already
    rivals: Sequence[Floats] = ()  # one level at a place so nearly as good that the rest may make up for it
    tied: int = 0  # levels that have another maximum as high


class _Places(NamedTuple):
    """Maxima of each level's own rows. Each row of the arrays is one trial, and the first is the present."""

    shifts: Floats
    values: Floats  # -inf where a level had no such trial
    centres: Floats  # each level's mean location
    scales: Floats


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


def level_moves(problem: LikelihoodProblem, best: Point, at: int) -> LevelMoves:
    """Seek the best places for the levels of one coded part while all else is held."""
    x = problem.sample.block.x
    if x.coded[at].values is not None or (rows := _doubtful_levels(problem, best.theta, at)) is None:
        return LevelMoves()
    places = _places(problem, best.theta, rows, _levels(rows, at))
    shifts, tied = _best_shifts(places)
    if shifts.any():
        return LevelMoves(_shifted(problem, best.theta, at, shifts[None])[0], (), tied)
    shared = problem.likelihood.size - int((x.coded[at].columns >= 0).sum())
    rivals = _rival_shifts(places, min(_SHARED_GAIN * shared / problem.design.tally.nobs, _WITHIN_REACH))
    return LevelMoves(None, _shifted(problem, best.theta, at, rivals) if len(rivals) else (), tied)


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


def _places(problem: LikelihoodProblem, theta: Floats, rows: Block, levels: Ints) -> _Places:
    """Return the maxima that each level reaches from its outlying rows."""
    family, count = problem.likelihood.family_at(theta), problem.likelihood.width + 1
    predictors, counts = problem.likelihood.predictors(rows, theta), _counts(rows)
    residuals = rows.y - predictors.location
    centres, scales = (_level_means(each, levels, count) for each in (predictors.location, predictors.scale))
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
            steps = pull / np.where(curvature > 0, curvature, 1.0)
            shifts = shifts + steps
            if not (np.abs(steps) > _SETTLED * scales).any():
                break
        logs = row_log_likelihoods(family, block, own._replace(location=own.location + shifts[groups]))
        return shifts, np.bincount(groups, logs * counts[among], count).astype(float)

    with np.errstate(all="ignore"):
        shifts = [np.zeros(count)]
        values = [np.bincount(levels, row_log_likelihoods(family, rows, predictors) * counts, count)]
        for trial in range(min(_TRIALS_PER_LEVEL, int(sizes.max()))):
            tried = sizes > trial
            rank = ((trial + 0.5) * np.maximum(sizes / _TRIALS_PER_LEVEL, 1)).astype(int)
            starts = np.where(tried, residuals[outlying[np.minimum(firsts + rank, len(outlying) - 1)]], 0.0)
            reached, value = settle(starts, np.flatnonzero(tried[levels]))
            shifts.append(reached)
            values.append(np.where(tried, value, -np.inf))
    return _Places(np.array(shifts), np.array(values), centres, scales)


def _level_means(values: Floats | float, levels: Ints, count: int) -> Floats:
    totals = np.bincount(levels, np.broadcast_to(values, len(levels)), count)
    return totals / np.maximum(np.bincount(levels, None, count), 1)


def _best_shifts(places: _Places) -> tuple[Floats, int]:
    """Return how far each level should move, and how many have two best places."""
    chosen, values, tied = places.shifts[0], places.values[0], np.zeros(len(places.scales), bool)
    for shifts, trial_values in zip(places.shifts[1:], places.values[1:], strict=True):
        higher, distances = trial_values > values + TIE, np.abs(shifts - chosen)
        equal = (np.abs(trial_values - values) <= TIE) & (distances > _APART * places.scales)
        # Of two equal places, that nearer the bulk of the response is the less likely to be an outlier's.
        taken = higher | (equal & (np.abs(places.centres + shifts) < np.abs(places.centres + chosen)))
        tied = (tied & ~higher) | (equal & (distances > _FAR_APART * places.scales))
        chosen, values = np.where(taken, shifts, chosen), np.where(taken, trial_values, values)
    return chosen, int(tied.sum())


def _rival_shifts(places: _Places, reach: float) -> Floats:
    """Return a row of shifts for each level whose second best place loses less than `reach`."""
    losses = places.values[0] - places.values
    losses[(np.abs(places.shifts) <= _APART * places.scales) | ~(losses > TIE)] = np.inf
    trials, least = losses.argmin(axis=0), losses.min(axis=0)
    levels = np.argsort(least)[: min(_MOST_RIVALS, np.count_nonzero(least < reach))]
    rivals = np.zeros((len(levels), len(least)))
    rivals[np.arange(len(levels)), levels] = places.shifts[trials[levels], levels]
    return rivals


def _shifted(problem: LikelihoodProblem, theta: Floats, at: int, shifts: Floats) -> list[Floats]:
    """Return for each row of `shifts` the coefficients that move each level's rows by its shift."""

    def summarise(block: Block) -> tuple[Gram, Floats]:
        return compact_gram(block.x), block.x.t_times(shifts[:, _levels(block, at)])

    gram, products = problem.design.fold(summarise, add)
    return _moved(problem, theta, (invert(gram) @ products.T).T)


def _moved(problem: LikelihoodProblem, theta: Floats, steps: Floats) -> list[Floats]:
    """Return the point after each step of the coefficients, which is in the response's units."""
    width, spread = problem.likelihood.width, problem.likelihood.spread
    return [np.append(theta[:width] + step / spread, theta[width:]) for step in steps]


def row_moves(problem: LikelihoodProblem, best: Point) -> list[Floats]:
    """Propose fits through the outliers that few rows keep from the fit, the most promising first."""
    likelihood, theta, design = problem.likelihood, best.theta, problem.design
    family = likelihood.family_at(theta)
    if design is not problem.sample and _is_evenly_held(problem, best):
        return []

    def weights_of(block: Block) -> tuple[_Pulls, Floats]:
        pulls = _pulls(family, block, likelihood.predictors(block, theta))
        return pulls, _counts(block) * (likelihood.spread / pulls.predictors.scale) ** 2

    def summarise(block: Block) -> tuple[Gram, float]:
        pulls, precisions = weights_of(block)
        return compact_gram(block.x, pulls.weights * precisions), _counts(block) @ pulls.outlying

    gram, outliers = design.fold(summarise, add)
    try:
        inverse: Inverse = invert(gram)
    except np.linalg.LinAlgError:
        return []

    # Where most rows are outliers, the scale is finer than their spacing, and any of them can hold a maximum.
    rugged = 2 * outliers > design.tally.nobs
    most = _MOST_ROWS_IF_RUGGED if rugged else _MOST_ROWS
    light = np.inf if rugged else _LITTLE_WEIGHT * _full_weight(family)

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
    return _moved(problem, theta, steps[chosen])


def _is_evenly_held(problem: LikelihoodProblem, best: Point) -> bool:
    """Return whether the information is in proportion to the rows in every direction."""
    width = problem.likelihood.width
    if width > MANY_LEVELS or problem.inverse_gram is None or problem.scale_varies:
        return False
    axes = whitening(gram_of(problem.inverse_gram), 0.0)
    shares = np.linalg.eigvalsh(axes.T @ -np.asarray(best.local.hessian)[:width, :width] @ axes)
    return bool(shares[0] > _EVEN * shares[-1])
