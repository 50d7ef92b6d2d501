"""Likelihood-ratio intervals: the values of a parameter at which the best fit is not significantly worse."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design, Layout
from noisefit.errors import FitError, NoisefitError, quoted, unknown
from noisefit.inference.standard_errors import coef_errors, scale_error
from noisefit.inference.tails import critical_value
from noisefit.noise.shape import Shape
from noisefit.numerics import Floats
from noisefit.solvers import starting_point
from noisefit.solvers.covariance.kinds import MODEL
from noisefit.solvers.newton.problem import LikelihoodProblem
from noisefit.solvers.newton.profile_curve import ProfileCurve
from noisefit.solvers.solution import Solution


class _Parameter(NamedTuple):
    """The parameter is `value(weights @ theta)`."""

    weights: Floats
    value: Callable[[float], float]


def profile_interval(design: Design, solution: Solution, name: str, level: float) -> tuple[float, float]:
    """Of a term, "scale", "scale:" and a term of the scale formula, or an estimated shape parameter."""
    parameters = named_parameters(design.layout, solution)
    if name not in parameters:
        raise NoisefitError(unknown("estimated parameter", name, parameters))
    if solution.scale == 0:
        raise FitError("The fit passes through every row, so the likelihood has no profile.")
    root_drop = critical_value(level, math.inf)
    if solution.noise.pinball is not None:
        return _pinball_interval(design, solution, name, root_drop)
    ends = profile_intervals(design, solution, {name: parameters[name]}, root_drop)[name]
    if np.isnan(ends).any():
        raise FitError(
            f"The likelihood has no regular maximum for some values of {quoted(name)} inside its interval. "
            "Use a lower level, or state the noise's shape parameters."
        )
    return ends


def free_shapes(solution: Solution) -> list[Shape]:
    return [each for each in solution.noise.parameters if each.name in solution.free_shape]


def named_parameters(layout: Layout, solution: Solution) -> dict[str, _Parameter]:
    """A term keeps its name; a parameter of the noise that has the same one gets "noise:" in front."""
    identity, width = np.eye(solution.parameter_count), len(solution.location)
    shape_at = width + len(solution.log_scale)

    def terms(names: tuple[str, ...], basis: Basis, rows: Floats, spread: float) -> dict[str, _Parameter]:
        def linear(factor: float, shift: float) -> Callable[[float], float]:
            return lambda total: total * factor + shift

        shifts = basis.to_terms(np.zeros(len(rows)))
        columns = zip(basis.keep, basis.mix(rows), basis.unit, shifts, strict=True)
        return {names[at]: _Parameter(row, linear(unit * spread, shift)) for at, row, unit, shift in columns}

    def of_shape(shape: Shape) -> Callable[[float], float]:
        return lambda coordinate: shape.value(max(coordinate, shape.floor))

    others = {}
    if solution.scale_basis is not None:
        names = tuple(f"scale:{name}" for name in layout.scale_names or ())
        others = terms(names, solution.scale_basis, identity[width:shape_at], 1.0)
    elif shape_at > width:
        others["scale"] = _Parameter(identity[width], math.exp)
    for at, shape in enumerate(free_shapes(solution), shape_at):
        others[shape.name] = _Parameter(identity[at], of_shape(shape))
    own = terms(layout.names, solution.basis, identity[:width], solution.spread)
    return own | {f"noise:{name}" if name in own else name: each for name, each in others.items()}


def profile_intervals(
    design: Design,
    solution: Solution,
    parameters: dict[str, _Parameter],
    root_drop: float,
    rough: bool = False,
    along: int | None = None,
) -> dict[str, tuple[float, float]]:
    """With `along`, all follow from the profile of that one coordinate, which suits many rows."""
    noise = solution.stated_noise
    problem = LikelihoodProblem.of(design, noise, solution.basis, solution.scale_basis, solution.spread)
    theta = problem.likelihood.pack(solution.location, solution.log_scale, solution.noise)
    curve = partial(ProfileCurve, problem, theta, solution.loglik, rough=rough)
    rows = np.array([each.weights for each in parameters.values()])
    if along is None:
        found = np.array([curve(weights).interval(root_drop) for weights in rows])
    else:
        found = curve(np.eye(len(theta))[along]).envelope(rows, root_drop)
    intervals = {}
    for (name, each), (lower, upper) in zip(parameters.items(), found.tolist(), strict=True):
        ends = float(each.value(lower)), float(each.value(upper))
        intervals[name] = ends[::-1] if ends[0] > ends[1] else ends
    return intervals


def _pinball_interval(design: Design, solution: Solution, name: str, root_drop: float) -> tuple[float, float]:
    """The likelihood has corners, so each point of the profile is an exact fit without the term."""
    from scipy.optimize import brentq

    from noisefit.solvers.quantile import fit_each

    if solution.noise.working:
        root_drop *= _inflation(design, solution, name)
    layout, keep, nobs = design.layout, solution.basis.keep, design.tally.nobs
    parameter = named_parameters(layout, solution)[name]
    width = len(keep)
    if not parameter.weights[:width].any():
        centre, step = float(solution.log_scale[0]), 1 / math.sqrt(nobs)
        value: Callable[[float], float] = math.exp

        def fall(move: float) -> float:
            return nobs * (move + math.expm1(-move))
    else:
        column = layout.names.index(name)
        others = keep[keep != column]
        centre, value = float(solution.coef[keep == column][0]), float
        unit = solution.basis.unit[keep == column][0]
        step = float(np.linalg.norm(parameter.weights) * unit * solution.spread / math.sqrt(nobs))

        def fall(move: float) -> float:
            coef = np.eye(1, len(layout.names), column)[0] * (centre + move)

            def without(block: Block) -> Block:
                return replace(block, y=block.y - block.x.times(coef))

            held = design.mapped(without, layout).with_columns(others)
            return solution.loglik - fit_each(held, [solution.noise], None, starting_point(held))[0].loglik

    def excess(steps: float) -> float:
        return math.sqrt(2 * max(fall(steps * step), 0.0)) - root_drop if steps else -root_drop

    ends = []
    for far in -2 * root_drop, 2 * root_drop:
        while excess(far) < 0:
            far *= 4
        ends.append(value(centre + step * brentq(excess, 0.0, far, xtol=1e-9 * abs(far))))
    return ends[0], ends[1]


def _inflation(design: Design, solution: Solution, name: str) -> float:
    """The root of the factor by which a working likelihood's ratios exceed chi-squared (Kent, 1982).

    It is the fit's standard error over the one that the curvature of the likelihood would give.
    """
    from noisefit.solvers.quantile import fit_quantile

    trusting = fit_quantile(design, solution.noise, MODEL, starting_point(design))
    terms = [design.layout.names[at] for at in solution.basis.keep]
    own, nominal = (
        coef_errors(each)[terms.index(name)] if name in terms else scale_error(each) or math.nan
        for each in (solution, trusting)
    )
    if not (own > 0 and nominal > 0):
        raise FitError(
            f"The standard error of {quoted(name)} is undefined, and the likelihood ratios of "
            f"{solution.noise} noise cannot be calibrated without it. The fit's notes say why."
        )
    return float(own / nominal)
