"""Safeguarded Newton ascent within bounds, from one start or from several at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from noisefit.model.likelihood import ValueGradientHessian
from noisefit.numerics import Flags, Floats
from noisefit.numerics.bordered import Bordered
from noisefit.numerics.symmetric import Gram, rows_at
from noisefit.solvers.newton.information import FLAT, information_on, spectrum, uphill_step, wide_inverse

MAX_TRIALS = 30
SETTLED = 1e-7  # a decrement that is accepted once rounding stops further progress
OPTIMISM = 4.0  # a search in a concave region is taken to gain at most this many decrements
SAME_MAXIMUM = 0.05  # squared distance, in standard errors


@dataclass(frozen=True)
class Objective:
    """A function to maximise. A coordinate whose bounds are equal is held."""

    evaluate: Callable[[Floats], ValueGradientHessian]
    lower: Floats
    upper: Floats
    stride: Floats  # the longest step in each coordinate
    out_of_overflow: Floats  # a step toward points at which the function is finite
    tolerance: float  # on the decrement
    max_steps: int = 300

    def bounded(self, at: int, lower: float, upper: float) -> Objective:
        """Return the same function with other bounds on one coordinate."""
        lowers, uppers = self.lower.copy(), self.upper.copy()
        lowers[at], uppers[at] = lower, upper
        return replace(self, lower=lowers, upper=uppers)


class Status(Enum):
    """How a search stands at one of its points."""

    RUNNING = auto()
    MAXIMUM = auto()
    COLLAPSED = auto()
    STUCK = auto()


class Point(NamedTuple):
    """One iterate of Newton's method, with the step that would follow it."""

    theta: Floats
    local: ValueGradientHessian
    step: Floats
    decrement: float  # twice the gain that Newton's step promises: free of units
    concave: bool
    status: Status

    @property
    def value(self) -> float:
        return self.local.value

    @property
    def predicted_value(self) -> float:
        """The value after Newton's step, if the function is quadratic."""
        return self.value + self.decrement / 2

    @property
    def optimistic_value(self) -> float:
        """A generous guess at the value where this search ends."""
        return self.value + OPTIMISM * self.decrement if self.concave else np.inf

    def profile_slope(self, at: int) -> float:
        """Return the slope of the maximum over the other coordinates, by the held coordinate `at`."""
        return float(self.local.gradient[at] + _row(self.local.hessian, at) @ self.step)


def newton(objective: Objective, start: Floats) -> Iterator[Point]:
    """Yield every iterate. The last one, and no other, has a status that says how it ended."""
    theta = np.clip(start, objective.lower, objective.upper)
    local = objective.evaluate(theta)
    for _ in range(MAX_TRIALS):
        if _finite(local):
            break
        theta = theta + objective.out_of_overflow
        local = objective.evaluate(theta)
    else:
        yield Point(theta, local._replace(value=-np.inf), theta, np.inf, False, Status.STUCK)
        return
    previous = np.inf
    for _ in range(objective.max_steps):
        step, concave = direction(objective, theta, local)
        decrement = float(step @ local.gradient)
        point = Point(theta, local, step, decrement, concave, Status.RUNNING)
        if local.collapsed:
            yield point._replace(status=Status.COLLAPSED)
            return
        if concave and (decrement <= objective.tolerance or 0.9 * previous < decrement < SETTLED):
            yield point._replace(status=Status.MAXIMUM)
            return
        yield point
        moved = _line_search(objective, point)
        if moved is None:
            yield point._replace(status=Status.MAXIMUM if decrement < SETTLED else Status.STUCK)
            return
        (theta, local), previous = moved, decrement
    yield point._replace(status=Status.STUCK)


def multistart(
    objective: Objective, starts: Iterable[Floats], margin: float = np.inf, bar: float = -np.inf
) -> list[Point]:
    """Return the last points of Newton's method from several starts.

    The highest search moves next. One that heads for a known maximum is dropped, and so is one that cannot
    come within `margin` of the best maximum, or of `bar`.
    """
    searches = [newton(objective, start) for start in starts]
    running = [(next(each), each) for each in searches]
    ends: list[Point] = []
    while running:
        point, steps = running.pop(max(range(len(running)), key=lambda at: running[at][0].value))
        known = maxima(ends)
        if any(_heads_for(point, maximum) for maximum in known):
            continue
        if point.status is not Status.RUNNING:
            ends.append(point)
        elif point.optimistic_value + margin >= max(bar, best_value(known)):
            running.append((next(steps), steps))
    return ends


