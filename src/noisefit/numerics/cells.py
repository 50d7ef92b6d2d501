"""The combinations of levels that occur among crossed factors, and products with their dummy columns.

Let F be the dummies of the first factor, D those of the others side by side, and W the cells' weights.
Eliminating the first factor leaves the equations `S = D'WD - D'WF (F'WF)^-1 F'WD`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import worth_compiling
from noisefit.numerics.threads import add, fold_in_threads

BATCH = 8  # the kernels multiply this many columns in the time of one


def _batches(columns: int) -> list[slice]:
    """Return the runs of columns that are worth a thread each."""
    return [slice(first, first + BATCH) for first in range(0, columns, BATCH)]


def _kernels() -> ModuleType:
    from noisefit.numerics.compiled import cells

    return cells


def _is_large(cells: int, columns: int = BATCH) -> bool:
    return worth_compiling(cells * columns)


@dataclass(frozen=True, slots=True)
class CellTable:
    """Cells sorted by their level of the first factor. A combination may be listed more than once."""

    starts: Ints  # where each level of the first factor begins, and then the number of cells
    codes: Ints  # int32, with a column for each other factor; the factors' levels are numbered in one run
    weights: Floats  # empty where every cell has weight 1
    levels: int  # of the other factors together

    @classmethod
    def of(
        cls, first: Ints, first_levels: int, others: Ints, weights: Floats | None, levels: range
    ) -> CellTable:
        """`others` has a row for each other factor. Its `levels` are numbered anew, from 0."""
        weights = np.empty(0) if weights is None else weights
        if _is_large(len(first)):
            starts, codes, weights = _kernels().sorted_cells(
                first, first_levels, others, levels.start, weights
            )
            return cls(starts, codes, weights, len(levels))
        order = np.argsort(first, kind="stable")
        starts = np.append(0, np.bincount(first, minlength=first_levels).cumsum())
        return cls(
            starts,
            np.ascontiguousarray(others.T[order] - levels.start),
            weights[order] if len(weights) else weights,
            len(levels),
        )

    def __len__(self) -> int:
        return len(self.codes)

    def first_codes(self) -> Ints:
        """Return each cell's level of the first factor."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def all_weights(self) -> Floats:
        """Return each cell's weight."""
        return self.weights if len(self.weights) else np.ones(len(self))

    def links(self, factors: slice, first_level: int, levels: int) -> CellTable:
        """Return a smaller table with the same S for some factors, whose levels start at `first_level`.

        Equal cells are merged, and a level of the first factor that is left with one cell links nothing.
        """
        starts, codes, weights = _kernels().links(self, factors.start, factors.stop, first_level, levels)
        return CellTable(starts, codes, weights, levels)

    def subtract_means(self, values: Floats, totals: Floats, means: Floats) -> None:
        """Take `F'WD @ values / totals` from the leading columns of `means`, in place."""
        if _is_large(len(self)):
            _kernels().subtract_means(self, values, totals, means)
        else:
            means[:, : values.shape[1]] -= self._first_sums(self._rows(values)) / totals[:, None]

    def spread(self, means: Floats, width: int) -> Floats:
        """Return `D'WF` times so many leading columns of `means`."""
        if _is_large(len(self)):
            spread: Floats = _kernels().spread(self, means, width)
            return spread
        return self._other_sums(means[self.first_codes(), :width])

    def times(self, values: Floats) -> Floats:
        """Return `S @ values`."""
        if _is_large(len(self), values.shape[1]):
            times = _kernels().times
            parts = fold_in_threads(
                _batches(values.shape[1]), lambda some: [times(self, values[:, some])], add
            )
            return np.asarray(parts[0] if len(parts) == 1 else np.hstack(parts))
        rows, first = self._rows(values), self.first_codes()
        totals = self._first_sums(np.ones((len(self), 1)))
        return self._other_sums(rows - self._first_sums(rows)[first] / totals[first])

    def level_weights(self) -> Floats:
        """Return the diagonal of `D'WD`."""
        return self.spread(np.ones((len(self.starts) - 1, 1)), 1)[:, 0]

    def connected_sets(self, factor: int) -> Ints:
        """Return for each level the lowest one that the first factor connects it to, within one factor."""
        if _is_large(len(self)):
            lowest: Ints = _kernels().connected_sets(self, factor)
            return lowest
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        codes = self.codes[:, factor]
        edges = np.ones(len(self)), (codes, codes[self.starts[self.first_codes()]])
        sets = connected_components(coo_array(edges, shape=(self.levels, self.levels)), directed=False)[1]
        return np.asarray(np.unique(sets, return_index=True)[1][sets])

    def approximate_inverse(self) -> Callable[[Floats], Floats]:
        """Return a function that nearly solves S, for a table of `links` with one other factor."""
        from noisefit.numerics.compiled.laplacian import approximate_factor
        from noisefit.numerics.compiled.laplacian_band import band_factor

        graph = self.starts, self.codes[:, 0], self.weights, self.levels
        return (band_factor(*graph) or approximate_factor(*graph)).solve

    def solve(
        self,
        precondition: Callable[[Floats], Floats],
        targets: Floats,
        limits: Floats,
        steps: int,
        patient: bool,
    ) -> tuple[Floats, bool]:
        """Solve S by `conjugate_gradients`, on all cores. Returns the solutions and whether all converged."""
        from noisefit.numerics.compiled.conjugate_gradients import conjugate_gradients

        times = partial(_kernels().times, self)

        def of_batch(some: slice) -> list[tuple[Floats, bool]]:
            return [conjugate_gradients(times, precondition, targets[:, some], limits[some], steps, patient)]

        found = fold_in_threads(_batches(len(limits)), of_batch, add)
        return np.hstack([solved for solved, _ in found]), all(converged for _, converged in found)

    def _rows(self, values: Floats) -> Floats:
        return np.asarray(values[self.codes].sum(axis=1))

    def _first_sums(self, rows: Floats) -> Floats:
        return _sums_by(self.first_codes(), len(self.starts) - 1, rows * self.all_weights()[:, None])

    def _other_sums(self, rows: Floats) -> Floats:
        weighted = rows * self.all_weights()[:, None]
        return np.asarray(np.sum([_sums_by(codes, self.levels, weighted) for codes in self.codes.T], axis=0))


def _sums_by(codes: Ints, levels: int, rows: Floats) -> Floats:
    width = rows.shape[1]
    places = codes[:, None].astype(np.int64) * width + np.arange(width)
    return np.bincount(places.ravel(), rows.ravel(), levels * width).reshape(levels, width).astype(float)
