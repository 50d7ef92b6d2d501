"""Rows that are added to, or taken from, the row of a table that their level names."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.plans import COLUMNS, RUN, SIZE, plan_of, plan_of_values
from noisefit.numerics.compiled.tiles import load, turn, turned_tile
from noisefit.numerics.compiled.vectors import add_scaled, copy_values, touch_values
from noisefit.numerics.parts import MatrixParts

_AHEAD = 32  # rows; their rows of the table are asked for early


def add_rows(matrix: MatrixParts, weights: Floats | None, targets: Ints, sums: Floats, at: int) -> None:
    """Add each weighted row of a dense matrix to its target rows of `sums`, from column `at` on."""
    plan, weighing = plan_of(matrix), plan_of_values(weights, matrix.size)
    tiles = plan.tile(), turned_tile(plan), weighing.tile()
    _add_rows(
        plan.dense, weighing.dense, *tiles, np.require(np.atleast_2d(targets), np.int32, ["C", "W"]), sums, at
    )


def less_rows(matrix: MatrixParts, sources: Ints, table: Floats) -> Floats:
    """Return each row of a dense matrix less the rows of the table that its column of `sources` names."""
    plan, out = plan_of(matrix), np.empty((matrix.size, matrix.width))
    _less_rows(plan.dense, plan.tile(), turned_tile(plan), sources, table, out)
    return out


@kernel
def _add_rows(
    plan: Ints,
    weighing: Ints,
    tile: Floats,
    turned: Floats,
    weights: Floats,
    targets: Ints,
    sums: Floats,
    at: int,
) -> None:
    width, pitch, size, across = plan[0, COLUMNS], turned.shape[1], plan[0, SIZE], sums.shape[1]
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        load(weighing, start, weights)
        turn(tile, width, turned, pitch)
        for factor in range(len(targets)):
            own = targets[factor]
            for row in range(rows):
                touch_values(sums, own[np.uint64(min(start + row + _AHEAD, size - 1))] * across + at, width)
                weight = weights[0, row] if len(weighing) > 1 else 1.0
                add_scaled(
                    sums, own[np.uint64(start + row)] * across + at, turned, row * pitch, width, weight
                )


@kernel
def _less_rows(plan: Ints, tile: Floats, turned: Floats, sources: Ints, table: Floats, out: Floats) -> None:
    width, pitch, size, across = plan[0, COLUMNS], turned.shape[1], plan[0, SIZE], table.shape[1]
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        turn(tile, width, turned, pitch)
        for factor in range(len(sources)):
            own = sources[factor]
            for row in range(rows):
                touch_values(table, own[np.uint64(min(start + row + _AHEAD, size - 1))] * across, width)
                add_scaled(turned, row * pitch, table, own[np.uint64(start + row)] * across, width, -1.0)
        for row in range(rows):
            copy_values(out, (start + row) * width, turned, row * pitch, width)
