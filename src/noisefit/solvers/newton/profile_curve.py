"""The highest likelihood as a function of one parameter, and where it has fallen by a given amount."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from noisefit.model.likelihood import ValueGradientHessian
from noisefit.numerics import Floats
from noisefit.solvers.newton.ascent import Point, maxima, multistart, tangent
from noisefit.solvers.newton.problem import LikelihoodProblem
from noisefit.solvers.newton.slant import BOTH_SIGNS, MODERATE, WEAK, SlantSearch

MAX_POINTS = 80
CLOSE = 1e-5  # in standard errors; one more Newton step follows
MAX_INFLATION = 400.0  # of a variance, for the first step: near zero slant it can be infinite
HEIGHT_ERROR = 1e-4  # as a share of the error allowed in an end
SLANT_REACH = math.asinh(1e7)


class ProfileCurve:
    """The profile of `weights @ theta`. That sum, over its largest weight, replaces one coordinate."""

    def __init__(self, problem: LikelihoodProblem, theta: Floats, top: float, weights: Floats) -> None:
        self.at = at = int(np.abs(weights).argmax())
        self.unit, self.top = float(weights[at]), top
        to_theta = np.eye(len(theta))
        to_theta[at] = -weights / self.unit
        to_theta[at, at] = 1.0
        direct = problem.objective(problem.design, HEIGHT_ERROR * CLOSE / problem.design.tally.nobs)

        def evaluate(point: Floats) -> ValueGradientHessian:
            local = direct.evaluate(to_theta @ point)
            with np.errstate(all="ignore"):
                return local._replace(
                    gradient=local.gradient @ to_theta, hessian=to_theta.T @ (local.hessian @ to_theta)
                )

        self.objective = replace(direct, evaluate=evaluate)
        self.nobs, self.slant_at = problem.design.tally.nobs, problem.slant_at
        self.at_limit = bool(np.isinf(theta).any())
        self.centre = np.nan_to_num(theta, posinf=MODERATE, neginf=-MODERATE)
        self.centre[at] = weights @ self.centre / self.unit
        if at == self.slant_at:
            self.objective = self.objective.bounded(at, -SLANT_REACH, SLANT_REACH)

    def interval(self, root_drop: float) -> tuple[float, float]:
        """Return the ends at which twice the fall is `root_drop` squared.

        An end is infinite if the curve never falls so far, and NaN if it has no regular maximum there.
        """
        start = self._highest(float(self.centre[self.at]), None, thorough=False)
        if start is None:
            return math.nan, math.nan
        hessian = np.asarray(start.local.hessian)
        conditional = abs(hessian[self.at, self.at]) or 1.0
        information = conditional - hessian[self.at] @ tangent(self.objective, start, self.at)
        reach = root_drop / math.sqrt(max(information, conditional / MAX_INFLATION))
        if self.at_limit:  # the curvature there is that of a constraint
            reach = max(reach, root_drop / self.nobs)
        lower, upper = (self._end(side, root_drop, reach, start) * self.unit for side in (-1, 1))
        return lower, upper

    def _end(self, side: int, root_drop: float, reach: float, last: Point) -> float:
        at, objective = self.at, self.objective
        origin = inside = float(self.centre[at])
        bound = float((objective.upper if side > 0 else objective.lower)[at])
        stride = float(objective.stride[at])
        outside, wanted = side * math.inf, inside + side * min(reach, stride)
        if self.at_limit and at == self.slant_at:  # the top is at infinity, and the walk starts part way
            if side * origin > 0:
                return outside
            inside, wanted = -side * SLANT_REACH, origin
        thorough = False
        for _ in range(MAX_POINTS):
            place = min(wanted, bound) if side > 0 else max(wanted, bound)
            point = self._highest(place, last, thorough)
            if point is None:
                outside, wanted = place, (place + last.theta[at]) / 2
                if abs(outside - inside) < CLOSE * reach:
                    break
                continue
            root = math.sqrt(2 * max(self.top - point.value, 0.0))
            fall = -side * point.profile_slope(at)
            move = side * (root_drop - root) * root / fall if fall > 0 and root else math.nan
            arrived = abs(root - root_drop) < CLOSE
            if root < root_drop and place == bound:
                return side * math.inf
            last = point
            if arrived or abs(outside - inside) < 1e-3 * CLOSE * abs(place - origin):
                if thorough or self.slant_at in (None, at):
                    return place + move if arrived and math.isfinite(move) else place
                # Another slant may be higher here. If so, the end lies further out.
                thorough, outside = True, side * math.inf
                continue
            inside, outside = (place, outside) if root < root_drop else (inside, place)
            wanted = place + move
            if math.isinf(outside):
                furthest = 2 * abs(place - origin) + reach
                wanted = place + side * (abs(move) if abs(move) < furthest else furthest)
            elif not side * inside < side * wanted < side * outside:
                wanted = (inside + outside) / 2
            wanted = min(max(wanted, place - stride), place + stride)
        return outside if math.isinf(outside) else math.nan

    def _highest(self, place: float, near: Point | None, thorough: bool) -> Point | None:
        """Return the maximum with the sum held at `place`."""
        at, slant_at = self.at, self.slant_at
        objective = self.objective.bounded(at, place, place)
        start = self.centre if near is None else near.theta
        if near is not None and (slant_at in (None, at) or abs(start[slant_at]) < MODERATE):
            change = place - start[at]
            if at == slant_at and abs(place) > MODERATE:  # there the path is straight in 1 / alpha
                change = math.copysign(math.expm1(abs(start[at]) - abs(place)), change)
            guess = start + change * tangent(objective, near, at)
            start = guess if (np.abs(guess - start) <= objective.stride).all() else start
        if slant_at is None or slant_at == at:
            ends = multistart(objective, [start])
        else:
            search = SlantSearch(objective, slant_at, self.nobs, gap=CLOSE / 10 / self.nobs)
            starts = [start]
            if thorough and abs(start[slant_at]) < WEAK:
                starts += [search.with_slant(start, sign * WEAK / 2) for sign in BOTH_SIGNS]
            ends = search.everywhere(starts, 1.0, BOTH_SIGNS if thorough else ())
        return next(iter(maxima(ends)), None)
