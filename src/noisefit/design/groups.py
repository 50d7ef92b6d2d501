"""The rows of a dataset, told apart by the values of some columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from noisefit.design.blocks import stack_column
from noisefit.formula.levels import as_factor
from noisefit.numerics import Ints
from noisefit.sources import MemoryRows
from noisefit.sources.base import Chunk, Column, Factor, Level, MappedRows, Role, Rows, Source

Key: TypeAlias = tuple[Level, ...]

GROUP = "\0group"  # the column of group numbers, as a factor: a row with a missing label has none
_BLOCK_ROWS = 1 << 19
_GATHERED_CELLS = 1 << 22


class _Labelled(NamedTuple):
    codes: Ints  # of each row: 0 where a label is missing, else 1 more than its key's place
    keys: list[Key]
    sizes: Ints  # of each code

    def by_key(self) -> Counter[Key]:
        """Return the rows of each key. Those with a missing label count under the empty key."""
        return Counter(dict(zip([(), *self.keys], self.sizes.tolist(), strict=True)))


def _label(columns: Sequence[Column]) -> _Labelled:
    """Return the combinations of labels that occur, found by pairing one column after another."""
    factors = [as_factor(column) for column in columns]
    # `places` has a row for each factor so far, and a column for each combination of their levels.
    codes, places = np.zeros(0, np.intp), np.zeros((0, 1), np.intp)
    for at, factor in enumerate(factors):
        width, pairs = max(len(factor.levels), 1), np.add(factor.codes, 1, dtype=np.intp)
        if at:
            pairs = np.where((codes > 0) & (pairs > 0), (codes - 1) * width + pairs, 0)
        if places.shape[1] * width < 8 * len(pairs):  # no sort is needed
            sizes = np.bincount(pairs)
            present = np.append(0, 1 + np.flatnonzero(sizes[1:]))
            codes = pairs if len(present) == len(sizes) else np.append(0, (sizes[1:] > 0).cumsum())[pairs]
            sizes = sizes[present]
        else:
            present, codes, sizes = np.unique(np.append(0, pairs), return_inverse=True, return_counts=True)
            codes, sizes[0] = codes[1:], sizes[0] - 1
        earlier, own = np.divmod(present[1:] - 1, width)
        places = np.vstack([places[:, earlier], own])
    labels = (map(f.levels.__getitem__, row) for f, row in zip(factors, places.tolist(), strict=True))
    return _Labelled(codes, list(zip(*labels, strict=True)), sizes)


def _sorted(keys: Sequence[Key], columns: Sequence[Column]) -> list[Key]:
    """Return the keys with numbers before text, or in the order that the user declared."""
    ranks = []
    for at, column in enumerate(columns):
        labels: list[Any] = [key[at] for key in keys]
        declared = column.levels if isinstance(column, Factor) and column.declared else ()
        rest = set(labels).difference(declared)
        texts = {label for label in rest if isinstance(label, str)}
        places = dict(zip([*declared, *sorted(rest - texts), *sorted(texts)], count()))
        ranks.append(list(map(places.__getitem__, labels)))
    return list(map(keys.__getitem__, np.lexsort(ranks[::-1]).tolist()))


class _Numberer(NamedTuple):
    by: Sequence[str]
    numbers: Mapping[Key, int]

    def lookup(self, labelled: _Labelled) -> Factor:
        table = np.array([-1, *map(self.numbers.__getitem__, labelled.keys)], np.int32)
        return Factor(table.take(labelled.codes), range(len(self.numbers)))

    def numbered(self, chunk: Chunk) -> Chunk:
        groups = self.lookup(_label([chunk.columns[name] for name in self.by]))
        return Chunk(chunk.start, chunk.size, {**chunk.columns, GROUP: groups})


def group_numbers(columns: Mapping[str, Column]) -> Ints:
    """Return each row's group, or -1 where a label is missing."""
    groups = columns[GROUP]
    assert isinstance(groups, Factor)
    return groups.codes


def _held(chunk: Chunk, origin: Rows) -> MemoryRows:
    """Return a chunk that was taken from `origin` as rows of its own."""
    return MemoryRows(chunk, from_text=origin.from_text, dates=origin.dates)


class _OneGroup(Rows):
    """A group that is too large to hold. Each pass over it reads all the data."""

    def __init__(self, rows: Rows, number: int, size: int) -> None:
        self.rows, self.number, self.size = rows, number, size
        self.from_text, self.dates = rows.from_text, rows.dates

    def chunks(self) -> Iterator[Chunk]:
        start = 0
        for chunk in self.rows.chunks():
            if len(own := np.flatnonzero(group_numbers(chunk.columns) == self.number)):
                yield Chunk(start, len(own), {name: column[own] for name, column in chunk.columns.items()})
                start += len(own)


