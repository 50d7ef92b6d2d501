"""Sums over rows. All are X'WZ, from three kernels: dense by dense, coded by dense, and coded by coded."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.blocks import BROAD, TALL, add_products
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.double_double import add_coded_pairs
from noisefit.numerics.compiled.plans import (
    COLUMNS,
    PITCH,
    RUN,
    SIZE,
    Plan,
    aligned_zeros,
    padded,
    plan_of,
    plan_of_groups,
    plan_of_values,
)
from noisefit.numerics.compiled.tiles import load, load_coded, turn, turned_tile
from noisefit.numerics.compiled.vectors import LANES, fetch, multiply_add, splat, store
from noisefit.numerics.matrix import Matrix

_PANEL = 24  # rows of a tile that stay in the first-level cache
_ROWS_PER_SUBTOTAL = 1024  # for each group; one long running sum would lose digits


def gram(matrix: Matrix, weights: Floats | None) -> Floats:
    plan = plan_of(matrix)
    return _cross(plan, plan, weights)


def cross(matrix: Matrix, other: Matrix, weights: Floats | None) -> Floats:
    return _cross(plan_of(matrix), plan_of(other), weights)


def t_times(matrix: Matrix, vectors: Floats) -> Floats:
    sums = _cross(plan_of_values(vectors.T, matrix.size), plan_of(matrix), None)
    return sums if vectors.ndim == 2 else sums[0]


def group_sums(matrix: Matrix, codes: Ints, groups: int, weights: Floats | None) -> Floats:
    return _cross(plan_of_groups(codes, groups, matrix.size), plan_of(matrix), weights)


def group_grams(matrix: Matrix, codes: Ints, groups: int, weights: Floats | None) -> Floats:
    plan, by = plan_of(matrix), plan_of_groups(codes, groups, matrix.size)
    weighing, columns, width = plan_of_values(weights, plan.size), plan.columns, plan.width
    dense = np.zeros((groups, columns, columns))
    if dense.size:
        room = aligned_zeros(groups * columns, padded(columns, LANES))
        tiles = plan.tile(), turned_tile(plan), weighing.tile(), *by.coded_tiles()
        _group_grams(plan.dense, by.coded, weighing.dense, *tiles, room, dense)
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


def largest(matrix: Matrix) -> Floats:
    plan, sizes = plan_of(matrix), np.zeros(matrix.width)
    dense = np.zeros(plan.columns)
    _largest(plan.dense, plan.tile(), dense)
    for codes, columns, values in matrix.coded:
        targets = columns[codes]
        with np.errstate(invalid="ignore"):
            np.maximum.at(sizes, targets[targets >= 0], 1.0 if values is None else abs(values[targets >= 0]))
    if matrix.unit is not None:
        sizes *= abs(matrix.unit)
    sizes[plan.places] = dense
    return sizes


def _cross(left: Plan, right: Plan, weights: Floats | None) -> Floats:
    if left.size != right.size:
        raise ValueError(f"{left.size} rows cannot be multiplied with {right.size}.")
    weighing = plan_of_values(weights, left.size)
    if left.columns == left.width and right.columns == right.width:
        return _dense_by_dense(left, right, weighing)
    if not left.columns and right.columns == right.width:
        return np.ascontiguousarray(_coded_by_dense(left, right, weighing))
    sums = np.zeros((left.width, right.width))
    if left.factors and right.factors:
        add_coded_pairs(left, right, weighing, sums)
    mixed = _coded_by_dense(left, right, weighing)
    sums[:, right.places] = mixed
    block = mixed if left is right else _coded_by_dense(right, left, weighing)
    block[right.places] = _dense_by_dense(left, right, weighing).T
    sums[left.places] = block.T
    return sums


def _dense_by_dense(left: Plan, right: Plan, weighing: Plan) -> Floats:
    if not (left.columns and right.columns):
        return np.zeros((left.columns, right.columns))
    sums = np.zeros((padded(left.columns, TALL), padded(right.columns, BROAD)))
    tile = right.tile()
    plain = left is right and not weighing.columns
    weights = weighing.tile() if weighing.columns else tile
    _dense(
        left.dense,
        right.dense,
        weighing.dense,
        left is right,
        tile if plain else left.tile(),
        tile,
        weights,
        sums,
    )
    return np.ascontiguousarray(sums[: left.columns, : right.columns])


def _coded_by_dense(left: Plan, right: Plan, weighing: Plan) -> Floats:
    """A row for every column on the left, and a column for each dense one on the right."""
    sums = aligned_zeros(left.width, padded(right.columns, LANES))
    if left.factors and right.columns:
        period = padded(max(_ROWS_PER_SUBTOTAL, 64 * left.width), RUN)
        subtotals = aligned_zeros(*sums.shape) if left.size > period else sums
        tiles = right.tile(), turned_tile(right), weighing.tile(), *left.coded_tiles()
        _scatter(left.coded, right.dense, weighing.dense, *tiles, period, subtotals, sums)
    return sums[:, : right.columns]


@kernel
def _dense(
    left: Ints,
    right: Ints,
    weighing: Ints,
    symmetric: bool,
    left_tile: Floats,
    right_tile: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    tall, broad = left[0, COLUMNS], right[0, COLUMNS]
    for start in range(0, right[0, SIZE], RUN):
        load(right, start, right_tile)
        if not symmetric:
            load(left, start, left_tile)
        if weighing[0, COLUMNS]:
            load(weighing, start, weights)
            source = right_tile if symmetric else left_tile
            for column in range(0, tall * PITCH, PITCH):
                for row in range(0, RUN, LANES):
                    store(left_tile, column + row, fetch(source, column + row) * fetch(weights, row))
        for panel in range(0, broad, _PANEL):
            for i in range(panel if symmetric else 0, tall, TALL):
                for j in range(panel, min(panel + _PANEL, i + 1 if symmetric else broad), BROAD):
                    add_products(left_tile, i, right_tile, j, sums, sums.shape[1])
    if symmetric:
        for i in range(tall):
            for j in range(i):
                sums[j, i] = sums[i, j]


@kernel
def _scatter(
    coded: Ints,
    dense: Ints,
    weighing: Ints,
    tile: Floats,
    turned: Floats,
    weights: Floats,
    targets: Ints,
    values: Floats,
    period: int,
    subtotals: Floats,
    sums: Floats,
) -> None:
    size, width, pitch = dense[0, SIZE], sums.shape[1], turned.shape[1]
    for start in range(0, size, RUN):
        rows = load(dense, start, tile)
        turn(tile, width, turned, pitch)
        load_coded(coded, start, targets, values)
        load(weighing, start, weights)
        for factor in range(len(targets)):
            for row in range(rows):
                value = splat(values[factor, row] * (weights[0, row] if len(weighing) > 1 else 1.0))
                to = targets[factor, row] * width
                for at in range(0, width, LANES):
                    cells = fetch(turned, row * pitch + at)
                    store(subtotals, to + at, multiply_add(value, cells, fetch(subtotals, to + at)))
        if size > period and ((start + RUN) % period == 0 or start + RUN >= size):
            for at in range(0, sums.size, LANES):
                store(sums, at, fetch(sums, at) + fetch(subtotals, at))
                store(subtotals, at, splat(0.0))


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
    subtotals: Floats,
    grams: Floats,
) -> None:
    size, columns, width, pitch = dense[0, SIZE], dense[0, COLUMNS], subtotals.shape[1], turned.shape[1]
    period = _ROWS_PER_SUBTOTAL * len(grams)
    for start in range(0, size, RUN):
        rows = load(dense, start, tile)
        turn(tile, width, turned, pitch)
        load_coded(coded, start, targets, values)
        load(weighing, start, weights)
        for row in range(rows):
            weight = splat(weights[0, row] if len(weighing) > 1 else 1.0)
            corner = targets[0, row] * columns * width
            for at in range(0, width, LANES):
                cells = fetch(turned, row * pitch + at) * weight
                for i in range(at, columns):
                    to = corner + i * width + at
                    store(subtotals, to, multiply_add(splat(turned[row, i]), cells, fetch(subtotals, to)))
        if (start + RUN) % period == 0 or start + RUN >= size:
            for group in range(len(grams)):
                for i in range(columns):
                    for j in range(i + 1):
                        grams[group, i, j] += subtotals[group * columns + i, j]
                        grams[group, j, i] = grams[group, i, j]
                        subtotals[group * columns + i, j] = 0.0


@kernel
def _largest(plan: Ints, tile: Floats, sizes: Floats) -> None:
    for start in range(0, plan[0, SIZE], RUN):
        rows = load(plan, start, tile)
        for column in range(len(sizes)):
            for row in range(rows):
                size = abs(tile[column, row])
                if size > sizes[column] or size != size:
                    sizes[column] = size
