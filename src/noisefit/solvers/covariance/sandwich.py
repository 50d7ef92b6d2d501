"""Covariances that stay valid when the noise is not as stated, from any likelihood's row scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design
from noisefit.errors import DataError, quoted
from noisefit.numerics import Floats
from noisefit.numerics.bordered import Bordered, compact_gram
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram, Inverse, around
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.clusters import ClusterKeys, ClusterSums
from noisefit.solvers.covariance.kinds import Covariance

# The score of one observation of a row: that row of each matrix times its multiplier, side by side.
Scores: TypeAlias = Sequence[tuple[Matrix, Floats]]

_CLUSTER_BLOCK_ROWS = 1 << 16
_HAC_CELLS = 1 << 18
_ROUNDING = 1e-13  # as a share of an ordinary variance


class Sandwich(NamedTuple):
    matrix: Floats
    df: float  # one fewer than the smallest number of clusters; infinite without clusters


def sandwich(
    design: Design, bread: Inverse, scores: Callable[[Block], Scores], covariance: Covariance, fitted: int
) -> Sandwich:
    """`bread @ meat @ bread` in one pass. Small-sample factors count `fitted` coefficients."""
    nobs, df = design.tally.nobs, math.inf
    meat: Gram
    if covariance.kind == "cluster":
        meat, df = _cluster_meat(design, scores, covariance.clusters)
        meat *= (nobs - 1) / (nobs - fitted)
    elif covariance.kind == "hac":
        meat = _hac_meat(design, scores, covariance.lags, len(bread))
    else:
        meat = design.fold(lambda block: _outer_products(scores(block), block.counts), add)
        if covariance.kind == "HC1":
            meat *= nobs / (nobs - fitted)
    matrix = around(bread, meat)
    if fitted:
        typical = float(np.abs(bread.diagonal()[:fitted]).min())
        if np.abs(meat.diagonal()[:fitted]).max() * typical < _ROUNDING:
            matrix[:fitted, :fitted] = -_ROUNDING * typical * np.eye(fitted)  # see `sink_rounding`
    return Sandwich(matrix, df)


def sink_rounding(covariance: Floats, basis: Basis) -> None:
    """Take the variances of terms that are only rounding below zero, where they count as undefined.

    Scores cancel within a cluster or row that has a coefficient to itself, which leaves no evidence on it.
    """
    own = covariance[: len(basis.keep), : len(basis.keep)]
    floor = _ROUNDING * own.diagonal().max(initial=0.0)
    excess = own.copy()
    excess[np.diag_indices_from(own)] -= floor
    if floor > 0 and (vanished := basis.mixed_variances(excess) < 0).any():
        rows = basis.mix(np.eye(len(own)))[vanished]
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        own -= 2 * floor * rows.T @ rows


def _outer_products(scores: Scores, counts: Floats | None) -> Gram:
    """The sum of the outer products of the rows' scores."""
    (x, multipliers), *others = scores
    counted = multipliers if counts is None else multipliers * counts
    own = compact_gram(x, counted * multipliers)
    if not others:
        return own
    beside = np.hstack([x.cross(other, counted * factors) for other, factors in others])
    corner = np.asarray(_outer_products(others, counts))
    if isinstance(own, Bordered):
        return own.extended(beside, corner)
    return np.vstack([np.hstack([own, beside]), np.hstack([beside.T, corner])])


def _cluster_meat(
    design: Design, scores: Callable[[Block], Scores], names: tuple[str, ...]
) -> tuple[Floats, float]:
    keys_of, lasting = ClusterKeys(), design.in_memory

    def summarise(block: Block) -> tuple[ClusterSums, ...]:
        parts = [(x, m if block.counts is None else m * block.counts) for x, m in scores(block)]
        return tuple(
            ClusterSums(keys, parts, lasting) for keys in keys_of([block.columns[name] for name in names])
        )

    ways = design.fold(summarise, add, block_rows=_CLUSTER_BLOCK_ROWS)
    for name, sums in zip(names, ways, strict=False):
        if sums.count() < 2:
            raise DataError(
                f"Column {quoted(name)} holds a single cluster, and clustered errors need at least two. "
                "Cluster by another column, or choose another cov."
            )
    counts = [sums.count() for sums in ways]
    meat = ways[0].products(counts[0] / (counts[0] - 1))
    # With two ways, rows that share both clusters were counted twice (Cameron, Gelbach and Miller, 2011).
    for sums, count, sign in zip(ways[1:], counts[1:], (1, -1), strict=False):
        meat += sums.products(sign * count / (count - 1))
    return meat, min(counts) - 1


def _hac_meat(design: Design, scores: Callable[[Block], Scores], lags: int, width: int) -> Floats:
    """A summary is the meat of its own rows, with the first and the last `lags` scores as columns."""

    def ends(meat: Floats, head: Floats, tail: Floats) -> tuple[Floats, Floats, Floats]:
        return meat, head[:, :lags].copy(), tail[:, max(tail.shape[1] - lags, 0) :].copy()

    def summarise(block: Block) -> tuple[Floats, Floats, Floats]:
        series = np.concatenate([x.table() * multipliers for x, multipliers in scores(block)])
        if block.counts is None:
            return ends(_bartlett(series, lags), series, series)
        # Each repeat of a row beyond the window's length adds one more window full of that row.
        repeats = np.minimum(block.counts, lags + 1)
        beyond = (series * ((block.counts - repeats) * (lags + 1))) @ series.T
        series = np.repeat(series, repeats.astype(int), axis=1)
        return ends(_bartlett(series, lags) + beyond, series, series)

    def merge(left: Sequence[Floats], right: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
        across = _bartlett(np.hstack([left[2], right[1]]), lags)
        across -= _bartlett(left[2], lags) + _bartlett(right[1], lags)
        return ends(
            left[0] + right[0] + across, np.hstack([left[1], right[1]]), np.hstack([left[2], right[2]])
        )

    rows = _HAC_CELLS // (width * (lags + 1)) if design.layout.counted else max(_HAC_CELLS // width, 4 * lags)
    return design.fold(summarise, merge, block_rows=max(rows, width, 16))[0]


def _bartlett(series: Floats, lags: int) -> Floats:
    """Products weighted by 1 - lag / (lags + 1): the share of the moving windows that hold both rows."""
    width, size = series.shape
    windows = np.empty((width, size + lags))
    np.cumsum(series, axis=1, out=windows[:, :size])
    windows[:, size:] = windows[:, size - 1 : size] if size else 0.0
    windows[:, lags + 1 :] -= windows[:, : max(size - 1, 0)]
    return np.asarray(windows @ windows.T / (lags + 1))
