"""What the likelihood and the standard errors need to know of the residuals of a fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Flags, Floats, passes
from noisefit.numerics.threads import add
from noisefit.solvers.quantile.programme import pinball_loss
from noisefit.solvers.quantile.reduction import ReducedProblem

_NORMAL = NormalDist()
_SIDES = -1.0, 1.0
_MAX_VALUES = 1 << 19  # With more values in a bracket, finding the window's end takes passes of its own.


def bandwidth(tau: float, nobs: int) -> float:
    """Return Hall and Sheather's (1988) bandwidth for 95% intervals, as a share of the rows."""
    z = _NORMAL.inv_cdf(tau)
    shape = 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    return float((_NORMAL.inv_cdf(0.975) ** 2 * shape / nobs) ** (1 / 3))


class ExactFit(NamedTuple):
    """The working coefficients of a vertex, and how precisely they place a row."""

    location: Floats
    rounding: float  # of a residual, as it is computed
    resolution: float  # residuals closer than this may have been equal before the data was rounded

    def residuals(self, block: Block) -> Floats:
        """Return the residuals times the weights, exactly zero for the rows that the fit passes through."""
        return self._weighted(block, block.y - block.x.times(self.location))

    def loss_and_residuals(self, block: Block, tau: float) -> tuple[float, Floats]:
        residuals, multipliers = block.y - block.x.times(self.location), block.multipliers()
        if multipliers is not None:  # A huge weight would make much of the rounding in a row on the fit.
            residuals[np.abs(residuals) <= self.rounding] = 0.0
        return pinball_loss(residuals, multipliers, tau), self._weighted(block, residuals)

    def _weighted(self, block: Block, residuals: Floats) -> Floats:
        residuals[np.abs(residuals) <= self.resolution] = 0.0
        return block.times_weights(residuals)


class ResidualSummary(NamedTuple):
    """The loss of a fit, and where the rows lie around it."""

    loss: float
    below: float  # the number of observations below the fit
    on_fit: float  # and of those that it passes through
    window: tuple[float, float]  # holds a share h of the weighted residuals on each side of the fit


def _count(block: Block, chosen: Flags) -> float:
    return float(np.count_nonzero(chosen) if block.counts is None else block.counts @ chosen)


def _window_ranks(tau: float, nobs: int, rank: int, below: float, on_fit: float) -> tuple[float, float]:
    """Return how many observations the window holds below and above the fit, without the vertex's own."""
    skipped = min(rank, on_fit)
    others, tied = nobs - skipped, on_fit - skipped
    half, tied_below = bandwidth(tau, nobs) * others, min(max(tau * others - below, 0.0), tied)
    above = nobs - below - on_fit
    return min(math.ceil(half - tied_below), below), min(math.ceil(half - (tied - tied_below)), above)


def _at_rank(values: Floats, counts: Floats | None, rank: float) -> float:
    """Return the value at this rank, counting from 1."""
    if counts is None:
        return float(np.partition(values, int(rank) - 1)[int(rank) - 1])
    order = values.argsort()
    return float(values[order[counts[order].cumsum()[:-1].searchsorted(rank)]])


def summarise_residuals(block: Block, fitted: ExactFit, tau: float, nobs: int) -> ResidualSummary:
    """Return the summary of a block that holds all the rows."""
    loss, values = fitted.loss_and_residuals(block, tau)
    below, on_fit = _count(block, values < 0), _count(block, values == 0)
    lower, upper = _window_ranks(tau, nobs, block.x.width, below, on_fit)
    low = _at_rank(values, block.counts, below + 1 - lower) if lower > 0 else 0.0
    high = _at_rank(values, block.counts, below + on_fit + upper) if upper > 0 else 0.0
    return ResidualSummary(loss, below, on_fit, (low, high))


