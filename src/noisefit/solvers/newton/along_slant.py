"""Following the likelihood along a slant that is weak or steep, where Wald's intervals are far too narrow.

Near zero, the slant trades against the intercept and the scale along a curved ridge. When it is steep, the
fit rests on the few rows at the sharp edge of the noise, about nobs / slant of them, and the coefficients
have bent that edge to suit themselves. The adjusted likelihood charges for this, so its slant is finite.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noisefit.model.parameters import Parameters
from noisefit.model.slant_profile import FURTHEST_ROOT, SlantProfile
from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.symmetric import Inverse
from noisefit.solvers.newton.adjusted import Adjustment, covariance_at, plus_square
from noisefit.solvers.newton.ascent import Objective, Point, Status, newton, tangent
from noisefit.solvers.newton.information import inverse_information, uphill_step
from noisefit.solvers.newton.problem import LikelihoodProblem
from noisefit.solvers.newton.slant import with_slant

_CLEAR = 7.0  # standard errors from zero, on the asinh scale, at which a slant is no longer weak
_EDGE_ROWS_PER_TERM = 8  # with fewer, the slant is steep
_FEWEST_EDGE_ROWS_PER_TERM = 3  # with fewer, the noise cannot be told from one that is cut off
_NEARLY_CUT_OFF = math.asinh(8.0)  # a slant at which the intercept and the scale are close to their limits
_LONGEST_STEP = 0.8  # of the slant's coordinate
_LARGEST_FALL = 2.5  # of the log-likelihood in one step, to first order
_ROUGH_DECREMENT = 0.05  # times the cube root of the rows; a quadratic then errs by about 0.01
_MOST_POINTS = 30  # to either side
_MOST_STEPS = 40  # of Newton's method, at each point
_UNINVOLVED = 1e-6  # a share of the largest coefficient that is only rounding
_NUDGE = 1e-4  # of a forward difference


def is_steep(problem: LikelihoodProblem, theta: Floats) -> bool:
    """Return whether few rows lie at the sharp edge of the noise, for the number of coefficients."""
    return bool(abs(theta[problem.slant_at]) > _slant_with(problem, _EDGE_ROWS_PER_TERM))


def is_weak(problem: LikelihoodProblem, theta: Floats, covariance: Inverse) -> bool:
    """Return whether the slant is so near zero that the likelihood is far from quadratic."""
    at = problem.slant_at
    error = math.sqrt(max(float(covariance.diagonal()[at]), 0.0))
    # Heavy tails make the likelihood regular at zero slant, and then the error falls as the root of nobs.
    regular = error < min(0.05, 15 / math.sqrt(problem.design.tally.nobs))
    return not (abs(theta[at]) > _CLEAR * error or regular)


def _slant_with(problem: LikelihoodProblem, edge_rows_per_term: float) -> float:
    """Return the coordinate of the slant that leaves so many rows at the edge for each coefficient."""
    return math.asinh(problem.design.tally.nobs / (edge_rows_per_term * max(problem.likelihood.width, 1)))


@dataclass(frozen=True)
class SlantPath:
    """The maxima of an objective at held slants, on both sides of the fit's own."""

    problem: LikelihoodProblem
    objective: Objective
    at: int  # the slant's place among the coordinates
    fitted: Floats  # the coordinates of maximum likelihood

    @cached_property
    def points(self) -> list[Point]:
        """The maxima by rising slant. Each lacks its last Newton step, which saves a pass."""
        slant = self.fitted[self.at]
        moderate = self._steepest
        for place in np.clip(slant, -moderate, moderate), math.copysign(min(moderate, 1.0), slant):
            if first := self._maximum(self._with_slant(self.fitted, place)):
                inward = -1 if slant > 0 else 1
                points = self._walk(self._walk([first], inward)[::-1], -inward)
                return sorted(points, key=lambda point: point.theta[self.at])
        return []

    def profile(self, parameters: Parameters) -> SlantProfile:
        """Return the record from which the intervals of the parameters that move with the slant follow."""
        points, weights = self.points, parameters.weights()
        places = self._moving()
        weights = weights[places]
        return SlantProfile(
            np.array([point.theta[self.at] for point in points]),
            np.array([point.predicted_value for point in points]),
            np.array([point.profile_slope(self.at) for point in points]),
            places,
            np.array([weights @ (point.theta + point.step) for point in points]),
            np.sqrt([np.vecdot(weights @ self._held_covariance(point), weights) for point in points]),
            self._steepest,
            is_steep(self.problem, self.fitted),
        )

    def adjustment(self, covariance: Floats) -> Adjustment:
        """Return the adjusted covariance of the fit, given its inverse information."""
        problem, at, centring = self.problem, self.at, self.problem.centring
        top = max(self.points, key=lambda point: point.predicted_value)
        theta = np.maximum(top.theta + top.step, self.objective.lower)
        # Predictions go by the fit's own slant, so the result is carried there with its mean and spread.
        carried, matrix = self._with_slant(theta, self.fitted[at]), self._held_covariance(top)
        if centring is not None:
            jacobian = np.eye(len(theta))
            jacobian[0, centring.scale_at] = centring.mean_shift(theta) - centring.mean_shift(carried)
            matrix = jacobian @ matrix @ jacobian.T
        # Any of the slants may be the true one, so the gaps count by how likely each is.
        slants = np.array([point.theta[at] for point in self.points])
        shares = np.exp([point.predicted_value - top.predicted_value for point in self.points])
        shares *= np.gradient(slants) if len(slants) > 1 else 1.0
        gaps = np.array([self._gap(point) for point in self.points]) * np.sqrt(shares / shares.sum())[:, None]
        found = covariance_at(problem, theta, matrix, gaps.T)
        if covariance[at, at] > 0:
            ridge = covariance[:, [at]] / math.sqrt(covariance[at, at])
            found = found._replace(covariance=plus_square(found.covariance, ridge))
        return found._replace(theta=carried)

    def _gap(self, point: Point) -> Floats:
        """Return how far the fit is from a maximum, with the mean in the place of the intercept."""
        carried = self._with_slant(point.theta + point.step, self.fitted[self.at])
        noise_at, centring = self.problem.likelihood.shape_at, self.problem.centring
        gap = self.fitted[:noise_at] - carried[:noise_at]
        if centring is not None:
            gap[0] += centring.mean_shift(self.fitted) - centring.mean_shift(carried)
        return gap

    @property
    def _steepest(self) -> float:
        return _slant_with(self.problem, _FEWEST_EDGE_ROWS_PER_TERM)

    def _walk(self, points: list[Point], side: int) -> list[Point]:
        """Return the points, followed by those beyond the last one until the objective has fallen far."""
        end = max(self._steepest, _NEARLY_CUT_OFF)
        for _ in range(_MOST_POINTS):
            last, top = points[-1], max(point.predicted_value for point in points)
            slant = float(last.theta[self.at])
            fallen = 2 * (top - last.predicted_value) > FURTHEST_ROOT**2
            if side * slant >= end or (fallen and side * slant <= self._steepest):
                break
            pace = tangent(self.objective, last, self.at)
            pace[self.at] = 1.0
            place = side * min(side * slant + self._step(last, pace), end)
            guesses = self._extrapolated(last, pace, place), self._with_slant(self.fitted, place)
            if (point := next(filter(None, map(self._maximum, guesses)), None)) is None:
                break
            points = [*points, point]
        return points

    def _step(self, point: Point, pace: Floats) -> float:
        """Return a step of the slant that is short enough to interpolate over."""
        # Around zero, the likelihood is flat over a stretch of the order of the sixth root of 1 / rows.
        flat = self.problem.design.tally.nobs ** (-1 / 6)
        longest = _LONGEST_STEP * max(flat, min(abs(point.theta[self.at]) / 2, 1.0))
        bend, slope = abs(pace @ (point.local.hessian @ pace)), abs(point.profile_slope(self.at))
        return longest / max(1.0, longest * math.sqrt(bend) / 1.5, longest * slope / _LARGEST_FALL)

    def _extrapolated(self, point: Point, pace: Floats, slant: float) -> Floats:
        """Return a guess at the maximum at another slant, along the tangent in centred coordinates."""
        theta, centring = point.theta + point.step, self.problem.centring
        if centring is not None:
            pace = (centring.centred(theta + _NUDGE * pace) - centring.centred(theta)) / _NUDGE
            theta = centring.centred(theta)
        move = pace * (slant - theta[self.at])
        guess = theta + move if (np.abs(move) <= self.objective.stride).all() else theta
        guess[self.at] = slant
        return guess if centring is None else centring.direct(guess)

    def _with_slant(self, theta: Floats, slant: float) -> Floats:
        return with_slant(theta, self.at, slant, self.problem.centring)

    def _maximum(self, start: Floats) -> Point | None:
        """Return a point close to the maximum with the slant held as it is at the start, if there is one."""
        slant = float(start[self.at])
        edge_rows = self.problem.design.tally.nobs / math.cosh(slant)
        held = replace(
            self.objective.bounded(self.at, slant, slant),
            tolerance=_ROUGH_DECREMENT * edge_rows ** (1 / 3),
            max_steps=_MOST_STEPS,
        )
        *_, end = newton(held, start)
        return end if end.status is Status.MAXIMUM and not self.problem.runaway(end) else None

    def _held_covariance(self, point: Point) -> Floats:
        free = point.theta > self.objective.lower
        free[self.at] = False
        return np.asarray(inverse_information(point.local.hessian, free)[0])

    def _moving(self) -> Ints:
        """Return the places of the parameters that trade against the slant, and last the slant's own."""
        problem, likelihood, layout = self.problem, self.problem.likelihood, self.problem.design.layout
        moving = np.zeros(likelihood.size, dtype=bool)
        location, scale = moving[: likelihood.width], moving[likelihood.width : likelihood.shape_at]
        scale[: 1 if layout.scale_has_intercept else None] = True
        if problem.scale_varies and not is_steep(problem, self.fitted):
            location[:] = True  # the slant moves each row's mean in proportion to its scale
        elif layout.has_intercept:
            location[0] = True
        elif likelihood.width:  # the terms that together stand in for an intercept
            x = problem.sample.block.x
            sizes = np.abs(problem.basis.mix(uphill_step(compact_gram(x), x.t_times(np.ones(x.size)))[0]))
            location[:] = sizes > _UNINVOLVED * sizes.max()
        return np.append(np.flatnonzero(moving), self.at)
