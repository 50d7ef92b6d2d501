"""Numbers for whole-number keys: by a direct table where the keys lie close together, else by hashing."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from noisefit.numerics import Ints
from noisefit.numerics.matrix import worth_compiling

# Fewer keys than this are sorted in less time than it takes to load the compiled kernels.
_HASHED_FROM_KEYS = 30_000
_NOTED_FROM_KEYS = (
    100_000  # NumPy fills a direct table quickly, so the kernel waits for data that needs others
)
# A direct table may have so many cells for each key, which is about the memory of a hash table.
_CELLS_PER_KEY = 4
_SMALL_TABLE_CELLS = 1 << 16


class KeyTable(Protocol):
    """Numbers for keys, from 0 and in order of appearance. It grows as it meets new keys."""

    @property
    def keys(self) -> Ints:
        """The keys in the order of their numbers."""

    def number(self, keys: Ints) -> Ints:
        """Return each key's number, giving the next free one to a new key."""

    def find(self, keys: Ints) -> Ints:
        """Return each key's number, or -1 for a key that has none."""


def key_table(compiled: bool) -> KeyTable:
    """Return an empty table, which uses the kernels if `compiled`."""
    if not compiled:
        return _SortedKeys()
    from noisefit.numerics.compiled.keys import HashedKeys

    return HashedKeys()


class _SortedKeys:
    """A `KeyTable` in NumPy alone."""

    def __init__(self) -> None:
        self.keys: Ints = np.empty(0, np.int64)
        self._order: Ints = np.empty(0, np.int64)

    def number(self, keys: Ints) -> Ints:
        new = keys[self.find(keys) < 0]
        if len(new):
            first = np.unique(new, return_index=True)[1]
            self.keys = np.concatenate([self.keys, new[np.sort(first)]])
            self._order = np.argsort(self.keys)
        return self.find(keys)

    def find(self, keys: Ints) -> Ints:
        if not len(self.keys):
            return np.full(len(keys), -1)
        nearest = self._order.take(np.searchsorted(self.keys[self._order], keys), mode="clip")
        return np.where(self.keys[nearest] == keys, nearest, -1)


def _narrow_range(keys: Ints) -> tuple[int, int] | None:
    """Return the least key and the length of their range, if a direct table can hold that range."""
    if not len(keys):
        return 0, 0
    least, most = int(keys.min()), int(keys.max())
    narrow = most - least < _CELLS_PER_KEY * len(keys) + _SMALL_TABLE_CELLS
    return (least, most - least + 1) if narrow and least > np.iinfo(np.int64).min else None


def distinct_rows(keys: Ints) -> Ints:
    """Return one row for each distinct key, in no stated order."""
    narrow = _narrow_range(keys)
    if narrow is not None:
        places, (least, cells) = keys, narrow
    else:
        table = key_table(worth_compiling(len(keys), _HASHED_FROM_KEYS))
        places, least = table.number(keys), 0
        cells = len(table.keys)
    rows = np.full(cells, -1, np.int32)
    if worth_compiling(len(keys), _NOTED_FROM_KEYS):
        from noisefit.numerics.compiled.keys import note_rows

        note_rows(rows, places, least)
    else:
        rows[np.subtract(places, least, dtype=np.int64)] = np.arange(len(keys), dtype=np.int32)
    return rows[rows >= 0]


class KeyIndex:
    """The place of each key in a fixed list of distinct keys. Threads may share it."""

    def __init__(self, keys: Ints) -> None:
        self.keys = keys
        self._table: KeyTable | None = None
        narrow = _narrow_range(keys)
        if narrow is None:
            self._table = key_table(worth_compiling(len(keys), _HASHED_FROM_KEYS))
            self._table.number(keys)
        else:
            # One spare cell at each end catches the keys outside the range.
            self._before = narrow[0] - 1
            self._places = np.full(narrow[1] + 2, -1, np.int32)
            self._places[keys - self._before] = np.arange(len(keys))

    def __reduce__(self) -> tuple[type[KeyIndex], tuple[Ints]]:
        return KeyIndex, (self.keys,)

    def find(self, keys: Ints) -> Ints:
        """Return each key's place as int32, or -1 for a key that is not in the list."""
        if self._table is not None:
            return self._table.find(keys).astype(np.int32)
        if worth_compiling(len(keys), _HASHED_FROM_KEYS):
            from noisefit.numerics.compiled.keys import looked_up

            return looked_up(self._places, keys, self._before)
        return self._places.take(np.subtract(keys, self._before, dtype=np.int64), mode="clip")


class RepeatedKeys:
    """The keys that occur more than once. It is the summary of a fold, and `+` merges two in place."""

    def __init__(self, keys: Ints) -> None:
        self._pieces = [_at_most_twice(keys.copy())]

    def __add__(self, other: RepeatedKeys) -> RepeatedKeys:
        self._pieces += other._pieces
        # Joining the pieces only when they have doubled keeps the cost linear.
        if sum(map(len, self._pieces)) > 2 * len(self._pieces[0]):
            self._join()
        return self

    def _join(self) -> None:
        keys = np.concatenate(self._pieces)
        self._pieces.clear()
        self._pieces.append(_at_most_twice(keys))

    def keys(self) -> Ints:
        """Return each repeated key once."""
        self._join()
        keys = self._pieces[0]
        return np.asarray(keys[1:][keys[1:] == keys[:-1]])


def _at_most_twice(keys: Ints) -> Ints:
    """Sort the keys in place, and return them without their third and later occurrences."""
    keys.sort()
    wanted = np.ones(len(keys), bool)
    np.not_equal(keys[2:], keys[:-2], out=wanted[2:])
    return keys if wanted.all() else keys[wanted]
