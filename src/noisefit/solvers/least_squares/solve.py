"""Least squares by folds, in as much precision as the data needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import PILOT_ROWS, Block, Design, Layout, OneBlock
from noisefit.design.learn import NO_ROW_LEFT
from noisefit.errors import DataError
from noisefit.numerics import Floats, Ints, exact
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.elimination import WIDE_ELIMINATION
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import VERY_WIDE, selected, split_last
from noisefit.numerics.threads import add, serial_blas, thread_count
from noisefit.solvers.least_squares.normal_equations import (
    LeastSquares,
    Losses,
    in_range,
    solve_exact,
    solve_rounded,
    unit_for,
)
from noisefit.solvers.solution import Variation

# Double-double costs a few plain passes up to this width. Beyond it, refinement is tried first.
_NARROW = 24
# The losses accepted in float64: they leave 13 digits on small data, where care is cheap, and 12 on large.
_SMALL_DATA = Losses(inverse=300, coef=300, residual=1e3)
_LARGE_DATA = Losses(inverse=1e3, coef=1e4, residual=1e4)
_REFINABLE = Losses(inverse=1e6, coef=math.inf, residual=1e10)

_Sums = tuple[Any, float, float]  # a Gram matrix of [X y], the total weight, and the sum of log weights


def solve(design: Design, rounding: Floats | None = None, spare_rows: bool = False) -> LeastSquares:
    """Return the solution, with the rank and the working coordinates.

    `rounding` is the relative error of each column as it was given, where that is more than float64's.
    With `spare_rows`, a design that leaves no residual degrees of freedom is refused.
    """
    with np.errstate(all="ignore"):
        pilot = design.first(PILOT_ROWS)
        # Once woken, BLAS's threads spin on the cores that the next pass needs.
        unhindered = isinstance(design, OneBlock) or _dense_width(pilot.x) >= VERY_WIDE
        with nullcontext() if unhindered else serial_blas():
            solution = _solve_rounded(design, pilot, rounding, spare_rows)
            solution = solution or _solve_exact(design, pilot, rounding)
    if not np.isfinite(solution.coef).all():
        raise DataError("A coefficient is too large for a float64. Express the columns in other units.")
    if spare_rows and design.tally.nobs <= len(solution.location):
        raise _saturated(design)
    solution.rounding = rounding
    return solution


def scale_basis(design: Design) -> Basis:
    """Return working coordinates for the columns of the scale formula."""
    layout = design.layout

    def scale_columns(block: Block) -> Block:
        assert block.scale_x is not None
        return Block(block.scale_x, block.y, block.start, block.span, block.kept, counts=block.counts)

    columns = design.mapped(scale_columns, Layout(layout.scale_names or (), layout.scale_has_intercept))
    rounding = None if layout.scale_rounding is None else np.array(layout.scale_rounding)
    return replace(solve(columns, rounding).basis, y_shift=0.0)


def _saturated(design: Design) -> DataError:
    nobs, dropped = design.tally.nobs, design.tally.dropped
    missing = f" ({dropped:,} more have a missing value)" if dropped else ""
    return DataError(
        f"No residual degrees of freedom: {nobs:,} rows{missing} cannot show the noise around "
        f"{len(design.layout.names):,} coefficients. Use more rows or fewer terms."
    )


def _solve_rounded(
    design: Design, pilot: Block, rounding: Floats | None, spare_rows: bool
) -> LeastSquares | None:
    has_intercept, width = design.layout.has_intercept, pilot.x.width
    shift = _provisional_shift(pilot) if has_intercept else np.zeros(width + 1)
    accepted = _LARGE_DATA if pilot.x.of_large_data else _SMALL_DATA
    tolerated = accepted if width <= _NARROW else _REFINABLE
    elimination_is_dear = width > _NARROW and (pilot.x.of_large_data or width >= WIDE_ELIMINATION)

    def summarise(block: Block) -> _Sums:
        return _sums(block, partial(compact_gram, block.x.with_column(block.y).standardised(shift, None)))

    def attempt(sums: _Sums, keep: Ints | None = None) -> tuple[LeastSquares, Losses] | None:
        gram, total_weight, _ = sums
        centre, errors = shift, rounding
        if keep is not None:
            with_y = np.append(keep, width)
            gram, centre = selected(gram, with_y), shift[with_y]
            errors = None if errors is None else errors[keep]
        solved = solve_rounded(gram, total_weight, centre, has_intercept, errors)
        return solved if solved is not None and _within(solved[1], tolerated) else None

    def without_aliases(sums: _Sums) -> tuple[LeastSquares, Losses] | None:
        from noisefit.solvers.least_squares.aliases import AliasSearch

        gram, total_weight, _ = sums
        columns = AliasSearch(split_last(gram)[0], shift[:-1], total_weight, has_intercept, rounding)
        if spare_rows and 0 < design.tally.nobs <= width and columns.reach_rank(design.tally.nobs):
            raise _saturated(design)
        keep = columns.independent(width)
        if keep is None or len(keep) == width:
            return None
        solved = attempt(sums, keep)
        aliases = None if solved is None else columns.aliases(design, pilot.x, keep)
        if solved is None or aliases is None:
            return None
        solved[0].basis = replace(solved[0].basis, keep=keep, aliases=aliases)
        return solved

    # Where the first rows already show the need for double-double, a pass is saved.
    telling = pilot.x.of_large_data and not (pilot.x.coded or elimination_is_dear) and pilot.size > 10 * width
    if telling:
        sums = summarise(pilot)
        if _varies(sums) and attempt(sums) is None:
            return None
    sums = design.fold(
        summarise, add, finite=lambda sums: math.isfinite(sums[0].trace()), block_rows=_block_rows(pilot)
    )
    solved = None if elimination_is_dear and design.tally.nobs <= width else attempt(sums)
    if solved is None and elimination_is_dear:
        solved = without_aliases(sums)
    if solved is None:
        return None
    solution, losses = solved
    solution.log_weights = sums[2]
    return solution if _within(losses, accepted) else _refine(design, solution)


def _solve_exact(design: Design, pilot: Block, rounding: Floats | None) -> LeastSquares:
    def accumulate(prescale: Floats | None, weight_unit: float) -> _Sums:
        def summarise(block: Block) -> _Sums:
            columns = block.x.with_column(block.y).standardised(None, prescale)
            return _sums(block, lambda w: columns.exact_gram(None if w is None else w * weight_unit))

        def finite(sums: _Sums) -> bool:
            return math.isfinite(sums[0][0].trace())

        return design.fold(summarise, _add_exactly, finite=finite, block_rows=_block_rows(pilot))

    prescale, weight_unit = np.ones(pilot.x.width + 1), 1.0
    gram, total_weight, logs = accumulate(None, weight_unit)
    if not design.tally.used:
        raise DataError(NO_ROW_LEFT)
    if not in_range(gram[0].diagonal()):
        largest = design.fold(
            lambda block: block.x.with_column(block.y).largest(), lambda a, b: np.maximum(a, b)
        )
        if not in_range(np.where(largest > 0, gram[0].diagonal(), 1.0)):
            prescale = unit_for(largest)
            if design.layout.weighted:
                weight_unit = 4.0 ** -round(math.log(total_weight, 4))
            gram = accumulate(prescale, weight_unit)[0]
    shiftable = pilot.x.with_column(pilot.y).dense_columns()
    has_intercept = design.layout.has_intercept
    solution = solve_exact(gram, total_weight * weight_unit, prescale, shiftable, has_intercept, rounding)
    root, variation = math.sqrt(weight_unit), solution.variation
    solution.inverse = np.asarray(solution.inverse) * weight_unit
    solution.variation = Variation(variation.explained / root, variation.residual / root)
    solution.log_weights = logs
    return solution


def _refine(design: Design, solution: LeastSquares) -> LeastSquares:
    """Take one Newton step from the residuals themselves, which wins back what the Gram matrix lost."""
    basis, location = solution.basis, solution.location

    def summarise(block: Block) -> tuple[Floats, float]:
        residuals = block.y - block.x.times(location)
        weighted = block.times_multipliers(residuals)
        return block.x.t_times(weighted), float(weighted @ residuals)

    gradient, squares = design.in_basis(basis).fold(summarise, add)
    step = solution.inverse @ gradient
    variation = Variation(solution.variation.explained, math.sqrt(max(squares - step @ gradient, 0.0)))
    return replace(
        solution, location=location + step, coef=basis.to_terms(location + step), variation=variation
    )


def _dense_width(x: Matrix) -> int:
    """Return how many columns are left to solve for once the widest factor is eliminated."""
    return x.width - max((len(part.columns) for part in x.coded), default=0)


def _block_rows(pilot: Block) -> int | None:
    """Return a long block where the Gram matrix is so quick that handing out blocks shows, on few cores."""
    return 1 << 18 if pilot.x.width <= _NARROW and thread_count() <= 4 else None


def _provisional_shift(pilot: Block) -> Floats:
    """Return the means of the first rows of [X y], but zero for the intercept and for coded columns."""
    shift = np.zeros(pilot.x.width + 1)
    if pilot.size:
        shares = np.full(pilot.size, 1 / pilot.size)
        dense = pilot.x.dense_columns()[1:] if pilot.x.coded else slice(1, pilot.x.width)
        shift[dense] = pilot.x.t_times(shares)[dense]
        shift[-1] = pilot.y @ shares
    return shift


def _sums(block: Block, gram: Callable[[Floats | None], Any]) -> _Sums:
    multipliers = block.multipliers()
    if multipliers is None:
        return gram(None), block.size, 0.0
    return gram(multipliers), float(multipliers.sum()), log_weights(block)


def log_weights(block: Block) -> float:
    """Return the sum of the logs of the weights of a block's observations."""
    if block.weights is None:
        return 0.0
    return float(np.sum(block.times_counts(np.log(block.weights))))


def _add_exactly(a: _Sums, b: _Sums) -> _Sums:
    return exact.plus(a[0], b[0]), a[1] + b[1], a[2] + b[2]


def _varies(sums: _Sums) -> bool:
    """Return whether every column varies. Sorted data and rare indicators do not in their first rows."""
    squares = sums[0].diagonal()
    return bool(np.all(squares[1:] * squares[0] > 2 * sums[0][0, 1:] ** 2))


def _within(losses: Losses, limits: Losses) -> bool:
    return (
        losses.inverse <= limits.inverse and losses.coef <= limits.coef and losses.residual <= limits.residual
    )
