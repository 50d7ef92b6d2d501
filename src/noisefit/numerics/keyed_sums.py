"""Sums of rows by key that merge across blocks, with no pass to learn the keys first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import MANY_LEVELS
from noisefit.numerics.keys import KeyTable, key_table
from noisefit.numerics.levels import add_rows
from noisefit.numerics.matrix import Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PROBED_ROWS = 2048
_SPARE_ROOM, _ROOM_CELLS = 4, 1_500_000  # times the keys of the first block, up to so many cells
_DENSE_SHARE = 0.05  # of filled cells, from which a dense product is the faster
_DENSE_CELLS = 1 << 21


class _Cells(NamedTuple):
    """Entries of a sparse matrix. Those at the same place add up."""

    values: Floats
    rows: Ints
    columns: Ints


class KeyedSums:
    """The rows of one block, until others are added; from then on, a row of sums for each key.

    The columns of a wide factor are held apart as cells, since a key's rows meet few of its levels.
    """

    def __init__(self, keys: Ints, scores: Sequence[tuple[Matrix, Floats]], lasting: bool) -> None:
        """`scores` holds matrices that stand side by side, each with a multiplier for each row.

        Only `lasting` rows may wait for a merge: the buffers of a stream can be filled anew.
        """
        self.compiled, self.width = scores[0][0].compiled, 0
        self.cells: list[_Cells] = []
        self.parts: list[tuple[Matrix, Floats | None]] = []
        self.table: KeyTable | None = None
        places = []
        for x, multipliers in scores:
            own = np.arange(x.width)
            if x.coded and x.width > MANY_LEVELS:
                self.cells += _coded_cells(x, multipliers, self.width)
                own = np.sort(x.dense_columns())
            self.parts.append((x if len(own) == x.width else x.dense_part(), multipliers))
            places.append(own + self.width)
            self.width += x.width
        self.keys, self.places = keys, np.concatenate(places)
        self._room, self._count = np.empty((0, len(self.places))), 0
        scattered = lasting and self.compiled and _seldom_repeat(keys[:_PROBED_ROWS])
        if not scattered or any(x.coded for x, _ in self.parts):
            table = key_table(self.compiled)
            codes, self.keys = table.number(keys), table.keys
            sums = np.hstack([x.group_sums(codes, len(self.keys), m) for x, m in self.parts])
            self.parts = [(Matrix.of(sums, self.compiled), None)]
            self.cells = [cells._replace(rows=codes[cells.rows]) for cells in self.cells]

    @property
    def sums(self) -> Floats:
        return self._room[: self._count]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_room": self.sums}

    def __add__(self, other: KeyedSums) -> KeyedSums:
        """Add the other's sums in place."""
        self._settle()
        if other.table is None:
            self._absorb(other.keys, other.parts, other.cells)
        else:
            self._absorb(other.table.keys, [(Matrix.of(other.sums, self.compiled), None)], other.cells)
        return self

    def totals(self) -> tuple[Ints, Floats]:
        """Return the distinct keys, and for each a row with the sums of the dense columns."""
        return self._settle().keys, self.sums

    def products(self, factor: float) -> Floats:
        """Return the sum of the outer products of the keys' totals, times a factor."""
        self._settle()
        dense = Matrix.of(self.sums, self.compiled).gram()
        if not self.cells:
            return dense * factor
        sparse = self._sparse()
        if sparse.nnz < _DENSE_SHARE * len(self.sums) * self.width:
            products: Floats = (sparse.T @ sparse).toarray(order="C")
        else:
            step = _DENSE_CELLS // self.width + 1
            bands = (sparse[first : first + step].toarray() for first in range(0, len(self.sums), step))
            each = (band.T @ band for band in bands)
            products = next(each)
            for more in each:
                products += more
        beside = sparse.T @ self.sums
        beside[self.places] = dense
        products[:, self.places], products[self.places] = beside, beside.T
        products *= factor
        return products

    def _settle(self) -> KeyTable:
        if self.table is None:
            own = self.keys, self.parts, self.cells
            self.table = key_table(self.compiled)
            self.keys, self.parts, self.cells = self.keys[:0].copy(), [], []
            self._absorb(*own)
        return self.table

    def _absorb(self, keys: Ints, parts: Sequence[tuple[Matrix, Floats | None]], cells: list[_Cells]) -> None:
        numbers, at = self._settle().number(keys), 0
        count = int(numbers.max(initial=-1)) + 1
        if count > self._count:
            self._grow(count)
        for x, multipliers in parts:
            add_rows(x, multipliers, numbers, self.sums, at)
            at += x.width
        self.cells += [each._replace(rows=numbers[each.rows].astype(np.int32)) for each in cells]
        # Joining them only when they have doubled keeps the cost linear.
        held = sum(len(each.rows) for each in self.cells)
        if cells and held > 2 * len(self.cells[0].rows) + _DENSE_CELLS // 8:
            joined = self._sparse().tocoo()
            self.cells = [_Cells(joined.data, *joined.coords)]

    def _grow(self, count: int) -> None:
        if not self._count:
            # Room that is never written takes no memory, and only a new array gets the faster huge pages.
            width = len(self.places)
            self._room = np.empty((max(count, min(_SPARE_ROOM * count, _ROOM_CELLS // max(width, 1))), width))
        elif count > len(self._room):
            self._room = np.require(self._room, requirements=["C", "W", "O"])
            self._room.resize((count, len(self.places)), refcheck=False)  # which seldom copies
        self._room[self._count : count], self._count = 0.0, count

    def _sparse(self) -> csr_array:
        from scipy.sparse import csr_array

        values, rows, columns = map(np.concatenate, zip(*self.cells, strict=True))
        return csr_array((values, (rows, columns)), shape=(len(self.sums), self.width))


def _seldom_repeat(keys: Ints) -> bool:
    return bool(4 * np.count_nonzero(np.diff(np.sort(keys))) > 3 * len(keys))


def _coded_cells(x: Matrix, multipliers: Floats, at: int) -> list[_Cells]:
    cells = []
    for codes, columns, values in x.coded:
        targets = columns[codes]
        (rows,) = np.nonzero(targets >= 0)
        entries = (multipliers if values is None else multipliers * values)[rows]
        if x.unit is not None:
            entries *= x.unit[targets[rows]]
        cells.append(_Cells(entries, rows, (targets[rows] + at).astype(np.int32)))
    return cells
