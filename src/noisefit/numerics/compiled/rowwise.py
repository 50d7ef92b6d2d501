"""Results with a value for each row."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.blocks import TALL, combine_one, combine_tall
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.plans import COLUMNS, PITCH, RUN, SIZE, aligned_zeros, padded, plan_of
from noisefit.numerics.compiled.tiles import load, load_coded
from noisefit.numerics.compiled.vectors import LANES, fetch, multiply_add, splat, store
from noisefit.numerics.parts import MatrixParts


def times(matrix: MatrixParts, coef: Floats) -> Floats:
    plan = plan_of(matrix)
    each = np.array(coef, float, order="C", ndmin=2)
    if each.shape[1] != plan.width:
        raise ValueError(f"{each.shape[1]} coefficients were given for {plan.width} columns.")
    out = np.empty((len(each), plan.size))
    dense = np.ascontiguousarray(each[:, plan.places]) if plan.factors else each
    _times(plan.dense, dense, plan.tile(), aligned_zeros(TALL, PITCH), out)
    if plan.factors:
        _add_coded_times(plan.coded, each, *plan.coded_tiles(), out)
    return out if coef.ndim == 2 else out[0]


def quadratic(matrix: MatrixParts, middle: Floats) -> Floats:
    plan = plan_of(matrix)
    if middle.shape != (plan.width, plan.width):
        raise ValueError(f"A matrix of shape {middle.shape} was given for {plan.width} columns.")
    beside = np.array(middle[:, plan.places], float, order="C")
    upper = np.zeros((padded(plan.columns, TALL), plan.columns))
    upper[: plan.columns] = beside[plan.places]
    out, tile = np.empty(plan.size), plan.tile()
    _quadratic(plan.dense, upper, tile, aligned_zeros(TALL + 1, PITCH), out)
    if plan.factors:
        whole = np.require(middle, float, ["C", "W", "A"])
        _add_coded_quadratic(plan.dense, plan.coded, whole, beside, tile, *plan.coded_tiles(), out)
    return out


@callee
def copy_out(run: Floats, at: int, rows: int, out: Floats, to: int) -> None:
    whole = rows & -LANES
    for row in range(0, whole, LANES):
        store(out, to + row, fetch(run, at * PITCH + row))
    for row in range(whole, rows):
        out.flat[to + row] = run[at, row]


@kernel
def _times(plan: Ints, coef: Floats, tile: Floats, run: Floats, out: Floats) -> None:
    size, columns = plan[0, SIZE], plan[0, COLUMNS]
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        done = 0
        while done < len(coef):
            count = TALL if done + TALL <= len(coef) else 1
            if count == 1:
                combine_one(tile, 0, columns, coef, done, columns, run)
            else:
                combine_tall(tile, 0, columns, coef, done, columns, run)
            for k in range(count):
                copy_out(run, k, rows, out, (done + k) * size + start)
            done += count


@kernel
def _add_coded_times(plan: Ints, coef: Floats, targets: Ints, values: Floats, out: Floats) -> None:
    for start in range(0, plan[0, SIZE], RUN):
        rows = load_coded(plan, start, targets, values)
        for k in range(len(coef)):
            for factor in range(len(targets)):
                for row in range(rows):
                    out[k, start + row] += coef[k, targets[factor, row]] * values[factor, row]


@kernel
def _quadratic(plan: Ints, upper: Floats, tile: Floats, run: Floats, out: Floats) -> None:
    columns = plan[0, COLUMNS]
    # By symmetry, what lies right of the blocks on the diagonal can stand for what lies below them too.
    for i in range(columns):
        for j in range(i - i % TALL + TALL, columns):
            upper[i, j] *= 2
    for start in range(0, len(out), RUN):
        rows = load(plan, start, tile)
        for i in range(0, columns, TALL):
            combine_tall(tile, i, columns, upper, i, columns, run)
            for row in range(0, RUN, LANES):
                total = fetch(run, TALL * PITCH + row) if i else splat(0.0)
                for k in range(TALL):
                    total = multiply_add(
                        fetch(run, k * PITCH + row), fetch(tile, (i + k) * PITCH + row), total
                    )
                store(run, TALL * PITCH + row, total)
        copy_out(run, TALL, rows, out, start)


@kernel
def _add_coded_quadratic(
    dense: Ints,
    coded: Ints,
    middle: Floats,
    beside: Floats,
    tile: Floats,
    targets: Ints,
    values: Floats,
    out: Floats,
) -> None:
    for start in range(0, len(out), RUN):
        rows = load(dense, start, tile)
        load_coded(coded, start, targets, values)
        for factor in range(len(targets)):
            for row in range(rows):
                target, total = targets[factor, row], 0.0
                for column in range(beside.shape[1]):
                    total += beside[target, column] * tile[column, row]
                for other in range(factor):
                    total += middle[target, targets[other, row]] * values[other, row]
                value = values[factor, row]
                out[start + row] += value * (2 * total + middle[target, target] * value)
