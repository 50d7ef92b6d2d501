"""The pinball loss of rows that fit in memory, and a quick way to get near its minimum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import solve

SPARSE_FROM_WIDTH = 64
_MAX_NEWTON_STEPS = 12


@dataclass(slots=True)
class Programme:
    """Minimise `weights @ pinball(residuals - x @ step) - rest @ step` over the step."""

    x: Matrix
    residuals: Floats
    weights: Floats
    tau: float
    rest: Floats  # the pull of rows that are not here, and are taken to stay on their side of the fit
    rest_weight: float = 0.0  # their total weight, which bounds the rounding in `rest`

    def pulls(self) -> Floats:
        return self.weights * signs(self.residuals, self.tau)

    def moved(self, step: Floats) -> Programme:
        residuals = self.residuals - self.x.times(step)
        return Programme(self.x, residuals, self.weights, self.tau, self.rest, self.rest_weight)

    def part(self, rows: Ints) -> Programme:
        """These rows, with the others joining the rest."""
        pulls = self.pulls()
        pulls[rows] = 0.0
        rest, rest_weight = self.rest + self.x.t_times(pulls), self.rest_weight + float(np.abs(pulls).sum())
        x = self.x.take(rows)
        return Programme(x, self.residuals[rows], self.weights[rows], self.tau, rest, rest_weight)


def stored(x: Matrix) -> Matrix:
    """Rows that are used many times are written out, unless they are mostly the zeros of wide factors."""
    if not x.compiled or (x.coded and x.width >= SPARSE_FROM_WIDTH):
        return x
    return Matrix(x.size, x.width, x.dense, x.coded, False, x.shift, x.unit)


def rows_of(x: Matrix, rows: Ints) -> Floats:
    return (x.take(rows).table() if x.compiled else x.table()[:, rows]).T


def signs(residuals: Floats, tau: float) -> Floats:
    """The slope of the loss: tau above the fit and tau - 1 below, where a zero is if it is negative."""
    return np.asarray(np.subtract(tau, np.signbit(residuals), dtype=float))


def pinball_loss(residuals: Floats, weights: Floats | None, tau: float) -> float:
    losses = np.maximum(tau * residuals, (tau - 1) * residuals)
    return float(losses.sum() if weights is None else losses @ weights)


def smallest(values: Floats, rank: int) -> float:
    """The value at this rank from 0, or the largest."""
    rank = min(rank, len(values) - 1)
    return float(np.partition(values, rank)[rank])


def approach(programme: Programme, gram: Floats, first: int, last: int) -> Floats:
    """Newton steps on a loss whose corner is rounded over the nearest rows: `first` of them, then fewer.

    This only saves the simplex method work. `gram` is a multiple of X'WX over all the data: it steadies the
    curvature, which few rows give poorly, and not at all in the direction of a rare level.
    """
    x, weights, tau = programme.x, programme.weights, programme.tau
    residuals, total, count = programme.residuals, np.zeros(x.width), max(first, last)

    def pulls(at: Floats) -> Floats:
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
        pull = x.t_times(pulls(residuals)) + programme.rest
        direction = solve(curvature, pull)
        moves, descent = x.times(direction), float(pull @ direction)
        if not descent > 0:
            break
        length = 2 * reach
        for _ in range(4):  # secant steps toward the lowest point on the line
            left = float(pulls(residuals - length * moves) @ moves + programme.rest @ direction) / descent
            if abs(left) < 0.3:
                break
            length /= max(1 - left, 0.25)
            if abs(left) < 0.6:
                break
        residuals = residuals - length * moves
        total += length * direction
        travel = length * float(np.abs(moves[near]).mean()) / reach
        if count == last and travel < 1:
            break
        count = max(int(count * min(max(1.5 * travel, 0.2), 1.0)), last)
    return total
