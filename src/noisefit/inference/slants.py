"""Intervals for a fit whose slant is weak or steep, where Wald's are far too narrow."""

from __future__ import annotations

import numpy as np

from noisefit.inference.tails import critical_value, critical_values
from noisefit.solvers.solution import Solution

# The edge of a steep noise is drawn in toward the rows, which biases the intercept. Stretching its critical
# value as from one degree of freedom of chi-squared to three restores the coverage in simulation.
_STEEP_STRETCH = 1.43


def intervals_along_slant(solution: Solution, level: float) -> dict[str, tuple[float, float]]:
    """Return the intervals that replace Wald's, by the name of the parameter. They need no data."""
    profile, parameters, intervals = solution.slant_profile, solution.parameters, {}
    if profile is None:
        return {}
    if profile.coef_errors is not None and profile.coef_df is not None:
        lower, upper = solution.location.bounds(critical_values(level, profile.coef_df) * profile.coef_errors)
        ends = zip(lower.tolist(), upper.tolist(), strict=True)
        intervals = dict(zip(solution.location.names, ends, strict=True))
    coordinates, slant_at = parameters.coordinates, profile.places[-1]
    estimates = parameters.weights()[profile.places] @ np.where(np.isinf(coordinates), 0.0, coordinates)
    estimates[-1] = coordinates[slant_at]
    root = critical_value(level, solution.df)
    bounds = np.array(profile.bounds(root, estimates))
    if profile.steep:
        located = profile.places < solution.rank
        bounds[:, located] = np.array(profile.bounds(_STEEP_STRETCH * root, estimates))[:, located]
    named = list(parameters.by_name().items())
    for place, (low, high) in zip(profile.places.tolist(), bounds.T.tolist(), strict=True):
        name, parameter = named[place]
        first, second = sorted((parameter.value(low), parameter.value(high)))
        intervals[name] = first, second
    return intervals
