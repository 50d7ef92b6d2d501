"""The mean of a response that is clipped at bounds, or taken back to its original scale."""

from __future__ import annotations

import numpy as np

from noisefit.formula.response import Response
from noisefit.noise import Noise
from noisefit.noise.quadrature import gauss_legendre
from noisefit.numerics import Floats

Bounds = tuple[Floats, Floats]

_NODES = 96
_DEEPEST_LOG_DENSITY = -250.0
_UNSETTLED = 1e-6  # the share of the integrand at the far end from which on the mean is taken not to exist


def mean_of(
    noise: Noise, location: Floats, scale: Floats, bounds: Bounds | None, response: Response | None
) -> Floats:
    """Not finite where it does not exist."""
    lower, upper = (-np.inf, np.inf) if bounds is None else bounds
    if not scale.any():
        clipped = np.clip(location, lower, upper)
        return clipped if response is None else response.undo(clipped)
    below, above = (lower - location) / scale, (upper - location) / scale
    curved = [] if response is None else [step.kind for step in response.steps if step.kind != "line"]
    if not curved:
        centre = noise.clipped_mean(below, above) if bounds else noise.mean()
        means = location + scale * (np.nan if centre is None else centre)
        return means if response is None else response.undo(means)
    assert response is not None
    if curved == ["log"] and bounds is None:
        outer = response.steps[[step.kind for step in response.steps].index("log") + 1 :]
        rate = 1 / float(np.prod([step.number for step in outer]))
        return response.undo(location + np.log(noise.exponential_moment(rate * scale)) / rate)

    total = np.zeros(len(location))
    for side, edge, tail in (-1, below, noise.log_cdf), (1, above, noise.log_sf):
        # Each half of the line on its own, since a density may have a corner at 0.
        reach = _reach(noise, side)
        near, far = (np.clip(side * end, 0.0, reach) for end in (below, above)[::side])
        begin, end = np.arcsinh(np.arcsinh(near)), np.arcsinh(np.arcsinh(far))
        for node, weight in zip(*gauss_legendre(_NODES), strict=True):
            inner = begin + (end - begin) * node
            z = side * np.sinh(np.sinh(inner))
            mass = np.exp(noise.log_density(z)) * np.hypot(1.0, z) * np.cosh(inner) * (end - begin)
            last = np.where(mass > 0, mass * response.undo(location + scale * z), 0.0)
            total += weight * last
        total[(far == reach) & (np.abs(last) > _UNSETTLED * np.abs(total))] = np.nan
        closed = np.isfinite(edge)
        total[closed] += (np.exp(tail(edge)) * response.undo(location + scale * edge))[closed]
    return total


def _reach(noise: Noise, side: int) -> float:
    distances = np.sinh(np.sinh(np.linspace(0.01, 5.2, 520)))
    alive = noise.log_density(side * distances) > _DEEPEST_LOG_DENSITY
    return float(distances[min(int(alive.sum()), len(distances) - 1)])
