"""The curvature of the expected pinball loss: X'WX, weighted by the density of the noise at the fit.

The designs here hold the weighted residuals as their response.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.symmetric import Gram, Inverse, invert
from noisefit.numerics.threads import add
from noisefit.solvers.quantile.residuals import bandwidth
from noisefit.solvers.quantile.search import Optimum, QuantileSearch

# A row's window reaches this many standard errors of its own fitted value to each side. For one level that
# is the interval between order statistics of McKean and Schrader (1984).
_REACH = 2.0
_MOST_SHARE = 0.8  # A window must leave out some of a level's other rows, or it would grow without end.
_WIDEN_FROM = 2.0  # The common window serves as long as no row needs one this many times as wide.
# A window in a tail lies mostly toward the middle, where the density is higher. With b rows of a level beyond
# the quantile, the density is divided by up to 1 + this / b. Simulations chose the amount and its bound.
_TAIL_ALLOWANCE = 0.5
_MOST_ALLOWANCE = 0.75
_LEAST_IMPUTED = 0.02  # With this share of each row of the vertex, no direction is without curvature.
_KEPT_SHARE = 0.2  # Each round keeps this much of the last curvature, so an empty window grows fivefold.
_SETTLED = 0.1  # A change of the windows by less than this share hardly moves the errors.
_MAX_ROUNDS = 30
_LEAST_SIDE = 0.45  # A widened window has at least this share of its width on each side of the fit.
_KERNEL_REACH = 1.5  # A parabola that reaches this far beyond a window has the window's area.
_EMPTY = 1e-10  # A direction with less than this share of the curvature has no row in the window.
_LEAST_GAP = 2.0**-26  # Where two neighbouring fits are closer, they meet, and give no density.


def row_gram(block: Block, shares: Floats | None = None) -> Gram:
    """Return X'W²X of the rows, each as often as its count says and times its share."""
    factors = None if block.weights is None else block.weights**2
    for more in block.counts, shares:
        if more is not None:
            factors = more if factors is None else factors * more
    return compact_gram(block.x, factors)


def leverages(block: Block, inverse: Floats) -> Floats:
    """Return x'Mx for the rows times their weights, where M is the inverse of some `row_gram`."""
    squares = block.x.quadratic(inverse)
    return squares if block.weights is None else squares * block.weights**2


def window_rows(block: Block, optimum: Optimum) -> Ints:
    """Return the rows in the common window, with those on the fit."""
    (low, high), slack = optimum.residuals.window, optimum.fitted.resolution
    reach = slack if block.weights is None else slack * block.weights
    return np.flatnonzero((block.y >= low - reach) & (block.y <= high + reach))


class _RowWindows(NamedTuple):
    """Lengths are multiples of the common window's width."""

    widths: Floats
    sparsities: Floats  # the reciprocals of the densities
    tail_factors: Floats  # what the density in a window is divided by


