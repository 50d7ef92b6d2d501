"""The loss that a noise implies, and a fit's log-likelihood taken apart. Nothing here needs the data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from noisefit.design.support import Support
from noisefit.inference.fitted import Fitted
from noisefit.model.family import Family, Predictors
from noisefit.model.location_scale import Additive
from noisefit.noise import Noise
from noisefit.noise.free_shapes import starting_shapes
from noisefit.numerics import Floats

_EXAMPLE_RESPONSES = {Support.BINARY: (0.0, 1.0), Support.COUNT: (0.0, 1.0, 5.0)}
_OTHER_RESPONSES = (0.5, 1.0, 3.0)
_EXAMPLE_SCALE = 0.5
_SAFE_SQUARES = (1e-300, 1e300)  # beyond these, a sum of squares loses digits or overflows


def has_density_at_zero(noise: Noise) -> bool:
    """Return whether the density at z = 0 is neither 0 nor infinite, so that the loss can be 0 there."""
    return bool(np.isfinite(noise.log_density(np.zeros(1))).all())


def constant(noise: Noise) -> float:
    """Return what is taken from -log(density) to make the loss 0 at z = 0, or 0 where nothing can."""
    return -float(noise.log_density(np.zeros(1))[0]) if has_density_at_zero(noise) else 0.0


def loss(noise: Noise, z: Floats) -> Floats:
    """Return the loss of each standardised residual."""
    with np.errstate(all="ignore"):
        return -noise.log_density(z) - constant(noise) + 0.0  # The sum turns -0 into 0.


class ExampleCosts(NamedTuple):
    """Minus the log-likelihood of a single row, for a few responses and along some means."""

    family: Family  # with example values for its free shapes
    scale: float
    means: Floats
    by_response: Mapping[float, Floats]


def example_costs(family: Family, locations: Floats, scale: float | None = None) -> ExampleCosts:
    """Return the costs of responses that are typical of the family's support."""
    family, scale = family.with_shape(starting_shapes(family)[0]), scale or _EXAMPLE_SCALE
    rows = family.distribution(Predictors(locations, scale))

    def cost(y: float) -> Floats:
        if family.support is Support.POSITIVE:  # The distribution is that of log(y).
            return math.log(y) - rows.log_prob(np.full(len(locations), math.log(y)))
        return -rows.log_prob(np.full(len(locations), y))

    responses = _EXAMPLE_RESPONSES.get(family.support, _OTHER_RESPONSES)
    return ExampleCosts(family, scale, family.link.inverse(locations), {y: cost(y) for y in responses})


class LikelihoodParts(NamedTuple):
    """Three sums over the rows, which add up to minus the log-likelihood."""

    losses: float
    scales: float
    constants: float


def parts(fitted: Fitted) -> LikelihoodParts | None:
    """Return the parts, where every row is an exact, independent draw of added noise at one scale."""
    solution, layout, nobs = fitted.solution, fitted.model.layout, fitted.tally.nobs
    family, scale = solution.family, solution.scale.constant
    if not isinstance(family, Additive) or not scale:
        return None
    if layout.weighted or layout.censored or solution.dependence is not None:
        return None
    scales, constants = nobs * math.log(scale), nobs * constant(family.noise)
    return LikelihoodParts(-solution.loglik - scales - constants, scales, constants)


class VarianceLine(NamedTuple):
    """At a known variance, -log L of Gaussian noise is `slope * RSS + offset`. `least` is its minimum."""

    variance: float
    slope: float
    offset: float
    least: float


def residual_squares(fitted: Fitted) -> float | None:
    """Return the residual sum of squares of a least-squares fit, unless a float cannot hold it."""
    sums = fitted.solution.root_sums_of_squares
    squares = sums.residual * sums.residual if sums else 0.0
    return squares if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] else None


def at_variance(fitted: Fitted, squares: float, scale: float, variance: float) -> VarianceLine:
    """Return the line at `variance`, given the least-squares fit's own residual `squares` and `scale`."""
    own_offset = -fitted.solution.loglik - squares / scale / scale / 2
    offset = own_offset + fitted.tally.nobs * (math.log(variance) / 2 - math.log(scale))
    return VarianceLine(variance, 0.5 / variance, offset, 0.5 * squares / variance + offset)
