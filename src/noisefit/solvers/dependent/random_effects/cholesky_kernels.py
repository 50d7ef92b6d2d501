"""Kernels for the sparse columns of `cholesky.py`. Import this lazily.

Column j of the head has its cells at `starts[j]:starts[j + 1]` of `values`, in rising `rows`, so the diagonal
comes first. `tail[j, i]`, for j <= i, is the cell in row `head + i` and column `head + j`.
"""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import callee, kernel


@kernel
def find_fill(
    own_starts: Ints, own_rows: Ints, dense_share: float, starts: Ints, rows: Ints, scratch: Ints
) -> tuple[int, bool]:
    """Write the pattern of the factor's columns, unsorted within each, until one is as good as dense.

    Return how many columns were written, and whether it was the room in `rows` that ended them.
    """
    size = len(own_starts) - 1
    marks, first_child, next_sibling = scratch[0], scratch[1], scratch[2]
    for column in range(size):
        end = starts[column]
        if end + size - column > len(rows):
            return column, True
        rows[end], marks[column] = column, column
        end, parent = end + 1, size
        source, begin, stop = own_rows, own_starts[column], own_starts[column + 1]
        child = first_child[column]
        while True:
            for at in range(begin, stop):
                row = source[at]
                if marks[row] != column:
                    rows[end], marks[row] = row, column
                    end, parent = end + 1, min(parent, row)
            if child < 0:
                break
            source, begin, stop = rows, starts[child] + 1, starts[child + 1]
            child = next_sibling[child]
        if end - starts[column] > dense_share * (size - column):
            return column, False
        starts[column + 1] = end
        if parent < size:
            next_sibling[column], first_child[parent] = first_child[parent], column
    return size, False


@kernel
def eliminate(starts: Ints, rows: Ints, values: Floats, tail: Floats) -> None:
    """Factor the head in place, and leave its Schur complement in the tail."""
    head = len(starts) - 1
    for column in range(head):
        begin, end = starts[column], starts[column + 1]
        root = np.sqrt(values[begin])
        for at in range(begin, end):
            values[at] /= root
        for at in range(begin + 1, end):
            target, factor = rows[at], values[at]
            if target >= head:
                cells = tail[target - head]
                for other in range(np.uint64(at), np.uint64(end)):
                    cells[np.uint64(rows[other] - head)] -= factor * values[other]
            else:
                place = starts[target]
                for below in range(at, end):
                    while rows[place] != rows[below]:
                        place += 1
                    values[place] -= factor * values[below]


@kernel
def forward(starts: Ints, rows: Ints, values: Floats, sides: Floats) -> None:
    """Solve with the head's columns of L, in place."""
    for column in range(len(starts) - 1):
        for side in range(sides.shape[1]):
            sides[column, side] /= values[starts[column]]
        for at in range(starts[column] + 1, starts[column + 1]):
            row, value = rows[at], values[at]
            for side in range(sides.shape[1]):
                sides[row, side] -= value * sides[column, side]


@kernel
def backward(starts: Ints, rows: Ints, values: Floats, ridge: float, sides: Floats) -> None:
    """Solve with the head's rows of (L + ridge I)', in place."""
    for column in range(len(starts) - 2, -1, -1):
        for at in range(starts[column] + 1, starts[column + 1]):
            row, value = rows[at], values[at]
            for side in range(sides.shape[1]):
                sides[column, side] -= value * sides[row, side]
        for side in range(sides.shape[1]):
            sides[column, side] /= values[starts[column]] + ridge


@kernel
def invert(starts: Ints, rows: Ints, values: Floats, tail: Floats, inverse: Floats) -> None:
    """Fill the head of `inverse`, which starts as zeros, by Takahashi's equations. `tail` is inverted."""
    head = len(starts) - 1
    for column in range(head - 1, -1, -1):
        begin, end = starts[column], starts[column + 1]
        for at in range(begin + 1, end):
            target, factor = rows[at], values[at]
            if target >= head:
                cells = tail[target - head]
                total = cells[target - head] * factor
                for other in range(np.uint64(at + 1), np.uint64(end)):
                    cell = cells[np.uint64(rows[other] - head)]
                    total += cell * values[other]
                    inverse[other] += cell * factor
            else:
                place = starts[target]
                total = inverse[place] * factor
                for below in range(at + 1, end):
                    while rows[place] != rows[below]:
                        place += 1
                    total += inverse[place] * values[below]
                    inverse[below] += inverse[place] * factor
            inverse[at] += total
        diagonal = 1 / values[begin]
        for at in range(begin + 1, end):
            inverse[at] /= -values[begin]
            diagonal -= inverse[at] * values[at]
        inverse[begin] = diagonal / values[begin]


@callee
def _forward_unit(starts: Ints, rows: Ints, values: Floats, column: int, work: Floats, touched: Ints) -> int:
    """Do `forward` for one unit vector, and list the cells of `work` that it touches, rising."""
    head, count = len(starts) - 1, 0
    work[column] = 1.0
    if column >= head:
        touched[0] = column
        return 1
    while True:
        begin, end = starts[column], starts[column + 1]
        touched[count] = column
        count += 1
        work[column] /= values[begin]
        for at in range(begin + 1, end):
            work[rows[at]] -= values[at] * work[column]
        if begin + 1 == end or rows[begin + 1] >= head:
            for at in range(begin + 1, end):
                touched[count] = rows[at]
                count += 1
            return count
        column = rows[begin + 1]


@kernel
def inverse_cells(
    starts: Ints,
    rows: Ints,
    values: Floats,
    tail: Floats,
    wanted: Ints,
    work: Floats,
    touched: Ints,
    out: Floats,
) -> None:
    """Add to `out` the cell of the inverse for each pair in `wanted`. `tail` is inverted; `work` is zeros."""
    head = len(starts) - 1
    for pair in range(len(out)):
        left = _forward_unit(starts, rows, values, wanted[0, pair], work[0], touched[0])
        right = _forward_unit(starts, rows, values, wanted[1, pair], work[1], touched[1])
        for at in range(left):
            i = touched[0, at]
            if i < head:
                out[pair] += work[0, i] * work[1, i]
            else:
                for other in range(right):
                    j = touched[1, other]
                    if j >= head:
                        out[pair] += work[0, i] * work[1, j] * tail[min(i, j) - head, max(i, j) - head]
            work[0, i] = 0.0
        for other in range(right):
            work[1, touched[1, other]] = 0.0
