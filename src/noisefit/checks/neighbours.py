"""Which rows are neighbours along an order, and how alike their residuals are."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr

from noisefit.checks.context import SAMPLE_ROWS, CheckContext
from noisefit.checks.residuals import LARGEST_SIZE, ResidualRows, response_of
from noisefit.checks.verdict import FEWEST
from noisefit.design.blocks import Block
from noisefit.design.series_steps import Clock, Spacing
from noisefit.formula.evaluate import Learnt, Values
from noisefit.numerics import Array, Flags, Floats, Ints
from noisefit.numerics.hashing import mix_bits, uniform_hash
from noisefit.solvers.covariance.clusters import ClusterKeys
from noisefit.solvers.solution import Solution
from noisefit.sources.base import DATE_ROLES, Column, Factor

LARGEST_CORRELATION = 0.99
_RUNS = 16  # of neighbours, from all along large data
_KEPT_GROUPS = 200  # at least, where large data is thinned by whole groups
_LAGS = 12  # a year of months
_ROWS_PER_LAG = 5
_SORTED = 0.01  # a p-value, which may be lenient since it only skips a test that nobody asked for
_CONTRARY = 0.3  # of the steps; groups of four sorted rows have fewer, and a lopsided cycle has more
_COPIES = 0.05  # of the rows; fewer cannot make neighbours materially alike
_TIED = 1e-9  # of the range


def group_keys(column: Column) -> tuple[Ints, Flags]:
    """Return a key for each row's group that is the same in any block, and which rows have a group."""
    labelled = column.codes >= 0 if isinstance(column, Factor) else column == column
    keys = np.zeros(len(labelled), np.int64)
    if labelled.any():
        keys[labelled] = ClusterKeys(()).of_column("", column[np.flatnonzero(labelled)])
    return keys, labelled


def kept_share(context: CheckContext, group: str | None) -> float:
    """Return the share of the groups that is enough to judge by."""
    used = context.design.tally.used
    if group is None or used <= 2 * SAMPLE_ROWS:
        return 1.0
    seen = len(np.unique(group_keys(context.sample.columns[group])[0]))
    return min(max(SAMPLE_ROWS / used, _KEPT_GROUPS / seen), 1.0)


class Along(NamedTuple):
    """An arrangement of the rows as one series, or as one for each group."""

    order: str | None  # None for the order of the rows
    group: str | None = None

    def keys(self, block: Block) -> tuple[Ints, Array, Flags]:
        """Return each row's series and time, and whether it has both.

        A time is a complex number, so that it sorts by the order and then by a draw that breaks ties.
        """
        positions = block.positions()
        times = positions.astype(complex)
        if self.order is not None:
            column = Values(block.columns, block.size, positions.__getitem__, Learnt()).column(self.order)
            times = column + 1j * uniform_hash(mix_bits(mix_bits(positions)))
        if self.group is None:
            return np.zeros(block.size, np.int64), times, ~np.isnan(times)
        series, labelled = group_keys(block.columns[self.group])
        return series, times, labelled & ~np.isnan(times)

    def pairs(self, block: Block) -> tuple[Ints, Ints]:
        """Return the earlier and the later row of each pair of neighbours."""
        series, times, known = self.keys(block)
        rows = np.flatnonzero(known)
        rows = rows[np.lexsort((times.imag[rows], times.real[rows], series[rows]))]
        adjacent = series[rows[1:]] == series[rows[:-1]]
        return rows[:-1][adjacent], rows[1:][adjacent]


class _KeptRows(NamedTuple):
    series: Ints
    times: Array
    runs: Ints
    positions: Ints
    residuals: Floats
    leverages: Floats
    responses: Floats
    fitted: Floats
    clusters: Ints  # rows by the ways of clustering

    def take(self, rows: Ints | Flags) -> _KeptRows:
        columns: list[Any] = [column[rows] for column in self]
        return _KeptRows(*columns)


