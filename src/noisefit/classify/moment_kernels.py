"""The compiled loop behind the classes' moments. Import this lazily.

A stretch of rows is sorted by class, so that each class's sums can stay in registers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled import COLUMNS, RUN, kernel, load, plan_of
from noisefit.numerics.compiled.blocks import BROAD, PANEL, TALL, add_products
from noisefit.numerics.compiled.cache import callee
from noisefit.numerics.compiled.plans import PITCH, SIZE, aligned_zeros, padded
from noisefit.numerics.compiled.tiles import turn
from noisefit.numerics.compiled.vectors import (
    DOUBLE,
    INDEX,
    LANES,
    VECTOR,
    call,
    fetch,
    get,
    if_present,
    instruction,
    loop,
    multiply_add,
    offset,
    put,
    splat,
    spread,
    store,
    transpose,
    vector,
)
from noisefit.numerics.matrix import Matrix

_STRETCH = 8 * RUN
_INT = types.int64


def anchored_sums(
    x: Matrix, labels: Ints, weights: Floats | None, classes: int, kind: str
) -> tuple[Floats, ...]:
    """Return sizes, counts, anchors, and the sums and products of the deviations from the anchors."""
    plan, width, wide = plan_of(x), x.width, padded(x.width)
    groups = {"diagonal": 0, "pooled": 1, "separate": classes}[kind]
    anchors, counts, totals, squares = aligned_zeros(4 * classes, wide).reshape(4, classes, wide)
    anchors[:, :width] = np.nan
    sizes, lower = np.zeros(classes), np.zeros((groups, wide, wide))
    given = np.require(labels, np.int64, ["C", "W"]), np.array(() if weights is None else weights, float)
    room = plan.tile(), aligned_zeros(_STRETCH, wide | 8), np.ones(_STRETCH)
    sorting = np.empty(classes + 1, np.uint64), np.empty(_STRETCH, np.uint64)
    _anchored_sums(plan.dense, *given, *room, *sorting, sizes, anchors, counts, totals, squares, lower)
    counts = sizes[:, None] if groups else counts[:, :width]
    anchors = np.where(counts > 0, anchors[:, :width], 0.0)
    lower = lower[:, :width, :width]
    products = (
        np.where(np.tri(width, dtype=bool), lower, lower.swapaxes(1, 2)) if groups else squares[:, :width]
    )
    return sizes, counts, anchors, totals[:, :width], products


@instruction(vector, None, _INT, _INT, None, _INT, _INT, None, vector, None, _INT)
def _stage_deviations(
    builder: Any,
    rows: Any,
    pitch: Any,
    column: Any,
    order: Any,
    first: Any,
    stop: Any,
    roots: Any,
    anchor: Any,
    tile: Any,
    filled: Any,
) -> Any:
    """Append a vector of columns of rows `order[first:stop]` to the tile: centred, times `roots`.

    Zeros complete the last vector of rows. Returns the sum of the deviations, weighted by the roots' squares.
    """
    total, last = cgutils.alloca_once_value(builder, VECTOR(None)), builder.sub(stop, INDEX(1))
    corner = offset(builder, builder.sub(filled, first), column, PITCH)
    with loop(builder, stop, LANES, first) as place:
        square, sums = [], None
        for lane in range(LANES):
            at = builder.add(place, INDEX(lane))
            inside = builder.icmp_signed("<", at, stop)
            row = get(builder, order, builder.select(inside, at, last), INDEX)
            root = spread(builder, builder.select(inside, get(builder, roots, row, DOUBLE), DOUBLE(0)))
            cells = builder.fmul(
                builder.fsub(get(builder, rows, offset(builder, column, row, pitch)), anchor), root
            )
            sums = builder.fmul(cells, root) if sums is None else call(builder, "fmuladd", cells, root, sums)
            square.append(cells)
        builder.store(builder.fadd(builder.load(total), sums), total)
        for lane, cells in enumerate(transpose(builder, square)):
            put(builder, tile, offset(builder, builder.add(corner, place), lane, PITCH), cells)
    return builder.load(total)


@callee
def _sort(labels: Ints, begin: int, count: int, ends: Ints, order: Ints) -> None:
    """Sort the rows by class, so that class k gets `order[ends[k - 1]:ends[k]]`."""
    one = np.uint64(1)
    for k in range(len(ends)):
        ends[k] = 0
    for row in range(np.uint64(count)):
        ends[np.uint64(labels[np.uint64(begin) + row]) + one] += one
    for k in range(1, len(ends)):
        ends[k] += ends[k - 1]
    for row in range(np.uint64(count)):
        own = np.uint64(labels[np.uint64(begin) + row])
        order[ends[own]] = row
        ends[own] += one


@callee
def _add_triangle(tile: Floats, columns: int, filled: int, lower: Floats) -> None:
    for panel in range(0, columns, PANEL):
        for i in range(panel, columns, TALL):
            for j in range(panel, min(panel + PANEL, i + 1), BROAD):
                add_products(tile, i, tile, j, lower, lower.shape[1], filled)


@callee
def _find_anchors(
    rows: Floats, order: Ints, first: int, stop: int, columns: int, anchors: Floats, k: int
) -> None:
    """Give each column of class k that has no anchor yet its first value that is not missing."""
    for column in range(columns):
        place = first
        while np.isnan(anchors[k, column]) and place < stop:
            anchors[k, column] = rows[order[place], column]
            place += 1


@callee
def _add_squares(
    rows: Floats,
    order: Ints,
    first: int,
    stop: int,
    weights: Floats,
    columns: int,
    anchors: Floats,
    k: int,
    counts: Floats,
    totals: Floats,
    squares: Floats,
) -> None:
    """Add rows `order[first:stop]` to the sums of class k, without their missing values."""
    wide, pitch, zero = anchors.shape[1], rows.shape[1], splat(0.0)
    for column in range(0, columns, LANES):
        at, anchor = k * wide + column, fetch(anchors, k * wide + column)
        present = total = square = zero
        for place in range(np.uint64(first), np.uint64(stop)):
            own = order[place]
            cells, weight = fetch(rows, np.int64(own) * pitch + column), splat(weights[own])
            deviation = if_present(cells, cells - anchor, zero)
            present = present + if_present(cells, weight, zero)
            total = multiply_add(weight, deviation, total)
            square = multiply_add(weight * deviation, deviation, square)
        store(counts, at, fetch(counts, at) + present)
        store(totals, at, fetch(totals, at) + total)
        store(squares, at, fetch(squares, at) + square)


@kernel
def _anchored_sums(
    plan: Ints,
    labels: Ints,
    weights: Floats,
    tile: Floats,
    rows: Floats,
    factors: Floats,
    ends: Ints,
    order: Ints,
    sizes: Floats,
    anchors: Floats,
    counts: Floats,
    totals: Floats,
    squares: Floats,
    lower: Floats,
) -> None:
    """`lower` holds the lower triangles of the scatters. Where it is empty, `squares` gets the diagonals."""
    columns, wide, pitch = plan[0, COLUMNS], anchors.shape[1], rows.shape[1]
    diagonal, separate, weighted = len(lower) == 0, len(lower) > 1, len(weights) > 0
    for begin in range(0, plan[0, SIZE], _STRETCH):
        count = min(plan[0, SIZE] - begin, _STRETCH)
        for start in range(0, count, RUN):
            load(plan, begin + start, tile)
            turn(tile, columns, rows[start], pitch)
        if weighted:
            for row in range(count):
                factors[row] = weights[begin + row] if diagonal else np.sqrt(weights[begin + row])
        _sort(labels, begin, count, ends, order)
        stop: Any = 0
        filled = 0
        for k in range(len(sizes)):
            first, stop = stop, np.int64(ends[k])
            if first == stop:
                continue
            if weighted:
                for place in range(first, stop):
                    sizes[k] += weights[begin + np.int64(order[place])]
            else:
                sizes[k] += stop - first
            _find_anchors(rows, order, first, stop, columns, anchors, k)
            if diagonal:
                _add_squares(rows, order, first, stop, factors, columns, anchors, k, counts, totals, squares)
                continue
            while first < stop:
                until = min(stop, first + RUN - filled)
                for column in range(0, columns, LANES):
                    at, anchor = k * wide + column, fetch(anchors, k * wide + column)
                    total = _stage_deviations(
                        rows, pitch, column, order, first, until, factors, anchor, tile, filled
                    )
                    store(totals, at, fetch(totals, at) + total)
                filled += (until - first + LANES - 1) // LANES * LANES
                first = until
                if filled == RUN or until == count or separate:
                    _add_triangle(tile, columns, filled, lower[k if separate else 0])
                    filled = 0
