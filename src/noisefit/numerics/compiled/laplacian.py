"""An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva, 2016).

Eliminating a vertex joins all its neighbours to each other. Here a random tree stands in for that clique,
with the same expectation, so the edges never grow in number. Chains are eliminated exactly, which makes
it a good preconditioner on the thinly connected graphs where a diagonal one fails.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.laplacian_factor import LaplacianFactor, turns_of
from noisefit.numerics.hashing import uniform_hash

_GOLDEN_SHARE = 0.6180339887498949  # steps of this size spread draws evenly over (0, 1)
_NEXT, _FAR = 0, 1  # an edge is listed at its end that is eliminated first, and names the other one
# Each edge is split into so many, which are drawn apart (Gao, Kyng and Spielman, 2023).
_COPIES = 4


class _Edges(NamedTuple):
    heads: Ints  # each vertex's first edge, or -1
    edges: Ints
    strengths: Floats


class _Star(NamedTuple):
    """Room for the neighbours of the vertex that is being eliminated."""

    places: Ints  # by vertex
    copies: Ints  # by vertex
    neighbours: Ints
    pulls: Floats
    below: Floats  # the sum of the pulls before each


def approximate_factor(starts: Ints, vertices: Ints, weights: Floats, count: int) -> LaplacianFactor:
    """The graph joins vertices that share a hub. Each hub lists its distinct vertices, with weights."""
    # Low degrees go first, and ties at random, which keeps the factor sparse.
    degrees = np.bincount(vertices, minlength=count)
    order = np.argsort(np.floor(np.log2(degrees + 1.0)) + uniform_hash(np.arange(count)))
    turns, edges = turns_of(order)[vertices], _COPIES * len(vertices)
    room = edges + count
    while True:
        factor = LaplacianFactor.empty(order, room)
        lists = _Edges(np.full(count, -1), np.empty((edges, 2), np.int32), np.empty(edges))
        star = _Star(
            np.full(count, -1),
            np.empty(count, np.int64),
            np.empty(count, np.int64),
            np.empty(count),
            np.empty(count + 1),
        )
        arrays: list[Any] = [*lists, *star, *factor[1:]]
        if _factorise(starts, turns, weights, *arrays):
            break
        room *= 4
    rows = factor.rows[: factor.ends[-1]]
    rows[:] = order[rows]
    return factor


@callee
def _sort_by_weight(neighbours: Ints, pulls: Floats, degree: int) -> None:
    """Shell's sort, which compiles far faster than NumPy's."""
    gap = degree
    while gap > 1:
        gap = max(gap * 4 // 9, 1)
        for at in range(gap, degree):
            neighbour, pull, to = neighbours[at], pulls[at], at
            while to >= gap and pulls[to - gap] > pull:
                neighbours[to], pulls[to] = neighbours[to - gap], pulls[to - gap]
                to -= gap
            neighbours[to], pulls[to] = neighbour, pull


@callee
def _drawn(below: Floats, low: int, high: int, draw: float) -> int:
    """Return a place from `low` to below `high` by its weight, given the sums of the weights before each."""
    wanted = below[low] + draw * (below[high] - below[low])
    while high > low + 1:
        middle = (low + high) // 2
        if below[middle] <= wanted:
            low = middle
        else:
            high = middle
    return low


@kernel
def _factorise(
    starts: Ints,
    vertices: Ints,
    weights: Floats,
    heads: Ints,
    edges: Ints,
    strengths: Floats,
    places: Ints,
    copies: Ints,
    neighbours: Ints,
    pulls: Floats,
    below: Floats,
    ends: Ints,
    rows: Ints,
    shares: Floats,
    reciprocals: Floats,
) -> bool:
    """Eliminate the hubs and then the vertices in turn. Return False if `rows` has too little room."""
    hubs, free, draw = len(starts) - 1, 0, 0.5
    for edge in range(len(edges)):
        edges[edge, _NEXT] = edge + 1
    for step in range(hubs + len(heads)):
        vertex, degree = step - hubs, 0
        if vertex < 0:
            for cell in range(starts[step], starts[step + 1]):
                neighbours[degree], pulls[degree] = vertices[cell], weights[cell]
                copies[vertices[cell]] = _COPIES
                degree += 1
        while vertex >= 0 and heads[vertex] >= 0:
            edge = heads[vertex]
            heads[vertex], far = edges[edge, _NEXT], edges[edge, _FAR]
            if not (0 <= places[far] < degree and neighbours[places[far]] == far):
                places[far], copies[far], neighbours[degree], pulls[degree] = degree, 0, far, 0.0
                degree += 1
            copies[far] += 1
            pulls[places[far]] += strengths[edge]
            edges[edge, _NEXT], free = free, edge
        _sort_by_weight(neighbours, pulls, degree)
        below[0] = 0.0
        for at in range(degree):
            below[at + 1] = below[at] + pulls[at]
        total = below[degree]
        if vertex >= 0:
            ends[vertex + 1] = ends[vertex] + degree
            if ends[vertex + 1] > len(rows):
                return False
            reciprocals[vertex] = 1 / total if degree else 0.0
            for at in range(degree):
                rows[ends[vertex] + at], shares[ends[vertex] + at] = neighbours[at], pulls[at] / total
        for at in range(degree - 1):
            one = neighbours[at]
            count = min(copies[one], _COPIES)
            draw += _GOLDEN_SHARE
            draw -= int(draw)
            for copy in range(count):
                other = neighbours[_drawn(below, at + 1, degree, (copy + draw) / count)]
                edge, free = free, edges[free, _NEXT]
                near = min(one, other)
                edges[edge, _NEXT], edges[edge, _FAR], heads[near] = heads[near], max(one, other), edge
                strengths[edge] = pulls[at] / count * ((total - below[at + 1]) / total)
    return True