class _Selected(Source):
    """Rows whose columns are chosen and read already."""

    def __init__(self, rows: Rows, names: Sequence[str], index: Any = None) -> None:
        self.rows, self.names, self.index = rows, names, index

    def select(self, roles: Mapping[str, Role]) -> Rows:
        def narrowed(chunk: Chunk) -> Chunk:
            return Chunk(chunk.start, chunk.size, {name: chunk.columns[name] for name in roles})

        if isinstance(self.rows, MemoryRows):
            return _held(narrowed(self.rows.chunk), self.rows)
        return MappedRows(self.rows, narrowed, from_text=self.rows.from_text)


class Groups:
    """`rows` has the column GROUP, which numbers `keys`. `names` are the columns that a model reads."""

    def __init__(self, rows: Rows, by: Sequence[str], names: Sequence[str], index: Any) -> None:
        self.names, self.index = names, index
        rows.expect_passes()
        columns = [rows.first().columns[name] for name in by]
        if isinstance(rows, MemoryRows):
            labelled = _label(columns)
            sizes = labelled.by_key()
        else:
            sizes = rows.fold(
                lambda chunk: _label([chunk.columns[n] for n in by]).by_key(), _sum, _BLOCK_ROWS
            )
        self.unlabelled = sizes.pop((), 0)
        self.keys = _sorted(list(sizes), columns)
        self.sizes = [sizes[key] for key in self.keys]
        self.numbers = {key: number for number, key in enumerate(self.keys)}
        numberer = _Numberer(by, self.numbers)
        self.rows: Rows = MappedRows(rows, numberer.numbered, from_text=rows.from_text)
        if isinstance(rows, MemoryRows):
            chunk = Chunk(0, rows.size or 0, {**rows.chunk.columns, GROUP: numberer.lookup(labelled)})
            self.rows = _held(chunk, rows)

    def source(self) -> Source:
        """Return all the rows, with the column GROUP."""
        return _Selected(self.rows, [*self.names, GROUP])

    def sources(self, numbers: Sequence[int]) -> Iterator[tuple[int, Source]]:
        """Yield the rows of each of these groups. A pass gathers as many groups as fit in memory."""
        most = _GATHERED_CELLS // len(self.names)
        batch: list[int] = []
        held = 0
        for number in numbers:
            if batch and held + self.sizes[number] > most:
                yield from self._gathered(batch)
                batch, held = [], 0
            if self.sizes[number] > most and not self.rows.in_memory:
                rows = _OneGroup(self.rows, number, self.sizes[number])
                yield number, _Selected(rows, self.names, self.index)
            else:
                batch.append(number)
                held += self.sizes[number]
        if batch:
            yield from self._gathered(batch)

    def _gathered(self, numbers: Sequence[int]) -> Iterator[tuple[int, Source]]:
        if isinstance(self.rows, MemoryRows):
            columns, positions = self.rows.chunk.columns, None
            order, edges = self._whole_order
        else:
            columns, positions, codes = self._read_groups(numbers)
            order, edges = self._order(codes)
        for number in numbers:
            own = order[edges[number] : edges[number + 1]]
            chunk = Chunk(0, len(own), {name: columns[name][own] for name in self.names})
            index = None if self.index is None else self.index[own if positions is None else positions[own]]
            yield number, _Selected(_held(chunk, self.rows), self.names, index)

    def _read_groups(self, numbers: Sequence[int]) -> tuple[Mapping[str, Column], Ints, Ints]:
        """Return the columns, the positions and the groups of these groups' rows, from one pass."""
        wanted, names = np.zeros(len(self.keys) + 1, bool), self.names
        wanted[numbers] = True

        def choose(chunk: Chunk) -> list[tuple[Any, ...]]:
            groups = group_numbers(chunk.columns)
            (own,) = np.nonzero(wanted[groups])
            return [(chunk.start + own, groups[own], *(chunk.columns[name][own] for name in names))]

        pieces = self.rows.fold(choose, list.__iadd__, _BLOCK_ROWS)
        positions, codes, *columns = map(stack_column, zip(*pieces, strict=True))
        return dict(zip(names, columns, strict=True)), positions, codes

    @cached_property
    def _whole_order(self) -> tuple[Ints, Ints]:
        return self._order(group_numbers(self.rows.first().columns))

    def _order(self, codes: Ints) -> tuple[Ints, Ints]:
        """Return the rows by group, and where each group begins among them."""
        return np.argsort(codes, kind="stable"), np.bincount(codes + 1, minlength=len(self.keys) + 1).cumsum()


def _sum(left: Counter[Key], right: Counter[Key]) -> Counter[Key]:
    left.update(right)
    return left
