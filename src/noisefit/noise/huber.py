"""Huber's noise: Gaussian within k scales, exponential beyond."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.noise.base import floats
from noisefit.noise.builtin import Symmetric
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.noise.formulas import Formulas
from noisefit.noise.gaussian import Gaussian
from noisefit.noise.shape import PositiveShape
from noisefit.numerics import Floats
from noisefit.numerics.special import LOG_ROOT_TWO_PI

ROOT_TWO_PI = math.exp(LOG_ROOT_TWO_PI)


@dataclass(frozen=True)
class Huber(Symmetric):
    """Huber's noise, or `noise="huber"`: Gaussian in the middle, with exponential tails.

    No row pulls on the fit harder than one that lies `k` scales away. `x'coef` is the mean and the median.

    Args:
        k: Where the tails begin, in scales. It is above 0, and is never estimated.
    """

    k: float = 1.345

    label = "huber"
    parameters = (PositiveShape("k", ()),)

    @property
    def _tail_area(self) -> float:
        return math.exp(-self.k * self.k / 2) / self.k

    @property
    def _area(self) -> float:
        return ROOT_TWO_PI * math.erf(self.k / math.sqrt(2)) + 2 * self._tail_area

    @property
    def _surplus(self) -> float:
        """How much more area a tail has than the Gaussian one that it replaces."""
        return self._tail_area - ROOT_TWO_PI * math.erfc(self.k / math.sqrt(2)) / 2

    def formulas(self) -> Formulas:
        area = "sqrt(2 * pi) * erf(k / sqrt(2)) + 2 * exp(-k^2 / 2) / k"
        return Formulas(
            f"exp(-z^2 / 2 + max(abs(z) - k, 0)^2 / 2) / ({area})",
            "z^2 / 2 if abs(z) <= k else k * (abs(z) - k / 2)",
            f"log({area})",
            "Huber's loss",
            "It is squared error within k scales of the fit and absolute error beyond, so no row pulls "
            "harder than one at k.",
        )

    def log_density(self, z: Floats) -> Floats:
        core = np.clip(floats(z), -self.k, self.k)
        return core * (core / 2 - z) - math.log(self._area)

    def log_cdf(self, z: Floats) -> Floats:
        left = -np.abs(floats(z))
        with np.errstate(divide="ignore"):
            core = np.log((self._surplus + ROOT_TWO_PI * Gaussian().cdf(left)) / self._area)
        tail = np.where(left < -self.k, self.log_density(left) - math.log(self.k), core)
        return np.where(z == left, tail, np.log1p(-np.exp(tail)))

    def quantile(self, p: Floats) -> Floats:
        p = floats(p)
        area = np.minimum(p, 1 - p) * self._area
        with np.errstate(divide="ignore", invalid="ignore"):
            tail = np.log(area * self.k) / self.k - self.k / 2
        core = Gaussian().quantile((area - self._surplus) / ROOT_TWO_PI)
        return np.copysign(np.where(area < self._tail_area, tail, core), p - 0.5)

    def partial_mean(self, z: Floats) -> Floats:
        k = self.k
        core = -np.expm1(-np.minimum(np.square(z), k * k) / 2)
        beyond = np.clip(k * (np.abs(z) - k), 0.0, 1e3)  # exp(-1e3) is 0, and inf * 0 is not
        tail = -(k + 1 / k) * np.expm1(-beyond) - beyond / k * np.exp(-beyond)
        return floats(core + self._tail_area * tail) / self._area

    def exponential_moment(self, s: Floats) -> Floats:
        k, normal, s = self.k, Gaussian(), floats(s)
        with np.errstate(all="ignore"):
            core = ROOT_TWO_PI * normal.exponential_moment(s) * (normal.cdf(k - s) - normal.cdf(-k - s))
            tails = np.exp(k * (s - k / 2)) / (k - s) + np.exp(-k * (s + k / 2)) / (k + s)
            return np.where(np.abs(s) >= k, np.inf, (core + tails) / self._area)

    def fisher_information(self) -> float:
        return 1 - 2 * self._tail_area / self._area

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        core = np.clip(z, -self.k, self.k)
        return Derivatives(self.log_density(z), {Z: -core}, {(Z, Z): -floats(core == z)})
