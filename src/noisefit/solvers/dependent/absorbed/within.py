"""Least squares on what the absorbed effects leave of the columns (Frisch, Waugh and Lovell)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import PILOT_ROWS, Block, Design, Layout
from noisefit.design.grouping import Grouping, learn_groupings
from noisefit.design.learn import NO_ROW_LEFT
from noisefit.errors import DataError, FitError
from noisefit.numerics import EPSILON, Floats, Ints
from noisefit.numerics.levels import LevelSums, copied, less_rows
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.threads import add, serial_blas
from noisefit.solvers.dependent.absorbed.crossing import CellsSeen, Crossing
from noisefit.solvers.dependent.absorbed.equations import UNCONVERGED, EffectEquations
from noisefit.solvers.least_squares import solve as least_squares
from noisefit.solvers.least_squares.normal_equations import (
    LeastSquares,
    column_rounding,
    in_range,
    solve_rounded,
    unit_for,
)
from noisefit.solvers.solution import Variation
from noisefit.sources.base import Column

_BLOCK_CELLS = 1 << 20
_SWEPT_CELLS = 1 << 19  # a swept block is stored, so it is kept small
# A difference of Gram matrices is accepted if it leaves about 12 digits.
_MOST_LOSS = 1e4
# Otherwise the effects are refined from the swept rows, to nearly the rounding of their sums.
_REFINED, _REFINEMENTS = 1e-13, 6
_SETTLED = 1e-3  # a refinement that moves a column by less than this share has measured it truly
_SOLVER_ERROR = 1e-11  # what the refined effects of several factors may still be out by


@dataclass(frozen=True)
class Factors:
    """The absorbed groupings, largest first. The levels of all are numbered in one run."""

    groupings: tuple[Grouping, ...]

    @classmethod
    def learn(cls, design: Design, names: Sequence[Sequence[str]]) -> Factors:
        """Return the factors with the levels of the used rows, from one pass."""
        return cls(tuple(sorted(learn_groupings(design, names), key=lambda each: (-each.count, each.name))))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(grouping.count for grouping in self.groupings)

    def codes(
        self, columns: Mapping[str, Column], unseen: Callable[[Grouping, int], Exception] | None = None
    ) -> Ints:
        """Return a row of levels for each factor. `unseen` makes the error for a row without a known one."""
        each = [grouping.codes(columns) for grouping in self.groupings]
        for grouping, codes in zip(self.groupings, each, strict=True):
            if codes.min(initial=0) < 0:
                raise unseen(grouping, int(codes.argmin())) if unseen else _changed(grouping)
        if len(each) == 1:
            return each[0][None]
        stacked = np.stack(each)
        stacked[1:] += np.cumsum(self.sizes[:-1], dtype=np.int32)[:, None]
        return stacked


def _changed(grouping: Grouping) -> DataError:
    return DataError(f"The levels of {grouping.name} changed between two passes. Keep the data as it is.")


def swept(block: Block, factors: Factors, effects: Floats) -> Block:
    """Return the block with the effects of its rows' levels taken from x and y."""
    rows = less_rows(block.x.with_column(block.y), factors.codes(block.columns), effects)
    return replace(block, x=block.x.like(rows[:, :-1]), y=rows[:, -1])


