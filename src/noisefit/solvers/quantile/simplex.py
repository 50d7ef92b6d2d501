"""The exact minimum of a programme: from vertex to vertex, each time to the lowest point of an edge.

A vertex is a fit through as many rows as there are coefficients (Barrodale and Roberts, 1973).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import EPSILON, Flags, Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import VERY_WIDE
from noisefit.solvers.quantile.programme import (
    SPARSE_FROM_WIDTH,
    VACANT,
    Programme,
    has_wide_factor,
    rows_of,
    smallest,
    stored,
)
from noisefit.solvers.quantile.wide import wide_start

_SUM_ROUNDING = 2.0**-48  # A slope below this share of the total weight may be the rounding of its sum.
_DITHER = (uniform_hash(np.arange(16_384)) - 0.5) * EPSILON  # Small fits need not hash their own.
_SPARSE_SHARE = 0.05  # With fewer cells filled than this, a sparse factorisation is quicker.
_SORTED_AT_FIRST = 64  # A line search seldom crosses more rows than this, so the others need no sorting.
_CONE_ROUNDING = 1e-9  # A smaller move, along an edge of size 1, is rounding.
_EDGES_AT_ONCE = 16


class Vertex(NamedTuple):
    """Where the simplex method stopped."""

    step: Floats
    rows: Ints | None = None  # those it passes through; None where `step` only descends, short of a minimum
    pivots: int = 0
    flat: Floats | None = None  # as columns, the edges from it along which the loss does not rise
    below: Flags = np.zeros(0, bool)  # the side that each row counts on


def dither(size: int) -> Floats:
    """Return random numbers as small as the rounding of 1."""
    return _DITHER[:size] if size <= len(_DITHER) else (uniform_hash(np.arange(size)) - 0.5) * EPSILON


def minimise(programme: Programme, rows: Ints | None = None) -> Vertex:
    """Return the minimum, starting from the vertex through `rows` or from a step of zero.

    The rows near the start are tried alone first, and more are added until no other row changes its side.
    """
    size, width = programme.x.size, programme.x.width
    count, taken, pivots = 10 * width + 150, np.zeros(width), 0
    if rows is None and has_wide_factor(programme.x):
        rows, taken = wide_start(programme)
        programme = programme.moved(taken)
    while 3 * count < size:
        distances = np.abs(programme.residuals)
        if rows is not None:
            distances[rows[rows != VACANT]] = 0.0
        near = np.flatnonzero(distances <= smallest(distances, count))
        start = None if rows is None else np.where(rows == VACANT, VACANT, np.searchsorted(near, rows))
        vertex = _descend(programme.part(near), start)
        if vertex.rows is not None:
            moved = programme.moved(vertex.step)
            crossed = np.signbit(moved.residuals) != np.signbit(programme.residuals)
            crossed[near] = False
            programme, rows = moved, near[vertex.rows]
            taken, pivots = taken + vertex.step, pivots + vertex.pivots
            if not crossed.any():
                below = np.signbit(moved.residuals)
                below[near] = vertex.below
                return Vertex(taken, rows, pivots, vertex.flat, below)
        count *= 3
    vertex = _descend(programme, rows)
    return vertex._replace(step=taken + vertex.step, pivots=pivots + vertex.pivots)


class _VertexEdges:
    """Edge j lifts the fit by 1 at the vertex's row j, and keeps it on the vertex's other rows."""

    def __init__(self, x: Matrix, rows: Ints | None) -> None:
        self.directions = np.eye(x.width) if rows is None else edges_through(x, rows)
        self.lengths = _lengths(self.directions)
        self.fresh = True  # No exchange has added its rounding yet.

    def exchange(self, j: int, row: Floats) -> None:
        """Put this row in place j of the vertex."""
        changed: Ints | slice = slice(None)
        if len(row) >= SPARSE_FROM_WIDTH and 4 * np.count_nonzero(row) < len(row):  # the row of a wide factor
            (filled,) = np.nonzero(row)
            shares = self.directions[:, filled] @ row[filled]
            changed = np.append(np.flatnonzero(np.abs(shares) > 4 * EPSILON * np.abs(shares).max()), j)
        else:
            shares = self.directions @ row
        edge = self.directions[j] / shares[j]
        self.directions[changed] -= shares[changed, None] * edge
        self.directions[j], self.fresh = edge, False
        self.lengths[changed] = _lengths(self.directions[changed])


def edges_through(x: Matrix, rows: Ints) -> Floats:
    """Return the edges of the vertex through these rows, one in each row of the result."""
    corner = rows_of(x, rows)
    (vacant,) = np.nonzero(rows == VACANT)
    if len(vacant):
        corner = corner.copy()
        corner[vacant] = 0.0
        corner[vacant, vacant] = 1.0
    return solve_corner(corner, np.eye(len(rows), order="F")).T


def solve_corner(corner: Floats, right: Floats) -> Floats:
    """Solve equations in the rows of a vertex, which are mostly zeros where a factor is wide."""
    if len(corner) < VERY_WIDE or np.count_nonzero(corner) > _SPARSE_SHARE * corner.size:
        return np.asarray(np.linalg.solve(corner, right), dtype=float)
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    try:
        return np.asarray(splu(csc_array(corner)).solve(right))
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error


def _lengths(directions: Floats) -> Floats:
    return np.asarray(np.sqrt(np.vecdot(directions, directions)))


def _descend(programme: Programme, start: Ints | None) -> Vertex:
    """Pivot from the vertex through `start`, or from one with every place vacant, to the minimum.

    `free` holds the weights of the rows outside the vertex, and `held` those of the rows in it.
    """
    x, weights, tau, rest = stored(programme.x), programme.weights, programme.tau, programme.rest
    residuals, free, edges = programme.residuals.copy(), weights.copy(), _VertexEdges(x, start)
    # Noise the size of rounding parts rows that would land on the fit together, so that no pivots cycle.
    noise = dither(x.size)
    if start is None:
        rows, step, held, vacant = np.full(x.width, VACANT), np.zeros(x.width), np.zeros(x.width), x.width
    else:
        rows, filled = start.copy(), start != VACANT
        step = np.where(filled, residuals[start], 0.0) @ edges.directions
        held, vacant = np.where(filled, weights[start], 0.0), int(np.count_nonzero(~filled))
        residuals -= x.times(step)
        residuals += noise * np.abs(step).max()
        residuals[rows[filled]], free[rows[filled]] = np.inf, 0.0
    for pivots in range(200 * x.width + 2000):
        total_score = x.t_times(free * (tau - np.signbit(residuals))) + rest
        # Along an edge the other rows' loss falls by `gains`, and the row that is left behind starts to cost.
        gains = edges.directions @ total_score - (0.5 - tau) * held
        steepness = (np.abs(gains) - 0.5 * held) / edges.lengths
        if vacant:
            steepness[rows != VACANT] = -np.inf
        j = int(steepness.argmax())
        rounding = _SUM_ROUNDING * (programme.rest_weight + float(free.sum()))
        if not vacant and steepness[j] <= rounding:
            if not edges.fresh:
                edges = _VertexEdges(x, rows)
                continue
            flat = steepness >= -8 * rounding
            flats = edges.directions[flat].T * np.sign(gains[flat]) if flat.any() else None
            return Vertex(step, rows, pivots, flats, np.signbit(residuals))
        sign, size = 1.0 if gains[j] > 0 else -1.0, float(edges.lengths[j])
        edge = edges.directions[j] * sign
        moves = x.times(edge)
        # Stopping a rounding error early keeps off a flat stretch, and rows that barely move are passed by.
        descent = size * max(float(steepness[j]) - rounding / 2, rounding / 2)
        entering = _entering_row(moves, residuals, free, descent)
        if entering < 0:
            return Vertex(step + edge * (_mean_distance(residuals, free) / size), None, pivots)
        length = float(residuals[entering] / moves[entering])
        residuals -= length * moves
        residuals += (length * size) * noise
        step += length * edge
        leaving = rows[j]
        if leaving == VACANT:
            vacant -= 1
        else:
            residuals[leaving], free[leaving] = -sign * length, held[j]
        rows[j], held[j] = entering, weights[entering]
        residuals[entering], free[entering] = np.inf, 0.0
        edges.exchange(j, rows_of(x, rows[j : j + 1])[0] if x.of_large_data else x.table()[:, entering])
    return Vertex(step, None, pivots)


def _entering_row(moves: Floats, residuals: Floats, weights: Floats, descent: float) -> int:
    """Return the row at which the loss along an edge stops falling, or -1 if it never does."""
    lateness = -moves / residuals  # It is below 0 for the rows ahead, and lowest for the first one crossed.

    def among(order: Ints) -> int:
        at = np.abs(moves[order] * weights[order]).cumsum().searchsorted(descent)
        return int(order[at]) if at < len(order) and lateness[order[at]] < 0 else -1

    if len(moves) <= 4 * _SORTED_AT_FIRST:
        return among(lateness.argsort())
    (ahead,) = np.nonzero(lateness < 0)
    if len(ahead) > 4 * _SORTED_AT_FIRST:
        first = ahead[lateness[ahead].argpartition(_SORTED_AT_FIRST)[:_SORTED_AT_FIRST]]
        found = among(first[lateness[first].argsort()])
        if found >= 0:
            return found
    return among(ahead[lateness[ahead].argsort()])


def _mean_distance(residuals: Floats, weights: Floats) -> float:
    """Return the mean distance of the rows, which is how far to go along an edge that never turns up."""
    free = weights > 0
    return float(np.average(np.abs(residuals[free]), weights=weights[free])) if free.any() else 0.0


def stays_flat(flat: Floats, tied: Matrix, sides: Floats) -> bool:
    """Return whether the fit can move along a mix of flat edges while no tied row leaves its side."""
    flat = flat / np.abs(flat).max(axis=0)
    width = flat.shape[1]

    def crossings(edges: Floats) -> Floats:
        """Return rows x edges, positive where an edge takes a row to its other side."""
        moves = tied.times(edges.T).T * sides[:, None]
        moves[np.abs(moves) < _CONE_ROUNDING] = 0.0
        return moves

    # Mostly a single edge is free, and a wide factor has too many to hold the moves of all.
    for first in range(0, width, _EDGES_AT_ONCE):
        if (crossings(flat[:, first : first + _EDGES_AT_ONCE]) <= 0).all(axis=0).any():
            return True
    blocks = crossings(flat)
    blocks = blocks[(blocks > 0).any(axis=1)]
    # At tau = 0 only crossings cost. The last row asks for shares that add up to 1 or more.
    table = np.vstack([blocks, -np.eye(width), -np.ones(width)])
    targets = np.append(uniform_hash(np.arange(len(table) - 1)) * _CONE_ROUNDING**1.5, -1.0)
    cone = Programme(Matrix.of(table), targets, np.ones(len(table)), 0.0, np.zeros(width))
    shares = _descend(cone, np.arange(len(blocks), len(table) - 1)).step
    return bool(np.max(table @ shares - targets) < _CONE_ROUNDING * max(1.0, np.abs(shares).max()))
