"""Small pieces of statistics that several checks share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from noisefit.numerics import EPSILON, Floats
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import invert, scaled, whitening

_RIDGE = 1e-10
ALIASED = 1e-10  # the share of a column's squares below which nothing is left of it
_BATCH = 16
_NOTABLE = 10.0  # a smaller statistic is no clear evidence, so no closer look at it is needed
ROWS_PER_COLUMN = 10  # with fewer, advised terms would fit the noise
_WIDEST_SPLINE = 30


def inverted(gram: Floats) -> Floats:
    """Return the inverse. Where a sample leaves columns empty or dependent, those directions hold nothing."""
    roots = np.sqrt(gram.diagonal())
    units = 1 / np.where(roots > 0, roots, np.inf)
    correlations = scaled(gram, units)
    correlations[np.diag_indices_from(gram)] = 1 + _RIDGE
    return np.asarray(scaled(invert(correlations), units))


def standard_units(values: Floats, counts: Floats) -> Floats:
    """Return the values with mean 0 and variance 1, or all 0. Those that differ by rounding become ties."""
    largest = np.abs(values).max()
    centred = values / (largest or 1.0)
    centred -= centred @ counts / counts.sum()
    spread = np.sqrt(np.square(centred) @ counts / counts.sum())
    return np.round(centred / spread, 9) if spread > 2.0**-46 else np.zeros(len(values))


def centred_ranks(values: Floats, counts: Floats) -> Floats:
    """Return each value's rank on a scale from -1 to 1. Ties share the middle one."""
    places = np.unique(values, return_inverse=True)[1]
    shares = np.bincount(places, counts) / counts.sum()
    return np.asarray((2 * np.cumsum(shares) - shares - 1)[places])


def most_spline_columns(column: Floats) -> int:
    """Return the most columns up to which every natural spline of this variable has distinct knots."""
    ordered = np.sort(column)
    most = min(int(np.count_nonzero(np.diff(ordered))), len(column) // ROWS_PER_COLUMN + 1, _WIDEST_SPLINE)
    for columns in range(2, most + 1):
        knots = ordered[np.rint(np.linspace(0, len(column) - 1, columns + 1)).astype(int)]
        if np.diff(knots).min() <= 0:
            return columns - 1
    return most


class Addition(NamedTuple):
    """What some more columns add to a regression."""

    df: int
    df_left: float
    statistic: float  # the explained sum of squares over the variance of what is left
    robust: float  # the same, allowing for a changing scale
    jackknifed: float  # the same from the residuals that the columns leave, as in HC3
    curve: Floats  # the part of the target that they explain

    @property
    def strength(self) -> float:
        """The statistic beyond what chance gives."""
        return max(self.statistic - self.df, 0.0)

    def p_value(self, inflation: float) -> float:
        """Return the larger of the two tests' p-values, so that one fault is not taken for another."""
        plain = fdtrc(self.df, self.df_left, self.statistic / self.df / inflation)
        return float(max(plain, chdtrc(self.df, self.robust / inflation)))


def additions(
    x: Matrix,
    target: Floats,
    candidates: Iterable[Floats],
    counts: Floats,
    pull: Floats | float = 1.0,
    *,
    robust: bool = True,
    beside: Floats | None = None,
) -> Iterator[Addition]:
    """Yield for each pair of columns the score test of adding it to the regression of `target` on `x * pull`.

    Taking x out of the pair allows for the estimated parameters. With `beside`, the curve is that of those
    values and not of the target.
    """
    gram = x.gram(counts * pull * pull)
    inverse = inverted(gram)
    freedom = counts.sum() - round(float(np.vdot(inverse, gram)))
    roots = np.sqrt(counts)
    weights, unweighting = roots * pull, 1 / np.where(roots, roots, 1)

    def left_over(columns: Floats) -> Floats:
        return np.asarray(columns - x.times(x.t_times(columns * weights) @ inverse) * weights)

    target = left_over(target * roots)
    drawn = target if beside is None else beside * roots
    total, squares = float(target @ target), np.square(target * unweighting)
    remaining = iter(candidates)
    while batch := list(islice(remaining, _BATCH)):
        columns = np.concatenate(batch) * weights
        sizes = np.sqrt(np.einsum("ji,ji->j", columns, columns))
        columns /= np.where(sizes > 0, sizes, 1.0)[:, None]
        for pair in left_over(columns).reshape(len(batch), 2, -1):
            axes = whitening(pair @ pair.T, ALIASED).T @ pair
            df, along = len(axes), axes @ target
            if not df or freedom <= df or not total:
                yield Addition(0, freedom, 0.0, 0.0, 0.0, np.zeros(x.size))
                continue
            explained, sandwiched, jackknifed = float(along @ along), np.inf, 0.0
            variance = max(total - explained, total * EPSILON) / (freedom - df)
            if robust:
                meat = (axes * squares) @ axes.T * (counts.sum() / freedom)
                sandwiched = float(along @ np.linalg.pinv(meat) @ along)
                if explained / variance > _NOTABLE:
                    room = freedom / counts.sum() - np.square(axes * unweighting).sum(axis=0)
                    left = (target - along @ axes) * unweighting / np.maximum(room, ALIASED)
                    jackknifed = float(along @ np.linalg.pinv((axes * np.square(left)) @ axes.T) @ along)
            yield Addition(
                df,
                freedom - df,
                explained / variance,
                sandwiched,
                jackknifed,
                (axes @ drawn) @ axes * unweighting,
            )
