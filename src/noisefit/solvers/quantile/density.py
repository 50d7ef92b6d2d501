"""The curvature of the expected pinball loss: X'WX, weighted by the density of the noise at the fit."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats, Ints
from noisefit.numerics.threads import add
from noisefit.solvers.quantile.programme import pinball_loss
from noisefit.solvers.quantile.search import Optimum, Search

_NORMAL = NormalDist()
_MAX_VALUES = 1 << 20  # kept to find a window's ends; past this, at billions of rows, a sample gives them
_EMPTY = 1e-10  # a direction with less than this share of the curvature has no row in the window
_WIDER = 3.0
_WIDENINGS = 24


def bandwidth(tau: float, nobs: int) -> float:
    """Hall and Sheather's (1988), for 95% intervals."""
    z = _NORMAL.inv_cdf(tau)
    shape = 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    return float((_NORMAL.inv_cdf(0.975) ** 2 * shape / nobs) ** (1 / 3))


class Fitted(NamedTuple):
    """A fit as folds need it."""

    location: Floats
    rounding: float
    resolution: float

    def residuals(self, block: Block) -> Floats:
        """Times the weights, and exactly zero for the rows that the fit passes through."""
        return self.standardised(block, block.y - block.x.times(self.location))

    def standardised(self, block: Block, residuals: Floats) -> Floats:
        residuals[np.abs(residuals) <= self.resolution] = 0.0
        return residuals if block.weights is None else residuals * block.weights


class Residuals(NamedTuple):
    loss: float
    on_fit: float  # the number of observations that the fit passes through
    window: tuple[float, float]  # the quantiles at tau - h and tau + h, without those that define the fit


class _Tally(NamedTuple):
    """The distinct values in a bracket with their counts, and the count of those below it."""

    below: float
    values: Floats
    counts: Floats

    def plus(self, other: _Tally) -> _Tally:
        values, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        if len(values) > _MAX_VALUES:
            values, places = np.unique(values, return_inverse=True)
            counts = np.bincount(places, counts).astype(float)
        if len(values) > _MAX_VALUES or math.isnan(self.below + other.below):
            return _Tally(math.nan, values[:0], counts[:0])
        return _Tally(self.below + other.below, values, counts)


def describe(design: Design, optimum: Optimum, fitted: Fitted, tau: float) -> Residuals:
    """One pass, unless the sample misjudged where the window ends."""
    nobs, width, rows = design.tally.nobs, len(fitted.location), optimum.rows
    h = bandwidth(tau, nobs)
    shares = max(tau - h, 0.0), min(tau + h, 1.0)
    raw = rows.y - rows.x.times(fitted.location)
    whole = rows.size == design.tally.used
    loss = _loss(rows, raw, fitted, tau) if whole else math.nan
    values = fitted.standardised(rows, raw)
    counts = optimum.stands_for if rows.counts is None else optimum.stands_for * rows.counts

    def window_rank(share: float, negative: float, on_fit: float) -> float:
        """Among all observations, from 1. A vertex's own rows are skipped."""
        skipped = min(width, on_fit)
        rank = max(math.ceil(share * (nobs - skipped)), 1)
        return rank + skipped if rank > negative else rank

    order = values.argsort()
    values, counts = values[order], counts[order]
    ranks = counts.cumsum()
    first, last = values.searchsorted(0.0), values.searchsorted(0.0, "right")
    negative = float(ranks[first - 1]) if first else 0.0
    if whole:
        on_fit = float(counts[first:last].sum())
        ends = values[ranks[:-1].searchsorted([window_rank(share, negative, on_fit) for share in shares])]
        return Residuals(loss, on_fit, (min(float(ends[0]), 0.0), max(float(ends[1]), 0.0)))

    # The sample is dense near zero, so ranks are counted from there: at first as if tau were below.
    variances = (counts * counts * (1 - 1 / optimum.stands_for[order])).cumsum()
    middle = min(first, len(values) - 1)
    below_zero, caution = tau * nobs - counts[first:last].sum() / 2, 4.0
    while True:
        guesses = ranks[:-1].searchsorted([negative + share * nobs - below_zero for share in shares])
        margins = caution * (
            np.sqrt(np.abs(variances[guesses] - variances[middle])) + counts[guesses] + width
        )
        places = ranks.searchsorted([ranks[guesses] - margins, ranks[guesses] + margins], "right")
        brackets = np.concatenate([[-np.inf], values, [np.inf]])[places + [[0], [1]]].T  # noqa: RUF005
        (loss, below_zero, on_fit), tallies = _tally(design, fitted, tau, brackets)
        found = []
        for share, guess, tally in zip(shares, guesses, tallies, strict=True):
            wanted = window_rank(share, below_zero, on_fit)
            if below_zero < wanted <= below_zero + on_fit:
                found.append(0.0)
            elif math.isnan(tally.below):
                found.append(float(values[guess]))
            elif 0 < wanted - tally.below <= tally.counts.sum():
                order = tally.values.argsort()
                found.append(
                    float(
                        tally.values[order[tally.counts[order].cumsum().searchsorted(wanted - tally.below)]]
                    )
                )
        if len(found) == 2:
            return Residuals(loss, on_fit, (min(found[0], 0.0), max(found[1], 0.0)))
        caution *= 4


