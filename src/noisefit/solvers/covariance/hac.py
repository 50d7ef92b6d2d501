"""The meat of Newey and West's (1987) covariance, along each series, and the choice of its lags."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.series import Keys, Series
from noisefit.errors import DataError
from noisefit.numerics import Floats, Ints
from noisefit.solvers.covariance.kinds import MAX_LAGS, Covariance
from noisefit.solvers.covariance.scores import Scores

_BLOCK_CELLS = 1 << 18
# The scores sum to zero, so a window that spans this share of the rows loses two fifths of the variance.
_WIDEST_WINDOW = 1 / 2
_WIDEST_CHOSEN_WINDOW = 1 / 4
_LARGEST_CORRELATION = 0.97  # the rule for the lags has a pole at 1
_NEGLIGIBLE_VARIANCE = 1e-10  # as a share of the largest; the scores in such a direction are rounding


def hac_meat(
    design: Design, scores: Callable[[Block], Scores], covariance: Covariance, width: int, fitted: int
) -> tuple[Floats, int]:
    """Return the meat and its lags. Unless stated, the first `fitted` of the `width` scores choose them."""
    series = Series(design, covariance.order, covariance.group)
    nobs, lags = design.tally.nobs, covariance.lags
    longest = nobs if design.layout.counted else series.longest
    if lags is None:
        own = slice(fitted or width)
        plain, with_next = (_meat(series, scores, few, width)[own, own] for few in (0, 1))
        lags = min(
            _chosen_lags(plain, with_next - plain, nobs), longest - 1 if series.count == 1 else MAX_LAGS
        )
    elif min(lags, longest) > _WIDEST_WINDOW * nobs:
        raise DataError(
            f"cov='hac({lags})' has more lags than {nobs:,} rows can support, and its errors would be far "
            f"too small. Use at most {int(_WIDEST_WINDOW * nobs):,}, or cov='hac', which chooses them."
        )
    return _meat(series, scores, lags, width), lags


def andrews_lags(correlations: Floats, nobs: int) -> int:
    """Return Andrews' (1991) lags for scores of equal variance that are first-order autoregressions."""
    rho = np.clip(correlations, -_LARGEST_CORRELATION, _LARGEST_CORRELATION)
    squared_long_run = ((1 + rho) / (1 - rho)) ** 2
    alpha = squared_long_run @ (2 * rho / (1 - rho**2)) ** 2 / squared_long_run.sum()
    lags = math.ceil(1.1447 * (alpha * nobs) ** (1 / 3))
    return min(lags, int(_WIDEST_CHOSEN_WINDOW * nobs), MAX_LAGS)


def _chosen_lags(variance: Floats, with_next: Floats, nobs: int) -> int:
    """Return the lags for uncorrelated combinations of the scores, which no unit or offset changes."""
    if not np.isfinite(with_next).all() or not variance.any():
        return 0
    sizes, directions = np.linalg.eigh(variance)
    kept = sizes > _NEGLIGIBLE_VARIANCE * sizes[-1]
    whitening = directions[:, kept] / np.sqrt(sizes[kept])
    return andrews_lags(np.linalg.eigvalsh(whitening.T @ with_next @ whitening), nobs)


class _ScoreRows(NamedTuple):
    """The scores of consecutive rows, and the series that each row belongs to."""

    scores: Floats  # a column for each row
    series: Ints

    def cut(self, rows: slice) -> _ScoreRows:
        return _ScoreRows(self.scores[:, rows].copy(), self.series[rows].copy())

    def followed_by(self, other: _ScoreRows) -> _ScoreRows:
        return _ScoreRows(np.hstack([self.scores, other.scores]), np.append(self.series, other.series))


class _PartialMeat(NamedTuple):
    """The meat of some consecutive rows, with the first and the last `lags` of them."""

    meat: Floats
    head: _ScoreRows
    tail: _ScoreRows


def _meat(series: Series, scores: Callable[[Block], Scores], lags: int, width: int) -> Floats:
    def with_ends(meat: Floats, head: _ScoreRows, tail: _ScoreRows) -> _PartialMeat:
        last_rows = slice(max(len(tail.series) - lags, 0), None)
        return _PartialMeat(meat, head.cut(slice(lags)), tail.cut(last_rows))

    def summarise(block: Block, keys: Keys) -> _PartialMeat:
        rows = _ScoreRows(np.concatenate([x.table() * factors for x, factors in scores(block)]), keys.series)
        if block.counts is None:
            return with_ends(_bartlett(rows, lags), rows, rows)
        # Each repeat of a row beyond the window's length adds one more window full of that row.
        repeats = np.minimum(block.counts, lags + 1).astype(int)
        beyond = (rows.scores * ((block.counts - repeats) * (lags + 1))) @ rows.scores.T
        rows = _ScoreRows(np.repeat(rows.scores, repeats, axis=1), np.repeat(rows.series, repeats))
        return with_ends(_bartlett(rows, lags) + beyond, rows, rows)

    def merge(left: _PartialMeat, right: _PartialMeat) -> _PartialMeat:
        (left_meat, head, before), (right_meat, after, tail) = left, right
        across = _bartlett(before.followed_by(after), lags) - _bartlett(before, lags) - _bartlett(after, lags)
        return with_ends(left_meat + right_meat + across, head.followed_by(after), before.followed_by(tail))

    counted = series.design.layout.counted
    usual = _BLOCK_CELLS // max(width, 1)
    rows = usual // (lags + 1) if counted else max(usual, 4 * lags)
    return series.fold(summarise, merge, max(rows, width, 16)).meat


def _bartlett(rows: _ScoreRows, lags: int) -> Floats:
    """Return the sum of the products of scores within a series, weighted by 1 - lag / (lags + 1).

    That weight is the share of the moving windows of lags + 1 rows that hold both of a pair of rows.
    """
    width, size = rows.scores.shape
    if not size or not lags:
        return np.asarray(rows.scores @ rows.scores.T)
    totals = np.zeros((width, size + 1))
    np.cumsum(rows.scores, axis=1, out=totals[:, 1:])
    firsts = np.flatnonzero(np.append(True, rows.series[1:] != rows.series[:-1]))
    if len(firsts) == 1:
        windows = np.empty((width, size + lags))
        windows[:, :size], windows[:, size:] = totals[:, 1:], totals[:, -1:]
        windows[:, lags + 1 :] -= totals[:, 1:-1]
        return np.asarray(windows @ windows.T / (lags + 1))
    lengths = np.diff(firsts, append=size)
    first, end, row = np.repeat(firsts, lengths), np.repeat(firsts + lengths, lengths), np.arange(size)
    # A window ends at each row. Others reach past the end of a series, and the spare ones hold all of it.
    ending = totals[:, 1:] - totals.take(np.maximum(row - lags, first), axis=1)
    late = np.flatnonzero(end - row <= lags)
    reaching = totals.take(end[late], axis=1) - totals.take(late, axis=1)
    reaching *= np.sqrt(np.where(late == first[late], lags + 1 - (end - row)[late], 1))
    return np.asarray((ending @ ending.T + reaching @ reaching.T) / (lags + 1))
