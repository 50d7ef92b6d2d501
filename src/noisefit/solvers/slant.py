"""Maximising over a slant, which is hard at both ends.

Near 0, the slant does almost the same as a shift of the intercept and the scale, so the likelihood is a
narrow curved ridge. At infinity, the density is cut off and the likelihood has a wall at each row.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from noisefit.likelihood import Local
from noisefit.numerics import Floats
from noisefit.solvers.newton import Point, Problem, Status, race, solve, summits

MODERATE = math.asinh(30.0)  # the slant moves as its asinh
STRONG = math.asinh(5.0)
WEAK = math.asinh(1.5)
LIMIT = math.asinh(1e14)
STAGE = math.log(8.0)
LIMIT_GAP = 1e-10  # per row: the likelihood still to be gained when the path is taken to have ended
ROWS_PER_PARAMETER = 40  # with fewer, the limit can be a summit of its own, away from the regular one
HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Centring:
    """Coordinates in which the ridge is straight: the skew-normal's mean and log standard deviation.

    They stand in place of the intercepts of location (at 0) and of log scale.
    """

    scale_at: int
    slant_at: int
    log_spread: float  # takes the intercept of log scale to the units of the location

    def centred(self, theta: Floats) -> Floats:
        mean = HALF_NORMAL_MEAN * math.tanh(theta[self.slant_at])
        point = theta.copy()
        point[0] += mean * np.exp(theta[self.scale_at] - self.log_spread)
        point[self.scale_at] += math.log1p(-mean * mean) / 2
        return point

    def direct(self, point: Floats) -> Floats:
        mean = HALF_NORMAL_MEAN * math.tanh(point[self.slant_at])
        theta = point.copy()
        theta[self.scale_at] -= math.log1p(-mean * mean) / 2
        theta[0] -= mean * np.exp(theta[self.scale_at] - self.log_spread)
        return theta

    def race(self, problem: Problem, starts: Iterable[Floats], margin: float) -> list[Point]:
        """A race in these coordinates, with starts and ends in the direct ones."""
        seen: dict[bytes, Local] = {}

        def evaluate(point: Floats) -> Local:
            theta = self.direct(point)
            local = seen[point.tobytes()] = problem.evaluate(theta)
            return self._carry(theta, local)

        ends = race(replace(problem, evaluate=evaluate), map(self.centred, starts), margin)
        return [end._replace(theta=self.direct(end.theta), local=seen[end.theta.tobytes()]) for end in ends]

    def _carry(self, theta: Floats, local: Local) -> Local:
        """The chain rule through `direct`."""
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
            jacobian[0, scale], jacobian[0, slant], jacobian[scale, slant] = (
                -size * mean,
                -size * shift_1,
                widening_1,
            )
            hessian = jacobian.T @ local.hessian @ jacobian
            pull = size * local.gradient[0]
            hessian[scale, scale] -= pull * mean
            hessian[[scale, slant], [slant, scale]] -= pull * shift_1
            hessian[slant, slant] += local.gradient[scale] * widening_2 - pull * shift_2
            return local._replace(gradient=local.gradient @ jacobian, hessian=hessian)


@dataclass(frozen=True)
class SlantSearch:
    """Finds the summits of a problem whose coordinate `at` is a slant, those at either limit included."""

    problem: Problem
    at: int
    nobs: int
    centring: Centring | None = None

    def moderate(self, starts: Iterable[Floats], margin: float) -> list[Point]:
        """The ends of climbs that are kept away from the limits."""
        inner = self.problem.bounded(self.at, -MODERATE, MODERATE)
        return self.centring.race(inner, starts, margin) if self.centring else race(inner, starts, margin)

    def everywhere(self, starts: Iterable[Floats], margin: float) -> list[Point]:
        ends = self.moderate(starts, margin)
        regular = [
            end for end in ends if end.status is not Status.SUMMIT or abs(end.theta[self.at]) < MODERATE
        ]
        few_rows = self.nobs < ROWS_PER_PARAMETER * len(self.problem.lower)
        found = summits(ends)
        for sign in sorted((1, -1), key=lambda sign: -sign * found[0].theta[self.at]) if found else ():
            own = [end.theta for end in found if sign * end.theta[self.at] > 0]
            if few_rows or (own and abs(own[0][self.at]) > STRONG):
                bar = max((end.value for end in summits(regular)), default=-np.inf)
                regular += self.outward(self.with_slant((own or [found[0].theta])[0], sign * MODERATE), bar)
        return sorted(regular, key=lambda end: -end.value)

    def outward(self, theta: Floats, bar: float, stop: float = LIMIT) -> list[Point]:
        """Follow the maxima at ever larger slants, as an interior-point method follows its central path.

        Gives the summits passed on the way and the one at the end, unless none can be above `bar`.
        """
        at, sign = self.at, math.copysign(1.0, theta[self.at])
        ends: list[Point] = []
        last: Point | None = None
        while True:
            slant = theta[at]
            # The limit is higher than any slant's maximum by at most what the rows near the wall pay.
            allowance = len(theta) + self.nobs / math.sinh(abs(slant))
            rough = replace(self.problem.bounded(at, slant, slant), tolerance=self._stage_tolerance(last))
            stage = race(rough, [theta], allowance, bar)
            if not summits(stage):
                stalled = (
                    last is not None and 0 < sign * last.local.gradient[at] < 1e3 * LIMIT_GAP * self.nobs
                )
                return [*ends, self._ended(last, sign)] if last is not None and stalled else ends + stage
            point = stage[0]
            rise = sign * self._profile_slope(point)
            if last is not None and sign * self._profile_slope(last) > 0 >= rise:
                between = self.problem.bounded(at, *sorted((last.theta[at], slant)))
                ends += race(between, [max(last, point, key=lambda end: end.value).theta])
                bar = max([bar, *(end.value for end in summits(ends))])
            if point.value + allowance < bar or (
                abs(rise) < 0.01 and point.value + 10 * abs(rise) + 0.1 < bar and abs(slant) > 8
            ):
                return ends
            if abs(rise) < LIMIT_GAP * self.nobs or abs(slant) >= stop:
                return [*ends, self._ended(point, sign)]
            theta, last = self._predict(point, sign * min(abs(slant) + STAGE, stop)), point

    def _stage_tolerance(self, last: Point | None) -> float:
        return max(self.problem.tolerance, 1e-3 * min(1.0, abs(self._profile_slope(last))) if last else 1e-3)

    def _profile_slope(self, point: Point) -> float:
        """Of the maximum over the other coordinates, by the slant."""
        return float(point.local.gradient[self.at] + point.local.hessian[self.at] @ point.step)

    def _ended(self, point: Point, sign: float) -> Point:
        theta = point.theta.copy()
        theta[self.at] = sign * np.inf
        return point._replace(theta=theta)

    def _predict(self, point: Point, slant: float) -> Floats:
        """The next stage's start, along the path's tangent: the path is nearly straight in 1 / alpha."""
        theta, hessian = point.theta, point.local.hessian
        moving = (self.problem.lower < theta) & (theta < self.problem.upper)
        moving[self.at] = False
        tangent = np.zeros(len(theta))
        tangent[moving] = solve(-hessian[moving][:, moving], hessian[moving, self.at])
        change = slant - theta[self.at]
        start = theta + point.step + tangent * math.copysign(math.expm1(-abs(change)), change)
        start[self.at] = slant
        return start

    def with_slant(self, theta: Floats, slant: float) -> Floats:
        point = self.centring.centred(theta) if self.centring else theta.copy()
        point[self.at] = slant
        return self.centring.direct(point) if self.centring else point
