"""Counts whose likelihood keeps rising as coefficients run to infinity: separation, and levels of zeros.

That happens along a direction that raises the location only where a row is at its largest possible value,
and lowers it only where a row is 0 (Albert and Anderson, 1984). A linear programme finds one if it exists.
"""

from __future__ import annotations

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.support import Support
from noisefit.errors import FitError, listed, row_label
from noisefit.model.family import LOCATION
from noisefit.model.observation import row_derivatives
from noisefit.numerics import Floats
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.symmetric import Gram
from noisefit.numerics.threads import add
from noisefit.solvers.newton.ascent import Point
from noisefit.solvers.newton.information import FLAT, spectrum, wide_inverse
from noisefit.solvers.newton.problem import LikelihoodProblem

_STILL = 1e-4  # of the squared moves of all rows; under separation Newton's step moves some row by about 1
_HELD = 1e3  # a row that pulls by so many decrements cannot be on its way to infinity
_NO_MOVE = 1e-7  # the solver's own tolerance, for working columns of order one
_ROWS_ADDED = 200
_ROWS_NAMED = 3


def require_no_separation(problem: LikelihoodProblem, end: Point) -> None:
    """Raise if some coefficient has no finite maximum. `end` is where Newton's method stopped."""
    width = problem.likelihood.width
    step = end.step[:width]
    if not width or (end.concave and width * problem.design.tally.used * (step @ step) < _STILL):
        return
    axes = _unheld_directions(problem, end)
    if axes.size and (direction := _recession_direction(problem.design, axes)) is not None:
        raise _refusal(problem, direction)


def _open_sides(block: Block, support: Support) -> Floats:
    """Return -1 for a row that gains as its location falls without end, 1 as it rises, and 0 otherwise."""
    sides = -(block.y == 0).astype(float)
    if support is Support.BINARY:
        sides += block.y == (1.0 if block.trials is None else block.trials)
    return np.asarray(sides)


def _unheld_directions(problem: LikelihoodProblem, end: Point) -> Floats:
    """Return as columns the directions that move none of the rows that hold the fit where it is."""
    likelihood, theta, least = problem.likelihood, end.theta, max(_HELD * end.decrement, 1e-5)
    family = likelihood.family_at(theta)

    def summarise(block: Block) -> Gram:
        pulls = row_derivatives(family, block, likelihood.predictors(block, theta)).first[LOCATION]
        holding = (np.abs(pulls) > least) | (_open_sides(block, family.support) == 0)
        return compact_gram(block.x, holding.astype(float))

    gram: Gram = problem.design.fold(summarise, add)
    if wide_inverse(gram, FLAT) is not None:
        return np.empty((len(gram), 0))
    sizes, directions = spectrum(gram)
    return np.linalg.qr(directions[:, sizes < FLAT])[0]


def _recession_direction(design: Design, axes: Floats) -> Floats | None:
    """Maximise the rows' total gain while none loses. Only the rows that have been seen to lose are held."""
    from scipy.optimize import linprog

    support = design.layout.support
    total = design.fold(lambda block: block.x.t_times(_open_sides(block, support)), add) @ axes
    held = np.empty((0, len(total)))
    while True:
        found = linprog(-total, A_ub=-held, b_ub=np.zeros(len(held)), bounds=(-1, 1))
        if not found.success or -found.fun < 100 * _NO_MOVE:
            return None
        direction = axes @ found.x
        losing = _losing_rows(design, direction) @ axes
        if not len(losing):
            return np.asarray(direction)
        held = np.vstack([held, np.unique(losing, axis=0)])


def _losing_rows(design: Design, direction: Floats) -> Floats:
    """Return the rows that lose most along a direction, each turned toward its open side."""
    support = design.layout.support

    def worst(rows: Floats) -> Floats:
        return rows[np.argsort(rows @ direction)[:_ROWS_ADDED]]

    def summarise(block: Block) -> Floats:
        sides = _open_sides(block, support)
        gains = sides * block.x.times(direction)
        losing = np.flatnonzero(gains < -10 * _NO_MOVE)
        losing = losing[np.unique(gains[losing], return_index=True)[1][:_ROWS_ADDED]]
        return np.asarray((block.x.take(losing).table() * sides[losing]).T)

    return design.fold(summarise, lambda left, right: worst(np.vstack([left, right])))


def _refusal(problem: LikelihoodProblem, direction: Floats) -> FitError:
    layout, basis = problem.design.layout, problem.basis

    def summarise(block: Block) -> tuple[int, list[int]]:
        moved = block.positions()[np.abs(block.x.times(direction)) > 100 * _NO_MOVE]
        return len(moved), moved[:_ROWS_NAMED].tolist()

    count, positions = problem.design.fold(summarise, add)
    rows = ", ".join(map(row_label, positions[:_ROWS_NAMED]))
    if count > _ROWS_NAMED:
        rows += f" and {count - _ROWS_NAMED:,} more"
    moves = np.abs(basis.mix(direction))
    terms = listed(layout.names[at] for at in basis.keep[moves > 1e-6 * moves.max()])
    cause = "the terms tell the outcome without fail (separation) in"
    if layout.support is Support.COUNT:
        cause = "the terms single out counts that are all 0, in"
    return FitError(
        f"There is no finite estimate of {terms}: {cause} {rows}, so the likelihood keeps rising toward "
        "infinity. Merge that level with another, drop the term, or leave those rows out."
    )
