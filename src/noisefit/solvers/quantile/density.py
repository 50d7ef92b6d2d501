"""The curvature of the expected pinball loss: X'WX, weighted by the density of the noise at the fit."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats, Ints
from noisefit.numerics.symmetric import invert
from noisefit.numerics.threads import add
from noisefit.solvers.quantile.residuals import Residuals, bandwidth
from noisefit.solvers.quantile.search import Search

_EMPTY = 1e-10  # a direction with less than this share of the curvature has no row in the window
_WIDER = 3.0
_WIDENINGS = 24


def inverse_bias(tau: float, nobs: int, rank: int) -> float:
    """How much too large the inverse of the window's Gram matrix is on average, for having few rows."""
    h = bandwidth(tau, nobs)
    share = min(tau + h, 1.0) - max(tau - h, 0.0)
    return 1 + rank * (1 - share) / (share * nobs + rank)


def inverted(search: Search, curvature: Floats) -> tuple[Floats, Floats]:
    """The inverse where there is one, and as columns the directions in which there is none."""
    try:
        inverse = np.asarray(invert(curvature))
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


def window_grams(residuals: Residuals, resolution: float) -> Callable[[Block], tuple[Floats, Floats | float]]:
    """Of the rows in the window, and of those on the fit, for blocks whose y holds the weighted residuals.

    Over the window's width, the first is the curvature.
    """
    low, high = residuals.window

    def grams(block: Block) -> tuple[Floats, Floats | float]:
        slack = resolution if block.weights is None else resolution * block.weights
        (inside,) = np.nonzero((block.y >= low - slack) & (block.y <= high + slack))
        tied = residuals.on_fit > block.x.width
        on_fit = _gram(block, inside[block.y[inside] == 0], residuals) if tied else 0.0
        return _gram(block, inside, residuals), on_fit

    return grams


def _gram(block: Block, rows: Ints, residuals: Residuals) -> Floats:
    # Rows on the fit count, but for as many as it was free to pass through.
    shares = np.where(block.y[rows], 1.0, max(1 - block.x.width / max(residuals.on_fit, 1), 0.0))
    if block.weights is not None:
        shares *= block.weights[rows] ** 2
    return block.x.take(rows).gram(shares if block.counts is None else shares * block.counts[rows])


def window_inverse(
    search: Search, design: Design, residuals: Residuals, curvature: Floats
) -> tuple[Floats, Floats]:
    """As `inverted`. A direction with no row in the window takes the narrowest wider one that has some."""
    low, high = residuals.window
    inverse, empty = inverted(search, curvature)
    if not empty.size:
        return inverse, empty

    def rings(block: Block) -> Floats:
        (rows,) = np.nonzero(block.x.quadratic(empty @ empty.T) > _EMPTY)
        numbers = np.log1p(np.abs(block.y[rows]) * (2 / (high - low))) / math.log(_WIDER)
        numbers, sums = numbers.clip(0, _WIDENINGS - 1).astype(int), np.zeros((_WIDENINGS, *empty.shape))
        for number in np.unique(numbers):
            sums[number] = _gram(block, rows[numbers == number], residuals) @ empty
        return sums

    left = np.eye(empty.shape[1])
    for number, wider in enumerate(design.fold(rings, add).cumsum(axis=0), 1):
        sizes, axes = np.linalg.eigh(left.T @ (empty.T @ wider) @ left)
        filled = sizes > _EMPTY * max(sizes.max(initial=0.0), 1.0)
        reached = wider @ left @ axes[:, filled]
        curvature = curvature + (reached / (sizes[filled] * _WIDER**number)) @ reached.T
        left = left @ axes[:, ~filled]
    return inverted(search, curvature)


def neighbour_gram(search: Search, tau: float, spread: float, resolution: float) -> Floats:
    """The curvature times `spread`, from the fits at tau +- h (Hendricks and Koenker, 1992)."""
    h = bandwidth(tau, search.design.tally.nobs)
    while not h < tau < 1 - h:
        h /= 2
    gap = (search.optimum(tau + h).fitted.location - search.optimum(tau - h).fitted.location) / spread
    least = 2.0**-26 + resolution / spread  # where the two fits meet or cross, they give no density

    def summarise(block: Block) -> Floats:
        gaps, multipliers = block.x.times(gap), block.multipliers()
        densities = np.where(gaps > least, 2 * h / gaps, 0.0)
        return block.x.gram(densities if multipliers is None else densities * multipliers)

    return search.design.fold(summarise, add)
