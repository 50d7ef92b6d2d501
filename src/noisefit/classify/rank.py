"""Whiteners of covariances within classes, and the columns that add nothing to the earlier ones.

A covariance within classes is what least squares leaves of the columns once an indicator of each class is in
the model. So wherever rank is in doubt, the least-squares solver decides it, by its own rule.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.classify.features import Features, labels_of
from noisefit.design.blocks import Block, Design, Layout
from noisefit.numerics import Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.matrix import Coded, Dense, Matrix
from noisefit.solvers.least_squares.normal_equations import clear_of_rounding
from noisefit.solvers.least_squares.solve import solve

_MOST_INFLATION = 1e6  # Beyond this variance inflation, a float64 scatter has lost digits that matter.


class Whitening(NamedTuple):
    """What the rows say of the covariance of some columns. Positions are among all numeric features."""

    kept: Ints  # the columns that are no combination of earlier ones
    whitener: Floats  # the lower triangular W with W scatter W' = I, for those
    aliased: Ints  # the other columns
    separating: Ints  # the aliased columns whose combination differs between the classes


def cholesky_whiteners(correlations: Floats, noise: Floats) -> Floats | None:
    """Return each correlation matrix's whitener, or None if one of them is too near to singular.

    `noise` holds the rounding error of each column, as a share of its spread.
    """
    try:
        inverses = np.linalg.inv(np.linalg.cholesky(correlations))
    except np.linalg.LinAlgError:
        return None
    inflation = np.square(inverses).sum(axis=1).max(axis=0)
    if not (inflation.max() < _MOST_INFLATION and clear_of_rounding(inflation, noise.max(axis=0))):
        return None
    return np.asarray(inverses * np.tri(correlations.shape[1]))


def whitening_from_rows(
    design: Design, features: Features, columns: Ints, unit: Floats | None, only_class: int | None = None
) -> Whitening:
    """Whiten the scatter of these columns times `unit`, within one class or pooled over all."""
    leading = len(features.classes) if only_class is None else 1  # the intercept and the classes' contrasts
    contrasts = np.arange(leading)
    contrasts[0] = -1

    def regression_block(block: Block) -> Block:
        if only_class is not None:
            block = block.take(np.flatnonzero(labels_of(block) == only_class))
        x = features.numeric(block).select(columns)
        dense = [Dense(0, None), *(Dense(leading + part.at, part.values) for part in x.dense)]
        coded = [Coded(labels_of(block), contrasts)] if only_class is None else []
        # Any response would do, but one that fits perfectly asks for more precision than the columns need.
        response = uniform_hash(block.positions().astype(float))
        x = Matrix(x.size, leading + x.width, dense, coded, x.of_large_data)
        return Block(x, response, block.start, block.span, block.kept, counts=block.counts)

    names = tuple(map(str, range(leading + len(columns))))
    layout = Layout(names, has_intercept=True, counted=design.first(1).counts is not None)
    rounding = None if features.rounding is None else np.append(np.zeros(leading), features.rounding[columns])
    solved = solve(design.mapped(regression_block, layout, features.block_rows()), rounding)

    basis = solved.basis
    own = basis.keep >= leading
    kept = columns[basis.keep[own] - leading]
    # The features' block of the inverse of X'X is the inverse of their scatter. Its root must be upper
    # triangular, which is a Cholesky factor in the reverse order.
    root = np.flip(np.linalg.cholesky(np.flip(np.asarray(solved.inverse)[np.ix_(own, own)])))
    if basis.rotation is not None:
        root = basis.rotation[np.ix_(own, own)] @ root
    whitener = root.T * (basis.unit[own] if unit is None else basis.unit[own] / unit[kept])
    aliased = separating = np.setdiff1d(columns, kept)
    if basis.aliases is not None:
        separating = aliased[np.abs(basis.aliases[:, 1:leading]).max(axis=1, initial=0.0) > 1]
    return Whitening(kept, whitener, aliased, separating)
