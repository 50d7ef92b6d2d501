"""Gaussian noise: squared error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.noise.base import floats
from noisefit.noise.builtin import Symmetric
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.noise.formulas import Formulas
from noisefit.numerics import Floats
from noisefit.numerics.special import LOG_ROOT_TWO_PI


@dataclass(frozen=True)
class Gaussian(Symmetric):
    """Standard normal noise, or `noise="gaussian"`.

    Its fit is least squares. `x'coef` is the mean, and the scale is the standard deviation.
    """

    label = "gaussian"

    @property
    def quadratic(self) -> bool:
        return True

    def formulas(self) -> Formulas:
        return Formulas(
            "exp(-z^2 / 2) / sqrt(2 * pi)",
            "z^2 / 2",
            "log(2 * pi) / 2",
            "squared error",
            "The fit estimates the mean. A row pulls on it in proportion to its residual, so one wild row "
            "can move it any distance.",
        )

    def log_density(self, z: Floats) -> Floats:
        return -0.5 * np.square(z) - LOG_ROOT_TWO_PI

    def cdf(self, z: Floats) -> Floats:
        from scipy.special import ndtr

        return floats(ndtr(z))

    def log_cdf(self, z: Floats) -> Floats:
        from scipy.special import log_ndtr

        return floats(log_ndtr(z))

    def quantile(self, p: Floats) -> Floats:
        from scipy.special import ndtri

        return floats(ndtri(p))

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return rng.standard_normal(size)

    def partial_mean(self, z: Floats) -> Floats:
        return -np.expm1(-0.5 * np.square(z)) * math.exp(-LOG_ROOT_TWO_PI)

    def exponential_moment(self, s: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(0.5 * np.square(s))

    def fisher_information(self) -> float:
        return 1.0

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        return Derivatives(self.log_density(z), {Z: -z}, {(Z, Z): np.full(z.shape, -1.0)})

    def tail_derivatives(self, z: Floats, side: int, free: Sequence[str] = ()) -> Derivatives:
        from scipy.special import erfcx

        # A ratio of density and tail would lose all its digits far out, where a large slant goes.
        outward = side * z
        scaled = erfcx(outward / math.sqrt(2))
        hazard = math.sqrt(2 / math.pi) / scaled
        value = np.log(scaled / 2) - outward * outward / 2
        inside = np.flatnonzero(outward < -3)  # where those two terms cancel
        value[inside] = self.log_sf(outward[inside])
        bend = np.clip(hazard * (outward - hazard), -1.0, 0.0)
        bend[outward > 1e4] = -1.0
        return Derivatives(value, {Z: -side * hazard}, {(Z, Z): bend})
