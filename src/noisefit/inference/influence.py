"""How much each row moves the fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Array, Floats
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.symmetric import Gram, invert
from noisefit.numerics.threads import add
from noisefit.solvers.least_squares.fit import FULL_LEVERAGE, leverage
from noisefit.solvers.solution import Solution

COLUMNS = ("row", "fitted", "residual", "leverage", "cooks_distance", "studentized")


def influence(design: Design, solution: Solution) -> dict[str, Array]:
    """Least squares' measures. Another fit gets the same formulas, with its own residuals and row scales."""
    working, measures = _measuring(design, solution)
    pieces = working.fold(lambda block: [measures(block)], list.__iadd__)
    return dict(zip(COLUMNS, map(np.concatenate, zip(*pieces, strict=True)), strict=True))


def bounded_influence(design: Design, solution: Solution, rows: int, strongest: int) -> dict[str, Array]:
    """Of the `strongest` rows by Cook's distance, in that order, and then about `rows` others at random."""
    working, measures = _measuring(design, solution)
    share = rows / design.tally.used

    def thinned(table: Floats) -> Floats:
        table = table[:, np.isfinite(table[4])]
        kept = uniform_hash(table[0]) < share
        if table.shape[1]:
            kept[np.argpartition(-table[4], min(strongest, table.shape[1]) - 1)[:strongest]] = True
        return table[:, kept]

    table = working.fold(
        lambda block: thinned(np.array(measures(block))), lambda a, b: thinned(np.hstack([a, b]))
    )
    return dict(zip(COLUMNS, table[:, np.argsort(-table[4], kind="stable")], strict=True))


def _measuring(design: Design, solution: Solution) -> tuple[Design, Callable[[Block], tuple[Array, ...]]]:
    """After one pass: the design in working coordinates, and what gives the `COLUMNS` of its blocks."""
    working = design.in_basis(solution.basis, solution.scale.columns_basis)
    nobs, rank, y_shift = design.tally.nobs, solution.rank, solution.basis.y_shift
    spread = solution.location.unit or 1.0

    def weighted(block: Block) -> Block:
        """The block with each row's precision as its weight."""
        precisions = block.weights
        if solution.scale.constant:
            power = 2 * solution.noise.weight_power
            precisions = None if precisions is None else precisions**power
        elif solution.scale.constant is None:
            precisions = np.asarray((spread / solution.row_scales(block)) ** 2)
        return Block(block.x, block.y, weights=precisions, counts=block.counts)

    def sums(block: Block) -> tuple[Gram, float]:
        multipliers = weighted(block).multipliers()
        squares = ((block.y - block.x.times(solution.location.working)) / spread) ** 2
        return compact_gram(block.x, multipliers), float(
            squares.sum() if multipliers is None else squares @ multipliers
        )

    gram, squares = working.fold(sums, add)
    inverse, df = np.asarray(invert(gram)), nobs - rank
    known = design.layout.known_scale is not None and solution.root_sums_of_squares is not None

    def measures(block: Block) -> tuple[Array, ...]:
        fitted = block.x.times(solution.location.working)
        residuals = block.y - fitted
        rows = weighted(block)
        leverages = np.minimum(leverage(rows, inverse), 1.0)
        room = np.where(
            (leverages > FULL_LEVERAGE) | (solution.passes_through_every_row), np.nan, 1 - leverages
        )
        standard = residuals / spread * np.sqrt((1.0 if rows.weights is None else rows.weights) / room)
        if known:
            studentized = standard
        else:
            standard /= np.sqrt(squares / df)
            studentized = standard * np.sqrt((df - 1) / np.maximum(df - standard**2, 0.0))
        fitted += y_shift if block.offset is None else block.offset + y_shift
        cooks = standard**2 * leverages / (room * rank)
        return block.positions(), fitted, residuals, leverages, cooks, studentized

    return working, measures
