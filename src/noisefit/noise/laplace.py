"""Laplace and asymmetric Laplace noise: absolute error and the pinball loss."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from noisefit.noise.base import floats
from noisefit.noise.builtin import BuiltIn
from noisefit.noise.formulas import Formulas
from noisefit.noise.shape import Probability
from noisefit.numerics import Floats


class TwoExponentials(BuiltIn):
    """A density that falls exponentially on each side of zero."""

    weight_power = 1.0

    @property
    @abstractmethod
    def rates(self) -> tuple[float, float]:
        """How fast the log density falls to the left and to the right."""

    @property
    def pinball(self) -> float:
        left, right = self.rates
        return right / (left + right)

    def log_density(self, z: Floats) -> Floats:
        left, right = self.rates
        z = floats(z)
        return math.log(left * right / (left + right)) + np.minimum(left * z, -right * z)

    def log_cdf(self, z: Floats) -> Floats:
        return _log_cdf(floats(z), *self.rates)

    def log_sf(self, z: Floats) -> Floats:
        return _log_cdf(-floats(z), *self.rates[::-1])

    def quantile(self, p: Floats) -> Floats:
        left, right = self.rates
        p, tau = floats(p), self.pinball
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(p < tau, np.log(p / tau) / left, np.log((1 - tau) / (1 - p)) / right)

    def mean(self) -> float:
        left, right = self.rates
        return 1 / right - 1 / left

    def is_centred(self) -> bool:
        return self.mean() == 0

    def exponential_moment(self, s: Floats) -> Floats:
        left, right = self.rates
        s = floats(s)
        with np.errstate(divide="ignore"):
            return left * right / np.maximum((left + s) * (right - s), 0.0)


def _log_cdf(z: Floats, left: float, right: float) -> Floats:
    below = math.log(right / (left + right)) + left * z
    return np.where(z < 0, below, np.log1p(-left / (left + right) * np.exp(-right * np.abs(z))))


@dataclass(frozen=True)
class Laplace(TwoExponentials):
    """Laplace noise, or `noise="laplace"`, with the density exp(-|z|) / 2.

    Its fit minimises absolute error exactly. `x'coef` is the median, and the scale the mean absolute error.
    """

    label = "laplace"

    @property
    def rates(self) -> tuple[float, float]:
        return 1.0, 1.0

    def formulas(self) -> Formulas:
        return Formulas(
            "exp(-abs(z)) / 2",
            "abs(z)",
            "log(2)",
            "absolute error",
            "The fit estimates the median. Every row pulls on it equally hard, however large its residual.",
        )


@dataclass(frozen=True)
class Quantile(TwoExponentials):
    """Quantile regression, or `noise="quantile(0.9)"`: the density tau (1 - tau) exp(-pinball loss).

    `x'coef` estimates the quantile `tau` of the response, whatever the true noise.

    Args:
        tau: The share of responses below the fit, between 0 and 1.
    """

    tau: float

    label = "quantile"
    parameters = (Probability("tau", ()),)
    working = True

    @property
    def rates(self) -> tuple[float, float]:
        return 1 - self.tau, self.tau

    @property
    def pinball(self) -> float:
        return self.tau

    def formulas(self) -> Formulas:
        return Formulas(
            "tau * (1 - tau) * exp(-max(tau * z, (tau - 1) * z))",
            "max(tau * z, (tau - 1) * z)",
            "-log(tau * (1 - tau))",
            "the pinball loss",
            "Rows above the fit pull with force tau and rows below with 1 - tau, so it settles where a "
            "share tau of them lie below. That holds whatever the true noise: this density is only a means "
            "to the quantile.",
        )
