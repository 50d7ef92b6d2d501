"""Sums over the rows of each group."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.blocks import DEEP, add_outer_products
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.plans import (
    COLUMNS,
    RUN,
    SIZE,
    aligned_zeros,
    padded,
    plan_of,
    plan_of_groups,
    plan_of_values,
)
from noisefit.numerics.compiled.products import cross_plans
from noisefit.numerics.compiled.tiles import load, load_coded, turn, turned_tile
from noisefit.numerics.compiled.vectors import LANES
from noisefit.numerics.parts import MatrixParts


def group_sums(matrix: MatrixParts, codes: Ints, groups: int, weights: Floats | None) -> Floats:
    return cross_plans(plan_of_groups(codes, groups, matrix.size), plan_of(matrix), weights)


def group_grams(matrix: MatrixParts, codes: Ints, groups: int, weights: Floats | None) -> Floats:
    plan, by = plan_of(matrix), plan_of_groups(codes, groups, matrix.size)
    weighing, columns, width = plan_of_values(weights, plan.size), plan.columns, plan.width
    dense = np.empty((groups, columns, columns))
    if dense.size:
        room = aligned_zeros(groups * columns, padded(columns, LANES))
        tiles = plan.tile(), turned_tile(plan), weighing.tile(), *by.coded_tiles()
        ends, order = np.zeros(groups, np.int64), np.empty((2, RUN), np.int64)
        _group_grams(plan.dense, by.coded, weighing.dense, *tiles, ends, order[0], order[1], room, dense)
    if isinstance(plan.places, slice):
        return dense
    grams = np.zeros((groups, width, width))
    for part in matrix.coded:
        targets = part.columns[part.codes]
        cells = np.where(targets >= 0, 1.0 if part.values is None else part.values, 0.0)
        targets = np.maximum(targets, 0)
        cells *= (1.0 if matrix.unit is None else matrix.unit[targets]) * (
            1.0 if weights is None else weights
        )
        pairs = codes.astype(np.int64) * width + targets
        grams += group_sums(matrix, pairs, groups * width, cells).reshape(grams.shape)
    grams[:, plan.places] = grams[:, :, plan.places].swapaxes(1, 2)
    grams[:, plan.places[:, None], plan.places] = dense
    return grams


@callee
def _sort_run(groups: Ints, rows: int, ends: Ints, present: Ints, order: Ints) -> int:
    """A counting sort over only the groups present, whose number it returns. `ends` starts as zeros."""
    count = 0
    for row in range(rows):
        group = groups[0, row]
        present[count] = group
        count += ends[group] == 0
        ends[group] += 1
    place = 0
    for k in range(count):
        place, ends[present[k]] = place + ends[present[k]], place
    for row in range(rows):
        order[ends[groups[0, row]]] = row
        ends[groups[0, row]] += 1
    return count


@kernel
def _group_grams(
    dense: Ints,
    coded: Ints,
    weighing: Ints,
    tile: Floats,
    turned: Floats,
    weights: Floats,
    targets: Ints,
    values: Floats,
    ends: Ints,
    present: Ints,
    order: Ints,
    sums: Floats,
    grams: Floats,
) -> None:
    columns, width, pitch = dense[0, COLUMNS], sums.shape[1], turned.shape[1]
    for start in range(0, dense[0, SIZE], RUN):
        rows = load(dense, start, tile)
        turn(tile, width, turned, pitch)
        load_coded(coded, start, targets, values)
        load(weighing, start, weights)
        factors, first = weights if len(weighing) > 1 else values, 0
        for k in range(_sort_run(targets, rows, ends, present, order)):
            group = present[k]
            stop, ends[group] = ends[group], 0
            for i in range(0, columns, DEEP):
                for j in range(0, min(i + DEEP, columns), LANES):
                    to = (group * columns + i) * width + j
                    add_outer_products(
                        turned, pitch, factors, order, first, stop, i, columns - i, j, sums, to, width
                    )
            first = stop
    for group in range(len(grams)):
        for i in range(columns):
            for j in range(i + 1):
                grams[group, i, j] = grams[group, j, i] = sums[group * columns + i, j]
