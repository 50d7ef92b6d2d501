"""Counts whose variance equals their mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.design.support import Support
from noisefit.model.distribution import CountDistribution
from noisefit.model.family import LOCATION, CountFamily, Predictors
from noisefit.noise import Formulas
from noisefit.noise.derivatives import Derivatives
from noisefit.numerics import Floats
from noisefit.numerics.special import log_factorial


@dataclass(frozen=True)
class Poisson(CountFamily):
    """The number of independent events in a fixed exposure."""

    label = "poisson"
    support = Support.COUNT
    meaning = "the log of the mean"
    ratio = "rate ratio"

    def formulas(self) -> Formulas:
        return Formulas(
            "mu^y * exp(-mu) / Gamma(y + 1)",
            "mu - y * log(mu)",
            "log(Gamma(y + 1))",
            "the Poisson loss",
            "A row pulls on the fit by its count less its mean, so with an intercept the fitted counts add "
            "up to the observed ones.",
        )

    def distribution(self, predictors: Predictors) -> CountDistribution:
        return PoissonCounts(predictors.location)

    def derivatives(self, y: Floats, predictors: Predictors, free: Sequence[str] = ()) -> Derivatives:
        minus_mean = -np.exp(predictors.location)
        value = y * predictors.location + minus_mean - log_factorial(y)
        return Derivatives(value, {LOCATION: y + minus_mean}, {(LOCATION, LOCATION): minus_mean})

    def empirical_location(self, y: Floats, trials: Floats | None) -> Floats:
        return np.log(y + 0.5)


@dataclass(frozen=True)
class PoissonCounts(CountDistribution):
    location: Floats

    def log_prob(self, y: Floats) -> Floats:
        return Poisson().derivatives(y, Predictors(self.location)).value

    def tail(self, whole: Floats, side: int) -> Floats:
        from scipy.special import pdtr, pdtrc

        return np.asarray((pdtrc if side > 0 else pdtr)(whole, self.mean()))

    def mean(self) -> Floats:
        return np.exp(self.location)

    def variance(self) -> Floats:
        return self.mean()

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.mean()).astype(float)
