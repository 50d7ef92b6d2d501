"""The pinball loss of rows that fit in memory, and a quick way to get near its minimum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import solve

SPARSE_FROM_WIDTH = 64  # From here on, the zeros of a factor cost more than its codes.
VACANT = -1  # This marks a place in a vertex that has no row yet, and holds its coefficient instead.
_MAX_NEWTON_STEPS = 12
_MAX_SECANT_STEPS = 4
# A line search ends once less than the first share of the slope is left, or one step after the second.
_SLOPE_LEFT, _SLOPE_NEARLY_LEFT = 0.3, 0.6


@dataclass(slots=True)
class Programme:
    """Minimise `weights @ pinball(residuals - x @ step) - rest @ step` over the step."""

    x: Matrix
    residuals: Floats
    weights: Floats
    tau: float
    rest: Floats  # the summed score of the absent rows, which are taken to stay on their side of the fit
    rest_weight: float = 0.0  # their total weight, which bounds the rounding in `rest`

    def scores(self) -> Floats:
        """Return how fast each row's loss falls as the fit rises."""
        return self.weights * signs(self.residuals, self.tau)

    def moved(self, step: Floats) -> Programme:
        residuals = self.residuals - self.x.times(step)
        return Programme(self.x, residuals, self.weights, self.tau, self.rest, self.rest_weight)

    def part(self, rows: Ints) -> Programme:
        """Return the programme of these rows, with the others joining the rest."""
        scores = self.scores()
        scores[rows] = 0.0
        rest, rest_weight = self.rest + self.x.t_times(scores), self.rest_weight + float(np.abs(scores).sum())
        x = self.x.take(rows)
        return Programme(x, self.residuals[rows], self.weights[rows], self.tau, rest, rest_weight)


def has_wide_factor(x: Matrix) -> bool:
    return x.of_large_data and bool(x.coded) and x.width >= SPARSE_FROM_WIDTH


def stored(x: Matrix) -> Matrix:
    """Return a matrix that keeps its cells for repeated use, unless most are the zeros of a wide factor."""
    if not x.of_large_data or has_wide_factor(x):
        return x
    return Matrix(x.size, x.width, x.dense, x.coded, compiled=False, shift=x.shift, unit=x.unit)


def rows_of(x: Matrix, rows: Ints) -> Floats:
    """Return these rows written out, as rows x columns."""
    return (x.take(rows).table() if x.of_large_data else x.table()[:, rows]).T


def signs(residuals: Floats, tau: float) -> Floats:
    """Return the slope of the loss: tau above the fit and tau - 1 below. A negative zero counts as below."""
    return np.asarray(np.subtract(tau, np.signbit(residuals), dtype=float))


def pinball_loss(residuals: Floats, weights: Floats | None, tau: float) -> float:
    losses = np.maximum(tau * residuals, (tau - 1) * residuals)
    return float(losses.sum() if weights is None else losses @ weights)


def smallest(values: Floats, rank: int) -> float:
    """Return the value at this rank from 0, or the largest if there are fewer."""
    rank = min(rank, len(values) - 1)
    return float(np.partition(values, rank)[rank])


def smoothed_newton(programme: Programme, gram: Floats, first: int, last: int) -> Floats:
    """Return the sum of Newton steps on a loss whose corner is rounded over the nearest rows.

    Those are `first` rows at the start, and `last` at the end.

    This only saves the simplex method work. `gram` is a multiple of X'WX over all the data: it steadies the
    curvature, which few rows give poorly, and not at all in the direction of a rare level.
    """
    x, weights, tau = programme.x, programme.weights, programme.tau
    residuals, total, count = programme.residuals, np.zeros(x.width), max(first, last)

    def scores(at: Floats) -> Floats:
        return weights * (np.clip(at * (0.5 / reach), -0.5, 0.5) + (tau - 0.5))

    for _ in range(_MAX_NEWTON_STEPS):
        distances = np.abs(residuals)
        reach = smallest(distances, count)
        if not reach > 0:
            break
        near = np.flatnonzero(distances <= reach)
        curvature = x.take(near).gram(weights[near])
        curvature += gram * (curvature.trace() / gram.trace() * min(1.0, 4 * x.width / count))
        if not curvature.trace() > 0:
            break
        total_score = x.t_times(scores(residuals)) + programme.rest
        direction = solve(curvature, total_score)
        moves, descent = x.times(direction), float(total_score @ direction)
        if not descent > 0:
            break
        length = 2 * reach
        for _ in range(_MAX_SECANT_STEPS):
            left = float(scores(residuals - length * moves) @ moves + programme.rest @ direction) / descent
            if abs(left) < _SLOPE_LEFT:
                break
            length /= max(1 - left, 0.25)
            if abs(left) < _SLOPE_NEARLY_LEFT:
                break
        residuals = residuals - length * moves
        total += length * direction
        travel = length * float(np.abs(moves[near]).mean()) / reach
        if count == last and travel < 1:
            break
        # The shorter the step was, the fewer rows the corner needs to span.
        count = max(int(count * min(max(1.5 * travel, 0.2), 1.0)), last)
    return total
