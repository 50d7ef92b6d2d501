"""Rows that are added to, or taken from, the row of a table that their level names."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.plans import COLUMNS, RUN, SIZE, plan_of, plan_of_values
from noisefit.numerics.compiled.tiles import load, turn, turned_tile
from noisefit.numerics.compiled.vectors import add_scaled, copy_values, touch_values
from noisefit.numerics.matrix import Matrix


def add_rows(matrix: Matrix, weights: Floats | None, targets: Ints, sums: Floats, at: int) -> None:
    """Add each weighted row of a dense matrix to its target row of `sums`, from column `at` on."""
    plan, weighing = plan_of(matrix), plan_of_values(weights, matrix.size)
    tiles = plan.tile(), turned_tile(plan), weighing.tile()
    _add_rows(plan.dense, weighing.dense, *tiles, np.require(targets, np.int32, ["C", "W"]), sums, at)


def less_rows(matrix: Matrix, sources: Ints, table: Floats) -> Floats:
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
    width, pitch, size = plan[0, COLUMNS], turned.shape[1], plan[0, SIZE]
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        load(weighing, start, weights)
        turn(tile, width, turned, pitch)
        for row in range(rows):
            touch_values(sums, targets[min(start + row + RUN, size - 1)] * sums.shape[1] + at, width)
            weight = weights[0, row] if len(weighing) > 1 else 1.0
            add_scaled(sums, targets[start + row] * sums.shape[1] + at, turned, row * pitch, width, weight)


@kernel
def _less_rows(plan: Ints, tile: Floats, turned: Floats, sources: Ints, table: Floats, out: Floats) -> None:
    width, pitch, size = plan[0, COLUMNS], turned.shape[1], plan[0, SIZE]
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        turn(tile, width, turned, pitch)
        for factor in range(len(sources)):
            for row in range(rows):
                touch_values(table, sources[factor, min(start + row + RUN, size - 1)] * table.shape[1], width)
                add_scaled(
                    turned, row * pitch, table, sources[factor, start + row] * table.shape[1], width, -1.0
                )
        for row in range(rows):
            copy_values(out, (start + row) * width, turned, row * pitch, width)
