"""Intervals for a fit whose slant is weak or steep, where Wald's are far too narrow.

Near zero, the slant trades against the intercept and the scale along a curved ridge, which a profile follows.
When it is steep, the fit rests on the few rows at the sharp edge of the noise, about nobs / slant of them,
and even the likelihood ratio is too large. Referring it to chi-squared on three degrees of freedom, not one,
restores the coverage in simulation (benchmarks/interval_coverage.py).
"""

from __future__ import annotations

import math

from noisefit.design.blocks import Design
from noisefit.inference.profile import profile_intervals
from noisefit.inference.standard_errors import coef_errors
from noisefit.inference.tails import critical_value
from noisefit.noise.shape import Shape, Slant
from noisefit.numerics import Floats
from noisefit.solvers.solution import Solution

STRONG = 7.0  # standard errors from zero, on the asinh scale
EDGE_ROWS_PER_TERM = 8  # with fewer, the slant is steep
STEEP_FREEDOM = 3
CONFOUNDED = 0.5  # a correlation with the slant at which a coefficient shares its trouble
# At the limit every coefficient needs a profile of some hundred passes. Larger fits get them on request.
LIMIT_ROWS, LIMIT_TERMS = 5000, 6


def has_doubtful_slant(solution: Solution, nobs: int) -> bool:
    for slant, at in _slants(solution):
        alpha = solution.family.stated(slant.name)
        if math.isinf(alpha):
            return nobs <= LIMIT_ROWS
        error = math.sqrt(solution.covariance[at, at]) / slant.slope(alpha)
        # Heavy tails make the likelihood regular at zero slant, and then the error falls as the root of nobs.
        clear = abs(slant.coordinate(alpha)) > STRONG * error or error < min(0.05, 15 / math.sqrt(nobs))
        return not clear or _is_steep(solution, alpha, nobs)
    return False


def slant_intervals(design: Design, solution: Solution, level: float) -> dict[str, tuple[float, float]]:
    """The intervals that replace Wald's, by the name of the parameter."""
    from scipy.special import chdtri

    slant, at = _slants(solution)[0]
    alpha, width, covariance = solution.family.stated(slant.name), solution.rank, solution.covariance

    def affected(weights: Floats) -> bool:
        if weights[at] or (math.isinf(alpha) and width <= LIMIT_TERMS and weights[:width].any()):
            return True
        if design.layout.has_intercept:
            return bool(weights[0] or weights[width])
        own = weights[:width]
        shared = (own @ covariance[:width, at]) ** 2
        limit = CONFOUNDED**2 * covariance[at, at] * (own @ covariance[:width, :width] @ own)
        return bool(own.any()) and not shared < limit

    reach, widened = critical_value(level, math.inf), {}
    if steep := _is_steep(solution, alpha, design.tally.nobs):
        reach = math.sqrt(chdtri(STEEP_FREEDOM, 1 - level))
        terms = zip(
            solution.basis.keep,
            solution.location.coef.tolist(),
            (reach * coef_errors(solution)).tolist(),
            strict=True,
        )
        widened = {design.layout.names[k]: (coef - half, coef + half) for k, coef, half in terms if half > 0}
    every = zip(solution.parameters.by_name(), solution.parameters.weights(), strict=True)
    chosen = [name for name, weights in every if affected(weights)]
    many = design.tally.used > LIMIT_ROWS and not steep
    return widened | profile_intervals(design, solution, chosen, reach, steep or many, at if many else None)


def _is_steep(solution: Solution, alpha: float, nobs: int) -> bool:
    return nobs < EDGE_ROWS_PER_TERM * max(solution.rank, 1) * abs(alpha)


def _slants(solution: Solution) -> list[tuple[Shape, int]]:
    """Each with its place among the parameters."""
    shapes = enumerate(solution.parameters.shapes.kinds, solution.scale_part.stop)
    return [(shape, at) for at, shape in shapes if isinstance(shape, Slant)]
