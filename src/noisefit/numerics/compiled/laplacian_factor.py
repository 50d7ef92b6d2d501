"""A Cholesky factor of a graph's Laplacian, exact or not, and the solutions that it gives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.plans import in_vectors
from noisefit.numerics.compiled.vectors import LANES, fetch, multiply_add, splat, store


class LaplacianFactor(NamedTuple):
    """A column for each vertex, in the order of elimination."""

    order: Ints
    ends: Ints  # where each column begins in `rows` and `shares`, and then their length
    rows: Ints  # int32: the vertex's neighbours when it was eliminated
    shares: Floats  # of its pivot, which is the weight of its edges to them
    reciprocals: Floats  # of the pivots; 0 for the last vertex of a connected set

    @classmethod
    def empty(cls, order: Ints, room: int) -> LaplacianFactor:
        """Return a factor to be filled, with room for so many entries."""
        ends = np.zeros(len(order) + 1, np.int64)
        return cls(order, ends, np.empty(room, np.int32), np.empty(room), np.zeros(len(order)))

    def solve(self, values: Floats) -> Floats:
        """Return the solutions that are 0 at one vertex of each connected set."""
        solved = in_vectors(values)
        _solve(*self, solved)
        return solved[:, : values.shape[1]]


def turns_of(order: Ints) -> Ints:
    """Return each vertex's place in the order."""
    turns = np.empty(len(order), np.int64)
    turns[order] = np.arange(len(order))
    return turns


@kernel
def _solve(order: Ints, ends: Ints, rows: Ints, shares: Floats, reciprocals: Floats, values: Floats) -> None:
    width = values.shape[1]
    for lane in range(0, width, LANES):
        for turn in range(len(reciprocals)):
            own = fetch(values, order[turn] * width + lane)
            for entry in range(np.uint64(ends[turn]), np.uint64(ends[turn + 1])):
                to = rows[entry] * width + lane
                store(values, to, multiply_add(splat(shares[entry]), own, fetch(values, to)))
        for turn in range(len(reciprocals) - 1, -1, -1):
            own = fetch(values, order[turn] * width + lane) * splat(reciprocals[turn])
            for entry in range(np.uint64(ends[turn]), np.uint64(ends[turn + 1])):
                own = multiply_add(splat(shares[entry]), fetch(values, rows[entry] * width + lane), own)
            store(values, order[turn] * width + lane, own)