def _loss(block: Block, residuals: Floats, fitted: Fitted, tau: float) -> float:
    multipliers = block.multipliers()
    if multipliers is not None:  # a huge weight would make much of the rounding in a row that is fitted
        residuals = np.where(np.abs(residuals) <= fitted.rounding, 0.0, residuals)
    return pinball_loss(residuals, multipliers, tau)


def _tally(
    design: Design, fitted: Fitted, tau: float, brackets: Floats
) -> tuple[tuple[float, float, float], list[_Tally]]:
    def summarise(block: Block) -> tuple[tuple[float, float, float], list[_Tally]]:
        def count(chosen: np.ndarray) -> float:
            return float(np.count_nonzero(chosen) if block.counts is None else block.counts @ chosen)

        raw = block.y - block.x.times(fitted.location)
        loss, values, tallies = _loss(block, raw, fitted, tau), fitted.standardised(block, raw), []
        for low, high in brackets:
            below = values < low
            inside = np.flatnonzero((values <= high) & ~below)
            counts = np.ones(len(inside)) if block.counts is None else block.counts[inside]
            tallies.append(_Tally(count(below), values[inside], counts))
        return (loss, count(values < 0), count(values == 0)), tallies

    return design.fold(summarise, lambda a, b: (add(a[0], b[0]), list(map(_Tally.plus, a[1], b[1]))))


def inverted(search: Search, curvature: Floats) -> tuple[Floats, Floats]:
    """The inverse where there is one, and as columns the directions in which there is none."""
    try:
        inverse = np.linalg.inv(curvature).astype(float)
        if (
            0 < np.vdot(inverse, search.gram) * curvature.trace() * _EMPTY < 1
            and inverse.diagonal().min() > 0
        ):
            return inverse, curvature[:, :0]
    except np.linalg.LinAlgError:
        pass
    whiten = np.linalg.inv(np.linalg.cholesky(search.gram)).T
    sizes, axes = np.linalg.eigh(whiten.T @ curvature @ whiten)
    axes, filled = whiten @ axes, sizes > _EMPTY * sizes.max(initial=0.0)
    return (axes[:, filled] / sizes[filled]) @ axes[:, filled].T, axes[:, ~filled]


def window_inverse(search: Search, fitted: Fitted, residuals: Residuals) -> tuple[Floats, Floats]:
    """As `inverted`, for the rows in the window. Over its width, their Gram matrix is the curvature."""
    low, high = residuals.window
    # Rows on the fit count, but for as many as it was free to pass through.
    share_on_fit = max(1 - len(fitted.location) / max(residuals.on_fit, 1), 0.0)

    def gram(block: Block, values: Floats, rows: Ints) -> Floats:
        shares = np.where(values[rows] == 0, share_on_fit, 1.0)
        if block.weights is not None:
            shares *= block.weights[rows] ** 2
        return block.x.take(rows).gram(shares if block.counts is None else shares * block.counts[rows])

    def inside(block: Block) -> Floats:
        values = fitted.residuals(block)
        slack = fitted.resolution if block.weights is None else fitted.resolution * block.weights
        return gram(block, values, np.flatnonzero((values >= low - slack) & (values <= high + slack)))

    curvature = search.design.fold(inside, add)
    inverse, empty = inverted(search, curvature)
    if not empty.size:
        return inverse, empty

    # A direction with no row in the window, as a rare level's, takes the narrowest wider one that has some.
    def rings(block: Block) -> Floats:
        block = block.take(np.flatnonzero(block.x.quadratic(empty @ empty.T) > _EMPTY))
        values, sums = fitted.residuals(block), np.zeros((_WIDENINGS, *empty.shape))
        numbers = np.log(np.abs(values) * (2 / (high - low))) // math.log(_WIDER)
        numbers = numbers.clip(0, _WIDENINGS - 1).astype(int)
        for number in np.unique(numbers):
            sums[number] = gram(block, values, np.flatnonzero(numbers == number)) @ empty
        return sums

    left = np.eye(empty.shape[1])
    for number, wider in enumerate(search.design.fold(rings, add).cumsum(axis=0), 1):
        sizes, axes = np.linalg.eigh(left.T @ (empty.T @ wider) @ left)
        filled = sizes > _EMPTY * max(sizes.max(initial=0.0), 1.0)
        reached = wider @ left @ axes[:, filled]
        curvature = curvature + (reached / (sizes[filled] * _WIDER**number)) @ reached.T
        left = left @ axes[:, ~filled]
    return inverted(search, curvature)


def neighbour_gram(search: Search, tau: float, spread: float, resolution: float) -> Floats:
    """The curvature times `spread`, from the gap between the fits at tau +- h (Hendricks and Koenker, 1992)."""
    h = bandwidth(tau, search.design.tally.nobs)
    while not h < tau < 1 - h:
        h /= 2
    gap = (search.optimum(tau + h).location - search.optimum(tau - h).location) / spread
    least = 2.0**-26 + resolution / spread  # where the two fits meet or cross, they give no density

    def summarise(block: Block) -> Floats:
        gaps, multipliers = block.x.times(gap), block.multipliers()
        densities = np.where(gaps > least, 2 * h / gaps, 0.0)
        return block.x.gram(densities if multipliers is None else densities * multipliers)

    return search.design.fold(summarise, add)
