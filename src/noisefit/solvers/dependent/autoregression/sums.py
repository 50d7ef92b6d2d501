"""The one pass over the rows, after which the likelihood needs none but those around gaps.

Consecutive rows enter as sums of products of windows. A window is its first row and the differences from
each row to the next: sums of the rows themselves would lose their digits near a unit root.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.series import Keys, Series
from noisefit.design.series_gaps import Timeline
from noisefit.errors import DataError
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.matrix import Dense, Matrix
from noisefit.solvers.dependent.autoregression.stretches import Stretches

# The rows around gaps stay in memory, where a fit from a file may take 500 MB in all.
MAX_GAP_CELLS = 10_000_000
_COMPRESSED_FROM_CELLS = 1 << 20
_BLOCK_CELLS = 1 << 18
_DEFERRED_ROWS = 2048  # so few rows wait for their neighbours, which saves a small fit the work at the seams


class Endings(NamedTuple):
    """The rows that decide the last state of some series."""

    last: Keys  # of each series' last row
    rows: Stretches  # one for each series


@dataclass(slots=True)
class LaggedSums:
    """All that the likelihood and the forecasts need of some rows. `+` merges two in place."""

    windows: Floats  # the Gram matrix of the windows of p + 1 consecutive rows
    openings: Floats  # the same for the first p rows of the series that begin without a gap, padded with 0
    window_count: int
    opening_count: int
    missing_steps: int
    endings: list[Endings]
    stretches: list[Stretches]
    cell_limit: float = np.inf

    def __add__(self, other: LaggedSums) -> Self:
        self.windows += other.windows
        self.openings += other.openings
        self.window_count += other.window_count
        self.opening_count += other.opening_count
        self.missing_steps += other.missing_steps
        self.endings += other.endings
        self.stretches += other.stretches
        cells = [piece.values.size for piece in self.stretches]
        # Compressing only when the rows have doubled keeps the cost linear.
        if cells and sum(cells) > max(2 * cells[0], _COMPRESSED_FROM_CELLS):
            self.compress()
        return self

    def compress(self) -> None:
        if self.stretches:
            self.stretches = [Stretches.stack(self.stretches).compressed()]
            _refuse_beyond(self.stretches[0].values.size, self.cell_limit)


def _refuse_beyond(cells: int, limit: float) -> None:
    if cells > limit:
        raise DataError(
            f"The series has too many gaps for a file or a stream: the rows around them pass the limit of "
            f"{MAX_GAP_CELLS:,} cells. Read the data into a table first, or use a lower order."
        )


class _SortedTable(NamedTuple):
    """Consecutive rows of [X y] along the series."""

    table: Floats  # columns x rows
    keys: Keys

    def copied(self, rows: slice) -> _SortedTable:
        return _SortedTable(self.table[:, rows].copy(), Keys.stack([self.keys.take(rows)]))

    def followed_by(self, other: _SortedTable) -> _SortedTable:
        return _SortedTable(np.hstack([self.table, other.table]), Keys.stack([self.keys, other.keys]))


class _PartialSums(NamedTuple):
    """Some consecutive rows, summed from the first to the last place where p of them are one step apart."""

    head: _SortedTable  # the rows up to the first such place; all rows if nothing is summed
    sums: LaggedSums | None = None
    tail: _SortedTable | None = None  # the p rows before the last such place, and all after it


class _Runs(NamedTuple):
    """The longest runs of rows that are one step apart."""

    begins: Ints
    ends: Ints
    long: Flags  # it has at least p rows
    opens_series: Flags
    closes_series: Flags

    @classmethod
    def of(cls, gaps: Ints, order: int) -> _Runs:
        begins = np.flatnonzero(gaps != 1)
        ends, opens = np.append(begins[1:], len(gaps)), gaps[begins] == 0
        return cls(begins, ends, ends - begins >= order, opens, np.append(opens[1:], True))


class _Summing(NamedTuple):
    """The fold. It holds no data, so it may travel to a cluster."""

    order: int
    timeline: Timeline
    large: bool  # the whole data is, so that the kernels pay
    cell_limit: float

    def summarise(self, rows: _SortedTable) -> _PartialSums:
        if rows.table.shape[1] <= _DEFERRED_ROWS:
            return _PartialSums(rows)
        gaps = self.timeline.gaps(rows.keys)
        runs = _Runs.of(gaps, self.order)
        if not runs.long.any():
            _refuse_beyond(rows.table.size, self.cell_limit)
            return _PartialSums(rows)
        first, last = np.flatnonzero(runs.long)[[0, -1]]
        return _PartialSums(
            rows.copied(slice(runs.begins[first] + self.order)),
            self._sums(rows, gaps, runs, opens=False, closes=False),
            rows.copied(slice(runs.ends[last] - self.order, None)),
        )

    def merge(self, left: _PartialSums, right: _PartialSums) -> _PartialSums:
        seam = (left.head if left.tail is None else left.tail).followed_by(right.head)
        if left.sums is None and right.sums is None:
            return self.summarise(seam)
        if left.sums is None:
            return right._replace(head=seam)
        if right.sums is None:
            # The seam opens with p consecutive rows, so its own head holds nothing new.
            rest = self.summarise(seam)
            if rest.sums is None:
                return left._replace(tail=seam)
            return _PartialSums(left.head, left.sums + rest.sums, rest.tail)
        return _PartialSums(left.head, left.sums + self.sums(seam) + right.sums, right.tail)

    def finish(self, summary: _PartialSums) -> LaggedSums:
        if summary.sums is None or summary.tail is None:
            return self.sums(summary.head, opens=True, closes=True)
        return self.sums(summary.head, opens=True) + summary.sums + self.sums(summary.tail, closes=True)

    def sums(self, rows: _SortedTable, opens: bool = False, closes: bool = False) -> LaggedSums:
        """`opens` and `closes` say that no row comes before these, and that none comes after them."""
        gaps = self.timeline.gaps(rows.keys)
        return self._sums(rows, gaps, _Runs.of(gaps, self.order), opens, closes)

    def _sums(self, rows: _SortedTable, gaps: Ints, runs: _Runs, opens: bool, closes: bool) -> LaggedSums:
        order, table, long = self.order, rows.table, runs.long
        # Runs before the first long one and after the last belong to the seams, unless the data ends there.
        number = np.arange(len(long))
        first = -1 if opens else int(long.argmax())
        last = len(long) if closes else len(long) - 1 - int(long[::-1].argmax())

        # A stretch is a chain of short runs, and ends p rows into a long one or with its series.
        leading = runs.opens_series.copy()
        leading[1:] |= long[:-1]
        leader = np.maximum.accumulate(np.where(leading, number, 0))
        begins, ends = runs.begins[leader], np.minimum(runs.ends, runs.begins + order)
        given = np.where(runs.opens_series[leader], 0, order)
        complete = (long | runs.closes_series) & (number > first) & (number <= last)
        opening = complete & long & runs.opens_series
        gapped = complete & ~opening
        closing = runs.closes_series & (number >= first) & (number < last)

        differences = table[:, 1:] - table[:, :-1]
        window_count = int((runs.ends - runs.begins - order)[long].sum())
        sums = LaggedSums(
            self._windows(table, differences, runs),
            self._openings(table, differences, runs.begins[opening]),
            window_count,
            int(np.count_nonzero(opening)),
            int(np.maximum(gaps[runs.begins[(number > first) & (number <= last)]] - 1, 0).sum(dtype=float)),
            [],
            [],
            cell_limit=self.cell_limit,
        )
        if gapped.any():
            sums.stretches.append(Stretches.cut(table, gaps, begins[gapped], ends[gapped], given[gapped]))
        if closing.any():
            spans = np.where(long, runs.ends, begins), runs.ends, np.where(long, order, given)
            ending = Stretches.cut(table, gaps, *(span[closing] for span in spans))
            sums.endings.append(Endings(rows.keys.take(runs.ends[closing] - 1), ending))
        return sums

    def _windows(self, table: Floats, differences: Floats, runs: _Runs) -> Floats:
        width, size = len(table), max(table.shape[1] - self.order, 0)
        parts = [table[:, :size], *(differences[:, lag : lag + size] for lag in range(self.order))]
        unbroken = None
        if len(runs.begins) > 1:
            run_ends = np.repeat(runs.ends, runs.ends - runs.begins)[:size]
            unbroken = (np.arange(size) + self.order < run_ends).astype(float)
        dense = [Dense(place * width, part.T) for place, part in enumerate(parts)]
        return Matrix(size, len(parts) * width, dense, compiled=self.large).gram(unbroken)

    def _openings(self, table: Floats, differences: Floats, begins: Ints) -> Floats:
        windows = np.zeros((self.order + 1, len(table), len(begins)))
        windows[0] = table[:, begins]
        for lag in range(self.order - 1):
            windows[lag + 1] = differences[:, begins + lag]
        cells = windows.reshape(len(windows) * len(table), len(begins))
        return np.asarray(cells @ cells.T)


def lagged_sums(
    series: Series, timeline: Timeline, order: int, columns: Callable[[Block], Floats]
) -> LaggedSums:
    """Return the sums of the table, columns x rows, that `columns` makes of each block."""
    design = series.design
    x = design.first(1).x
    summing = _Summing(order, timeline, x.of_large_data, np.inf if design.in_memory else MAX_GAP_CELLS)
    # Each block's summary is as large as the Gram matrix of a window, so wide ones need long blocks.
    rows = max(_BLOCK_CELLS // (x.width + 1), 2 * _DEFERRED_ROWS, 2 * (order + 1) * x.width)
    summary = series.fold(
        lambda block, keys: summing.summarise(_SortedTable(columns(block), keys)), summing.merge, rows
    )
    sums = summing.finish(summary)
    sums.compress()
    return sums