def swept_design(design: Design, factors: Factors, effects: Floats, layout: Layout | None = None) -> Design:
    """Return the design with the effects taken from every block."""
    convert = partial(swept, factors=factors, effects=effects)
    return design.mapped(convert, layout or design.layout, _SWEPT_CELLS // effects.shape[1])


class Within(NamedTuple):
    """The solution for the slopes, and the effects that go with it."""

    start: LeastSquares  # its basis turns the design's own columns into working ones, before the sweep
    factors: Factors
    equations: EffectEquations
    effects: Floats  # for each level, the effect on each working column and then on the working response
    level_counts: Floats  # the observations of each level
    total_root: float  # of the response's weighted sum of squares about its mean
    aliases: Floats | None  # for each aliased column, a combination of the slopes that the effects explain


class _Sums(NamedTuple):
    table: Floats  # for each level, the sums of [x y 1]
    gram: Floats  # of the same columns
    log_weights: float
    level_counts: Floats
    crossing: Crossing


def solve_within(design: Design, names: Sequence[Sequence[str]], rounding: Floats | None) -> Within:
    """Absorb the factors with these columns. An intercept is left out, and aliased columns are too.

    `rounding` is each column's relative error as it was given, where that is more than float64's.
    """
    design.expect_passes()
    factors = Factors.learn(design, names)
    if not design.tally.used:
        raise DataError(NO_ROW_LEFT)
    slopes = np.arange(int(design.layout.has_intercept), len(design.layout.names))
    given = np.append(column_rounding(len(design.layout.names), rounding)[slopes], 4 * EPSILON)
    with np.errstate(all="ignore"), serial_blas():
        shift, unit, sums = _first_sums(design, slopes, factors)
        table, gram = sums.table, sums.gram
        total_weight, squares = float(gram[-1, -1]), gram.diagonal()[:-1]
        equations = EffectEquations(sums.crossing, table[:, -1].copy())
        left = gram[:-1, :-1] - equations.solve(table, squares)
        # What rounding can explain goes by the size of the columns as they were given.
        errors = given * (np.sqrt(squares) + np.abs(shift * unit) * math.sqrt(total_weight))
        start = _from_difference(left, squares, total_weight, errors)
        if start is None:
            slope_names = tuple(design.layout.names[at] for at in slopes)
            plain = replace(design.layout, names=slope_names, has_intercept=False)
            standard = design.mapped(partial(_standardised, slopes=slopes, shift=shift, unit=unit), plain)
            start = _from_rows(standard, factors, equations, table, errors)
        total_root = math.sqrt(max(squares[-1] - gram[-1, -2] ** 2 / total_weight, 0.0)) / unit[-1]
        effects = _in_working_coordinates(table, start.basis, unit[-1])
    aliases = None if start.basis.aliases is None else start.basis.aliases * unit[:-1]
    start = _for_own_columns(start, slopes, shift, unit)
    start.log_weights = sums.log_weights
    return Within(start, factors, equations, effects, sums.level_counts, float(total_root), aliases)


def effects_of(
    design: Design, names: Sequence[Sequence[str]], width: int
) -> tuple[Factors, EffectEquations, Floats]:
    """Return the effects on the `width` columns and the response of a design in working coordinates."""
    factors = Factors.learn(design, names)
    with np.errstate(all="ignore"), serial_blas():
        sums = _sum(design, _with_response_and_ones, factors)
        equations = EffectEquations(sums.crossing, sums.table[:, -1].copy())
        equations.solve(sums.table, sums.gram.diagonal()[: width + 1])
    return factors, equations, sums.table


def _with_response_and_ones(block: Block) -> Matrix:
    return block.x.with_column(block.y).with_column(None)


def _standardised(block: Block, slopes: Ints, shift: Floats, unit: Floats) -> Block:
    x = _rescaled(block.x.select(slopes), shift[:-1], unit[:-1])
    return replace(block, x=x, y=(block.y - shift[-1]) * unit[-1])


def _rescaled(x: Matrix, shift: Floats, unit: Floats) -> Matrix:
    """Return `(x - shift) * unit`, also for a matrix that is in working coordinates already."""
    plain = x if x.shift is None and x.unit is None else x.like(x.table().T)
    return plain.standardised(shift, unit)


def _first_sums(design: Design, slopes: Ints, factors: Factors) -> tuple[Floats, Floats, _Sums]:
    """Return a shift and a unit for each column of [x y], and the sums in those."""

    def columns(block: Block) -> Matrix:
        return block.x.select(slopes).with_column(block.y)

    def sums(shift: Floats, unit: Floats) -> _Sums:
        with_ones = np.append(shift, 0.0), np.append(unit, 1.0)
        return _sum(design, lambda block: _rescaled(columns(block).with_column(None), *with_ones), factors)

    pilot = columns(design.first(PILOT_ROWS))
    shift, dense, table = np.zeros(pilot.width), pilot.dense_columns(), pilot.table()
    if pilot.size:
        # A value that occurs is subtracted exactly from its equals, and an outlier is not the middle one.
        shift[dense] = np.sort(table[dense], axis=1)[:, pilot.size // 2]
    unit = unit_for(np.abs(table - shift[:, None]).max(axis=1, initial=0.0))
    found = sums(shift, unit)
    if in_range(found.gram.diagonal() / found.gram[-1, -1]):
        return shift, unit, found
    ones = np.ones(len(shift))
    largest = design.fold(
        lambda block: _rescaled(columns(block), shift, ones).largest(), lambda a, b: np.maximum(a, b)
    )
    better = unit_for(largest)
    return (shift, unit, found) if np.array_equal(better, unit) else (shift, better, sums(shift, better))


def _sum(design: Design, columns: Callable[[Block], Matrix], factors: Factors, cells: bool = True) -> _Sums:
    """Sum columns whose last holds ones, in one pass. Without `cells`, one factor makes the crossing."""
    sizes, lasting, weighted = factors.sizes, design.in_memory, design.layout.weighted
    crossed = cells and len(sizes) > 1

    def summarise(block: Block) -> tuple[LevelSums, Floats, float, LevelSums | int, CellsSeen | int]:
        x, codes, multipliers = columns(block), factors.codes(block.columns), block.multipliers()
        counts = LevelSums(sizes, x.ones_like(), block.counts, codes, lasting) if weighted else 0
        seen = CellsSeen(Crossing(sizes, codes, *map(copied, (multipliers, block.counts)))) if crossed else 0
        sums = LevelSums(sizes, x, multipliers, codes, lasting)
        return sums, x.gram(multipliers), least_squares.log_weights(block), counts, seen

    # Rows in memory are only viewed, so long blocks cost nothing, and handing out short ones shows.
    block_rows = (2 if lasting else 1) * _BLOCK_CELLS // (len(design.layout.names) + 2)
    sums, gram, log_weights, counts, seen = design.fold(summarise, add, block_rows=block_rows)
    table = sums.table()
    totals = table[:, -1].copy()
    level_counts = counts.table()[:, 0] if isinstance(counts, LevelSums) else totals
    if isinstance(seen, CellsSeen):
        crossing = seen.crossing()
    else:
        crossing = Crossing(sizes[:1], np.arange(sizes[0], dtype=np.int32)[None], totals, level_counts)
    return _Sums(table, gram, log_weights, level_counts, crossing)


def _from_difference(
    left: Floats, squares: Floats, total_weight: float, errors: Floats
) -> LeastSquares | None:
    """Solve from the Gram matrix that the effects leave; None if too many digits cancelled in it."""
    if len(left) == 1 or not (left.diagonal() * _MOST_LOSS > squares).all():
        return None
    rounding = errors / np.sqrt(left.diagonal())
    solved = solve_rounded(left, total_weight, np.zeros(len(left)), False, rounding[:-1])
    if solved is None:
        return None
    start, losses = solved
    cancelled = (squares / left.diagonal()).max()
    return start if cancelled * max(losses.inverse, losses.coef / 10, losses.residual) <= _MOST_LOSS else None


def _from_rows(
    design: Design, factors: Factors, equations: EffectEquations, table: Floats, errors: Floats
) -> LeastSquares:
    """Refine the effects in place, and solve from the swept rows in as much precision as they need."""
    width = len(errors)
    errors = errors + 4 * EPSILON * np.sqrt(np.einsum("l,lj,lj->j", equations.totals, table, table))[:width]
    for _ in range(_REFINEMENTS):
        sums = _sum(swept_design(design, factors, table), _with_response_and_ones, factors, cells=False)
        squares = sums.gram.diagonal()[:width]
        moved = np.sqrt(np.abs(equations.solve(sums.table, squares, _REFINED, errors / 100).diagonal()))
        table += sums.table
        if (moved <= _SETTLED * np.sqrt(squares) + errors).all():
            break
    else:
        raise FitError(UNCONVERGED)
    norms = np.sqrt(np.maximum(squares - moved**2, 0.0))
    if equations.others:
        errors = errors + _SOLVER_ERROR * norms
    # A column that is nothing but rounding gets more than its whole size, so it is aliased for certain.
    rounding = np.minimum(np.where(norms > 0, errors / norms, np.inf), 1e6)
    start = least_squares.solve(swept_design(design, factors, table), rounding[:-1])
    if start.variation.residual <= errors[-1] + np.abs(start.coef) @ (4 * EPSILON * norms[start.basis.keep]):
        start.variation = Variation(start.variation.explained, 0.0)
    return start


def _in_working_coordinates(table: Floats, basis: Basis, y_unit: float) -> Floats:
    """Return the table with its leading columns changed, in place, to the working ones and the response."""
    rank, y_at = len(basis.keep), table.shape[1] - 2
    if basis.rotation is None and rank == y_at:
        table *= np.append(basis.unit, [1 / y_unit, 1.0])
        return table
    step = _BLOCK_CELLS // table.shape[1] + 1
    for first in range(0, len(table), step):
        rows = table[first : first + step]
        columns = rows[:, basis.keep] * basis.unit
        rows[:, :rank] = columns if basis.rotation is None else columns @ basis.rotation
        rows[:, rank] = rows[:, y_at] / y_unit
    return table


def _for_own_columns(start: LeastSquares, slopes: Ints, shift: Floats, unit: Floats) -> LeastSquares:
    """Return the solution for the standardised columns as one for the design's own."""
    inner, y_unit = start.basis, float(unit[-1])
    keep = inner.keep
    basis = Basis(slopes[keep], shift[keep], unit[keep] * inner.unit, inner.rotation, None, float(shift[-1]))
    variation = Variation(start.variation.explained / y_unit, start.variation.residual / y_unit)
    return LeastSquares(
        basis, start.location / y_unit, start.coef * (unit[keep] / y_unit), start.inverse, variation
    )
