"""A noise as a curve from z to the normal score with the same tail probability, in a table."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri_exp

from noisefit.model.distribution import RowDistribution
from noisefit.noise import Noise
from noisefit.numerics import Floats

FARTHEST = 37.0  # the normal score at which a tail probability underflows
# Nodes are even in log |z|, so that they resolve both a cut-off at zero and a heavy tail.
_NEAREST, _STEP, _STEPS = 1e-7, 1 / 48, 2400
_NODES = _NEAREST * np.sinh(_STEP * np.arange(-_STEPS, _STEPS + 1))
_CELL_WIDTH, _CELLS = 0.025, 320
# These are the edges of a histogram whose outer cells are open.
EDGES = np.asarray(_CELL_WIDTH * np.arange(1 - _CELLS // 2, _CELLS // 2), dtype=np.float64)
MASSES = np.diff(ndtr(EDGES), prepend=0.0, append=1.0)
MASS_BELOW = np.cumsum(MASSES) - MASSES / 2  # up to the middle of each cell


def histogram(scores: Floats, counts: Floats) -> Floats:
    """Return the rows in each cell between the `EDGES`."""
    cells = np.clip(scores / _CELL_WIDTH + _CELLS // 2, 0, _CELLS - 1).astype(np.intp)
    return np.bincount(cells, counts, _CELLS).astype(float)


def normal_scores(distribution: Noise | RowDistribution, values: Floats) -> Floats:
    """Return the standard normal values that have the same tail probabilities."""
    with np.errstate(all="ignore"):
        below, above = distribution.log_cdf(values), distribution.log_sf(values)
        scores = np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
    return np.clip(np.where(np.isnan(scores), np.sign(values) * FARTHEST, scores), -FARTHEST, FARTHEST)


class NormalScores:
    """A table of `normal_scores`, good to four digits at a small part of their cost."""

    def __init__(self, noise: Noise) -> None:
        self.noise = noise
        self._table = _NODES if noise.quadratic else np.maximum.accumulate(normal_scores(noise, _NODES))
        self._rises = np.diff(self._table, append=self._table[-1])

    def __call__(self, z: Floats) -> Floats:
        if self.noise.quadratic:
            return z.copy()
        places = np.clip(np.arcsinh(z / _NEAREST) / _STEP + _STEPS, 0, 2 * _STEPS)
        nodes = places.astype(np.intp)
        return np.asarray(self._table.take(nodes) + (places - nodes) * self._rises.take(nodes))

    def z_at(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self._table, _NODES))

    def width(self, spread: float = 1.0) -> float:
        """Return how far z reaches to either side of the middle where its normal scores have this spread."""
        return float(np.diff(self.z_at(np.array([-spread, spread])))[0] / 2)

    @cached_property
    def median(self) -> float:
        return float(self.z_at(np.zeros(1))[0])

    def cell_scores(self, free: tuple[str, ...] = ()) -> Floats:
        """Return the slopes of each cell's log probability by location, log scale and the free shapes."""
        noise, z, step = self.noise, self.z_at(EDGES), 1e-3
        with np.errstate(all="ignore"):
            density = np.exp(noise.log_density(z))
            moves = [-density, -z * density]
            for shape in noise.parameters:
                if shape.name in free and np.isfinite(value := noise.stated(shape.name)):
                    moved = noise.with_shape({shape.name: shape.value(shape.coordinate(value) + step)})
                    moves.append((moved.cdf(z) - noise.cdf(z)) / step)
        return np.asarray(np.diff(np.nan_to_num(moves), prepend=0.0, append=0.0) / MASSES)
