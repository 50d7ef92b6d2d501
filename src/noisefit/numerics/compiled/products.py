"""Sums over rows. All are X'WZ, from three kernels: dense by dense, coded by dense, and coded by coded."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.blocks import BROAD, PANEL, TALL, add_products
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.double_double import add_coded_pairs
from noisefit.numerics.compiled.plans import (
    COLUMNS,
    PITCH,
    RUN,
    SIZE,
    SPARE,
    Plan,
    aligned_zeros,
    padded,
    plan_of,
    plan_of_values,
)
from noisefit.numerics.compiled.tiles import load, load_coded, turn, turned_tile
from noisefit.numerics.compiled.vectors import LANES, fetch, multiply_add, splat, store
from noisefit.numerics.parts import MatrixParts

_ROWS_PER_SUBTOTAL = 1024  # for each group; one long running sum would lose digits


def gram(matrix: MatrixParts, weights: Floats | None) -> Floats:
    plan = plan_of(matrix)
    return cross_plans(plan, plan, weights)


def cross(matrix: MatrixParts, other: MatrixParts, weights: Floats | None) -> Floats:
    return cross_plans(plan_of(matrix), plan_of(other), weights)


def t_times(matrix: MatrixParts, vectors: Floats) -> Floats:
    sums = cross_plans(plan_of_values(vectors.T, matrix.size), plan_of(matrix), None)
    return sums if vectors.ndim == 2 else sums[0]


def gram_and_sums(matrix: MatrixParts, weights: Floats, vectors: MatrixParts) -> Floats:
    """Return X'WX with V'X below it, for dense columns, from one reading of them."""
    plan, others = plan_of(matrix), plan_of(vectors)
    first = padded(plan.columns, TALL)
    sums = np.zeros((first + padded(others.columns, TALL), padded(plan.columns, BROAD)))
    weighing = plan_of_values(weights, plan.size)
    tiles = aligned_zeros(first + others.columns + SPARE, PITCH), plan.tile(), weighing.tile()
    _dense(plan.dense, plan.dense, weighing.dense, others.dense, True, *tiles, sums)
    return np.concatenate([sums[: plan.columns], sums[first : first + others.columns]])[:, : plan.columns]


def largest(matrix: MatrixParts) -> Floats:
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


def cross_plans(left: Plan, right: Plan, weights: Floats | None) -> Floats:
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
        plan_of_values(None, 0).dense,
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
    vectors: Ints,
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
        for panel in range(0, broad, PANEL):
            for i in range(panel if symmetric else 0, tall, TALL):
                for j in range(panel, min(panel + PANEL, i + 1 if symmetric else broad), BROAD):
                    add_products(left_tile, i, right_tile, j, sums, sums.shape[1], RUN)
        if vectors[0, COLUMNS]:
            first = -(-tall // TALL) * TALL
            load(vectors, start, left_tile[first:])
            for i in range(first, first + vectors[0, COLUMNS], TALL):
                for j in range(0, broad, BROAD):
                    add_products(left_tile, i, right_tile, j, sums, sums.shape[1], RUN)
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
def _largest(plan: Ints, tile: Floats, sizes: Floats) -> None:
    for start in range(0, plan[0, SIZE], RUN):
        rows = load(plan, start, tile)
        for column in range(len(sizes)):
            for row in range(rows):
                size = abs(tile[column, row])
                if size > sizes[column] or size != size:
                    sizes[column] = size