class Serial(NamedTuple):
    """How alike the neighbours along one arrangement are."""

    along: Along
    autocorrelations: Floats  # from lag 1 on
    pairs: Floats  # behind each
    leverage: float  # fitting makes neighbours unlike by at most this correlation
    variance: float  # of a product of neighbours, over that under a constant scale
    tied: bool  # many neighbours share their time
    regular: bool  # the times lie on whole steps, as an autoregression needs
    follows_rows: bool  # most neighbours are neighbouring rows
    clustered: bool  # most neighbours share a cluster
    sorted_by_response: bool
    repeated: bool  # rows stand several times in a row, as if they were counted
    positions: Ints  # of the rows behind all this, in their order
    residuals: Floats
    response_steps: Floats  # from each to the next: 1 for a rise, -1 for a fall, 0 for a tie or a gap

    @property
    def correlation(self) -> float:
        return float(self.autocorrelations[0])


@dataclass(frozen=True)
class NeighbourScan:
    """Keeps all rows of small data, and of large data whole groups or runs of neighbours all along it."""

    along: Along
    solution: Solution
    clusters: tuple[str, ...]
    dated: bool
    group_share: float
    bounds: Array  # the times at which the runs begin and end, in turn; empty for all rows

    @classmethod
    def of(cls, context: CheckContext, along: Along) -> NeighbourScan:
        dates = context.dataset.rows.dates if context.dataset else None
        dated = (
            along.order in (dates or ()) or context.fitted.model.roles.get(along.order or "") in DATE_ROLES
        )
        share = kept_share(context, along.group)
        scan = cls(
            along, context.solution, context.fitted.covariance.clusters, dated, share, np.empty(0, complex)
        )
        rows = context.design.tally.used * share
        if rows <= 2 * SAMPLE_ROWS:
            return scan
        _, times, known = along.keys(context.sample)
        times = np.sort(times[known])
        if len(times) < 4 * _RUNS:
            return scan
        begins = np.arange(_RUNS) * (len(times) // _RUNS)
        length = max(int(len(times) * SAMPLE_ROWS / rows) // _RUNS, 1)
        return replace(scan, bounds=times[np.column_stack([begins, begins + length]).ravel()])

    def summarise(self, rows: ResidualRows) -> list[_KeptRows]:
        near = np.arange(rows.block.size)
        if self.along.order is None and len(self.bounds):  # Positions rise, so the runs are found at once.
            ends = np.searchsorted(rows.block.positions(), self.bounds.real).reshape(-1, 2)
            near = np.concatenate([near[begin:end] for begin, end in ends])
        block = rows.block if len(near) == rows.block.size else rows.block.take(near)
        series, times, chosen = self.along.keys(block)
        chosen &= rows.usable[near] > 0
        if self.group_share < 1:
            chosen &= uniform_hash(series) < self.group_share
        runs = np.searchsorted(self.bounds, times, "right")
        if len(self.bounds):
            chosen &= runs % 2 == 1
        clusters = np.empty((block.size, len(self.clusters)), np.int64)
        for at, name in enumerate(self.clusters):
            clusters[:, at] = group_keys(block.columns[name])[0]
        kept = _KeptRows(
            series,
            times,
            runs,
            block.positions(),
            np.clip(rows.deviation[near], -LARGEST_SIZE, LARGEST_SIZE),
            rows.leverage[near],
            response_of(self.solution, block),
            rows.fitted[near],
            clusters,
        )
        return [kept.take(chosen)]

    def serial(self, pieces: list[_KeptRows]) -> Serial | None:
        """Return the measures of these rows, or None if they are too few."""
        kept = _KeptRows(*map(np.concatenate, zip(*pieces, strict=True)))
        rows = np.flatnonzero(np.diff(kept.positions, prepend=-1))  # A counted row is one step of the series.
        if self.along != Along(None):
            rows = rows[np.lexsort((kept.times.imag[rows], kept.times.real[rows], kept.series[rows]))]
        kept = kept.take(rows)
        adjacent = (np.diff(kept.series) == 0) & (np.diff(kept.runs) == 0)
        if adjacent.sum() < FEWEST - 1 or np.ptp(kept.residuals) == 0:
            return None
        residuals = kept.residuals - kept.residuals.mean()
        residuals /= math.sqrt(np.mean(np.square(residuals)))
        stretches = np.concatenate([[0], np.cumsum(~adjacent)])
        sums, pairs = [], []
        for lag in range(1, max(min(_LAGS, len(rows) // _ROWS_PER_LAG), 1) + 1):
            together = stretches[lag:] == stretches[:-lag]
            if lag > 1 and together.sum() < FEWEST:
                break
            sums.append((residuals[lag:] * together) @ residuals[:-lag])
            pairs.append(np.count_nonzero(together))
        correlations = np.clip(np.divide(sums, pairs), -LARGEST_CORRELATION, LARGEST_CORRELATION)
        leverages = np.minimum(kept.leverages, 0.5)
        earlier, later = kept.times.real[:-1][adjacent], kept.times.real[1:][adjacent]
        steps = _steps(kept.responses) * adjacent
        return Serial(
            self.along,
            correlations,
            np.array(pairs, float),
            leverage=float(np.mean(leverages / (1 - leverages))),
            variance=float(np.var((residuals[1:] * residuals[:-1])[adjacent]) / (1 + correlations[0] ** 2)),
            tied=bool(np.mean(earlier == later) >= 1 / 4),
            regular=is_regular(earlier, later, self.dated),
            follows_rows=bool(np.mean(np.abs(np.diff(kept.positions)[adjacent]) <= 2) >= 3 / 4),
            clustered=bool((np.mean(np.diff(kept.clusters, axis=0)[adjacent] == 0, axis=0) >= 1 / 2).any()),
            sorted_by_response=_is_sorted(steps[adjacent], _steps(kept.fitted)[adjacent]),
            repeated=_is_repeated(kept),
            positions=kept.positions,
            residuals=residuals,
            response_steps=steps,
        )


def is_regular(earlier: Floats, later: Floats, dated: bool) -> bool:
    """Return whether these neighbouring times rise by whole numbers of one step."""
    spacing = Spacing.of(earlier, later)
    if spacing.smallest <= 0 or (spacing.coded_dates and not dated and spacing.largest > spacing.smallest):
        return False
    return not np.isnan(Clock.of(spacing, dated).steps(earlier, later)).any()


def _is_repeated(kept: _KeptRows) -> bool:
    """Return whether many rows are copies of the one before, while responses hardly tie otherwise."""
    copies = np.count_nonzero((_steps(kept.responses) == 0) & (_steps(kept.fitted) == 0))
    size = len(kept.responses)
    return bool(copies > _COPIES * size and len(np.unique(kept.responses)) > (1 - _COPIES) * (size - copies))


def _steps(values: Floats) -> Floats:
    """Return 1 where the next value is higher, -1 where it is lower, and 0 where they tie."""
    steps = np.diff(values)
    return np.sign(steps) * (np.abs(steps) > _TIED * np.ptp(values))


def _is_sorted(responses: Floats, fitted: Floats) -> bool:
    """Return whether these steps between neighbours show a sorting by the response, overall or in groups.

    However alike neighbours are, the response rises at most half the time where the fitted value does not.
    """
    for rising in 1, -1:
        if not (responses == -rising).any():
            return True
        for chosen in fitted == 0, fitted != rising:
            rises, falls = (np.count_nonzero(responses[chosen] == step) for step in (rising, -rising))
            seldom = falls <= _CONTRARY * (rises + falls) and bdtr(falls, rises + falls, 0.5) < _SORTED
            # A table of cells that was expanded into rows has too few steps for any test.
            expanded = rises > 1 and not falls and chosen.mean() > 1 - _CONTRARY / 3
            if seldom or expanded:
                return True
    return False
