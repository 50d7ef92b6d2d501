"""Newton's method for a deviance of a few variance parameters, each unbounded and of order one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisefit.errors import FitError
from noisefit.numerics import Floats

FLAT = 1e-6  # a curvature below this leaves a parameter undetermined over its whole range
_MOST_STEPS = 200
_LONGEST_STEP = 2.0
# Newton's error is about the square of its last step, so a step this short ends within 1e-8.
_LAST_STEP = 1e-4
_LAST_DECREMENT = 1e-4  # twice the fall in the deviance that such a step may still promise
_NEGLIGIBLE = 1e-10  # a fall in the deviance that no result can show
# Where rounding hides any further fall, the minimum must be within a thousandth of a standard error.
_STALLED_DECREMENT = 2e-6
_SADDLE_STEP = 0.5
_SHORTENINGS = 12
_SHORTENING = 0.3


class NoMaximumError(FitError):
    """The search did not converge. `theta` is where it ended, from which a caller may name the cause."""

    def __init__(self, theta: Floats) -> None:
        super().__init__(
            "The search for the parameters of the dependence did not reach a maximum of the likelihood. "
            "Use a simpler dependence, or least squares with clustered or hac errors."
        )
        self.theta = theta


class Quadratic(NamedTuple):
    """A function's value, gradient and Hessian at one point."""

    value: float
    gradient: Floats
    hessian: Floats


def minimise(
    value: Callable[[Floats], float], expand: Callable[[Floats], Quadratic], start: Floats
) -> tuple[Floats, Floats]:
    """Return the last point that was expanded, and the tiny step from it to a local minimum.

    `value` is infinite or NaN where the function is undefined. Saddle points are left downhill.
    """
    theta = start
    for _ in range(_MOST_STEPS):
        here = expand(theta)
        if not math.isfinite(here.value + here.hessian.sum()):
            break
        curvatures, axes = np.linalg.eigh(here.hessian)
        slopes = here.gradient @ axes
        moves = -slopes / np.maximum(np.abs(curvatures), FLAT)
        decrement = -float(slopes @ moves)
        length = math.sqrt(moves @ moves)
        if len(theta) and curvatures[0] < -FLAT:
            moves[0] = math.copysign(max(abs(moves[0]), _SADDLE_STEP), moves[0])
            length = math.sqrt(moves @ moves)
        elif length < _LAST_STEP and decrement < _LAST_DECREMENT:
            return theta, axes @ moves
        elif decrement < _NEGLIGIBLE:
            return theta, axes @ np.where(np.abs(moves) < _LAST_STEP, moves, 0.0)
        step = axes @ moves * min(1.0, _LONGEST_STEP / length)
        # So near the minimum, the gradient is more accurate than a difference of two values.
        if length < math.sqrt(_LAST_STEP) and decrement < _LAST_DECREMENT and curvatures[0] > FLAT:
            ceiling = here.value + _STALLED_DECREMENT
        else:
            ceiling = here.value - _NEGLIGIBLE / 10
        lower = _backtrack(value, theta, step, ceiling)
        if lower is None:
            if decrement < _STALLED_DECREMENT:
                return theta, np.zeros(len(theta))
            break
        theta = lower
    raise NoMaximumError(theta)


def _backtrack(
    value: Callable[[Floats], float], theta: Floats, step: Floats, ceiling: float
) -> Floats | None:
    for _ in range(_SHORTENINGS):
        trial = theta + step
        if value(trial) < ceiling:
            return trial
        step = step * _SHORTENING
    return None


def differences(
    function: Callable[[Floats], Floats], theta: Floats, centre: Floats, step: float
) -> tuple[Floats, Floats]:
    """Return the first and second derivatives of an array's cells, with the parameters on the first axes."""
    count = len(theta)
    steps = step * np.eye(count)
    above = np.array([function(theta + move) - centre for move in steps]).reshape(count, *centre.shape)
    below = np.array([function(theta - move) - centre for move in steps]).reshape(above.shape)
    second = np.empty((count, count, *centre.shape))
    for i in range(count):
        second[i, i] = above[i] + below[i]
        for j in range(i):
            second[i, j] = second[j, i] = function(theta + steps[i] + steps[j]) - centre - above[i] - above[j]
    return (above - below) / (2 * step), second / step**2
