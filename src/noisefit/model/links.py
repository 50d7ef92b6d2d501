"""Links: the scale on which the response's location is linear in the coefficients."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisefit.noise import Gaussian, Logistic
from noisefit.numerics import Floats


class Link(NamedTuple):
    name: str
    inverse: Callable[[Floats], Floats]  # from the location to the response's units
    slope: Callable[[Floats], Floats | float]  # the derivative of `inverse`
    multiplicative: bool = False  # the exponential of a coefficient is a ratio


def _unchanged(location: Floats) -> Floats:
    return location


def _one(location: Floats) -> float:
    return 1.0


IDENTITY = Link("identity", _unchanged, _one)
LOG = Link("log", np.exp, np.exp, multiplicative=True)
LOGIT = Link("logit", Logistic().cdf, Logistic().density, multiplicative=True)
PROBIT = Link("probit", Gaussian().cdf, Gaussian().density)
