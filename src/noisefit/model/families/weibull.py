"""A positive response whose log has the distribution of smallest extremes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.model.location_scale import LogLocationScale
from noisefit.noise import Formulas
from noisefit.noise.builtin import BuiltIn
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.numerics import Floats

_FAR_LEFT = -40.0  # below this z, the distribution function is exp(z) to the last bit


@dataclass(frozen=True)
class SmallestExtreme(BuiltIn):
    """The log of a standard exponential variable."""

    label = "smallest_extreme"

    def formulas(self) -> Formulas:
        return Formulas(
            "exp(z - exp(z))",
            "exp(z) - z - 1",
            "1",
            "a linear-exponential loss",
            "A value far below the location costs in proportion to its distance on the log scale, and one "
            "far above it exponentially more.",
        )

    def log_density(self, z: Floats) -> Floats:
        return z - np.exp(z)

    def log_sf(self, z: Floats) -> Floats:
        return -np.exp(z)

    def log_cdf(self, z: Floats) -> Floats:
        return np.where(z < _FAR_LEFT, z, np.log(-np.expm1(-np.exp(np.maximum(z, _FAR_LEFT)))))

    def quantile(self, p: Floats) -> Floats:
        return np.log(-np.log1p(-p))

    def mean(self) -> float:
        return -np.euler_gamma

    def exponential_moment(self, s: Floats) -> Floats:
        from scipy.special import gamma

        return np.where(s > -1, gamma(1 + s), np.inf)

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        hazard = np.exp(z)
        return Derivatives(z - hazard, {Z: 1 - hazard}, {(Z, Z): -hazard})

    def tail_derivatives(self, z: Floats, side: int, free: Sequence[str] = ()) -> Derivatives:
        if side < 0:
            return super().tail_derivatives(np.minimum(z, -_FAR_LEFT), side, free)
        value = -np.exp(z)
        return Derivatives(value, {Z: value}, {(Z, Z): value})


@dataclass(frozen=True)
class Weibull(LogLocationScale):
    """The Weibull shape is 1 / scale, so the hazard rises with time where the scale is below 1."""

    label = "weibull"
    noise = SmallestExtreme()
