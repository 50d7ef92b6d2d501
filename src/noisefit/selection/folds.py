"""Which rows each fold of a cross-validation is fitted to and scored on, for any kind of data."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import stack_column
from noisefit.design.dataset import Dataset
from noisefit.errors import DataError
from noisefit.formula.evaluate import Learnt
from noisefit.formula.levels import as_factor
from noisefit.numerics import Flags, Ints
from noisefit.sources import MemoryRows
from noisefit.sources.base import AUDITED_ROWS, Chunk, Column, Factor, MappedRows, Role, Rows, Source

_UNUSED = -1  # the part of a row with a missing value


class Fold(NamedTuple):
    """For each row of the data, whether it is fitted, and whether it is scored."""

    fitted: Flags
    scored: Flags


def make_folds(
    dataset: Dataset, count: int, order: str | None, group: str | None, seed: int
) -> Iterator[Fold]:
    """Yield the folds: successive stretches of `order`, or else whole groups, or else rows at random."""
    size, used, column = _used_rows(dataset, order or group)
    parts = np.full(size, _UNUSED, np.int32)
    if order is not None:
        parts[used] = _stretches(np.asarray(column), count, order)
    else:
        units = np.arange(len(used)) if column is None else _group_numbers(as_factor(column))
        number = int(units.max(initial=-1)) + 1
        if number < count:
            kind = "rows" if group is None else f"groups in {group}"
            raise DataError(f"There are {number:,} {kind}, too few for {count:,} folds. Lower folds.")
        parts[used] = (np.random.default_rng(seed).permutation(number) % count)[units]
    for fold in range(count):
        if order is None:
            yield Fold((parts != fold) & (parts != _UNUSED), parts == fold)
        else:
            yield Fold((parts <= fold) & (parts != _UNUSED), parts == fold + 1)


def _used_rows(dataset: Dataset, name: str | None) -> tuple[int, Ints, Column | None]:
    """Return the number of rows, the positions of those that are used, and their values in one column."""
    screen = dataset.screen

    def summarise(chunk: Chunk) -> list[tuple[int, Ints, Column | None]]:
        with np.errstate(all="ignore"):
            used = screen.apply(chunk, Learnt())
        positions = chunk.start + (np.arange(chunk.size) if used.kept is None else used.kept)
        return [(chunk.size, positions, None if name is None else used.values.columns[name])]

    sizes, positions, pieces = zip(*dataset.rows.fold(summarise, list.__iadd__, AUDITED_ROWS), strict=True)
    return sum(sizes), np.concatenate(positions), None if name is None else stack_column(pieces)


def _stretches(times: np.ndarray, count: int, name: str) -> Ints:
    """Return each row's stretch among `count + 1`, which hold equally many of the distinct times."""
    distinct, places = np.unique(times, return_inverse=True)
    if len(distinct) <= count:
        raise DataError(
            f"{name} has {len(distinct):,} distinct values, and {count:,} folds need one more than their "
            "number, since the first is only fitted. Lower folds."
        )
    # What does not divide evenly goes to the first stretch, which is never scored.
    length = len(distinct) // (count + 1)
    return np.asarray(np.maximum(count - (len(distinct) - 1 - places) // length, 0))


def _group_numbers(labels: Factor) -> Ints:
    """Return each row's group, numbered by first appearance so that the kind of data does not matter."""
    _, first, places = np.unique(labels.codes, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[places])


class PartOfRows(Source):
    """Some of the rows of a dataset. The others keep their place, with every value missing."""

    def __init__(self, dataset: Dataset, names: Sequence[str], kept: Flags) -> None:
        self.names, self.index = names, dataset.source.index
        self._rows, self._kept = dataset.rows, kept

    def select(self, roles: Mapping[str, Role]) -> Rows:
        names, kept = tuple(roles), self._kept  # The closure may travel to a cluster, and the rows must not.
        part = MappedRows(self._rows, lambda chunk: _masked(chunk, names, kept), from_text=False)
        if isinstance(self._rows, MemoryRows):
            return MemoryRows(part.first(), dates=part.dates)
        return part


def _masked(chunk: Chunk, names: Collection[str], chosen: Flags) -> Chunk:
    kept = chosen[chunk.start : chunk.start + chunk.size]

    def hide(column: Column) -> Column:
        if isinstance(column, Factor):
            return replace(column, codes=np.where(kept, column.codes, np.int8(-1)))
        return np.where(kept, column, np.nan)

    return replace(chunk, columns={name: hide(chunk.columns[name]) for name in names})
