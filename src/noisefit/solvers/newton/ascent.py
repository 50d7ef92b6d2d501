"""Safeguarded Newton ascent within bounds, from one start or as a race between several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from noisefit.model.likelihood import ValueGradientHessian
from noisefit.numerics import Flags, Floats
from noisefit.numerics.bordered import Bordered
from noisefit.numerics.symmetric import firm_inverse

MAX_TRIALS = 30
FLAT = 1e-11  # an eigenvalue of the Hessian, scaled to a unit diagonal, that rounding can explain
SETTLED = 1e-7  # a decrement that is accepted once rounding stops further progress
OPTIMISM = 4.0  # a concave climb is taken to gain at most this many decrements
SAME_MAXIMUM = 0.05  # squared distance, in standard errors


@dataclass(frozen=True)
class Objective:
    """A function to maximise. A coordinate whose bounds are equal is held."""

    evaluate: Callable[[Floats], ValueGradientHessian]
    lower: Floats
    upper: Floats
    stride: Floats  # the longest step in each coordinate
    relief: Floats  # a direction that leads out of overflow
    tolerance: float  # on the decrement
    max_steps: int = 300

    def bounded(self, at: int, lower: float, upper: float) -> Objective:
        lowers, uppers = self.lower.copy(), self.upper.copy()
        lowers[at], uppers[at] = lower, upper
        return replace(self, lower=lowers, upper=uppers)


class Status(Enum):
    RUNNING = auto()
    MAXIMUM = auto()
    COLLAPSED = auto()
    STUCK = auto()


class Point(NamedTuple):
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
    def hope(self) -> float:
        """A generous guess at the value where this climb ends."""
        return self.value + OPTIMISM * self.decrement if self.concave else np.inf

    def profile_slope(self, at: int) -> float:
        """Of the maximum over the other coordinates, by the held coordinate `at`."""
        return float(self.local.gradient[at] + self.local.hessian[at] @ self.step)


def newton(objective: Objective, start: Floats) -> Iterator[Point]:
    """Every point on the way up. The last one, and no other, has a status that says how it ended."""
    theta = np.clip(start, objective.lower, objective.upper)
    local = objective.evaluate(theta)
    for _ in range(MAX_TRIALS):
        if _finite(local):
            break
        theta = theta + objective.relief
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
    """The ends of the climbs.

    The highest climber moves next. One that heads for a known maximum is dropped, and so is one without
    hope of coming within `margin` of the best maximum, or of `bar`.
    """
    climbs = [newton(objective, start) for start in starts]
    running = [(next(each), each) for each in climbs]
    ends: list[Point] = []
    while running:
        point, steps = running.pop(max(range(len(running)), key=lambda at: running[at][0].value))
        known = maxima(ends)
        if any(_heads_for(point, maximum) for maximum in known):
            continue
        if point.status is not Status.RUNNING:
            ends.append(point)
        elif point.hope + margin >= max(bar, best_value(known)):
            running.append((next(steps), steps))
    return ends


def maxima(ends: Iterable[Point]) -> list[Point]:
    """Highest first."""
    return sorted((end for end in ends if end.status is Status.MAXIMUM), key=lambda end: -end.value)


def best_value(ends: Iterable[Point]) -> float:
    """Of the best maximum."""
    return max((end.value for end in maxima(ends)), default=-np.inf)


def _heads_for(point: Point, maximum: Point) -> bool:
    if not point.concave or point.value > maximum.value + SETTLED or point.decrement > 1:
        return False
    gap = point.theta + point.step - maximum.theta
    return bool(abs(gap @ maximum.local.hessian @ gap) < SAME_MAXIMUM)


def _finite(local: ValueGradientHessian) -> bool:
    return bool(
        np.isfinite(local.value) and np.isfinite(local.gradient).all() and np.isfinite(local.hessian).all()
    )


def spectrum(information: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues at a unit diagonal, and their directions as columns, in the original coordinates."""
    unit = np.sqrt(np.abs(information.diagonal()))
    unit[unit == 0] = 1.0
    values, vectors = np.linalg.eigh(information / unit / unit[:, None])
    return values, vectors / unit[:, None]


