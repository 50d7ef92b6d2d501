"""Factors of a graph's Laplacian, against the dense matrix."""

import numpy as np
import pytest

from noisefit.numerics.compiled.laplacian import approximate_factor
from noisefit.numerics.compiled.laplacian_band import band_factor

VERTICES = 600


def graph(reach, hubs):
    """Return hubs of two to four vertices within `reach` of each other, relabelled, and the Laplacian."""
    random = np.random.default_rng(0)
    labels, laplacian = random.permutation(VERTICES), np.zeros((VERTICES, VERTICES))
    starts, vertices, weights = [0], [], []
    for _ in range(hubs):
        near = random.choice(reach, random.integers(2, 5), replace=False)
        own = labels[random.integers(VERTICES - reach + 1) + near]
        pulls = random.lognormal(size=len(own))
        laplacian[np.ix_(own, own)] += np.diag(pulls) - np.outer(pulls, pulls) / pulls.sum()
        vertices += own.tolist()
        weights += pulls.tolist()
        starts.append(len(vertices))
    return (np.array(starts), np.array(vertices, np.int32), np.array(weights), VERTICES), laplacian


@pytest.mark.parametrize("hubs", [0, 300, 3000])
def test_a_thin_graph_is_solved_exactly_however_many_pieces_it_has(hubs):
    links, laplacian = graph(6, hubs)
    targets = laplacian @ np.random.default_rng(1).normal(size=(VERTICES, 11))
    assert laplacian @ band_factor(*links).solve(targets) == pytest.approx(targets, abs=1e-10)


def test_a_well_connected_graph_has_no_band_but_a_close_factor():
    links, laplacian = graph(VERTICES, 3000)
    assert band_factor(*links) is None
    values = np.linalg.eigvals(approximate_factor(*links).solve(laplacian)).real
    assert np.sort(values)[1] > 0.5 and values.max() < 2
