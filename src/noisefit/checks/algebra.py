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
_ALIASED = 1e-10  # the share of a column's squares below which nothing is left of it
_BATCH = 16


def inverted(gram: Floats) -> Floats:
    """A sample or new rows may leave columns empty or dependent. Those directions then hold nothing."""
    roots = np.sqrt(gram.diagonal())
    units = 1 / np.where(roots > 0, roots, np.inf)
    correlations = scaled(gram, units)
    correlations[np.diag_indices_from(gram)] = 1 + _RIDGE
    return np.asarray(scaled(invert(correlations), units))


def standard_units(values: Floats, counts: Floats) -> Floats:
    """Mean 0 and variance 1, or all 0. Rounded, so that values which differ only by rounding are ties."""
    largest = np.abs(values).max()
    centred = values / (largest or 1.0)
    centred -= centred @ counts / counts.sum()
    spread = np.sqrt(np.square(centred) @ counts / counts.sum())
    return np.round(centred / spread, 9) if spread > 2.0**-46 else np.zeros(len(values))


class Addition(NamedTuple):
    """What some more columns add to a regression."""

    p_value: float
    df: int
    explained: float  # a sum of squares
    variance: float  # of what is left
    curve: Floats  # the part of the target that they explain


def additions(
    x: Matrix,
    target: Floats,
    candidates: Iterable[Floats],
    counts: Floats,
    pull: Floats | float = 1.0,
    inflation: float = 1.0,
) -> Iterator[Addition]:
    """For each pair of columns, the score test of adding it to the regression of `target` on `x * pull`.

    Taking x out of the pair allows for the estimated parameters. The p-value is the larger of the F test's
    and that of a test that is robust to a changing scale, so that one fault is not taken for another.
    """
    gram = x.gram(counts * pull * pull)
    inverse = inverted(gram)
    freedom = counts.sum() - round(float(np.vdot(inverse, gram)))
    roots = np.sqrt(counts)
    weights = roots * pull

    def left_over(columns: Floats) -> Floats:
        return np.asarray(columns - x.times(x.t_times(columns * weights) @ inverse) * weights)

    target = left_over(target * roots)
    total, squares = float(target @ target), target * target / np.maximum(counts, np.finfo(float).tiny)
    remaining = iter(candidates)
    while batch := list(islice(remaining, _BATCH)):
        columns = np.concatenate(batch) * weights
        sizes = np.sqrt(np.einsum("ji,ji->j", columns, columns))
        columns /= np.where(sizes > 0, sizes, 1.0)[:, None]
        for pair in left_over(columns).reshape(len(batch), 2, -1):
            axes = whitening(pair @ pair.T, _ALIASED).T @ pair
            df, along = len(axes), axes @ target
            explained = float(along @ along)
            if not df or freedom <= df or not total:
                yield Addition(1.0, 0, 0.0, 1.0, np.zeros(x.size))
                continue
            variance = max(total - explained, total * EPSILON) / (freedom - df)
            meat = (axes * squares) @ axes.T * (counts.sum() / freedom)
            robust = float(along @ np.linalg.pinv(meat) @ along)
            p_value = max(
                fdtrc(df, freedom - df, explained / df / variance / inflation),
                chdtrc(df, robust / inflation),
            )
            yield Addition(float(p_value), df, explained, variance, along @ axes / np.where(roots, roots, 1))
