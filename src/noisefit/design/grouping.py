"""The levels of a grouping, such as firms or classes within schools, numbered alike in every block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count, repeat
from typing import Any, Self

import numpy as np

from noisefit.design.blocks import Block, Design, stack_column
from noisefit.formula.levels import sorting_key
from noisefit.numerics import Array, Flags, Ints
from noisefit.numerics.keys import KeyIndex, distinct_rows
from noisefit.numerics.threads import add
from noisefit.sources.base import Column, Factor, Level
from noisefit.sources.codes import looked_up
from noisefit.sources.raw import level_text

# Each block lists its levels again, so few large blocks are the quickest.
_BLOCK_ROWS = 1 << 19
# From so many texts on, a dict of them outgrows the cache, and their hashes serve as keys.
_HASHED_FROM_TEXTS = 20_000


def number_keys(numbers: Array) -> Ints:
    """Return an int64 for each number, which is the same for 7 and 7.0."""
    with np.errstate(invalid="ignore"):
        keys = numbers.astype(np.int64, copy=False)
    if numbers.dtype.kind != "f":
        return keys
    whole = keys == numbers
    return keys if whole.all() else np.where(whole, keys, _as_typed(numbers).view(np.int64))


def text_keys(levels: Sequence[Level]) -> Ints:
    """Return a 64-bit hash of each level's text. A million hold a collision once in 37 million times."""
    import polars as pl

    return np.asarray(pl.Series(_texts(levels), dtype=pl.String).hash().to_numpy().view(np.int64))


def _as_typed(numbers: Array) -> Array:
    """Return floats as float64, such that a float32 0.1 is the same level as 0.1."""
    if numbers.dtype == np.float64:
        return numbers
    distinct, places = np.unique(numbers, return_inverse=True)
    typed = np.where(distinct == np.floor(distinct), distinct, distinct.astype(str).astype(float))
    return typed[places]


def _is_text(levels: Sequence[Level]) -> bool:
    return set(map(type, levels)) == {str}


def _texts(levels: Sequence[Level]) -> Sequence[Level]:
    return levels if _is_text(levels) else list(map(level_text, levels))


def _labelled(column: Column) -> Flags:
    return column.codes >= 0 if isinstance(column, Factor) else column == column