def tangent(objective: Objective, maximum: Point, at: int) -> Floats:
    """How a maximum moves per unit of the held coordinate `at`."""
    theta, hessian = maximum.theta, maximum.local.hessian
    moving = (objective.lower < theta) & (theta < objective.upper)
    moving[at] = False
    information, pace = -hessian[np.ix_(moving, moving)], np.zeros(len(theta))
    if (inverse := firm_inverse(information, FLAT)) is not None:
        pace[moving] = inverse @ hessian[moving, at]
        return pace
    values, directions = spectrum(information)
    firm = values > FLAT
    pace[moving] = directions[:, firm] @ (hessian[moving, at] @ directions[:, firm] / values[firm])
    return pace


def direction(objective: Objective, theta: Floats, local: ValueGradientHessian) -> tuple[Floats, bool]:
    """Newton's step in the coordinates that no bound holds, and whether the function is concave in them."""
    at_lower, at_upper = theta <= objective.lower, theta >= objective.upper
    held: Flags = (at_lower & (local.gradient <= 0)) | (at_upper & (local.gradient >= 0))
    concave = True
    while True:
        moving = ~held
        step = np.zeros(len(theta))
        if not moving.any():
            return step, concave
        hessian = local.hessian[np.ix_(moving, moving)] if held.any() else local.hessian
        step[moving], curves_down = _ascent(-hessian, local.gradient[moving])
        concave &= curves_down
        blocked = (at_lower & (step < 0)) | (at_upper & (step > 0))
        if not blocked.any():
            return step, concave
        held |= blocked


def _ascent(information: Floats, gradient: Floats) -> tuple[Floats, bool]:
    """Newton's step, turned uphill wherever the function curves upward; and whether it nowhere does."""
    if (inverse := firm_inverse(information, FLAT)) is not None:
        return inverse @ gradient, True
    if (step := _damped_ascent(information, gradient)) is not None:
        return step, False
    values, directions = spectrum(information)
    slopes = gradient @ directions
    lengths = slopes / np.maximum(np.abs(values), FLAT)
    if values[0] >= -FLAT:
        return directions @ lengths, True
    # Where the function curves upward, go at least a standard error, so that a saddle cannot hold us.
    upward = values < -FLAT
    lengths[upward] = np.copysign(np.maximum(np.abs(lengths[upward]), 1.0), slopes[upward])
    return directions @ lengths, False


def _damped_ascent(information: Floats, gradient: Floats) -> Floats | None:
    """With a wide factor, a heavier diagonal gives a cheap way up, except near a saddle."""
    bordered = Bordered.within(information)
    if bordered is None or (bordered.squares == 0).any():
        return None
    sizes = np.abs(bordered.squares)
    for damping in (0.0, 0.01, 0.1, 1.0):
        with suppress(np.linalg.LinAlgError):
            bordered.with_diagonal(sizes * (1 + damping / 2)).inverse()  # keeps the step clear of a pole
            inverse = bordered.with_diagonal(sizes * (1 + damping)).inverse()
            step = inverse @ gradient
            return step if step @ gradient > 1 and FLAT * (inverse.diagonal() @ sizes) < 1 else None
    return None


def _line_search(objective: Objective, point: Point) -> tuple[Floats, ValueGradientHessian] | None:
    theta, step, slope = point.theta, point.step, point.decrement
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        wall = np.where(step < 0, objective.lower, objective.upper)
        to_wall = np.where(step == 0, np.inf, (wall - theta) / step)
        longest = min(to_wall.min(), (objective.stride / np.abs(step)).min())

    def trial(length: float) -> tuple[Floats, ValueGradientHessian]:
        moved = np.where(length >= to_wall, wall, theta + length * step)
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
    # Against an exponential wall Newton's steps are far too short.
    while not attempt and slope > 1 and length < longest and step @ local.gradient > 0.35 * slope / length**3:
        length = min(2 * length, longest)
        further, beyond = trial(length)
        if not (_finite(beyond) and beyond.value > local.value):
            break
        moved, local = further, beyond
        if local.collapsed or step @ local.gradient * length < 1e-3 * min(slope, abs(local.value)):
            break
    return moved, local
