"""Numbers for keys in order of appearance."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Ints
from noisefit.numerics.compiled.cache import kernel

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
            done, self._count = _number(keys, done, self._cells, self._keys, self._count, True, numbers)
            if done == len(keys):
                return numbers
            known, room = self._keys, 2 * len(self._keys)
            self._keys, self._cells = np.empty(room, np.int64), np.zeros(2 * room, np.uint32)
            _number(known, 0, self._cells, self._keys, 0, True, known)

    def find(self, keys: Ints) -> Ints:
        numbers = np.empty(len(keys), np.int64)
        keys = np.require(keys, np.int64, ["C", "W", "A"])
        _number(keys, 0, self._cells, self._keys, self._count, False, numbers)
        return numbers


@kernel
def _number(
    keys: Ints, first: int, cells: Ints, known: Ints, count: int, grow: bool, numbers: Ints
) -> tuple[int, int]:
    """Stops when `known` is full. Returns the row reached and the number of keys."""
    mask = len(cells) - 1
    for row in range(first, len(keys)):
        key = keys[row]
        cell = np.uint64(((key ^ (key >> 32)) * _GOLDEN >> 32) & mask)
        while cells[cell] and known[np.uint64(cells[cell] - 1)] != key:
            cell = np.uint64((np.int64(cell) + 1) & mask)
        if grow and not cells[cell]:
            if count == len(known):
                return row, count
            known[count] = key
            count += 1
            cells[cell] = count
        numbers[row] = np.int64(cells[cell]) - 1
    return len(keys), count
