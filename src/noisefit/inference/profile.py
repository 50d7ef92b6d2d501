"""Likelihood-ratio intervals: the values of a parameter at which the best fit is not significantly worse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.errors import FitError, NoisefitError, quoted, unknown
from noisefit.inference.standard_errors import standard_errors
from noisefit.inference.tails import critical_value
from noisefit.solvers.choose import starting_point
from noisefit.solvers.covariance.kinds import MODEL
from noisefit.solvers.newton.problem import LikelihoodProblem
from noisefit.solvers.newton.profile_curve import ProfileCurve
from noisefit.solvers.solution import Solution


def profile_interval(design: Design, solution: Solution, name: str, level: float) -> tuple[float, float]:
    """Return the interval of a term, of "scale", of "scale:" and a term, or of an estimated shape."""
    parameters = solution.parameters.by_name()
    if name not in parameters:
        raise NoisefitError(unknown("estimated parameter", name, parameters))
    if solution.passes_through_every_row:
        raise FitError("The fit passes through every row, so the likelihood has no profile.")
    root_drop = critical_value(level, math.inf)
    if solution.family.pinball is not None:
        return _pinball_interval(design, solution, name, root_drop)
    ends = profile_intervals(design, solution, [name], root_drop)[name]
    if np.isnan(ends).any():
        raise FitError(
            f"The likelihood has no regular maximum for some values of {quoted(name)} inside its interval. "
            "Use a lower level, or state the noise's shape parameters."
        )
    return ends


def profile_intervals(
    design: Design, solution: Solution, names: Sequence[str], root_drop: float
) -> dict[str, tuple[float, float]]:
    """Return for each parameter the values at which twice the fall is `root_drop` squared."""
    family, parameters = solution.stated_family, solution.parameters.by_name()
    problem = LikelihoodProblem.of(
        design, family, solution.basis, solution.scale.columns_basis, solution.location.unit
    )
    if design.layout.mean_scale:
        problem = replace(problem, likelihood=solution.likelihood)
    theta = solution.parameters.coordinates
    rows = solution.parameters.weights()[[parameters[name].place for name in names]]
    found = np.array([ProfileCurve(problem, theta, solution.loglik, row).interval(root_drop) for row in rows])
    intervals = {}
    for name, (lower, upper) in zip(names, found.tolist(), strict=True):
        ends = parameters[name].value(lower), parameters[name].value(upper)
        intervals[name] = ends[::-1] if ends[0] > ends[1] else ends
    return intervals


def _pinball_interval(design: Design, solution: Solution, name: str, root_drop: float) -> tuple[float, float]:
    """Return the interval of a likelihood with corners, from exact fits without the term."""
    from scipy.optimize import brentq

    from noisefit.solvers.quantile import fit_each

    if solution.family.target_quantile:
        root_drop *= _inflation(design, solution, name)
    layout, keep, nobs = design.layout, solution.basis.keep, design.tally.nobs
    parameter = solution.parameters.by_name()[name]
    if parameter.block is solution.scale:
        centre, step = float(solution.scale.coordinates[0]), 1 / math.sqrt(nobs)
        value: Callable[[float], float] = math.exp

        def fall(move: float) -> float:
            return nobs * (move + math.expm1(-move))
    else:
        column = layout.names.index(name)
        others = keep[keep != column]
        centre, value = float(solution.location.coef[keep == column][0]), float
        unit = solution.basis.unit[keep == column][0]
        step = float(
            np.linalg.norm(parameter.block.weights()[parameter.at])
            * unit
            * solution.location.unit
            / math.sqrt(nobs)
        )

        def fall(move: float) -> float:
            coef = np.eye(1, len(layout.names), column)[0] * (centre + move)

            def without(block: Block) -> Block:
                return replace(block, y=block.y - block.x.times(coef))

            held = design.mapped(without, layout).with_columns(others)
            return solution.loglik - fit_each(held, [solution.family], None, starting_point(held))[0].loglik

    def excess(steps: float) -> float:
        return math.sqrt(2 * max(fall(steps * step), 0.0)) - root_drop if steps else -root_drop

    ends = []
    for far in -2 * root_drop, 2 * root_drop:
        while excess(far) < 0:
            far *= 4
        ends.append(value(centre + step * brentq(excess, 0.0, far, xtol=1e-9 * abs(far))))
    return ends[0], ends[1]


def _inflation(design: Design, solution: Solution, name: str) -> float:
    """Return the root of the factor by which a working likelihood's ratios exceed chi-squared (Kent, 1982).

    It is the fit's standard error over the one that the curvature of the likelihood would give.
    """
    from noisefit.solvers.quantile import fit_quantile

    trusting = fit_quantile(design, solution.family, MODEL, starting_point(design))
    place = solution.parameters.by_name()[name].place
    own, nominal = (standard_errors(each)[place] for each in (solution, trusting))
    if not (own > 0 and nominal > 0):
        raise FitError(
            f"The standard error of {quoted(name)} is undefined, and the likelihood ratios of "
            f"{solution.family} noise cannot be calibrated without it. The fit's notes say why."
        )
    return float(own / nominal)
