"""The loss that a noise implies, and a fit's log-likelihood taken apart. Nothing here needs the data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisefit.inference.fitted import Fitted
from noisefit.noise import Noise
from noisefit.numerics import Floats


def constant(noise: Noise) -> float:
    """What is taken from -log(density) to make the loss 0 at z = 0; nothing, if the density is 0 there."""
    value = -float(noise.log_density(np.zeros(1))[0])
    return value if math.isfinite(value) else 0.0


def loss(noise: Noise, z: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return -noise.log_density(z) - constant(noise) + 0.0


class Parts(NamedTuple):
    """They add up to minus the log-likelihood."""

    losses: float
    scales: float
    constants: float


def parts(fitted: Fitted) -> Parts | None:
    """Where every row has a density, and the same scale."""
    solution, layout, nobs = fitted.solution, fitted.model.layout, fitted.tally.nobs
    if not solution.scale.constant or layout.weighted or layout.censored:
        return None
    scales, constants = nobs * math.log(solution.scale.constant), nobs * constant(solution.noise)
    return Parts(-solution.loglik - scales - constants, scales, constants)


class Line(NamedTuple):
    """At a known variance, -log L of Gaussian noise is `slope * RSS + offset`. `least` is its minimum."""

    variance: float
    slope: float
    offset: float
    least: float


def residual_squares(fitted: Fitted) -> float | None:
    """Of a least-squares fit, unless that is too large or too small for a float."""
    variation = fitted.solution.root_sums_of_squares
    squares = variation.residual * variation.residual if variation else 0.0
    return squares if 1e-300 < squares < 1e300 else None


def at_variance(fitted: Fitted, squares: float, scale: float, variance: float) -> Line:
    """From the least-squares fit's own residual `squares` and `scale`."""
    own_offset = -fitted.solution.loglik - squares / scale / scale / 2
    offset = own_offset + fitted.tally.nobs * (math.log(variance) / 2 - math.log(scale))
    return Line(variance, 0.5 / variance, offset, 0.5 * squares / variance + offset)