def _pair_keys(first: Ints, second: Ints, second_count: int) -> Ints:
    """Return one key for each pair of codes, in their order, or -1 where either is -1."""
    return np.where((first < 0) | (second < 0), -1, first.astype(np.int64) * second_count + second)


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Return a number for each key, and one row of each number."""
    rows = distinct_rows(keys)
    return KeyIndex(keys[rows].astype(np.int64)).find(keys), rows


def _distinct(columns: Sequence[Column]) -> list[Column]:
    """Return the columns cut down to one row for each combination of their values."""
    keys, *others = (c.codes if isinstance(c, Factor) else number_keys(c) for c in columns)
    for other in others:
        keys = _pair_keys(_numbered(keys)[0], _numbered(other)[0], len(other))
    rows = distinct_rows(keys)
    return [column[rows] for column in columns]


def _stacked(pieces: Sequence[Any]) -> Column:
    first = pieces[0]
    if all(isinstance(piece, Factor) and piece.levels is first.levels for piece in pieces):
        return Factor(np.concatenate([piece.codes for piece in pieces]), first.levels, first.declared)
    texts = all(
        isinstance(piece, Factor) and not piece.declared and _is_text(piece.levels) for piece in pieces
    )
    if texts and sum(len(piece.levels) for piece in pieces) >= _HASHED_FROM_TEXTS:
        labels = [label for piece in pieces for label in piece.levels]
        numbers, rows = _numbered(text_keys(labels))
        tables = np.split(numbers, np.cumsum([len(piece.levels) for piece in pieces[:-1]]))
        codes = [looked_up(table, piece.codes, -1) for table, piece in zip(tables, pieces, strict=True)]
        return Factor(np.concatenate(codes), list(map(labels.__getitem__, rows.tolist())))
    column: Column = stack_column(pieces)
    return column


class LevelsSeen:
    """The levels that some rows hold. It is the summary of a fold, and `+` merges two in place."""

    def __init__(self, names: Sequence[str], columns: Mapping[str, Column]) -> None:
        self.names = tuple(names)
        self._pieces = [_distinct([columns[name] for name in names])]

    def __add__(self, other: LevelsSeen) -> Self:
        self._pieces += other._pieces
        # Joining the pieces only when they have doubled keeps the cost linear.
        if sum(len(piece[0]) for piece in self._pieces) > 2 * len(self._pieces[0][0]):
            self._join()
        return self

    def _join(self) -> None:
        if len(self._pieces) > 1:
            self._pieces = [_distinct([_stacked(pieces) for pieces in zip(*self._pieces, strict=True)])]

    def grouping(self) -> Grouping:
        """Return the numbering of these levels. A row with a missing value belongs to none."""
        self._join()
        complete = np.logical_and.reduce([_labelled(column) for column in self._pieces[0]])
        return Grouping(self.names, [column[complete] for column in self._pieces[0]])


class _ColumnLevels:
    """The distinct values of one column, in order. Numbers and labels match each other by their text."""

    def __init__(self, column: Column) -> None:
        self.values: Array | list[Level]
        self._index: KeyIndex | None = None
        # Blocks often share their list of levels, so the places of the last list are kept.
        self._last: tuple[Sequence[Level], Ints] = ((), np.full(1, -1, np.int32))
        if isinstance(column, Factor):
            present = np.sort(column.codes[distinct_rows(column.codes)])
            self.values = [column.levels[code] for code in present.tolist()]
            if not column.declared:
                self.values.sort(key=sorting_key if len(set(map(type, self.values))) > 1 else None)
        else:
            numbers = np.sort(column[distinct_rows(number_keys(column))])
            keys = number_keys(numbers)
            self._index = KeyIndex(keys)
            if numbers.dtype.kind == "f":
                numbers = keys if (keys == numbers).all() else _as_typed(numbers)
            self.values = numbers

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.values, "_index": self._index, "_last": ((), self._last[1][-1:])}

    def labels(self) -> list[Level]:
        return self.values if isinstance(self.values, list) else self.values.tolist()

    @cached_property
    def _by_text(self) -> dict[Level, int] | KeyIndex:
        texts = _texts(self.labels())
        return KeyIndex(text_keys(texts)) if len(texts) >= _HASHED_FROM_TEXTS else dict(zip(texts, count()))

    def _places(self, levels: Sequence[Level]) -> Ints:
        places = self._by_text
        if isinstance(places, KeyIndex):
            return places.find(text_keys(levels))
        return np.fromiter(map(places.get, _texts(levels), repeat(-1)), np.int32, len(levels))

    def codes(self, column: Column) -> Ints:
        if isinstance(column, Factor):
            levels, places = self._last
            if levels is not column.levels:
                places = np.append(self._places(column.levels), np.int32(-1))
                self._last = column.levels, places
            return places.take(column.codes)
        if self._index is not None:
            return self._index.find(number_keys(column))
        numbers, rows = np.unique(column, return_inverse=True)
        numbers = _as_typed(numbers) if numbers.dtype.kind == "f" else numbers
        return looked_up(self._places(numbers.tolist()), rows, -1)


class Grouping:
    """The levels of one column, or the combinations that occur of several, numbered from 0.

    Levels are sorted, or in the order that the user declared, so their numbers depend neither on the order
    of the rows nor on their split into blocks. Threads may share a grouping, and it can be pickled.
    """

    def __init__(self, names: Sequence[str], levels: Sequence[Column]) -> None:
        """`levels` has a column for each name, and one row for each level, in any order."""
        self.names = tuple(names)
        self._columns = [_ColumnLevels(column) for column in levels]
        self._pairs: list[KeyIndex] = []
        self.count = len(self._columns[0].values)
        if len(levels) > 1:
            codes = self._columns[0].codes(levels[0])
            for known, column in zip(self._columns[1:], levels[1:], strict=True):
                keys = _pair_keys(codes, known.codes(column), len(known.values))
                self._pairs.append(KeyIndex(np.sort(keys[distinct_rows(keys)])))
                codes = self._pairs[-1].find(keys)
            self.count = len(self._pairs[-1].keys)

    @classmethod
    def of(cls, names: Sequence[str], columns: Mapping[str, Column]) -> Grouping:
        """Return the grouping of rows that are all at hand."""
        return LevelsSeen(names, columns).grouping()

    @property
    def name(self) -> str:
        """The grouping as a formula spells it, such as "school:class"."""
        return ":".join(self.names)

    def describe(self) -> str:
        """Return its name with the number of its levels."""
        return f"{self.name} ({self.count:,} levels)"

    def codes(self, columns: Mapping[str, Column]) -> Ints:
        """Return each row's level as int32, or -1 where it is missing or was never seen."""
        codes = self._columns[0].codes(columns[self.names[0]])
        for name, known, pairs in zip(self.names[1:], self._columns[1:], self._pairs, strict=True):
            codes = pairs.find(_pair_keys(codes, known.codes(columns[name]), len(known.values)))
        return codes

    def column_labels(self) -> list[list[Level]]:
        """Return, for each column, its value in each level."""
        places: Ints = np.arange(self.count)
        by_column = []
        for known, pairs in zip(self._columns[:0:-1], self._pairs[::-1], strict=True):
            places, own = np.divmod(pairs.keys[places], len(known.values))
            by_column.append(own)
        by_column.append(places)
        return [
            list(map(known.labels().__getitem__, own.tolist()))
            for known, own in zip(self._columns, by_column[::-1], strict=True)
        ]

    def labels(self) -> list[Level]:
        """Return each level's value, or for several columns their texts joined by colons."""
        columns = self.column_labels()
        if len(columns) == 1:
            return columns[0]
        return [":".join(map(level_text, values)) for values in zip(*columns, strict=True)]

    def to_json(self) -> dict[str, Any]:
        """Return what `from_json` needs, as lists of numbers and text."""
        return {
            "names": list(self.names),
            "levels": self.column_labels(),
            # A later column's order cannot be told from its values in the combinations.
            "orders": [
                known.values if self._pairs and isinstance(known.values, list) else None
                for known in self._columns
            ],
            "numeric": [not isinstance(known.values, list) for known in self._columns],
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Grouping:
        """Rebuild a grouping with the same numbers for its levels."""
        columns: list[Column] = []
        for values, order, numeric in zip(saved["levels"], saved["orders"], saved["numeric"], strict=True):
            if numeric:
                columns.append(np.array(values))
            else:
                places = {level: place for place, level in enumerate(order or values)}
                codes = np.array([places[value] for value in values], np.int64)
                columns.append(Factor(codes, list(places), declared=True))
        return cls(saved["names"], columns)


def learn_groupings(design: Design, groupings: Sequence[Sequence[str]]) -> list[Grouping]:
    """Return a `Grouping` for each list of names in `Block.columns`, from one pass over the used rows."""

    def summarise(block: Block) -> tuple[LevelsSeen, ...]:
        return tuple(LevelsSeen(names, block.columns) for names in groupings)

    return [seen.grouping() for seen in design.fold(summarise, add, block_rows=_BLOCK_ROWS)]
