"""Compiled loops that score rows, or count in them. Import this lazily."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from noisefit.numerics import Array, Floats, Ints
from noisefit.numerics.compiled import COLUMNS, RUN, kernel, load, plan_of
from noisefit.numerics.compiled.blocks import TALL, combine_tall
from noisefit.numerics.compiled.cache import callee
from noisefit.numerics.compiled.plans import PITCH, SIZE, aligned_zeros, padded
from noisefit.numerics.compiled.rowwise import copy_out
from noisefit.numerics.compiled.vectors import LANES, fetch, if_present, multiply_add, splat, store
from noisefit.numerics.matrix import Matrix

_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(4096)])


def whitened_scores(x: Matrix, means: Floats, whiteners: Floats, constants: Floats) -> Floats:
    """Return each class's constant less half the squared length of W (x - mean), for triangular W."""
    plan, out = plan_of(x), np.empty((len(means), x.size))
    tall = np.zeros((len(whiteners), padded(x.width, TALL), x.width))
    tall[:, : x.width] = whiteners
    tiles = plan.tile(), plan.tile(), aligned_zeros(TALL + 1, PITCH)
    _whitened_scores(plan.dense, np.array(means, order="C"), tall, np.array(constants), *tiles, out)
    return out


@kernel
def _whitened_scores(
    plan: Ints,
    means: Floats,
    whiteners: Floats,
    constants: Floats,
    tile: Floats,
    centred: Floats,
    run: Floats,
    out: Floats,
) -> None:
    size, columns, half = plan[0, SIZE], plan[0, COLUMNS], splat(-0.5)
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        for k in range(len(means)):
            for column in range(columns):
                mean = splat(means[k, column])
                for at in range(column * PITCH, column * PITCH + RUN, LANES):
                    store(centred, at, fetch(tile, at) - mean)
            first, constant = k % len(whiteners) * whiteners.shape[1], splat(constants[k])
            for i in range(0, columns, TALL):
                combine_tall(centred, 0, min(i + TALL, columns), whiteners, first + i, columns, run)
                for row in range(0, RUN, LANES):
                    total = splat(0.0)
                    for each in range(TALL):
                        cells = fetch(run, each * PITCH + row)
                        total = multiply_add(cells, cells, total)
                    before = fetch(run, TALL * PITCH + row) if i else constant
                    store(run, TALL * PITCH + row, multiply_add(half, total, before))
            copy_out(run, TALL, rows, out, k * size + start)


def independent_scores(x: Matrix, means: Floats, slopes: Floats, constants: Floats, gaps: bool) -> Floats:
    """Return the sum of constant + slope (x - mean)^2 over the columns. With `gaps`, a NaN adds nothing."""
    plan, out = plan_of(x), np.empty((len(means), x.size))
    terms = np.stack([means, slopes, constants], axis=2).copy()
    _independent_scores(plan.dense, terms, gaps, plan.tile(), aligned_zeros(1, PITCH), out)
    return out


@kernel
def _independent_scores(
    plan: Ints, terms: Floats, gaps: bool, tile: Floats, run: Floats, out: Floats
) -> None:
    size, columns, zero = plan[0, SIZE], plan[0, COLUMNS], splat(0.0)
    for start in range(0, size, RUN):
        rows = load(plan, start, tile)
        for k in range(len(terms)):
            whole = 0.0
            if not gaps:
                for column in range(columns):
                    whole += terms[k, column, 2]
            for row in range(0, RUN, 4 * LANES):
                a = b = c = d = splat(whole)  # With four sums, none waits for another.
                for column in range(columns):
                    at = column * PITCH + row
                    mean, slope = splat(terms[k, column, 0]), splat(terms[k, column, 1])
                    p, q = fetch(tile, at) - mean, fetch(tile, at + LANES) - mean
                    r, s = fetch(tile, at + 2 * LANES) - mean, fetch(tile, at + 3 * LANES) - mean
                    if gaps:
                        constant = splat(terms[k, column, 2])
                        a = a + if_present(p, multiply_add(p * slope, p, constant), zero)
                        b = b + if_present(q, multiply_add(q * slope, q, constant), zero)
                        c = c + if_present(r, multiply_add(r * slope, r, constant), zero)
                        d = d + if_present(s, multiply_add(s * slope, s, constant), zero)
                    else:
                        a, b = multiply_add(p * slope, p, a), multiply_add(q * slope, q, b)
                        c, d = multiply_add(r * slope, r, c), multiply_add(s * slope, s, d)
                store(run, row, a)
                store(run, row + LANES, b)
                store(run, row + 2 * LANES, c)
                store(run, row + 3 * LANES, d)
            copy_out(run, 0, rows, out, k * size + start)


