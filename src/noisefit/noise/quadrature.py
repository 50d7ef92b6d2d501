"""Integrals of a density known only by its logarithm, accurate far into both tails."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from noisefit.numerics import Floats

# Panel edges in log|z|, from 1e-17 to 1e150: narrow near |z| = 1, wide where a density is a plain power.
EDGES = 2 * np.sinh(np.arange(-3.68, 5.85, 0.08))
NEGLIGIBLE = 36.0  # a fall in logarithm that float64 cannot see in a sum
NODES = 16
CHUNK = 4096


@cache
def gauss_legendre(count: int) -> tuple[Floats, Floats]:
    """Return the nodes and weights on the unit interval."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def log_sum(terms: Floats) -> Floats:
    """Return log(sum(exp(terms))) along the last axis."""
    top = np.nan_to_num(terms.max(axis=-1), neginf=0.0)
    with np.errstate(divide="ignore"):
        total: Floats = top + np.log(np.exp(terms - top[..., None]).sum(axis=-1))
    return total


class HalfLine:
    """Logarithms of integrals of |z|**power * density on the side of zero that has `sign`."""

    def __init__(self, log_density: Callable[[Floats], Floats], sign: int, power: int = 0) -> None:
        self._log_density, self._sign, self._power = log_density, sign, power
        panels = self._between(EDGES[:-1], EDGES[1:])
        self._inner = np.concatenate([[-np.inf], np.logaddexp.accumulate(panels)])
        self._outer = np.concatenate([np.logaddexp.accumulate(panels[::-1])[::-1], [-np.inf]])
        last = panels[np.isfinite(panels)][-1:]
        converges = np.all(last < self._inner[-1] - NEGLIGIBLE / 2)
        self.total = float(self._inner[-1]) if converges else np.inf

    def inner(self, distance: Floats) -> Floats:
        """Return the log of the integral from zero out to `distance`."""
        position, panel = self._locate(distance)
        partial = np.logaddexp(self._inner[panel], self._between(EDGES[panel], position))
        return np.where(np.isinf(distance), self.total, partial)

    def outer(self, distance: Floats) -> Floats:
        """Return the log of the integral from `distance` out to infinity."""
        position, panel = self._locate(distance)
        rest: Floats = np.logaddexp(self._outer[panel + 1], self._between(position, EDGES[panel + 1]))
        return rest

    def nodes(self) -> tuple[Floats, Floats]:
        """Return the values of z with mass, outward, and the logarithms of their masses."""
        nodes, weights = gauss_legendre(NODES)
        widths = np.diff(EDGES)[:, None]
        positions = EDGES[:-1, None] + widths * nodes
        masses = self._integrand(positions) + np.log(widths * weights)
        kept = np.isfinite(masses)
        return self._sign * np.exp(positions[kept]), masses[kept]

    @staticmethod
    def _locate(distance: Floats) -> tuple[Floats, np.ndarray]:
        with np.errstate(divide="ignore"):
            position = np.clip(np.log(distance), EDGES[0], EDGES[-1])
        return position, np.searchsorted(EDGES[1:-1], position)

    def _integrand(self, position: Floats) -> Floats:
        with np.errstate(all="ignore"):
            density = np.reshape(self._log_density(self._sign * np.exp(position.ravel())), position.shape)
        # A formula that overflows, far out, stands for no mass.
        return np.where(density < np.inf, density + (1 + self._power) * position, -np.inf)

    def _between(self, lower: Floats, upper: Floats) -> Floats:
        if len(lower) > CHUNK:
            cuts = range(0, len(lower), CHUNK)
            return np.concatenate([self._between(lower[i : i + CHUNK], upper[i : i + CHUNK]) for i in cuts])
        nodes, weights = gauss_legendre(NODES)
        with np.errstate(all="ignore"):
            # Across a steep panel, spend the nodes on the end that holds the mass.
            rise = np.nan_to_num(self._integrand(upper) - self._integrand(lower), posinf=0.0, neginf=0.0)
            width = (upper - lower) * np.minimum(1.0, NEGLIGIBLE / np.abs(rise))
            start = np.where(rise > 0, upper - width, lower)
            terms = self._integrand(start[:, None] + width[:, None] * nodes) + np.log(weights)
            integral: Floats = log_sum(terms) + np.log(width)
        return integral
