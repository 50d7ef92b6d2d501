"""Numbers for keys in order of appearance."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Ints
from noisefit.numerics.compiled.cache import callee, kernel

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
