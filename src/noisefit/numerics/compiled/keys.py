"""Numbers for keys in order of appearance, and sums that grow with them."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.plans import COLUMNS, RUN, SIZE, plan_of, plan_of_values
from noisefit.numerics.compiled.tiles import load
from noisefit.numerics.matrix import Matrix

_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)


class HashedKeys:
    """A hash table with linear probing, at most half full. A cell holds a key's number plus 1, or 0."""

    def __init__(self) -> None:
        self._count = 0
        self._keys = np.empty(1 << 11, np.int64)
        self._cells = np.zeros(1 << 12, np.uint32)

    @property
    def keys(self) -> Ints:
        return self._keys[: self._count]

    def number(self, keys: Ints) -> Ints:
        keys = np.require(keys, np.int64, ["C", "W", "A"])
        numbers, done = np.empty(len(keys), np.int64), 0
        while True:
            done, self._count = _number(keys, done, self._cells, self._keys, self._count, numbers)
            if done == len(keys):
                return numbers
            known, room = self._keys, 2 * len(self._keys)
            self._keys, self._cells = np.empty(room, np.int64), np.zeros(2 * room, np.uint32)
            _number(known, 0, self._cells, self._keys, 0, known)

    def find(self, keys: Ints) -> Ints:
        numbers = np.empty(len(keys), np.int64)
        _find(np.require(keys, np.int64, ["C", "W", "A"]), self._cells, self._keys, numbers)
        return numbers


def add_rows(matrix: Matrix, weights: Floats | None, targets: Ints, sums: Floats, at: int) -> None:
    """Add each weighted row of a dense matrix to its target row of `sums`, from column `at` on."""
    plan, weighing = plan_of(matrix), plan_of_values(weights, matrix.size)
    _add_rows(plan.dense, weighing.dense, plan.tile(), weighing.tile(), targets, sums, at)


@callee
def _cell_of(key: int, cells: Ints, known: Ints) -> int:
    """Return the cell that holds the key, or the empty one where it belongs."""
    mask = len(cells) - 1
    cell = ((key ^ (key >> 32)) * _GOLDEN >> 32) & mask
    while cells[cell] and known[cells[cell] - 1] != key:
        cell = (cell + 1) & mask
    return cell


@kernel
def _find(keys: Ints, cells: Ints, known: Ints, numbers: Ints) -> None:
    for row in range(len(keys)):
        numbers[row] = np.int64(cells[_cell_of(keys[row], cells, known)]) - 1


@kernel
def _number(keys: Ints, first: int, cells: Ints, known: Ints, count: int, numbers: Ints) -> tuple[int, int]:
    """Stops when `known` is full. Returns the row reached and the number of keys."""
    for row in range(first, len(keys)):
        key = keys[row]
        cell = _cell_of(key, cells, known)
        if not cells[cell]:
            if count == len(known):
                return row, count
            known[count] = key
            count += 1
            cells[cell] = count
        numbers[row] = cells[cell] - 1
    return len(keys), count


@kernel
def _add_rows(
    plan: Ints, weighing: Ints, tile: Floats, weights: Floats, targets: Ints, sums: Floats, at: int
) -> None:
    for start in range(0, plan[0, SIZE], RUN):
        rows = load(plan, start, tile)
        load(weighing, start, weights)
        # A column at a time, so that the cache misses of many rows overlap.
        for column in range(plan[0, COLUMNS]):
            for row in range(rows):
                weight = weights[0, row] if len(weighing) > 1 else 1.0
                sums[np.uint64(targets[start + row]), np.uint64(at + column)] += tile[column, row] * weight
