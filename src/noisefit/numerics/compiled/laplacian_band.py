"""The exact Cholesky factor of the Laplacian of a long, thin graph, whose edges fit in a narrow band."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.laplacian_factor import LaplacianFactor, turns_of
from noisefit.numerics.compiled.vectors import add_scaled

# A band that is wider, or holds more entries for each link, costs more than the approximate factor.
_WIDEST, _ENTRIES_PER_LINK = 200, 8


def band_factor(starts: Ints, vertices: Ints, weights: Floats, count: int) -> LaplacianFactor | None:
    """Return the factor of the graph that joins vertices with a common hub, if its band is narrow."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    # For the order, it is enough to join each vertex to the first of its hub.
    firsts = np.repeat(vertices[starts[:-1]], np.diff(starts))
    others = firsts != vertices
    edges = np.ones(np.count_nonzero(others), np.float32), (firsts[others], vertices[others])
    order = reverse_cuthill_mckee(csr_array(edges, shape=(count, count))).astype(np.int64)
    turns = turns_of(order).take(vertices)
    width = _bandwidth(starts, turns)
    if width > _WIDEST or count * width > _ENTRIES_PER_LINK * len(vertices):
        return None
    band, factor = np.zeros((count, width)), LaplacianFactor.empty(order, count * width)
    _join(starts, turns, weights, band)
    _eliminate(band, *factor)
    return factor


@kernel
def _bandwidth(starts: Ints, turns: Ints) -> int:
    width = 0
    for hub in range(len(starts) - 1):
        first = last = turns[starts[hub]]
        for cell in range(starts[hub] + 1, starts[hub + 1]):
            first, last = min(first, turns[cell]), max(last, turns[cell])
        width = max(width, last - first)
    return width


@kernel
def _join(starts: Ints, turns: Ints, weights: Floats, band: Floats) -> None:
    """Eliminate the hubs. `band[turn, gap]` is the edge to the vertex that comes `gap + 1` turns later."""
    for hub in range(len(starts) - 1):
        total = 0.0
        for cell in range(starts[hub], starts[hub + 1]):
            total += weights[cell]
        for cell in range(starts[hub] + 1, starts[hub + 1]):
            for other in range(starts[hub], cell):
                near, gap = min(turns[cell], turns[other]), abs(turns[cell] - turns[other]) - 1
                band[near, gap] += weights[cell] / total * weights[other]


@kernel
def _eliminate(
    band: Floats, order: Ints, ends: Ints, rows: Ints, shares: Floats, reciprocals: Floats
) -> None:
    """A pivot is the sum of the vertex's edges, so nothing cancels (Grassmann, Taksar and Heyman, 1985)."""
    width, entry = band.shape[1], 0
    for turn in range(len(band)):
        pivot = 0.0
        for gap in range(width):
            pivot += band[turn, gap]
        reciprocals[turn] = 1 / pivot if pivot else 0.0
        for gap in range(width):
            if band[turn, gap]:
                later, share = turn + gap + 1, band[turn, gap] / pivot
                add_scaled(band, later * width, band, turn * width + gap + 1, width - gap - 1, share)
                rows[entry], shares[entry] = order[later], share
                entry += 1
        ends[turn + 1] = entry
