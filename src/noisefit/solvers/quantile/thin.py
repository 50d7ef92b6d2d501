"""The directions of the coefficients that move too few rows to place a quantile among them.

The 0.9 quantile of five rows is the largest of them, and nothing in the data says how far above it the true
one lies.
"""

from __future__ import annotations

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats
from noisefit.numerics.threads import add
from noisefit.solvers.quantile.density import leverages
from noisefit.solvers.quantile.simplex import edges_through

_ROWS_BEYOND = 1.0  # A level needs to expect this many rows on the far side of its quantile.
_LIGHTEST = 0.05  # A row of a thin level is taken to have at least this share of an equal row's leverage.
_MOVED = 1e-9  # A row that moves by less, when a row of the vertex moves by 1, has moved only by rounding.
_MOVES_AT_ONCE = 1 << 20  # This bounds the memory for the moves of a block's rows.


def least_rows(tau: float) -> float:
    """Return how many rows a level needs for a standard error. The margin lets 10 do for tau = 0.9."""
    return _ROWS_BEYOND / min(tau, 1 - tau) - 1e-9


def thin_directions(design: Design, vertex: Block, gram_inverse: Floats, least: float) -> Floats:
    """Return, as rows, directions that each move fewer than `least` observations.

    A level's own coefficient moves no row of the vertex but those in the level. Mostly that is one row, so
    the direction is an edge of the vertex. Otherwise it is the sum of the edges of two rows that are alike.
    """
    leverage = leverages(vertex, gram_inverse)
    # A row among m has a leverage of 1 / m or more, unless the others outweigh it.
    (suspects,) = np.nonzero(leverage * least > (1.0 if vertex.weights is None else _LIGHTEST))
    if not len(suspects):
        return np.zeros((0, vertex.x.width))
    edges = edges_through(vertex.x, np.arange(vertex.size))[suspects]
    rows = vertex.x.take(suspects)
    likeness = rows.times(rows.times(gram_inverse).T)
    if vertex.weights is not None:
        likeness *= np.outer(vertex.weights[suspects], vertex.weights[suspects])
    np.fill_diagonal(likeness, -np.inf)
    partners = likeness.argmax(axis=1)
    (paired,) = np.nonzero(likeness.max(axis=1) * least > 0.5)
    candidates = np.vstack([edges, edges[paired] + edges[partners[paired]]])

    def count_moved(block: Block) -> Floats:
        moved = np.zeros(len(candidates))
        step = max(_MOVES_AT_ONCE // max(block.size, 1), 1)
        for first in range(0, len(candidates), step):
            flags = np.abs(block.x.times(candidates[first : first + step])) > _MOVED
            moved[first : first + step] = flags.sum(axis=1) if block.counts is None else flags @ block.counts
        return moved

    return np.asarray(candidates[design.fold(count_moved, add) < least])
