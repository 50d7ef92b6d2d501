"""The operations of `CellTable` as kernels."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.plans import aligned_zeros, in_vectors, padded
from noisefit.numerics.compiled.vectors import (
    LANES,
    add_scaled,
    copy_values,
    fetch,
    multiply_add,
    splat,
    store,
    touch,
)
from noisefit.numerics.threads import add, fold_in_threads

_AHEAD = 24  # cells; their places are asked for early, so that the cache misses overlap


class Cells(Protocol):
    """The fields of a `CellTable`."""

    starts: Ints
    codes: Ints
    weights: Floats
    levels: int


def sorted_cells(
    first: Ints, first_levels: int, others: Ints, least: int, weights: Floats
) -> tuple[Ints, Ints, Floats]:
    """A counting sort, in which each half of the cells has its own places within a level."""
    codes, moved = np.empty(others.shape[::-1], np.int32), np.empty(len(weights))
    others, counts = np.ascontiguousarray(others), np.zeros((2, first_levels), np.int64)
    bounds = 0, len(first) // 2, len(first)

    def count(half: int) -> int:
        _count(first[bounds[half] : bounds[half + 1]], counts[half])
        return 0

    def place(half: int) -> int:
        _place(first, others, least, weights, bounds[half], bounds[half + 1], free[half], codes, moved)
        return 0

    fold_in_threads(range(2), count, add)
    starts = np.append(0, np.cumsum(counts[0] + counts[1]))
    free = starts[:-1].copy(), starts[:-1] + counts[0]
    fold_in_threads(range(2), place, add)
    return starts, codes, moved


def links(table: Cells, begin: int, end: int, first_level: int, levels: int) -> tuple[Ints, Ints, Floats]:
    def of_half(hubs: slice) -> list[tuple[Ints, Ints, Floats]]:
        old = table.starts[hubs.start : hubs.stop + 1]
        starts, codes = np.zeros(len(old), np.int64), np.empty((old[-1] - old[0], end - begin), np.int32)
        weights, latest = np.empty(len(codes)), np.full(levels, -1)
        count = _links(old, table.codes, table.weights, begin, first_level, latest, starts, codes, weights)
        return [(np.diff(starts[: count + 1]), codes[: starts[count]], weights[: starts[count]])]

    sizes, codes, weights = map(
        np.concatenate, zip(*fold_in_threads(_halves(table), of_half, add), strict=True)
    )
    return np.append(0, sizes.cumsum()), codes, weights


def subtract_means(table: Cells, values: Floats, totals: Floats, means: Floats) -> None:
    used, values = values.shape[1], in_vectors(values)

    def of_half(levels: slice) -> int:
        starts = table.starts[levels.start : levels.stop + 1]
        _subtract_means(
            starts,
            table.codes,
            table.weights,
            values,
            totals[levels],
            means[levels],
            used,
            np.zeros(values.shape[1]),
        )
        return 0

    fold_in_threads(_halves(table), of_half, add)


def _halves(table: Cells) -> list[slice]:
    """Return two runs of the first factor's levels, with about as many cells in each."""
    middle = int(table.starts.searchsorted(len(table.codes) // 2))
    return [slice(0, middle), slice(middle, len(table.starts) - 1)]


def spread(table: Cells, means: Floats, width: int) -> Floats:
    def of_half(levels: slice) -> Floats:
        sums = aligned_zeros(table.levels, padded(width, LANES))
        _spread(
            table.starts[levels.start : levels.stop + 1],
            table.codes,
            table.weights,
            means[levels],
            width,
            np.zeros(sums.shape[1]),
            sums,
        )
        return sums[:, :width]

    return fold_in_threads(_halves(table), of_half, add)


def times(table: Cells, values: Floats) -> Floats:
    ready = (
        values.flags.c_contiguous and values.shape[1] % LANES == 0 and values.ctypes.data % (8 * LANES) == 0
    )
    aligned = values if ready else in_vectors(values)
    product = aligned_zeros(*aligned.shape)
    if table.codes.shape[1] == 1 and len(table.weights):
        _times_one_factor(table.starts, table.codes.ravel(), table.weights, aligned, product)
    else:
        _times(table.starts, table.codes, table.weights, aligned, product)
    return product[:, : values.shape[1]]


def connected_sets(table: Cells, factor: int) -> Ints:
    lowest = np.arange(table.levels)
    _connect(table.starts, table.codes, factor, lowest)
    return lowest


@callee
def _weight(weights: Floats, cell: int) -> float:
    return weights[cell] if len(weights) else 1.0


@kernel
def _count(first: Ints, counts: Ints) -> None:
    for cell in range(len(first)):
        counts[np.uint64(first[cell])] += 1


@kernel
def _place(
    first: Ints,
    others: Ints,
    least: int,
    weights: Floats,
    begin: int,
    end: int,
    free: Ints,
    codes: Ints,
    moved: Floats,
) -> None:
    """`free` holds each level's next free place."""
    for cell in range(begin, end):
        touch(codes, free[np.uint64(first[min(cell + _AHEAD, end - 1)])] * len(others))
        level = np.uint64(first[cell])
        place = np.uint64(free[level])
        free[level] += 1
        for factor in range(len(others)):
            codes[place, factor] = others[factor, cell] - least
        if len(weights):
            moved[place] = weights[cell]


@kernel
def _links(
    starts: Ints,
    codes: Ints,
    weights: Floats,
    begin: int,
    first_level: int,
    latest: Ints,
    new_starts: Ints,
    new_codes: Ints,
    new_weights: Floats,
) -> int:
    """Return the number of levels kept. `latest` holds the last place of each leading code."""
    count, factors = 0, new_codes.shape[1]
    for level in range(len(starts) - 1):
        start = end = new_starts[count]
        for cell in range(starts[level], starts[level + 1]):
            leading = codes[cell, begin] - first_level
            place = latest[leading]
            same = start <= place < end
            for factor in range(factors):
                new_codes[end, factor] = codes[cell, begin + factor] - first_level
                same = same and new_codes[place, factor] == new_codes[end, factor]
            if same:
                new_weights[place] += _weight(weights, cell)
            else:
                new_weights[end], latest[leading] = _weight(weights, cell), end
                end += 1
        if end > start + 1:
            count += 1
            new_starts[count] = end
    return count


@kernel
def _subtract_means(
    starts: Ints,
    codes: Ints,
    weights: Floats,
    values: Floats,
    totals: Floats,
    means: Floats,
    used: int,
    row: Floats,
) -> None:
    width = values.shape[1]
    for level in range(len(starts) - 1):
        for lane in range(0, width, LANES):
            total = splat(0.0)
            for cell in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                own = fetch(values, codes[cell, 0] * width + lane)
                for factor in range(1, codes.shape[1]):
                    own = own + fetch(values, codes[cell, factor] * width + lane)
                total = multiply_add(splat(_weight(weights, cell)), own, total)
            store(row, lane, total)
        add_scaled(means, level * means.shape[1], row, 0, used, -1 / totals[level])


@kernel
def _spread(
    starts: Ints, codes: Ints, weights: Floats, means: Floats, used: int, row: Floats, sums: Floats
) -> None:
    width = sums.shape[1]
    for level in range(len(starts) - 1):
        copy_values(row, 0, means, level * means.shape[1], used)
        for lane in range(0, width, LANES):
            mean = fetch(row, lane)
            for cell in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                weight = splat(_weight(weights, cell))
                for factor in range(codes.shape[1]):
                    to = codes[cell, factor] * width + lane
                    store(sums, to, multiply_add(weight, mean, fetch(sums, to)))


@kernel
def _times(starts: Ints, codes: Ints, weights: Floats, values: Floats, product: Floats) -> None:
    """Each cell's sum of values, less the mean of those in its level of the first factor, goes back."""
    width, factors = values.shape[1], codes.shape[1]
    for lane in range(0, width, LANES):
        for level in range(len(starts) - 1):
            cells = range(np.uint64(starts[level]), np.uint64(starts[level + 1]))
            total, mean = 0.0, splat(0.0)
            for cell in cells:
                weight = _weight(weights, cell)
                total += weight
                own = fetch(values, codes[cell, 0] * width + lane)
                for factor in range(1, factors):
                    own = own + fetch(values, codes[cell, factor] * width + lane)
                mean = multiply_add(splat(weight), own, mean)
            mean = mean * splat(1 / total)
            for cell in cells:
                to = codes[cell, 0] * width + lane
                own = fetch(values, to)
                for factor in range(1, factors):
                    own = own + fetch(values, codes[cell, factor] * width + lane)
                own = (own - mean) * splat(_weight(weights, cell))
                store(product, to, fetch(product, to) + own)
                for factor in range(1, factors):
                    to = codes[cell, factor] * width + lane
                    store(product, to, fetch(product, to) + own)


@kernel
def _times_one_factor(starts: Ints, codes: Ints, weights: Floats, values: Floats, product: Floats) -> None:
    """This is `_times` without the loops over factors, which take more time than the arithmetic."""
    width = values.shape[1]
    for lane in range(0, width, LANES):
        for level in range(len(starts) - 1):
            cells = range(np.uint64(starts[level]), np.uint64(starts[level + 1]))
            total, mean = 0.0, splat(0.0)
            for cell in cells:
                total += weights[cell]
                touch(product, codes[cell] * width + lane)
                mean = multiply_add(splat(weights[cell]), fetch(values, codes[cell] * width + lane), mean)
            mean = mean * splat(1 / total)
            for cell in cells:
                to = codes[cell] * width + lane
                store(
                    product,
                    to,
                    multiply_add(splat(weights[cell]), fetch(values, to) - mean, fetch(product, to)),
                )


@callee
def _root(lowest: Ints, start: int) -> np.int64:
    level = np.int64(start)
    while lowest[level] != level:
        lowest[level] = lowest[lowest[level]]
        level = lowest[level]
    return level


@kernel
def _connect(starts: Ints, codes: Ints, factor: int, lowest: Ints) -> None:
    sets = len(lowest)
    for level in range(len(starts) - 1):
        if sets == 1:
            break
        for cell in range(starts[level] + 1, starts[level + 1]):
            one = _root(lowest, codes[cell - 1, factor])
            other = _root(lowest, codes[cell, factor])
            lowest[max(one, other)] = min(one, other)
            sets -= int(one != other)
    for level in range(len(lowest)):
        lowest[level] = lowest[lowest[level]]