class _Bracketed(NamedTuple):
    """The distances on one side that lie in a bracket, and the count of nearer ones: NaN on overflow."""

    nearer: float
    values: Floats
    counts: Floats

    def plus(self, other: _Bracketed) -> _Bracketed:
        values, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        if len(values) > _MAX_VALUES:
            values, places = np.unique(values, return_inverse=True)
            counts = np.bincount(places, counts).astype(float)
            if 2 * len(values) > _MAX_VALUES:
                return _Bracketed(math.nan, values[:0], counts[:0])
        return _Bracketed(self.nearer + other.nearer, values, counts)


_Sums: TypeAlias = tuple[tuple[float, float, float], list[_Bracketed]]


class ResidualFold(NamedTuple):
    """A fold that gives the `ResidualSummary`, and keeps only the distances near the window's ends."""

    fitted: ExactFit
    tau: float
    brackets: list[Floats]

    @classmethod
    def planned(cls, reduced: ReducedProblem, fitted: ExactFit, nobs: int) -> ResidualFold:
        """Return the fold whose brackets, going by a sample, almost surely hold the window's ends."""
        rows, stands_for, tau = reduced.rows, reduced.stands_for, reduced.programme.tau
        values = fitted.residuals(rows)
        counts = rows.times_counts(stands_for)
        half, on_fit, brackets = bandwidth(tau, nobs) * nobs, counts[values == 0].sum(), []
        for side in _SIDES:
            (own,) = np.nonzero(side * values > 0)
            own = own[np.argsort(side * values[own])]
            ranks, variances = counts[own].cumsum(), counts[own] ** 2 * (1 - 1 / stands_for[own])
            margin = 5 * math.sqrt(variances[: ranks.searchsorted(1.5 * half) + 3].sum()) + rows.x.width
            first, last = ranks.searchsorted([half - 1.5 * on_fit - margin, half + margin])
            brackets.append(np.concatenate([[0.0], side * values[own], [np.inf]])[[first, last + 1]])
        return cls(fitted, tau, brackets)

    def summarise(self, block: Block) -> _Sums:
        loss, values = self.fitted.loss_and_residuals(block, self.tau)
        below = _count(block, values < 0)
        (near,) = np.nonzero((values >= -self.brackets[0][1]) & (values <= self.brackets[1][1]))
        values, counts = values[near], np.ones(len(near)) if block.counts is None else block.counts[near]
        sides = []
        for side, (nearest, _) in zip(_SIDES, self.brackets, strict=True):
            distances = side * values
            inside, nearer = distances > nearest, (distances > 0) & (distances <= nearest)
            sides.append(_Bracketed(float(counts @ nearer), distances[inside], counts[inside]))
        return (loss, below, float(counts @ (values == 0))), sides

    @staticmethod
    def merge(left: _Sums, right: _Sums) -> _Sums:
        return add(left[0], right[0]), list(map(_Bracketed.plus, left[1], right[1]))

    def result(self, design: Design, sums: _Sums) -> ResidualSummary:
        (loss, below, on_fit), sides = sums
        nobs = design.tally.nobs
        wanted = _window_ranks(self.tau, nobs, len(self.fitted.location), below, on_fit)
        ends = np.zeros(2)
        for at, (rank, kept) in enumerate(zip(wanted, sides, strict=True)):
            if rank > 0:
                found = 0 < rank - kept.nearer <= kept.counts.sum()
                ends[at] = (
                    _SIDES[at] * _at_rank(kept.values, kept.counts, rank - kept.nearer) if found else np.nan
                )
        missed = np.isnan(ends)
        if missed.any():
            places = np.array([below - wanted[0], below + on_fit + wanted[1] - 1])
            ends[missed] = _quantiles(design, self.fitted.residuals, places[missed] / (nobs - 1))
        return ResidualSummary(loss, below, on_fit, (float(ends[0]), float(ends[1])))


def _quantiles(design: Design, values: Callable[[Block], Floats], probs: Floats) -> Floats:
    """Return exact quantiles of some values of the rows, by passes."""

    def fold(step: passes.Pass) -> object:
        return design.fold(lambda block: step[0](values(block), block.counts), step[1])

    search, summary = passes.quantiles(probs, design.tally.nobs), None
    try:
        while True:
            summary = fold(search.send(summary))
    except StopIteration as finished:
        return np.asarray(finished.value)
