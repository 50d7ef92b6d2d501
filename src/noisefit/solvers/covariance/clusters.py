"""Sums by cluster that merge across blocks, with no pass to learn the clusters first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.grouping import number_keys
from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import MANY_LEVELS
from noisefit.numerics.hashing import mix_bits
from noisefit.numerics.keys import key_table
from noisefit.numerics.matrix import Matrix
from noisefit.sources.base import Column, Factor

_PROBED_ROWS = 2048
_DENSE_SHARE = 0.05  # of filled cells, from which a dense product is the faster
_DENSE_CELLS = 1 << 21


class ClusterKeys:
    """For each column, and then for the pair of two: a key for each row that is the same in any block."""

    def __init__(self) -> None:
        self._hashed: dict[int, tuple[Sequence[Any], Ints]] = {}  # blocks often share their levels

    def __reduce__(self) -> tuple[Any, ...]:
        return ClusterKeys, ()

    def __call__(self, columns: Sequence[Column]) -> list[Ints]:
        ways = [self._keys(way, column) for way, column in enumerate(columns)]
        return [*ways, mix_bits(ways[0]).view(np.int64) ^ ways[1]] if len(ways) == 2 else ways

    def _keys(self, way: int, column: Column) -> Ints:
        if isinstance(column, Factor):
            levels, hashes = self._hashed.get(way, (None, None))
            if hashes is None or levels is not column.levels:
                import polars as pl

                hashes = pl.Series(list(map(str, column.levels)), dtype=pl.String).hash().to_numpy()
                self._hashed[way] = column.levels, hashes
            return hashes.view(np.int64).take(column.codes)
        return number_keys(column)


def number_clusters(column: Column) -> tuple[Ints, Ints]:
    """Each row's code, and each code's key."""
    return _number(ClusterKeys()([column])[0], compiled=False)


def _number(keys: Ints, compiled: bool) -> tuple[Ints, Ints]:
    if compiled:
        table = key_table(compiled)
        return table.number(keys), table.keys
    distinct, codes = np.unique(keys, return_inverse=True)
    return codes, distinct


class _Cells(NamedTuple):
    """Entries of a sparse matrix. Those at the same place add up."""

    values: Floats
    rows: Ints
    columns: Ints


class ClusterSums:
    """The scores of one block, until others are added; from then on, a row of sums for each cluster.

    The columns of a wide factor are held apart as cells, since a cluster meets few of its levels.
    """

    def __init__(self, keys: Ints, scores: Sequence[tuple[Matrix, Floats]], lasting: bool) -> None:
        """Only `lasting` rows may wait for a merge: the buffers of a stream can be filled anew."""
        self.compiled, self.width = scores[0][0].compiled, 0
        self.cells: list[_Cells] = []
        self.parts: list[tuple[Matrix, Floats | None]] = []
        self.table: Any = None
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
        self.sums = np.zeros((0, len(self.places)))
        probe = keys[:_PROBED_ROWS]
        scattered = lasting and self.compiled and 4 * len(np.unique(probe)) > 3 * len(probe)
        if not scattered or any(x.coded for x, _ in self.parts):
            codes, self.keys = _number(keys, self.compiled)
            sums = np.hstack([x.group_sums(codes, len(self.keys), m) for x, m in self.parts])
            self.parts = [(Matrix.of(sums, self.compiled), None)]
            self.cells = [cells._replace(rows=codes[cells.rows]) for cells in self.cells]

    def __add__(self, other: ClusterSums) -> ClusterSums:
        """In place."""
        self._settle()
        if other.table is None:
            self._absorb(other.keys, other.parts, other.cells)
        else:
            self._absorb(other.table.keys, [(Matrix.of(other.sums, self.compiled), None)], other.cells)
        return self

    def count(self) -> int:
        self._settle()
        return len(self.sums)

    def products(self, factor: float) -> Floats:
        """The sum of the outer products of the clusters' totals, times a factor."""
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

    def _settle(self) -> None:
        if self.table is None:
            own = self.keys, self.parts, self.cells
            self.table = key_table(self.compiled)
            self.keys, self.parts, self.cells = self.keys[:0].copy(), [], []
            self._absorb(*own)

    def _absorb(self, keys: Ints, parts: Sequence[tuple[Matrix, Floats | None]], cells: list[_Cells]) -> None:
        numbers, at = self.table.number(keys), 0
        if (count := int(numbers.max(initial=-1)) + 1) > len(self.sums):
            self.sums = np.require(self.sums, requirements=["C", "W", "O"])
            self.sums.resize((count, len(self.places)), refcheck=False)  # which seldom copies
        for x, multipliers in parts:
            if self.compiled:
                from noisefit.numerics.compiled.keys import add_rows

                add_rows(x, multipliers, numbers, self.sums, at)
            else:
                self.sums[numbers] += x.table().T
            at += x.width
        self.cells += [each._replace(rows=numbers[each.rows].astype(np.int32)) for each in cells]
        # Joining them only when they have doubled keeps the cost linear.
        if (
            cells
            and sum(len(each.rows) for each in self.cells) > 2 * len(self.cells[0].rows) + _DENSE_CELLS // 8
        ):
            joined = self._sparse().tocoo()
            self.cells = [_Cells(joined.data, *joined.coords)]

    def _sparse(self) -> Any:
        from scipy.sparse import csr_array

        values, rows, columns = map(np.concatenate, zip(*self.cells, strict=True))
        return csr_array((values, (rows, columns)), shape=(len(self.sums), self.width))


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
