"""Which rows of a chunk are used: those with no missing value, and a weight and count above zero."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from noisefit.errors import DataError, quoted, row_label
from noisefit.formula.evaluate import Learnt, Values, all_finite
from noisefit.formula.syntax import Node
from noisefit.numerics import Array, Flags, Floats, Ints
from noisefit.sources.base import Chunk, Column, Factor

MATRIX = "\0X"  # the name under which the columns x0, x1, ... of `fit_arrays` travel as one 2-D array
MAX_COUNT = 2.0**53


class _Columns(dict[str, Any]):
    def __missing__(self, name: str) -> Array:
        column: Array = self[MATRIX][:, int(name[1:])]
        return column


class Used(NamedTuple):
    values: Values
    kept: Ints | None  # None for all
    weights: Floats | None
    counts: Floats | None
    dropped: int  # for a missing value
    missing: tuple[tuple[str, int], ...] = ()  # how many of those lack each column


class Screen(NamedTuple):
    """Every column of a chunk is screened."""

    weights: Node | None = None
    counts: Node | None = None
    bounds: Collection[str] = ()  # these may be infinite
    optional: Collection[str] = ()  # a missing value in these drops no row
    weightless: bool = False  # keep the rows of weight zero, and those without trials
    relative_counts: bool = False  # as in `Spec`
    trials: Node | None = None
    interval: tuple[Node, Node] | None = None  # a row needs one of these ends
    floor: float = -np.inf  # a lower end that says nothing
    rejects: Callable[[Values], Flags] | None = None  # finds further rows to leave out

    def apply(self, chunk: Chunk, learnt: Learnt, trusted: Collection[str] = ()) -> Used:
        """Return the used rows. `trusted` columns are looked at only if some row is left out anyway."""
        columns, start = chunk.columns, chunk.start
        values = Values(
            _Columns(columns) if MATRIX in columns else columns, chunk.size, start.__add__, learnt
        )
        weights, counts, trials = (
            None if node is None else values.floats(node) for node in (self.weights, self.counts, self.trials)
        )
        doubtful = [name for name in columns if name not in trusted and not _is_clean(columns[name])]
        removed = self._removed(weights, counts, trials, start)
        if self.rejects is not None:
            rejected = self.rejects(values)
            if rejected.any():
                removed = rejected if removed is None else removed | rejected
        if not doubtful and removed is None and self.interval is None:
            return Used(values, None, weights, counts, 0)

        doubtful += [name for name in columns if name in trusted and not _is_clean(columns[name])]
        gaps = {name: is_missing(columns[name]) for name in doubtful if name not in self.optional}
        if self.interval is not None:
            low, high = map(values.floats, self.interval)
            gaps[" and ".join(end.text for end in self.interval)] = ~(low > self.floor) & ~(high < np.inf)
        missing = reduce(np.logical_or, gaps.values(), np.zeros(chunk.size, bool))
        kept = np.flatnonzero(~(missing if removed is None else missing | removed))
        whole = len(kept) == chunk.size
        if not whole:
            columns = {name: _take(column, kept) for name, column in columns.items()}
            values = Values(_Columns(columns), len(kept), lambda row: start + int(kept[row]), learnt)
            weights, counts = (None if vector is None else vector[kept] for vector in (weights, counts))
        self._refuse_infinities({name: columns[name] for name in doubtful}, values)
        dropped = np.flatnonzero(missing if removed is None else missing & ~removed)
        by_column = tuple(sorted(_count_gaps(gaps, dropped, chunk.columns)))
        return Used(values, None if whole else kept, weights, counts, len(dropped), by_column)

    def _removed(
        self, weights: Floats | None, counts: Floats | None, trials: Floats | None, start: int
    ) -> Flags | None:
        def refuse(node: Node | None, vector: Floats, wrong: Flags, rule: str) -> None:
            if node is not None and wrong.any():
                row = int(wrong.argmax())
                name = f"Column {quoted(node.value)}" if node.kind == "name" else quoted(node.text)
                raise DataError(f"{name} holds {vector[row]:g} in {row_label(start + row)}, but {rule}.")

        zeros = []
        if weights is not None and not weights.min(initial=1.0) > 0:
            refuse(self.weights, weights, weights < 0, "weights cannot be negative")
            if not self.weightless:
                zeros.append(weights == 0)
        if counts is not None:
            wrong = (counts < 0) | (counts > MAX_COUNT)
            if not self.relative_counts:
                wrong |= np.floor(counts) < counts
            refuse(self.counts, counts, wrong, "counts are whole numbers from 0. For precisions, use weights")
            if not counts.all():
                zeros.append(counts == 0)
        if trials is not None:
            wrong = (trials < 0) | (trials > MAX_COUNT) | (np.floor(trials) < trials)
            refuse(self.trials, trials, wrong, "trials are whole numbers from 0")
            if not (trials.all() or self.weightless):
                zeros.append(trials == 0)
        return np.logical_or.reduce(zeros) if zeros else None

    def _refuse_infinities(self, columns: Mapping[str, Column], values: Values) -> None:
        for name, column in columns.items():
            if isinstance(column, Factor) or name in self.bounds or all_finite(column):
                continue
            places = np.argwhere(np.isinf(column))
            if len(places):
                row, *at = places[0].tolist()
                raise DataError(
                    f"Column {quoted(f'x{at[0]}' if at else name)} holds an infinity ({column[row, *at]}) in "
                    f"{row_label(values.position(row))}. Correct the value, or make it missing to drop the "
                    "row."
                )


def _is_clean(column: Column) -> bool:
    return bool(column.codes.min(initial=0) >= 0) if isinstance(column, Factor) else all_finite(column)


def _count_gaps(
    gaps: Mapping[str, Flags], dropped: Ints, columns: Mapping[str, Column]
) -> Iterator[tuple[str, int]]:
    for name, rows in gaps.items():
        if name == MATRIX:
            counts = np.isnan(np.asarray(columns[name])[dropped]).sum(axis=0)
            yield from ((f"x{at}", int(counts[at])) for at in np.flatnonzero(counts))
        elif count := int(np.count_nonzero(rows[dropped])):
            yield name, count


def is_missing(column: Column) -> Flags:
    """Return which rows lack a value."""
    if isinstance(column, Factor):
        return column.codes < 0
    if column.ndim == 1:
        return np.isnan(column)
    missing = ~np.isfinite(column @ np.ones(column.shape[1], column.dtype))
    missing[missing] = np.isnan(column[missing]).any(axis=1)
    return np.asarray(missing)


def _take(column: Column, rows: Ints) -> Column:
    if isinstance(column, Factor) or not column.flags.c_contiguous:
        return column[rows]
    return column.take(rows, axis=0)
