"""Sums of products in double-double. Nothing here may be compiled with fastmath."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import overload

from noisefit.numerics import Floats, Ints, exact
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.plans import (
    COLUMNS,
    RUN,
    SIZE,
    UNIT,
    Plan,
    aligned_zeros,
    padded,
    plan_of,
    plan_of_values,
)
from noisefit.numerics.compiled.tiles import load, load_coded, turn, turned_tile
from noisefit.numerics.compiled.vectors import (
    LANES,
    fetch,
    multiply_add,
    product_error,
    splat,
    store,
    vector,
    vector_product_error,
)
from noisefit.numerics.parts import MatrixParts

_STRETCH = 32  # rows whose errors are summed in plain float64

for _function in (exact.two_sum, exact.plus, exact.times):
    callee(_function)


@overload(exact.two_product)
def _fused_two_product(a, b):  # type: ignore[no-untyped-def]
    error = vector_product_error if a == vector else product_error
    return lambda a, b: (a * b, error(a, b, a * b))


def exact_gram(matrix: MatrixParts, weights: Floats | None) -> exact.Pair:
    plan, weighing = plan_of(matrix), plan_of_values(weights, matrix.size)
    columns, places = plan.columns, plan.places
    tiles = plan.tile(), turned_tile(plan), weighing.tile()
    dense = [aligned_zeros(columns, padded(columns)) for _ in range(2)]
    _dense(plan.dense, weighing.dense, *tiles, dense[0], dense[1])
    if isinstance(places, slice):
        return dense[0][:, :columns].copy(), dense[1][:, :columns].copy()
    high, low = np.zeros((plan.width, plan.width)), np.zeros((plan.width, plan.width))
    add_coded_pairs(plan, plan, weighing, high, low)
    mixed = [aligned_zeros(plan.width, padded(columns)) for _ in range(2)]
    _scatter(plan.coded, plan.dense, weighing.dense, *tiles, *plan.coded_tiles(), mixed[0], mixed[1])
    for whole, beside, own in zip((high, low), mixed, dense, strict=True):
        beside[places] = own
        whole[:, places] = beside[:, :columns]
        whole[places] = beside[:, :columns].T
    return high, low


def add_coded_pairs(left: Plan, right: Plan, weighing: Plan, high: Floats, low: Floats | None = None) -> None:
    """The products of coded parts. Sums of many like terms drift, so even float64 needs the low parts."""
    counting = not weighing.columns and all(_indicates(plan) for plan in (left, right))
    if low is None:
        low = high if counting else np.zeros(high.shape)
    tiles = *left.coded_tiles(), *right.coded_tiles(), weighing.tile()
    _pairs(left.coded, right.coded, weighing.dense, counting, *tiles, high, low)


def _indicates(plan: Plan) -> bool:
    """Return whether every coded cell is 0 or 1."""
    return not plan.coded[0, UNIT] and not plan.valued


def subtract_outer(high: Floats, low: Floats, left: exact.Pair, right: exact.Pair) -> None:
    """Take the outer product of two vectors from a matrix, in place."""
    _subtract_outer(high, low, left[0], left[1], right[0], right[1])


@kernel
def _subtract_outer(
    high: Floats, low: Floats, left: Floats, left_low: Floats, right: Floats, right_low: Floats
) -> None:
    for i in range(len(left)):
        factor = -left[i], -left_low[i]
        if factor[0] != 0:  # as between the levels of one factor
            for j in range(len(right)):
                product = exact.times(factor, (right[j], right_low[j]))
                high[i, j], low[i, j] = exact.plus((high[i, j], low[i, j]), product)


@callee
def _add_to(high: Floats, low: Floats, at: int, term: Any) -> None:
    total = exact.plus((fetch(high, at), fetch(low, at)), term)
    store(high, at, total[0])
    store(low, at, total[1])


@kernel
def _dense(
    plan: Ints, weighing: Ints, tile: Floats, turned: Floats, weights: Floats, high: Floats, low: Floats
) -> None:
    columns, pitch = plan[0, COLUMNS], turned.shape[1]
    for start in range(0, plan[0, SIZE], RUN):
        rows = load(plan, start, tile)
        turn(tile, columns, turned, pitch)
        load(weighing, start, weights)
        for at in range(0, columns, LANES):
            for i in range(at, columns):
                for first in range(0, rows, _STRETCH):
                    total = errors = splat(0.0)
                    for row in range(first, min(first + _STRETCH, rows)):
                        cells, factor = fetch(turned, row * pitch + at), splat(tile[i, row])
                        if len(weighing) > 1:
                            factor, rest = exact.two_product(factor, splat(weights[0, row]))
                            product, error = exact.two_product(factor, cells)
                            error = multiply_add(rest, cells, error)
                        else:
                            product, error = exact.two_product(factor, cells)
                        total, lost = exact.two_sum(total, product)
                        errors = errors + (error + lost)
                    _add_to(high, low, i * high.shape[1] + at, (total, errors))
    for i in range(columns):
        for j in range(i):
            high[j, i], low[j, i] = high[i, j], low[i, j]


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
    high: Floats,
    low: Floats,
) -> None:
    columns, pitch = dense[0, COLUMNS], turned.shape[1]
    for start in range(0, dense[0, SIZE], RUN):
        rows = load(dense, start, tile)
        turn(tile, columns, turned, pitch)
        load_coded(coded, start, targets, values)
        load(weighing, start, weights)
        for factor in range(len(targets)):
            for row in range(rows):
                weight = splat(weights[0, row] if len(weighing) > 1 else 1.0)
                value, rest = exact.two_product(splat(values[factor, row]), weight)
                for at in range(0, columns, LANES):
                    cells = fetch(turned, row * pitch + at)
                    product, error = exact.two_product(value, cells)
                    term = product, multiply_add(rest, cells, error)
                    _add_to(high, low, targets[factor, row] * high.shape[1] + at, term)


@kernel
def _pairs(
    left: Ints,
    right: Ints,
    weighing: Ints,
    counting: bool,
    left_targets: Ints,
    left_values: Floats,
    right_targets: Ints,
    right_values: Floats,
    weights: Floats,
    high: Floats,
    low: Floats,
) -> None:
    for start in range(0, left[0, SIZE], RUN):
        rows = load_coded(left, start, left_targets, left_values)
        load_coded(right, start, right_targets, right_values)
        load(weighing, start, weights)
        for one in range(len(left_targets)):
            for other in range(len(right_targets)):
                for row in range(rows):
                    i, j = left_targets[one, row], right_targets[other, row]
                    term = exact.two_product(left_values[one, row], right_values[other, row])
                    if counting:
                        high[i, j] += term[0]
                    else:
                        if len(weighing) > 1:
                            term = exact.times(term, (weights[0, row], 0.0))
                        high[i, j], low[i, j] = exact.plus((high[i, j], low[i, j]), term)
