"""Other places for the levels of a factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.observation import row_log_likelihoods
from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.symmetric import Gram, invert
from noisefit.numerics.threads import add
from noisefit.solvers.newton.ascent import Point
from noisefit.solvers.newton.exchange.pulls import (
    LITTLE_WEIGHT,
    TIE,
    WITHIN_REACH,
    full_weight_of,
    moved,
    pulls_of,
)
from noisefit.solvers.newton.problem import LikelihoodProblem

_DISOWNED_SHARE = 0.3  # a rival maximum needs about half of a level's rows to be outliers of this one
_SMALL_LEVEL = 100  # larger levels cannot split by chance, so only rows of little weight count as outliers
_GATHERED_ROWS = 200_000
_TRIALS_PER_LEVEL = 12
_REWEIGHTINGS, _SETTLED = 60, 1e-3  # the most steps, and one that is short enough, in scales
_APART = 0.01  # in scales, the distance from which two places are not one maximum
_FAR_APART = 4.0  # and from which a standard error does not cover both
# When a level moves, the parameters that all rows share gain about this much each, over the number of rows.
_SHARED_GAIN = 100.0
_MOST_RIVALS = 24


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
    rivals = _rival_shifts(places, min(_SHARED_GAIN * shared / problem.design.tally.nobs, WITHIN_REACH))
    return LevelMoves(None, _shifted(problem, best.theta, at, rivals) if len(rivals) else (), tied)


def _levels(block: Block, at: int) -> Ints:
    """Return each row's column in one coded part, plus 1, so that the baseline is level 0."""
    part = block.x.coded[at]
    return part.columns[part.codes] + 1


def _doubtful_levels(problem: LikelihoodProblem, theta: Floats, at: int) -> Block | None:
    """Return the rows of the levels with many outliers, or a share of each if they are too many to hold."""
    likelihood, count = problem.likelihood, problem.likelihood.width + 1
    family = likelihood.family_at(theta)
    full_weight = full_weight_of(family)

    def tally(block: Block) -> Floats:
        pulls, levels, counts = (
            pulls_of(family, block, likelihood.predictors(block, theta)),
            _levels(block, at),
            block.counts_or_ones(),
        )
        light = pulls.outlying & (pulls.weights < LITTLE_WEIGHT * full_weight)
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
    predictors, counts = problem.likelihood.predictors(rows, theta), rows.counts_or_ones()
    residuals = rows.y - predictors.location
    centres, scales = (_level_means(each, levels, count) for each in (predictors.location, predictors.scale))
    outlying = np.flatnonzero(pulls_of(family, rows, predictors).outlying)
    outlying = outlying[np.lexsort((residuals[outlying], levels[outlying]))]
    sizes = np.bincount(levels[outlying], minlength=count)
    firsts = np.cumsum(sizes) - sizes

    def settle(shifts: Floats, among: Ints) -> tuple[Floats, Floats]:
        block, own, groups = rows.take(among), predictors.take(among), levels[among]
        for _ in range(_REWEIGHTINGS):
            pulls = pulls_of(family, block, own._replace(location=own.location + shifts[groups]))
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
    return moved(problem, theta, (invert(gram) @ products.T).T)