@kernel
def highest(scores: Floats, places: Ints, tops: Floats) -> None:
    """Fill in each column's first maximum and where it stands. A NaN in the first row stays."""
    for row in range(len(tops)):
        places[row], tops[row] = 0, scores[0, row]
    for k in range(1, len(scores)):
        for row in range(len(tops)):
            better = scores[k, row] > tops[row]
            places[row] = k if better else places[row]
            tops[row] = scores[k, row] if better else tops[row]


def log_coefficients(x: Matrix) -> Floats:
    """Return the log of each row's multinomial coefficient, or NaN if a count is negative."""
    plan, out = plan_of(x), np.zeros(x.size)
    _log_coefficients(plan.dense, _LOG_FACTORIALS, plan.tile(), out)
    return out


@kernel
def _log_coefficients(plan: Ints, known: Floats, tile: Floats, out: Floats) -> None:
    columns, limit = plan[0, COLUMNS], float(len(known) - 1)
    totals, logs = tile[columns], tile[columns + 1]  # spare rows
    for start in range(0, len(out), RUN):
        rows = load(plan, start, tile)
        for row in range(RUN):
            totals[row] = logs[row] = 0.0
        for column in range(columns + 1):  # The totals come last, and their factorial is the numerator.
            cells, sign, unusual = tile[column], 1.0 if column == columns else -1.0, 0
            for row in range(RUN):
                unusual += (cells[row] != np.floor(cells[row])) | (cells[row] < 0) | (cells[row] > limit)
            if unusual:
                for row in range(RUN):
                    logs[row] += sign * math.lgamma(cells[row] + 1) if cells[row] >= 0 else math.nan
            else:
                for row in range(RUN):
                    logs[row] += sign * known[np.uint32(np.int32(cells[row]))]
            if column < columns:
                for row in range(RUN):
                    totals[row] += cells[row]
        for row in range(rows):
            out[start + row] = logs[row]


def _by_column(coef: Floats) -> Floats:
    """Return the transpose, in whole vectors, and then a row of zeros."""
    turned = aligned_zeros(coef.shape[1] + 1, padded(len(coef), LANES))
    turned[:-1, : len(coef)] = coef.T
    return turned


def indicator_times(places: Ints, coef: Floats) -> Floats:
    out = np.empty((len(coef), places.shape[1]))
    _indicator_times(places, _by_column(coef), np.empty(LANES), out)
    return out


@callee
def _scatter(total: Any, lanes: Floats, first: int, row: int, out: Floats) -> None:
    store(lanes, 0, total)
    for k in range(first, min(first + LANES, len(out))):
        out[k, row] = lanes[k - first]


@kernel
def _indicator_times(places: Ints, coef: Floats, lanes: Floats, out: Floats) -> None:
    wide = coef.shape[1]
    for row in range(out.shape[1]):
        for k in range(0, wide, LANES):
            total = splat(0.0)
            for factor in range(len(places)):
                total = total + fetch(coef, places[factor, row] * wide + k)
            _scatter(total, lanes, k, row, out)


@kernel
def indicator_sums(places: Ints, starts: Ints, weights: Floats, sums: Floats) -> None:
    for row in range(len(starts)):
        start, weight = starts[row], weights[row]
        for factor in range(len(places)):
            sums[np.uint64(start + places[factor, row])] += weight


@kernel
def sparse_sums(ends: Ints, columns: Ints, cells: Array, labels: Ints, weights: Floats, sums: Floats) -> None:
    for row in range(len(labels)):
        own, weight = sums[labels[row]], weights[row]
        for at in range(np.uint64(ends[row]), np.uint64(ends[row + 1])):
            own[np.uint64(columns[at])] += weight * cells[at]


def sparse_times(ends: Ints, columns: Ints, cells: Array, coef: Floats) -> Floats:
    out = np.empty((len(coef), len(ends) - 1))
    _sparse_times(ends, columns, cells, _by_column(coef), np.empty(LANES), out)
    return out


@kernel
def _sparse_times(ends: Ints, columns: Ints, cells: Array, coef: Floats, lanes: Floats, out: Floats) -> None:
    wide = coef.shape[1]
    for row in range(out.shape[1]):
        for k in range(0, wide, LANES):
            total = splat(0.0)
            for at in range(np.uint64(ends[row]), np.uint64(ends[row + 1])):
                total = multiply_add(splat(cells[at]), fetch(coef, columns[at] * wide + k), total)
            _scatter(total, lanes, k, row, out)
