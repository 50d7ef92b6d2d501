"""Roots of scatter matrices, and which columns add nothing to the earlier ones. Units cannot matter."""

from __future__ import annotations

import numpy as np

from noisefit.classify.examples import Batch, Examples
from noisefit.classify.moments import Moments, merge, moments_of
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix

# What `refined_roots` resolves, as a share of a column's spread.
RESOLUTION = 1e-12
_INFLATION_AT_MOST = 1e6  # beyond this, a scatter matrix has lost digits that matter
_RIDGE = 1e-13


def plain_whiteners(correlations: Floats, uncertainties: Floats) -> Floats | None:
    """By Cholesky; None if some column is too nearly a combination of the others for that."""
    try:
        inverses = np.linalg.inv(np.linalg.cholesky(correlations))
    except np.linalg.LinAlgError:
        return None
    inflation = np.square(inverses).sum(axis=1)
    if not (inflation * (1 / _INFLATION_AT_MOST + 1e4 * uncertainties**2)).max() < 1:
        return None
    return np.asarray(inverses * np.tri(correlations.shape[1]))


def refined_roots(
    examples: Examples,
    moments: Moments,
    unit: Floats | None,
    columns: Ints,
    correlations: Floats,
    spreads: Floats,
) -> Floats:
    """For each scatter of these columns, a T with T'T equal to it, from a pass over nearly whitened rows.

    This is the shifted Cholesky QR of Fukaya and others (2020).
    """
    width, classes, kind = len(columns), len(moments.sizes), moments.kind
    ridge = _RIDGE * width - 2 * min(np.linalg.eigvalsh(correlations).min(), 0.0)
    lower = np.linalg.cholesky(correlations + ridge * np.eye(width))
    rotations = np.zeros((len(lower), width, moments.anchors.shape[1]))
    rotations[:, :, columns] = np.linalg.inv(lower) / spreads[:, None]
    shifts = moments.anchors if unit is None else moments.anchors / unit
    nearest = shifts[np.abs(shifts).argmin(axis=0), np.arange(shifts.shape[1])]

    def summarise(batch: Batch) -> Moments:
        x = batch.x
        if len(rotations) == 1:
            rotated = x.standardised(nearest, unit).times(rotations[0])
        else:
            rotated = np.empty((width, x.size))
            for k, rotation in enumerate(rotations):
                (rows,) = np.nonzero(batch.labels == k)
                rotated[:, rows] = x.take(rows).standardised(shifts[k], unit).times(rotation)
        return moments_of(Matrix.of(rotated.T, x.compiled), batch.labels, batch.counts, classes, kind)

    again = examples.fold(summarise, merge, cells_per_row=8 * width).scatter
    sizes = np.sqrt(np.maximum(again.diagonal(0, 1, 2), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(again / sizes[:, None] / sizes[:, :, None])
    halves = np.sqrt(np.maximum(values, 0.0))[:, :, None] * vectors.swapaxes(1, 2) * sizes[:, None]
    return np.asarray(halves @ lower.swapaxes(1, 2) * spreads[:, None])


def orthogonalise(root: Floats, uncertainties: Floats) -> tuple[Floats, dict[int, Floats]]:
    """The whitener of `root.T @ root`, and the combination that vanishes for each dependent column.

    A column is dependent, and has zeros in the whitener, if the uncertainties explain what is left of it.
    """
    left, width = root.T.copy(), root.shape[1]
    uncertainties = uncertainties + RESOLUTION * np.linalg.norm(left, axis=1)
    combinations, dependent = np.eye(width), {}
    for at in range(width):
        length = np.linalg.norm(left[at])
        if length <= np.linalg.norm(combinations[at] * uncertainties):
            dependent[at] = combinations[at].copy()
            combinations[at] = 0.0
            continue
        left[at] /= length
        combinations[at] /= length
        shares = (left[at + 1 :] @ left[at])[:, None]
        left[at + 1 :] -= shares * left[at]
        combinations[at + 1 :, : at + 1] -= shares * combinations[at, : at + 1]
    return combinations, dependent
