"""Counts that vary more than Poisson ones. Formulas are in a = 1 / theta, which is 0 for Poisson counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.model.distribution import CountDistribution
from noisefit.model.families.poisson import Poisson, PoissonCounts
from noisefit.model.family import LOCATION, Predictors
from noisefit.noise import Formulas
from noisefit.noise.derivatives import Derivatives
from noisefit.noise.shape import InverseDispersion
from noisefit.numerics import Floats
from noisefit.numerics.special import damped_log, damped_log_slopes, log_factorial, log_rising_product


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The variance is mean + mean^2 / theta. Left out, `theta` is estimated."""

    theta: float | None = None

    label = "negative_binomial"
    parameters = (InverseDispersion("theta", (2.0,)),)

    def formulas(self) -> Formulas:
        if self.theta == math.inf:
            return super().formulas()
        ways = "Gamma(y + theta) / (Gamma(theta) * Gamma(y + 1))"
        return Formulas(
            f"{ways} * (theta / (theta + mu))^theta * (mu / (theta + mu))^y",
            "(y + theta) * log(1 + mu / theta) - y * log(mu / theta)",
            f"-log({ways})",
            "the negative binomial loss",
            "A row pulls by its count less its mean, over 1 + mu / theta, so large counts have less say "
            "than under the Poisson loss. As theta grows it becomes that loss.",
        )

    def distribution(self, predictors: Predictors) -> CountDistribution:
        theta = self.stated("theta")
        return (
            super().distribution(predictors)
            if theta == math.inf
            else Overdispersed(predictors.location, theta)
        )

    def derivatives(self, y: Floats, predictors: Predictors, free: Sequence[str] = ()) -> Derivatives:
        a, mean = 1 / self.stated("theta"), np.exp(predictors.location)
        damping, grown, damped = 1 / (1 + a * mean), 1 + a * y, damped_log(a, mean)
        bounded, residual, product = mean * damping, (y - mean) * damping, log_rising_product(a, y)
        value = product[0] + y * predictors.location - grown * damped - log_factorial(y)
        first, second = {LOCATION: residual}, {(LOCATION, LOCATION): -grown * bounded * damping}
        if free:
            slope, bend = damped_log_slopes(a, mean, damped, bounded)
            pace = 1 + a  # the derivative of a by theta's coordinate
            first["theta"] = pace * (product[1] - y * bounded - slope)
            second[LOCATION, "theta"] = -pace * residual * bounded
            second["theta", "theta"] = pace**2 * (product[2] + y * bounded * bounded - bend) + first["theta"]
        return Derivatives(value, first, second)


@dataclass(frozen=True)
class Overdispersed(PoissonCounts):
    theta: float

    def log_prob(self, y: Floats) -> Floats:
        return NegativeBinomial(self.theta).derivatives(y, Predictors(self.location)).value

    def tail(self, whole: Floats, side: int) -> Floats:
        from scipy.special import betainc

        mean = self.mean()
        if side > 0:
            return np.asarray(betainc(whole + 1, self.theta, mean / (self.theta + mean)))
        return np.asarray(betainc(self.theta, whole + 1, self.theta / (self.theta + mean)))

    def variance(self) -> Floats:
        return self.mean() * (1 + self.mean() / self.theta)

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.poisson(rng.gamma(self.theta, self.mean() / self.theta)).astype(float)
