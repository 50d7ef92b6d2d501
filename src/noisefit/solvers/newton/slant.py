"""Maximising over a slant, which is hard at both ends.

Near 0, the slant does almost the same as a shift of the intercept and the scale, so the likelihood is a
narrow curved ridge. At infinity, the density is cut off and each row becomes a constraint.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np

from noisefit.model.likelihood import ValueGradientHessian
from noisefit.numerics import Floats
from noisefit.solvers.newton.ascent import Objective, Point, Status, best_value, maxima, multistart, tangent

MODERATE = math.asinh(30.0)  # the slant moves as its asinh
WEAK = math.asinh(1.5)
STALLED_AT_ZERO = 0.05
DECIDED = math.asinh(1e3)  # from here on the likelihood is nearly linear in 1 / alpha
LIMIT = math.asinh(1e14)
STAGE = math.log(8.0)
LIMIT_GAP = 1e-10  # per row: the likelihood still to be gained when the path is taken to have ended
STALLED = 1e3  # times that gap is accepted, if rounding ends the path first
CENTRED_STEPS = 40
BOTH_SIGNS = (1, -1)
HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Centring:
    """Coordinates in which the ridge is straight: the skew-normal's mean and log standard deviation.

    They stand in place of the intercepts of location (at 0) and of log scale.
    """

    scale_at: int
    slant_at: int
    log_spread: float  # takes the intercept of log scale to the units of the location

    def mean_shift(self, theta: Floats) -> float:
        """Return how far the mean lies above the location, in the coordinate of the intercept."""
        mean = HALF_NORMAL_MEAN * math.tanh(theta[self.slant_at])
        return float(mean * np.exp(theta[self.scale_at] - self.log_spread))

    def centred(self, theta: Floats) -> Floats:
        """Return the point in centred coordinates."""
        mean = HALF_NORMAL_MEAN * math.tanh(theta[self.slant_at])
        point = theta.copy()
        point[0] += self.mean_shift(theta)
        point[self.scale_at] += math.log1p(-mean * mean) / 2
        return point

    def direct(self, point: Floats) -> Floats:
        """Return a centred point in the likelihood's own coordinates."""
        mean = HALF_NORMAL_MEAN * math.tanh(point[self.slant_at])
        theta = point.copy()
        theta[self.scale_at] -= math.log1p(-mean * mean) / 2
        theta[0] -= self.mean_shift(theta)
        return theta

    def multistart(self, objective: Objective, starts: Iterable[Floats], margin: float) -> list[Point]:
        """Return the ends of searches in these coordinates. Starts and ends are in the direct ones."""
        seen: dict[bytes, ValueGradientHessian] = {}

        def evaluate(point: Floats) -> ValueGradientHessian:
            theta = self.direct(point)
            local = seen[point.tobytes()] = objective.evaluate(theta)
            return self._carry(theta, local)

        ends = multistart(replace(objective, evaluate=evaluate), map(self.centred, starts), margin)
        return [end._replace(theta=self.direct(end.theta), local=seen[end.theta.tobytes()]) for end in ends]

    def _carry(self, theta: Floats, local: ValueGradientHessian) -> ValueGradientHessian:
        """Return the derivatives in centred coordinates, by the chain rule through `direct`."""
        scale, slant = self.scale_at, self.slant_at
        delta = math.tanh(theta[slant])
        mean = HALF_NORMAL_MEAN * delta
        mean_1 = HALF_NORMAL_MEAN * (1 - delta * delta)  # a suffix counts derivatives by the slant
        mean_2 = -2 * delta * mean_1
        widening_1 = mean * mean_1 / (1 - mean * mean)
        widening_2 = (mean_1 * mean_1 + mean * mean_2) / (1 - mean * mean) + 2 * widening_1 * widening_1
        shift_1 = mean_1 + mean * widening_1
        shift_2 = mean_2 + mean_1 * widening_1 + mean * widening_2 + shift_1 * widening_1
        with np.errstate(all="ignore"):
            size = np.exp(theta[scale] - self.log_spread)
            jacobian = np.eye(len(theta))
            jacobian[0, scale], jacobian[0, slant] = -size * mean, -size * shift_1
            jacobian[scale, slant] = widening_1
            hessian = jacobian.T @ (local.hessian @ jacobian)
            pull = size * local.gradient[0]
            hessian[scale, scale] -= pull * mean
            hessian[[scale, slant], [slant, scale]] -= pull * shift_1
            hessian[slant, slant] += local.gradient[scale] * widening_2 - pull * shift_2
            return local._replace(gradient=local.gradient @ jacobian, hessian=hessian)


def with_slant(theta: Floats, at: int, slant: float, centring: Centring | None) -> Floats:
    """Return the coordinates at another slant, with the same mean and spread where there is a centring."""
    point = centring.centred(theta) if centring else theta.copy()
    point[at] = slant
    return centring.direct(point) if centring else point


