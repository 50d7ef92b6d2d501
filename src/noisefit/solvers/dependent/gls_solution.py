"""From the maxima of generalised least squares to a `Solution`, and to its profile intervals by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from noisefit.design.blocks import Block, Design
from noisefit.errors import NoisefitError, unknown
from noisefit.model.dependence import Dependence
from noisefit.model.families import GAUSSIAN
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import with_corner
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import sandwich
from noisefit.solvers.covariance.scores import Scores
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Maximum
from noisefit.solvers.dependent.gls_profile import coefficient_interval, parameter_interval
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Adjusted, Solution


@dataclass(frozen=True, slots=True)
class ScaledResiduals:
    """The response that a Gram matrix holds: what some working coefficients leave, in a unit near sigma."""

    location: Floats
    unit: float

    @classmethod
    def of_least_squares(cls, design: Design, start: LeastSquares) -> ScaledResiduals:
        """Return those of least squares. A known scale is their unit."""
        unit = design.layout.known_scale or start.variation.residual / math.sqrt(design.tally.nobs)
        return cls(start.location, unit)

    def __call__(self, block: Block) -> Floats:
        residuals = block.x.times(-self.location)
        residuals += block.y
        residuals /= self.unit
        return residuals


def solution_of(
    design: Design,
    start: LeastSquares,
    unit: float,
    estimate: Maximum,
    plain: Maximum,
    dependence: Dependence,
    at_boundary: tuple[str, ...] = (),
    notes: tuple[str, ...] = (),
) -> Solution:
    """Return the fit from maxima for the least-squares residuals over `unit`. Weights join log|V| here."""
    nobs, known = design.tally.nobs, design.layout.known_scale
    shift = unit * estimate.coef
    coef = start.coef + start.basis.mix(shift) * start.basis.unit
    log_sigma_variance = [float(np.square(estimate.errors()[1]).sum()) / 4] if known is None else []
    scale = ConstantScale(unit * estimate.sigma) if known is None else KnownScale(known)
    return Solution(
        family=GAUSSIAN,
        location=Coefficients(design.layout.names, start.basis, start.location + shift, coef, unit),
        scale=scale,
        adjusted=Adjusted(GAUSSIAN, scale),
        covariance=np.asarray(with_corner(estimate.covariance, log_sigma_variance)),
        loglik=plain.loglik + start.log_weights / 2 - nobs * math.log(unit),
        df=float(nobs - len(coef)) if known is None else math.inf,
        at_boundary=at_boundary,
        notes=notes,
        dependence=dependence,
    )


def with_sandwich(
    solution: Solution,
    design: Design,
    inverse: Floats,
    residuals: Callable[[Block], Floats],
    covariance: Covariance,
) -> Solution:
    """Return the fit with robust errors for its coefficients. `inverse` is (X' V^-1 X)^-1.

    A row's score is its columns in `design`, times its weight and its value of `residuals`.
    """
    unit, rank = solution.location.unit, solution.rank

    def scores(block: Block) -> Scores:
        return [(block.x, block.times_weights(residuals(block) / unit))]

    robust = sandwich(design, inverse, scores, covariance, rank)
    matrix = solution.covariance.copy()
    matrix[:rank, :rank] = robust.matrix
    return replace(
        solution,
        covariance=matrix,
        df=robust.df if covariance.clusters else solution.df,
        notes=(*solution.notes, *robust.unidentified.notes),
        unidentified_directions=robust.unidentified.directions,
        hac_lags=robust.lags,
    )


class Estimand(NamedTuple):
    """A parameter of a dependence, as a function of theta and of sigma in the response's units."""

    value: Callable[[Floats, float], float]
    limits: tuple[float, float] = (-math.inf, math.inf)


def deviance_rise(level: float) -> float:
    """Return by how much the deviance exceeds its least at the ends of an interval of this level."""
    return float(chdtri(1, 1 - level))


def named_interval(
    problem: GeneralisedLeastSquares,
    plain: Maximum,
    residuals: ScaledResiduals,
    solution: Solution,
    estimands: Mapping[str, Estimand],
    name: str,
    rise: float,
) -> tuple[float, float]:
    """Return the profile interval of a term, of "scale" or of one of `estimands`."""
    own, unit = solution.parameters.by_name(), residuals.unit
    if name not in own and name not in estimands:
        raise NoisefitError(unknown("estimated parameter", name, [*own, *estimands]))
    if name in own and own[name].block is solution.location:
        weights = solution.location.weights()[own[name].at]
        ends = weights @ residuals.location + unit * np.array(
            coefficient_interval(problem, plain, weights, rise)
        )
        lower, upper = (own[name].value(end / solution.location.unit) for end in ends)
        return lower, upper
    value, limits = Estimand(lambda _, sigma: sigma, (0.0, math.inf)) if name in own else estimands[name]
    return parameter_interval(problem, plain, lambda theta, sigma: value(theta, sigma * unit), rise, limits)
