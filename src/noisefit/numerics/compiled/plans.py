"""Where the cells of a matrix lie in memory, as tables of integers that any kernel can read."""

from __future__ import annotations

from typing import Any

import numpy as np

from noisefit.numerics import Array, Floats, Ints
from noisefit.numerics.compiled.vectors import LANES
from noisefit.numerics.parts import Coded, Dense, MatrixParts

RUN = 128  # rows of the matrix in a tile
PITCH = RUN + 8  # an odd number of cache lines, so that columns do not evict each other
SPARE = 8  # rows of zeros that end a tile, so that kernels can work in whole blocks

# The first row of a table describes the whole: an address of 0 means no shift, or no unit.
SIZE, COLUMNS, SHIFT, UNIT = range(4)
# Each further row is a part. A coded part takes two, its codes and its values, and has its columns at an
# address (0 if the codes are the columns) in place of AT, and their number in place of ACROSS.
ADDRESS, DOWN, ACROSS, KIND, WIDTH, AT = range(6)

KINDS = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?")))
_KIND_OF = {dtype: number for number, dtype in enumerate(KINDS)}
_ONE = np.ones(1)
_ONES = (_ONE.ctypes.data, 0, 0, 0, 1)
_NOTHING = np.zeros((1, 6), np.int64)


class Plan:
    """The tables `dense` and `coded`, and the arrays that they point into."""

    __slots__ = ("_held", "coded", "columns", "dense", "factors", "places", "size", "valued", "width")

    def __init__(self, matrix: MatrixParts) -> None:
        self._held: list[Any] = []
        self.size, self.width = matrix.size, matrix.width
        shift, unit = self._per_column(matrix.shift), self._per_column(matrix.unit)
        cells, self.columns = [self.size, 0, shift, unit, 0, 0], 0
        parts = sorted(matrix.dense, key=lambda part: part.at)
        for at, values in parts:
            cells += self._describe(values)
            self.columns += cells[-1]
            cells.append(at)
        cells[COLUMNS] = self.columns
        self.dense: Ints = np.array(cells, np.int64).reshape(-1, 6)
        self.places: Ints | slice = slice(self.width)
        if self.columns != self.width:
            self.places = np.sort(matrix.dense_columns())
        self.factors = len(matrix.coded) if self.width else 0
        self.coded: Ints = _NOTHING
        self.valued = False
        if self.factors:
            cells = [self.size, self.factors, 0, unit, 0, 0]
            for codes, columns, values in matrix.coded:
                address, down, _, kind, _ = self._describe(codes)
                self.valued |= values is not None
                levels = self.width if columns is IDENTITY else len(columns)
                lookup = 0 if columns is IDENTITY else self._hold(np.ascontiguousarray(columns, np.int64))
                cells += (address, down, levels, kind, 1, lookup, *self._describe(values), 0)
            self.coded = np.array(cells, np.int64).reshape(-1, 6)

    def tile(self) -> Floats:
        return aligned_zeros(self.columns + SPARE, PITCH)

    def coded_tiles(self) -> tuple[Ints, Floats]:
        """Room for each row's column, and its value there, in each coded part."""
        return np.empty((self.factors, PITCH), np.int64), np.empty((self.factors, PITCH))

    def _hold(self, array: Array) -> int:
        self._held.append(array)
        return array.ctypes.data

    def _per_column(self, vector: Floats | None) -> int:
        if vector is None:
            return 0
        if len(vector) != self.width:
            raise ValueError(f"{len(vector)} values were given for {self.width} columns.")
        return self._hold(np.ascontiguousarray(vector, float))

    def _describe(self, values: Array | None) -> tuple[int, int, int, int, int]:
        if values is None:
            return _ONES
        if len(values) != self.size:
            raise ValueError(f"{len(values)} values were given for {self.size} rows.")
        kind = _KIND_OF.get(values.dtype)
        if kind is None:  # half or extended precision, or the other byte order
            values, kind = values.astype(float), 0
        if values.ndim == 1:
            return self._hold(values), values.strides[0], 0, kind, 1
        down, across = values.strides
        return self._hold(values), down, across, kind, values.shape[1]


IDENTITY: Ints = np.empty(0, np.int64)  # as the columns of a coded part: each code is its own column


def plan_of(matrix: MatrixParts) -> Plan:
    if matrix.plan is None:
        matrix.plan = Plan(matrix)
    plan: Plan = matrix.plan
    return plan


def plan_of_values(values: Array | None, size: int) -> Plan:
    """Return the plan of a value per row, or of columns of them. None gives no columns."""
    if values is None:
        return _NO_VALUES
    part = Dense(0, values)
    return Plan(MatrixParts(size, part.width, [part]))


def plan_of_groups(codes: Ints, groups: int, size: int) -> Plan:
    """Return the plan of the indicators of groups."""
    return Plan(MatrixParts(size, groups, [], [Coded(codes, IDENTITY)]))


_NO_VALUES = Plan(MatrixParts(0, 0, []))


def aligned_zeros(rows: int, columns: int) -> Floats:
    """Return zeros that start on a cache line: a vector that straddles two costs twice as much."""
    room = np.zeros(rows * columns + 8)
    skipped = -room.ctypes.data % 64 // 8
    return room[skipped : skipped + rows * columns].reshape(rows, columns)


def padded(count: int, multiple: int = 8) -> int:
    return -(-count // multiple) * multiple


def in_vectors(values: Floats) -> Floats:
    """Return a copy whose rows are whole vectors, each within a cache line."""
    aligned = aligned_zeros(len(values), padded(values.shape[1], LANES))
    aligned[:, : values.shape[1]] = values
    return aligned
