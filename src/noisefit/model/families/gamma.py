"""A positive response whose standard deviation is in proportion to its mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.design.support import Support
from noisefit.model.family import LOCATION, LOG_SCALE, ContinuousFamily, Predictors
from noisefit.noise import Formulas, Noise
from noisefit.noise.derivatives import STEP, Derivatives, differences, tail_from_density
from noisefit.noise.log_gamma import LogGamma
from noisefit.numerics import Floats
from noisefit.numerics.special import LOG_ROOT_TWO_PI, stirling_remainder


@dataclass(frozen=True)
class Gamma(ContinuousFamily):
    """The scale is the coefficient of variation, 1 / sqrt(k) for the gamma shape k."""

    label = "gamma"
    support = Support.POSITIVE
    meaning = "the log of the mean"

    def formulas(self) -> Formulas:
        return Formulas(
            "(k * y / mu)^k * exp(-k * y / mu) / (y * Gamma(k))",
            "k * (y / mu - log(y / mu))",
            "log(y * Gamma(k)) - k * log(k)",
            "the gamma loss",
            "A row pulls on the fit by its relative error, (y - mu) / mu, so a miss of ten per cent counts "
            "alike at any size.",
            "k = 1 / s^2 is the gamma shape, and s the coefficient of variation.",
        )

    def noise_at(self, scale: Floats | float) -> Noise:
        return LogGamma(scale)

    def location_information(self, predictors: Predictors) -> Floats:
        return np.ones(1)

    def derivatives(self, y: Floats, predictors: Predictors, free: Sequence[str] = ()) -> Derivatives:
        scale, log_ratio = predictors.scale, y - predictors.location
        shape = scale**-2.0
        remainder, slope, bend = stirling_remainder(shape)
        excess = np.expm1(log_ratio)
        misfit, by_location = (excess - log_ratio) * shape, excess * (1 / scale)
        return Derivatives(
            (-LOG_ROOT_TWO_PI - remainder - np.log(scale)) - misfit,
            {LOCATION: by_location, LOG_SCALE: 2 * misfit + (2 * slope - 1)},
            {
                (LOCATION, LOCATION): -1 - excess,
                (LOCATION, LOG_SCALE): -2 * by_location,
                (LOG_SCALE, LOG_SCALE): -4 * (misfit + bend),
            },
        )

    def tail_derivatives(
        self, y: Floats, predictors: Predictors, side: int, free: Sequence[str] = ()
    ) -> Derivatives:
        def moved(moves: Mapping[str, int]) -> Floats:
            scale = predictors.scale * np.exp(STEP * moves.get(LOG_SCALE, 0))
            rows = self.distribution(predictors._replace(scale=scale))
            return rows.log_sf(y) if side > 0 else rows.log_cdf(y)

        # The incomplete gamma function has no closed derivative by its shape.
        by_scale = differences(moved, {LOG_SCALE: STEP})
        density = self.derivatives(y, predictors)
        density = density._replace(value=density.value + np.log(predictors.scale))
        return tail_from_density(density, by_scale, side, LOCATION)
