"""The climb from one maximum to a higher one next to it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats
from noisefit.solvers.newton.ascent import Point, best_value, maxima
from noisefit.solvers.newton.exchange.levels import level_moves
from noisefit.solvers.newton.exchange.pulls import TIE
from noisefit.solvers.newton.exchange.rows import row_moves
from noisefit.solvers.newton.problem import LikelihoodProblem

_EXCHANGES = 50


class Placed(NamedTuple):
    """A maximum at which every level is at its best place."""

    point: Point
    tied: int = 0  # levels that have another maximum as high
    rivals: tuple[Floats, ...] = ()


def best_exchange(problem: LikelihoodProblem, start: Point) -> Placed:
    """Return the maximum that no exchange of outliers improves."""
    best = _placed(problem, start)
    for _ in range(_EXCHANGES):
        if _has_no_outliers(problem, best.point):
            break
        starts = [*best.rivals, *row_moves(problem, best.point)]
        if not starts or best_value(ends := problem.refine(starts)) <= best.point.value + TIE:
            break
        best = _placed(problem, maxima(ends)[0])
    return best


def _has_no_outliers(problem: LikelihoodProblem, point: Point) -> bool:
    return bool(np.isinf(point.theta).any() or problem.likelihood.family_at(point.theta).quadratic)


def _placed(problem: LikelihoodProblem, point: Point) -> Placed:
    """Move the levels of each factor in turn, until none has a better place."""
    for _ in range(_EXCHANGES):
        before, tied = point, 0
        rivals: list[Floats] = []
        for at in range(len(problem.sample.block.x.coded)):
            if _has_no_outliers(problem, point):
                return Placed(point)
            moves = level_moves(problem, point, at)
            tied += moves.tied
            rivals += moves.rivals
            ends = [] if moves.best is None else problem.refine([moves.best])
            if best_value(ends) > point.value - TIE:
                point = maxima(ends)[0]
        if point is before:
            break
    return Placed(point, tied, tuple(rivals))