def maxima(ends: Iterable[Point]) -> list[Point]:
    """Return the ends that are maxima, highest first."""
    return sorted((end for end in ends if end.status is Status.MAXIMUM), key=lambda end: -end.value)


def best_value(ends: Iterable[Point]) -> float:
    """Return the value of the highest maximum."""
    return max((end.value for end in maxima(ends)), default=-np.inf)


def _heads_for(point: Point, maximum: Point) -> bool:
    if not point.concave or point.value > maximum.value + SETTLED or point.decrement > 1:
        return False
    gap = point.theta + point.step - maximum.theta
    return bool(abs(gap @ (maximum.local.hessian @ gap)) < SAME_MAXIMUM)


def _finite(local: ValueGradientHessian) -> bool:
    hessian = local.hessian
    parts = (hessian.squares, hessian.rows) if isinstance(hessian, Bordered) else (hessian,)
    return math.isfinite(local.value) and all(np.isfinite(part).all() for part in (local.gradient, *parts))


def _row(hessian: Gram, at: int) -> Floats:
    return np.asarray(rows_at(hessian, np.array([at]))[0])


def tangent(objective: Objective, maximum: Point, at: int) -> Floats:
    """Return how a maximum moves per unit of the held coordinate `at`."""
    theta, hessian = maximum.theta, maximum.local.hessian
    moving = (objective.lower < theta) & (theta < objective.upper)
    moving[at] = False
    information, pull, pace = information_on(hessian, moving), _row(hessian, at)[moving], np.zeros(len(theta))
    if (inverse := wide_inverse(information, FLAT)) is not None:
        pace[moving] = inverse @ pull
        return pace
    values, directions = spectrum(information)
    firm = values > FLAT
    pace[moving] = directions[:, firm] @ (pull @ directions[:, firm] / values[firm])
    return pace


def direction(objective: Objective, theta: Floats, local: ValueGradientHessian) -> tuple[Floats, bool]:
    """Return Newton's step in the coordinates that no bound holds, and whether it is concave in them."""
    at_lower, at_upper = theta <= objective.lower, theta >= objective.upper
    held: Flags = (at_lower & (local.gradient <= 0)) | (at_upper & (local.gradient >= 0))
    concave = True
    while True:
        moving = ~held
        step = np.zeros(len(theta))
        if not moving.any():
            return step, concave
        step[moving], curves_down = uphill_step(information_on(local.hessian, moving), local.gradient[moving])
        concave &= curves_down
        blocked = (at_lower & (step < 0)) | (at_upper & (step > 0))
        if not blocked.any():
            return step, concave
        held |= blocked


def _line_search(objective: Objective, point: Point) -> tuple[Floats, ValueGradientHessian] | None:
    """Return a higher point along Newton's step, or None if there is none."""
    theta, step, slope = point.theta, point.step, point.decrement
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        bound = np.where(step < 0, objective.lower, objective.upper)
        to_bound = np.where(step == 0, np.inf, (bound - theta) / step)
        longest = min(to_bound.min(), (objective.stride / np.abs(step)).min())

    def trial(length: float) -> tuple[Floats, ValueGradientHessian]:
        moved = np.where(length >= to_bound, bound, theta + length * step)
        return moved, objective.evaluate(moved)

    # So close to the top, a gain is lost in the rounding of the value, and the step is trusted.
    slack = SETTLED if point.concave and slope < SETTLED else 0.0
    rounding = 1e-14 * abs(point.value)
    length = min(1.0, longest)
    for attempt in range(MAX_TRIALS):
        moved, local = trial(length)
        gain = local.value - point.value if _finite(local) else -np.inf
        if gain > 1e-4 * length * slope - (slack + rounding if point.concave and not attempt else 0.0):
            break
        if length * slope < rounding and point.concave:
            return None
        length *= min(max(length * slope / (2 * (length * slope - gain) or 1.0), 0.1), 0.5)
    else:
        return None
    # Where the function falls exponentially, Newton's steps are far too short.
    while not attempt and slope > 1 and length < longest and step @ local.gradient > 0.35 * slope / length**3:
        length = min(2 * length, longest)
        further, beyond = trial(length)
        if not (_finite(beyond) and beyond.value > local.value):
            break
        moved, local = further, beyond
        if local.collapsed or step @ local.gradient * length < 1e-3 * min(slope, abs(local.value)):
            break
    return moved, local
