"""The highest likelihood as a function of one parameter, and where it has fallen by a given amount."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from noisefit.model.likelihood import ValueGradientHessian
from noisefit.numerics import Floats
from noisefit.solvers.newton.ascent import FLAT, Point, maxima, multistart, spectrum, tangent
from noisefit.solvers.newton.problem import LikelihoodProblem
from noisefit.solvers.newton.slant import BOTH_SIGNS, MODERATE, WEAK, SlantSearch

MAX_POINTS = 80
ENVELOPE_POINTS = 11
CLOSE, ROUGH = 1e-5, 0.03  # in standard errors; one more Newton step follows
ROUGH_PASSES = 800  # for each end; a handful of rows can have maxima without end
MAX_INFLATION = 400.0  # of a variance, for the first step: near zero slant it can be infinite
HEIGHT_ERROR = 1e-4  # as a share of the error allowed in an end
SLANT_REACH = math.asinh(1e7)


class ProfileCurve:
    """Of `weights @ theta`. That sum, over its largest weight, takes the place of one coordinate.

    A `rough` curve is followed to a few digits only, and given up if that takes too long.
    """

    def __init__(
        self, problem: LikelihoodProblem, theta: Floats, top: float, weights: Floats, rough: bool = False
    ) -> None:
        self.close = ROUGH if rough else CLOSE
        self.passes_left: float = ROUGH_PASSES if rough else math.inf
        self.at = at = int(np.abs(weights).argmax())
        self.unit, self.top = float(weights[at]), top
        to_theta = np.eye(len(theta))
        to_theta[at] = -weights / self.unit
        to_theta[at, at] = 1.0
        direct = problem.objective(problem.design, HEIGHT_ERROR * self.close / problem.design.tally.nobs)

        def evaluate(point: Floats) -> ValueGradientHessian:
            self.passes_left -= 1
            local = direct.evaluate(to_theta @ point)
            with np.errstate(all="ignore"):
                return local._replace(
                    gradient=local.gradient @ to_theta, hessian=to_theta.T @ local.hessian @ to_theta
                )

        self.objective = replace(direct, evaluate=evaluate)
        self.nobs, self.slant_at = problem.design.tally.nobs, problem.slant_at
        self.at_wall = bool(np.isinf(theta).any())
        self.centre = np.nan_to_num(theta, posinf=MODERATE, neginf=-MODERATE)
        self.centre[at] = weights @ self.centre / self.unit
        if at == self.slant_at:
            self.objective = self.objective.bounded(at, -SLANT_REACH, SLANT_REACH)

    def interval(self, root_drop: float) -> tuple[float, float]:
        """Where twice the fall is `root_drop` squared.

        An end is infinite if the curve never falls so far, and NaN if it has no regular maximum there.
        """
        start = self._highest(float(self.centre[self.at]), None, thorough=False)
        if start is None:
            return math.nan, math.nan
        hessian = start.local.hessian
        conditional = abs(hessian[self.at, self.at]) or 1.0
        information = conditional - hessian[self.at] @ tangent(self.objective, start, self.at)
        reach = root_drop / math.sqrt(max(information, conditional / MAX_INFLATION))
        if self.at_wall:  # the wall's curvature says nothing of the profile
            reach = max(reach, root_drop / self.nobs)
        ends, allowance = [], self.passes_left
        for side in -1, 1:
            self.passes_left = allowance
            ends.append(self._end(side, root_drop, reach, start) * self.unit)
        return ends[0], ends[1]

    def envelope(self, others: Floats, root_drop: float) -> Floats:
        """The interval of each row of `others @ theta`, from this one curve of a single coordinate.

        On many rows the likelihood is quadratic in the other coordinates while this one is held.
        """
        ends = self.interval(root_drop)
        undefined = np.full((len(others), 2), np.nan)
        if not np.isfinite(ends).all():
            return undefined
        point, self.passes_left, upper, lower = None, math.inf, [], []
        for share in (1 - np.cos(np.linspace(0, math.pi, ENVELOPE_POINTS))) / 2:
            if (point := self._highest(ends[0] + share * (ends[1] - ends[0]), point, False)) is None:
                return undefined
            room = root_drop**2 - 2 * (self.top - point.value)
            upper.append(self._farthest(point, others, room))
            lower.append(-self._farthest(point, -others, room))
        # Out along one edge of the region and back along the other is a closed curve, so a Fourier series
        # fills it in.
        outline = np.array(upper + lower[-2:0:-1])
        terms = np.fft.rfft(outline, axis=0)[:-1]
        outline = np.fft.irfft(terms, 16 * len(outline), axis=0) * 16
        return np.stack([outline.min(axis=0), outline.max(axis=0)], axis=1)

    def _farthest(self, point: Point, others: Floats, room: float) -> Floats:
        """The largest `others @ theta` at which the quadratic around a point has fallen by `room / 2`."""
        moving, floors = np.arange(len(point.theta)) != self.at, self.objective.lower
        theta, gradient, hessian = point.theta, point.local.gradient, point.local.hessian
        farthest = np.full(len(others), np.nan)
        # First with df free, then with df at its limit for the directions that went past it.
        for free in moving, moving & np.isinf(floors):
            step = np.where(moving & ~free, floors - theta, 0.0)
            sizes, axes = spectrum(-hessian[np.ix_(free, free)])
            inverse = (axes / np.maximum(sizes, FLAT)) @ axes.T
            step[free] = inverse @ (gradient + hessian @ step)[free]
            left = max(room + step @ (2 * gradient + hessian @ step), 0.0)
            ways = others[:, free] @ inverse
            variances = np.einsum("ij,ij->i", ways, others[:, free])
            ends = np.tile(theta + step, (len(others), 1))
            ends[:, free] += ways * np.sqrt(left / np.where(variances > 0, variances, np.inf))[:, None]
            found = np.isnan(farthest) & (ends[:, free] >= floors[free]).all(axis=1)
            farthest[found] = np.einsum("ij,ij->i", ends, others)[found]
        return farthest

    def _end(self, side: int, root_drop: float, reach: float, last: Point) -> float:
        at, objective = self.at, self.objective
        origin = inside = float(self.centre[at])
        bound = float((objective.upper if side > 0 else objective.lower)[at])
        stride = float(objective.stride[at])
        outside, wanted = side * math.inf, inside + side * min(reach, stride)
        if self.at_wall and at == self.slant_at:  # the top is at infinity, and the walk starts part way
            if side * origin > 0:
                return outside
            inside, wanted = -side * SLANT_REACH, origin
        thorough = False
        for _ in range(MAX_POINTS):
            if self.passes_left < 0:
                return math.nan
            place = min(wanted, bound) if side > 0 else max(wanted, bound)
            point = self._highest(place, last, thorough)
            if point is None:
                outside, wanted = place, (place + last.theta[at]) / 2
                if abs(outside - inside) < self.close * reach:
                    break
                continue
            root = math.sqrt(2 * max(self.top - point.value, 0.0))
            fall = -side * point.profile_slope(at)
            move = side * (root_drop - root) * root / fall if fall > 0 and root else math.nan
            arrived = abs(root - root_drop) < self.close
            if root < root_drop and place == bound:
                return side * math.inf
            last = point
            if arrived or abs(outside - inside) < 1e-3 * self.close * abs(place - origin):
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
        """The maximum with the sum held at `place`."""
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
            search = SlantSearch(objective, slant_at, self.nobs, gap=self.close / 10 / self.nobs)
            starts = [start]
            if thorough and abs(start[slant_at]) < WEAK:
                starts += [search.with_slant(start, sign * WEAK / 2) for sign in BOTH_SIGNS]
            ends = search.everywhere(starts, 1.0, BOTH_SIGNS if thorough else ())
        return next(iter(maxima(ends)), None)
