"""Intervals for a fit whose slant is weak or steep, where Wald's are far too narrow."""

from __future__ import annotations

import numpy as np

from noisefit.design.blocks import Design
from noisefit.inference.tails import critical_value, critical_values
from noisefit.solvers.solution import Solution


def has_doubtful_slant(solution: Solution, nobs: int) -> bool:
    return solution.slant_profile is not None


def slant_intervals(design: Design, solution: Solution, level: float) -> dict[str, tuple[float, float]]:
    return intervals_along_slant(solution, level)


def intervals_along_slant(solution: Solution, level: float) -> dict[str, tuple[float, float]]:
    """Return the intervals that replace Wald's, by the name of the parameter. They need no data."""
    profile, intervals = solution.slant_profile, {}
    if profile is None:
        return {}
    if solution.steep_errors is not None:
        errors, df = solution.steep_errors
        lower, upper = solution.location.bounds(critical_values(level, df) * errors)
        ends = zip(lower.tolist(), upper.tolist(), strict=True)
        intervals = dict(zip(solution.location.names, ends, strict=True))
    parameters = solution.parameters
    named, coordinates = list(parameters.by_name().items()), parameters.coordinates
    moving = [named[place] for place in profile.places]
    estimates = parameters.weights()[profile.places] @ np.nan_to_num(coordinates, posinf=0.0, neginf=0.0)
    estimates[-1] = coordinates[profile.places[-1]]
    bounds = profile.bounds(critical_value(level, solution.df), estimates)
    for (name, parameter), low, high in zip(moving, *bounds, strict=True):
        first, second = sorted((parameter.value(low), parameter.value(high)))
        intervals[name] = first, second
    return intervals
