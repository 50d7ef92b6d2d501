"""Profile intervals of generalised least squares, from the plain likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import brentq

from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Maximum, Whitened
from noisefit.solvers.dependent.gls_search import NoMaximumError, Quadratic, differences, minimise

_DOUBLINGS = 30  # of the distance from the estimate, after which an interval counts as unbounded
_TOLERANCE = 1e-7  # of a bound, in standard errors
_STIFFNESS = 100.0  # of the penalty that holds a parameter, as a multiple of the likelihood's curvature
_FUNCTION_STEP = 1e-5
_OTHER_START = 0.7  # its distance from the estimate, in each parameter
_SAME_RISE = 1e-3
_PROBE = 0.1  # a change of theta that shows the size of a parameter which is at its boundary


def coefficient_interval(
    problem: GeneralisedLeastSquares, best: Maximum, contrast: Floats, rise: float
) -> tuple[float, float]:
    """Return the values of `contrast @ coef` at which the deviance is `rise` above that of `best`."""
    free, along = null_space(contrast[None]), contrast / (contrast @ contrast)
    estimate, error = float(contrast @ best.coef), math.sqrt(contrast @ best.covariance @ contrast)

    def held_at(target: float, start: Floats) -> tuple[float, float, Floats]:
        columns = np.zeros((len(contrast) + 1, len(contrast)))
        columns[:-1, :-1], columns[:-1, -1], columns[-1, -1] = free, -target * along, 1.0

        def reduced(grams: Floats | None) -> Floats | None:
            return None if grams is None else columns.T @ grams @ columns

        def whiten(theta: Floats) -> Whitened:
            whole = problem.whiten(theta)
            return whole._replace(
                gram=columns.T @ whole.gram @ columns,
                gram_slopes=reduced(whole.gram_slopes),
                gram_curvatures=reduced(whole.gram_curvatures),
            )

        held = GeneralisedLeastSquares(whiten, problem.nobs, problem.known_sigma).maximise(start, reml=False)
        return held.deviance - best.deviance, target, held.theta

    return (
        profile_bound(held_at, best.theta, estimate, -error, -math.inf, rise),
        profile_bound(held_at, best.theta, estimate, error, math.inf, rise),
    )


def parameter_interval(
    problem: GeneralisedLeastSquares,
    best: Maximum,
    parameter: Callable[[Floats, float], float],
    rise: float,
    limits: tuple[float, float] = (-math.inf, math.inf),
) -> tuple[float, float]:
    """Return the same for `parameter(theta, sigma)`, whose values lie within `limits`.

    The parameter is held by a penalty. Whatever value that settles on, the other parameters are the best
    for it, so the point lies on the profile exactly.
    """
    count, sigma_is_free = len(best.theta), problem.known_sigma is None

    def split(point: Floats) -> tuple[Floats, float]:
        return point[:count], best.sigma * math.exp(point[-1] / 2) if sigma_is_free else best.sigma

    def measure(point: Floats) -> Floats:
        return np.array(parameter(*split(point)))

    def deviance(point: Floats) -> float:
        theta, sigma = split(point)
        try:
            regression = problem.at(theta)
        except np.linalg.LinAlgError:
            return math.inf
        constant = problem.nobs * math.log(2 * math.pi * sigma**2)
        return regression.squares / sigma**2 + regression.whitened.log_det + constant

    def derivatives(point: Floats) -> tuple[Floats, Floats]:
        theta, sigma = split(point)
        regression = problem.expanded(theta)
        slopes, curvatures = (derivative / sigma**2 for derivative in regression.squares_derivatives)
        log_det_slopes, log_det_curvatures = regression.log_det_derivatives()
        gradient, hessian = slopes + log_det_slopes, curvatures + log_det_curvatures
        if not sigma_is_free:
            return gradient, hessian
        misfit = regression.squares / sigma**2
        bordered = np.block([[hessian, -slopes[:, None]], [-slopes, misfit]])
        return np.append(gradient, problem.nobs - misfit), bordered

    centre = np.append(best.theta, 0.0) if sigma_is_free else best.theta
    estimate = float(measure(centre))
    errors = np.column_stack(best.errors())[:, : len(centre)]
    errors = errors / np.maximum(1.0, np.linalg.norm(errors, axis=1))[:, None]
    error = math.hypot(
        *(max(abs(measure(centre + sign * move) - estimate) for sign in (-1, 1)) for move in errors)
    )
    error = error or abs(float(measure(centre + _PROBE)) - estimate)

    def held_at(target: float, start: Floats) -> tuple[float, float, Floats]:
        def penalty(point: Floats) -> float:
            return _STIFFNESS * ((float(measure(point)) - target) / error) ** 2

        def expand(point: Floats) -> Quadratic:
            gradient, hessian = derivatives(point)
            here = penalty(point)
            first, second = differences(
                lambda at: np.array(penalty(at)), point, np.array(here), _FUNCTION_STEP
            )
            return Quadratic(deviance(point) + here, gradient + first, hessian + second)

        with np.errstate(all="ignore"):
            point, step = minimise(lambda point: deviance(point) + penalty(point), expand, start)
        point = point + step
        return deviance(point) - best.deviance, float(measure(point)), point

    return (
        profile_bound(held_at, centre, estimate, -error, limits[0], rise),
        profile_bound(held_at, centre, estimate, error, limits[1], rise),
    )


def profile_bound(
    held_at: Callable[[float, Floats], tuple[float, float, Floats]],
    start: Floats,
    estimate: float,
    error: float,
    limit: float,
    rise: float,
) -> float:
    """Return one end of an interval. `error` is a standard error with the sign of that side.

    `held_at(target, start)` gives the deviance's rise, the value that was held, and the other parameters.
    """
    points = {estimate: (0.0, estimate, start)}

    def excess(target: float) -> float:
        if target not in points:
            nearer = [known for known in points if abs(known - estimate) < abs(target - estimate)]
            points[target] = held_at(target, points[max(nearer, key=lambda at: abs(at - estimate))][2])
        # The root of the rise is nearly linear in the target, so few steps are needed.
        return math.sqrt(max(points[target][0], 0.0)) - math.sqrt(rise)

    inner, distance = estimate, error * math.sqrt(rise)
    for _ in range(_DOUBLINGS):
        outer = limit if abs(distance) >= abs(limit - estimate) else estimate + distance
        if excess(outer) > 0:
            outer = brentq(excess, inner, outer, xtol=_TOLERANCE * abs(error))
            excess(outer)
            # The path from the estimate can end on a local maximum, beside which a higher one lies.
            others = []
            for side in (-1, 1):
                with suppress(NoMaximumError):
                    others.append(held_at(outer, start + side * _OTHER_START))
            lower = [point for point in others if point[0] < points[outer][0] - _SAME_RISE]
            if not lower:
                return points[outer][1]
            points = {estimate: points[estimate], outer: min(lower, key=lambda point: point[0])}
        elif outer == limit:
            break
        inner, distance = outer, 2 * distance
    return limit