@dataclass(frozen=True)
class SlantSearch:
    """Finds the maxima of an objective whose coordinate `at` is a slant, those at either limit included."""

    objective: Objective
    at: int
    nobs: int
    centring: Centring | None = None
    gap: float = LIMIT_GAP

    def moderate(self, starts: Iterable[Floats], margin: float) -> list[Point]:
        """Return the ends of searches that are kept away from the limits."""
        ends = self._within(-MODERATE, MODERATE, starts, margin)
        for best in maxima(ends)[:1]:
            # Zero is a point of inflection. A search from its lower side stalls there as if on a maximum.
            if abs(slant := best.theta[self.at]) < STALLED_AT_ZERO:
                side = -math.copysign(1.0, slant)
                start = self.with_slant(best.theta, side * 2 * self.nobs ** (-1 / 6))
                beyond = self._within(min(0.0, side * MODERATE), max(0.0, side * MODERATE), [start], margin)
                ends += [end for end in maxima(beyond) if end.value > best.value]
        return ends

    def _within(self, lower: float, upper: float, starts: Iterable[Floats], margin: float) -> list[Point]:
        inner = self.objective.bounded(self.at, lower, upper)
        if self.centring is None:
            return multistart(inner, starts, margin)
        # Where the scale varies widely between rows, centring bends the way instead of straightening it.
        ends = self.centring.multistart(replace(inner, max_steps=CENTRED_STEPS), starts, margin)
        slow = [end.theta for end in ends if end.status is Status.STUCK]
        return ends + multistart(inner, slow, margin, best_value(ends))

    def everywhere(self, starts: Iterable[Floats], margin: float, signs: Container[int]) -> list[Point]:
        """Return the ends of all searches. A limit is tried if `signs` has it or a search heads for it."""
        at, ends = self.at, self.moderate(starts, margin)
        found = maxima(ends)
        if not found:
            return ends
        ends = [end for end in ends if end.status is not Status.MAXIMUM or abs(end.theta[at]) < MODERATE]
        for sign in (1, -1) if found[0].theta[at] > 0 else (-1, 1):
            own = [end.theta for end in found if sign * end.theta[at] > 0]
            heading = [theta for theta in own if abs(theta[at]) >= MODERATE]
            if heading or sign in signs:
                start = self.with_slant((heading or own or [found[0].theta])[0], sign * MODERATE)
                ends += self._outward(start, sign, best_value(ends), rising=bool(heading))
        return ends

    def promising_signs(self, best: Point) -> list[int]:
        """Return the signs of the limits that may be higher than a maximum."""
        edges = {sign: self.with_slant(best.theta, sign * MODERATE) for sign in BOTH_SIGNS}
        return [
            sign
            for sign, theta in edges.items()
            if best_value(self._stage(theta, 1.0, best.value)) + self._most_left_to_gain(theta) > best.value
        ]

    def _most_left_to_gain(self, theta: Floats) -> float:
        """Return the most that the limit can add to the maximum at this slant: the loss of the edge rows."""
        return len(theta) + self.nobs / math.sinh(abs(theta[self.at]))

    def _stage(self, theta: Floats, rise: float, bar: float) -> list[Point]:
        """Return the end of a search with the slant held, to well within the `rise` that is left."""
        held = self.objective.bounded(self.at, theta[self.at], theta[self.at])
        tolerance = max(held.tolerance, 1e-3 * min(1.0, abs(rise)))
        return multistart(replace(held, tolerance=tolerance), [theta], self._most_left_to_gain(theta), bar)

    def with_slant(self, theta: Floats, slant: float) -> Floats:
        return with_slant(theta, self.at, slant, self.centring)

    def _outward(self, theta: Floats, sign: int, bar: float, rising: bool) -> list[Point]:
        """Follow the maxima at ever larger slants, as an interior-point method follows its central path.

        Return the maxima passed on the way and the one at the limit, unless none can be above `bar`.
        """
        at, objective = self.at, self.objective
        ends: list[Point] = []
        last: Point | None = None
        rise = 1.0  # of the maximum per unit of the slant; far out, that is also all it has left to gain
        while True:
            slant, stage = theta[at], self._stage(theta, rise, bar)
            if not maxima(stage):
                if last is not None and 0 < rise < STALLED * self.gap * self.nobs:
                    break
                return ends + stage
            point = stage[0]
            rise = sign * point.profile_slope(at)
            if rising and rise <= 0:
                since = 0.0 if last is None else last.theta[at]
                higher = point if last is None or point.value > last.value else last
                ends += multistart(objective.bounded(at, *sorted((since, slant))), [higher.theta])
                bar = max(bar, best_value(ends))
            last, rising = point, rise > 0
            most_gain = 0.1 + 10 * abs(rise) if abs(slant) > DECIDED else np.inf
            if point.value + min(most_gain, self._most_left_to_gain(theta)) < bar:
                return ends
            if abs(rise) < self.gap * self.nobs or abs(slant) >= LIMIT:
                break
            # The path is nearly straight in 1 / alpha.
            theta = point.theta + point.step - sign * math.expm1(-STAGE) * tangent(objective, point, at)
            theta[at] = slant + sign * STAGE
        theta = last.theta.copy()
        theta[at] = sign * np.inf
        return [*ends, last._replace(theta=theta)]
