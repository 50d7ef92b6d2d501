"""Numbers for keys in order of appearance."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Ints
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.compiled.vectors import touch

_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_AHEAD = 12  # rows; their cells are asked for early, so that the cache misses overlap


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
        keys, numbers, done = _readable(keys), np.empty(len(keys), np.int32), 0
        while True:
            done = self._search(keys, done, True, numbers)
            if done == len(keys):
                return numbers
            known, room = self._keys, 2 * len(self._keys)
            self._keys, self._cells, self._count = np.empty(room, np.int64), np.zeros(2 * room, np.uint32), 0
            self._search(_readable(known), 0, True, np.empty(len(known), np.int32))

    def find(self, keys: Ints) -> Ints:
        numbers = np.empty(len(keys), np.int32)
        self._search(_readable(keys), 0, False, numbers)
        return numbers

    def _search(self, keys: Ints, first: int, grow: bool, numbers: Ints) -> int:
        bits = len(self._cells).bit_length() - 1
        done, self._count = _number(keys, first, self._cells, bits, self._keys, self._count, grow, numbers)
        return done


def looked_up(table: Ints, keys: Ints, before: int) -> Ints:
    """Return `table[keys - before]`, where a place outside the table counts as its first."""
    found = np.empty(len(keys), table.dtype)
    _look_up(table, _readable(keys), before, found)
    return found


def note_rows(table: Ints, keys: Ints, least: int) -> None:
    """Set `table[keys - least]` to the numbers of the rows."""
    _note_rows(table, _readable(keys), least)


def _readable(keys: Ints) -> Ints:
    """Return the keys as the one type of array that the kernels are compiled for."""
    view = np.require(keys, np.int64, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@kernel
def _look_up(table: Ints, keys: Ints, before: int, found: Ints) -> None:
    for row in range(len(keys)):
        place = np.uint64(keys[row] - before)
        found[row] = table[place if place < np.uint64(len(table)) else np.uint64(0)]


@kernel
def _note_rows(table: Ints, keys: Ints, least: int) -> None:
    for row in range(len(keys)):
        table[np.uint64(keys[row] - least)] = row


@callee
def _home(key: int, bits: int) -> np.uint64:
    """Return the key's first cell. The leading bits of this product spread consecutive keys evenly."""
    return np.uint64((key ^ (key >> 32)) * _GOLDEN) >> np.uint64(64 - bits)


@kernel
def _number(
    keys: Ints, first: int, cells: Ints, bits: int, known: Ints, count: int, grow: bool, numbers: Ints
) -> tuple[int, int]:
    """Stops when `known` is full. Returns the row reached and the number of keys."""
    mask, last = np.uint64(len(cells) - 1), len(keys) - 1
    for row in range(first, len(keys)):
        touch(cells, _home(keys[min(row + 2 * _AHEAD, last)], bits))
        touch(known, cells[_home(keys[min(row + _AHEAD, last)], bits)])
        key = keys[row]
        cell = _home(key, bits)
        while cells[cell] and known[np.uint64(cells[cell] - 1)] != key:
            cell = (cell + np.uint64(1)) & mask
        if grow and not cells[cell]:
            if count == len(known):
                return row, count
            known[count] = key
            count += 1
            cells[cell] = count
        numbers[row] = np.int64(cells[cell]) - 1
    return len(keys), count
