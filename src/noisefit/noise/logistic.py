"""Logistic noise: a loss that is squared error near zero and absolute error far out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.noise.base import floats
from noisefit.noise.builtin import Symmetric
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.noise.formulas import Formulas
from noisefit.numerics import Floats


@dataclass(frozen=True)
class Logistic(Symmetric):
    """Logistic noise, or `noise="logistic"`, with the distribution function 1 / (1 + exp(-z)).

    Its tails are a little heavier than Gaussian ones, and `x'coef` is the mean and the median. It is for a
    continuous response: logistic regression of a yes or no is `noise="binomial"`.
    """

    label = "logistic"

    def formulas(self) -> Formulas:
        return Formulas(
            "exp(-z) / (1 + exp(-z))^2",
            "2 * log(cosh(z / 2))",
            "log(4)",
            "the log-cosh loss",
            "It passes smoothly from squared error near zero to absolute error far out, so the pull of a row "
            "is bounded.",
        )

    def log_density(self, z: Floats) -> Floats:
        distance = np.abs(floats(z))
        return floats(-distance - 2 * np.log1p(np.exp(-distance)))

    def log_cdf(self, z: Floats) -> Floats:
        return np.minimum(z, 0.0) - np.log1p(np.exp(-np.abs(z)))

    def quantile(self, p: Floats) -> Floats:
        p = floats(p)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(p / (1 - p))

    def exponential_moment(self, s: Floats) -> Floats:
        return np.where(np.abs(s) >= 1, np.inf, 1 / np.sinc(s))

    def fisher_information(self) -> float:
        return 1 / 3

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        value = self.log_density(z)
        return Derivatives(value, {Z: np.tanh(-0.5 * z)}, {(Z, Z): -2 * np.exp(value)})

    def tail_derivatives(self, z: Floats, side: int, free: Sequence[str] = ()) -> Derivatives:
        inward = z if side < 0 else -z
        falling = np.exp(-np.abs(z))
        value = np.minimum(inward, 0.0) - np.log1p(falling)
        other_tail = np.exp(value - inward)
        slope = other_tail if side < 0 else -other_tail
        return Derivatives(value, {Z: slope}, {(Z, Z): -falling / np.square(1 + falling)})
