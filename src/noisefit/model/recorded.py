"""The distribution of a continuous response that is clipped at bounds, or taken back to its own units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.formula.response import Response
from noisefit.model.distribution import RowDistribution, ShiftedNoise
from noisefit.noise import Noise
from noisefit.noise.quadrature import gauss_legendre
from noisefit.numerics import Floats

Bounds = tuple[Floats, Floats]
_NODES = 96
_DEEPEST_LOG_DENSITY = -250.0
_UNSETTLED = 1e-6  # the share of the integrand at the far end from which on the mean is taken not to exist


@dataclass(frozen=True)
class Recorded(RowDistribution):
    """`latent` is clipped at the bounds, and then the response's transformation is undone."""

    latent: ShiftedNoise
    bounds: Bounds | None = None
    response: Response | None = None

    @property
    def rising(self) -> bool:
        return self.response is None or self.response.rising

    def record(self, latent: Floats) -> Floats:
        """Return what is recorded of these latent values."""
        clipped = latent if self.bounds is None else np.clip(latent, *self.bounds)
        return clipped if self.response is None else self.response.undo(clipped)

    def _transformed(self, y: Floats) -> Floats:
        return y if self.response is None else self.response.apply(y)

    def log_prob(self, y: Floats) -> Floats:
        value = self._transformed(y)
        logs = self.latent.log_prob(value) + (0.0 if self.response is None else self.response.log_slopes(y))
        if self.bounds is None:
            return logs
        lower, upper = self.bounds
        masses = [self.latent.log_cdf(lower), self.latent.log_sf(upper)]
        return np.select([value <= lower, value >= upper], masses, logs)

    def log_cdf(self, y: Floats) -> Floats:
        return (self.latent.log_cdf if self.rising else self.latent.log_sf)(self._unclipped(y))

    def log_sf(self, y: Floats) -> Floats:
        return (self.latent.log_sf if self.rising else self.latent.log_cdf)(self._unclipped(y))

    def _unclipped(self, y: Floats) -> Floats:
        value = self._transformed(y)
        if self.bounds is None:
            return value
        return np.select([value < self.bounds[0], value >= self.bounds[1]], [-np.inf, np.inf], value)

    def quantile(self, p: Floats | float) -> Floats:
        return self.record(self.latent.quantile(p if self.rising else 1 - p))

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.record(self.latent.draw(rng))

    def mean(self) -> Floats:
        means = self._mean()
        return np.where(np.isfinite(means), means, np.nan)

    def _mean(self) -> Floats:
        noise, location, scale = self.latent.noise, self.latent.location, self.latent.scale
        if not np.any(scale):
            return self.record(location)
        steps = [] if self.response is None else self.response.steps
        curved = [step.kind for step in steps if step.kind != "line"]
        if not curved:
            means = self.latent.mean()
            if self.bounds is not None:
                means = location + scale * noise.clipped_mean(*map(self.latent.standardised, self.bounds))
            return means if self.response is None else self.response.undo(means)
        if curved == ["log"] and self.bounds is None:
            outer = steps[[step.kind for step in steps].index("log") + 1 :]
            rate = 1 / float(np.prod([step.number for step in outer]))
            return self.record(
                location + np.log(noise.exponential_moment(np.atleast_1d(rate * scale))) / rate
            )
        return self._integrated_mean()

    def _integrated_mean(self) -> Floats:
        noise, location, scale = self.latent.noise, self.latent.location, self.latent.scale
        lower, upper = self.bounds or (-np.inf, np.inf)
        below, above = (lower - location) / scale, (upper - location) / scale
        total = np.zeros(len(location))
        # Each half of the line is taken on its own, since a density may have a corner at 0.
        for side, edge, tail in (-1, below, noise.log_cdf), (1, above, noise.log_sf):
            reach = _reach(noise, side)
            near, far = (np.clip(side * end, 0.0, reach) for end in (below, above)[::side])
            begin, end = np.arcsinh(np.arcsinh(near)), np.arcsinh(np.arcsinh(far))
            for node, weight in zip(*gauss_legendre(_NODES), strict=True):
                inner = begin + (end - begin) * node
                z = side * np.sinh(np.sinh(inner))
                mass = np.exp(noise.log_density(z)) * np.hypot(1.0, z) * np.cosh(inner) * (end - begin)
                last = np.where(mass > 0, mass * self.record(location + scale * z), 0.0)
                total += weight * last
            total[(far == reach) & (np.abs(last) > _UNSETTLED * np.abs(total))] = np.nan
            closed = np.isfinite(edge)
            total[closed] += (np.exp(tail(edge)) * self.record(location + scale * edge))[closed]
        return total


def _reach(noise: Noise, side: int) -> float:
    """Return how far to one side the density of any row is more than negligible."""
    distances = np.sinh(np.sinh(np.linspace(0.01, 5.2, 520)))
    alive = noise.widest().log_density(side * distances) > _DEEPEST_LOG_DENSITY
    return float(distances[min(int(alive.sum()), len(distances) - 1)])