class WindowEstimator(NamedTuple):
    """Powell's (1991) estimate of the curvature, in a window that widens for rows whose fit is uncertain.

    A thin level, or one with a larger spread, has too few rows in the window that suits the whole data. So a
    row's window is made wide enough for its own standard error. That depends on the curvature in turn, and
    the two are found together, as in the induced smoothing of Brown and Wang (2005).

    Curvatures here are multiplied by the width of the common window.
    """

    tau: float
    window: tuple[float, float]  # the common one
    gram_inverse: Floats  # of the `row_gram` of all rows
    tied_inverse: Floats | None  # of that of the rows on the fit, if there are ties among them
    copies: float  # how often each row of the vertex stands in its cluster
    design_effect: float  # how many dependent rows are worth one independent row

    def inverse_curvature(self, design: Design, vertex: Block, gram: Gram, in_window: Gram) -> Inverse:
        """Return the inverse, given the `row_gram` of all rows and of those in the common window.

        The rows of the vertex span every direction, so they stand for all rows in deciding when to stop.
        """
        nobs, rank = design.tally.nobs, len(gram)
        half = bandwidth(self.tau, nobs)
        share = min(self.tau + half, 1.0) - max(self.tau - half, 0.0)
        shortfall = nobs / max(nobs - rank, 1)  # The rows of the vertex are in no window.
        inverse = _regular_inverse(in_window, gram)
        if inverse is not None:
            widths = self._row_windows(vertex, self.gram_inverse, np.asarray(inverse)).widths
            if widths.max() < _WIDEN_FROM:
                # The inverse of a Gram matrix of few rows is too large on average.
                bias = 1 + rank * (1 - share) / (share * nobs + rank)
                return times_number(inverse, 1 / (bias * math.sqrt(shortfall)))
        evidence = design.fold(self._evidence_gram, add)
        evidence_inverse = np.asarray(invert(evidence))
        curvature = evidence * share  # At the start, all rows have the same density.
        dense = np.asarray(invert(curvature))
        windows = self._row_windows(vertex, evidence_inverse, dense)
        for _ in range(_MAX_ROUNDS):
            latest = design.fold(partial(self._kernel_gram, evidence_inverse, dense), add)
            curvature = curvature * _KEPT_SHARE + latest * (1 - _KEPT_SHARE)
            inverse = invert(curvature)
            dense = np.asarray(inverse)
            previous, windows = windows, self._row_windows(vertex, evidence_inverse, dense)
            if np.abs(windows.widths / previous.widths - 1).max() < _SETTLED:
                break
        assert inverse is not None
        return times_number(inverse, 1 / shortfall)

    def _row_windows(self, block: Block, evidence_inverse: Floats, curvature_inverse: Floats) -> _RowWindows:
        tau = self.tau
        leverage = np.maximum(leverages(block, evidence_inverse), np.finfo(float).tiny)
        sparsities = leverages(block, curvature_inverse) / leverage
        # A row of leverage 1 / m is like one in a level of m independent rows.
        leverage *= self.design_effect
        allowances = np.minimum(leverage * (_TAIL_ALLOWANCE / min(tau, 1 - tau)), _MOST_ALLOWANCE)
        tail_factors = 1 + abs(1 - 2 * tau) * allowances
        shares = np.minimum(np.sqrt(leverage * (4 * _REACH**2 * tau * (1 - tau))), _MOST_SHARE)
        # Hall and Sheather's bandwidth goes as the cube root of the number of independent rows.
        widths = np.maximum(shares * sparsities / tail_factors, self.design_effect ** (1 / 3))
        return _RowWindows(widths, sparsities, tail_factors)

    def _on_fit_shares(self, rows: Block) -> tuple[Floats, Floats]:
        """Return how far each row on the fit counts as a tie, and how far at the density of rows like it.

        The fit was free to pass through one row in each direction, which shows no density and is left out.
        But where such a row outweighs all others, most of the curvature would then be lost.
        """
        free = 1.0 if self.tied_inverse is None else np.minimum(leverages(rows, self.tied_inverse), 1.0)
        leverage = np.clip(leverages(rows, self.gram_inverse) * self.copies, 0.5, 1.0)
        return np.broadcast_to(1 - free, rows.size), free * np.maximum(2 - 1 / leverage, _LEAST_IMPUTED)

    def _evidence_gram(self, block: Block) -> Gram:
        """Return the `row_gram` that a window would have if it held every row."""
        shares, on_fit = np.ones(block.size), np.flatnonzero(block.y == 0)
        shares[on_fit] = np.add(*self._on_fit_shares(block.take(on_fit)))
        return row_gram(block, shares=shares)

    def _kernel_gram(self, evidence_inverse: Floats, curvature_inverse: Floats, block: Block) -> Gram:
        """Return a block's part of the next curvature. A smooth kernel lets the rounds settle."""
        low, high = self.window
        upper_side = min(max(high / (high - low), _LEAST_SIDE), 1 - _LEAST_SIDE)
        widths, sparsities, tail_factors = self._row_windows(block, evidence_inverse, curvature_inverse)
        reaches = _KERNEL_REACH * (high - low) * widths * np.where(block.y > 0, upper_side, 1 - upper_side)
        densities = np.maximum(1 - (block.y / reaches) ** 2, 0.0) / (widths * tail_factors)
        on_fit = np.flatnonzero((block.y == 0) & (sparsities > 0))
        tied, imputed = self._on_fit_shares(block.take(on_fit))
        densities[on_fit] = tied * densities[on_fit] + imputed / sparsities[on_fit]
        return row_gram(block, shares=densities)


def times_number(inverse: Inverse, number: float) -> Inverse:
    """Return the matrix times a positive number, in the form that it has."""
    if isinstance(inverse, np.ndarray):
        return inverse * number
    return inverse.scaled(np.full(len(inverse), math.sqrt(number)))


def _regular_inverse(curvature: Gram, gram: Gram) -> Inverse | None:
    """Return the inverse, unless some direction has next to none of the curvature that `gram` gives it."""
    try:
        inverse = invert(curvature)
    except np.linalg.LinAlgError:
        return None
    variances = inverse.diagonal()
    inflation = (variances @ gram.diagonal()) * curvature.trace() / gram.trace()
    return inverse if variances.min() > 0 and 0 < inflation * _EMPTY < 1 else None


def neighbour_inverse(
    search: QuantileSearch, tau: float, spread: float, resolution: float
) -> tuple[Inverse | None, Floats]:
    """Return the inverse of the curvature times `spread`, if any, and as rows the directions that have none.

    The density comes from the fits at tau - h and tau + h (Hendricks and Koenker, 1992).
    """
    half = bandwidth(tau, search.design.tally.nobs)
    while not half < tau < 1 - half:
        half /= 2
    gap = (search.optimum(tau + half).fitted.location - search.optimum(tau - half).fitted.location) / spread
    least = _LEAST_GAP + resolution / spread

    def summarise(block: Block) -> Gram:
        gaps = block.x.times(gap)
        densities = np.where(gaps > least, 2 * half / gaps, 0.0)
        return compact_gram(block.x, block.times_multipliers(densities))

    curvature = search.design.fold(summarise, add)
    inverse = _regular_inverse(curvature, search.gram_of_rows)
    if inverse is not None:
        return inverse, np.zeros((0, len(curvature)))
    whiten = np.linalg.inv(np.linalg.cholesky(search.gram)).T
    sizes, axes = np.linalg.eigh(whiten.T @ (curvature @ whiten))
    axes, filled = whiten @ axes, sizes > _EMPTY * sizes.max(initial=0.0)
    inverse = (axes[:, filled] / sizes[filled]) @ axes[:, filled].T if filled.any() else None
    return inverse, axes[:, ~filled].T
