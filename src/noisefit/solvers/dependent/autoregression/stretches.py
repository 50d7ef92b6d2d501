"""The rows around gaps, which no sum of products can stand for.

After p consecutive rows the past no longer matters. A stretch runs from there, or from the beginning of a
series, through one or more gaps until p rows are consecutive again or the series ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from noisefit.numerics import Flags, Floats, Ints


class Stretches(NamedTuple):
    """Stretches one after the other. Those that do not begin a series open with the p rows before them."""

    values: Floats  # rows x columns
    gaps: Ints  # 0 where a stretch begins
    counts: Floats  # how many rows of the data each one stands for; 0 for those that only set the state

    @classmethod
    def cut(cls, table: Floats, gaps: Ints, begins: Ints, ends: Ints, given: Ints) -> Stretches:
        """Return the rows `begins` to `ends` of a table (columns x rows), after `given` earlier ones."""
        lengths = ends - begins + given
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        rows = np.repeat(begins - given, lengths) + places
        counted = places >= np.repeat(given, lengths)
        return cls(table.T[rows], np.where(places == 0, 0, gaps[rows]), counted.astype(float))

    @classmethod
    def stack(cls, pieces: Sequence[Stretches]) -> Stretches:
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def take(self, rows: Ints | Flags) -> Stretches:
        return Stretches(self.values[rows], self.gaps[rows], self.counts[rows])

    def compressed(self) -> Stretches:
        """Return fewer rows with the same likelihood.

        Stretches with the same gaps are whitened alike, so only their sums of products matter, and the rows
        of a triangular factor have the same sums.
        """
        width = self.values.shape[1]
        firsts = np.flatnonzero(self.gaps == 0)
        lengths = np.diff(firsts, append=len(self.gaps))
        tallies = np.bincount(lengths)
        kept, factors = np.ones(len(self.gaps), bool), []
        for length in np.flatnonzero(tallies > np.arange(len(tallies)) * width).tolist():
            rows = firsts[lengths == length, None] + np.arange(length)
            patterns = self.gaps[rows]
            patterns[:, 0] = self.counts[rows[:, 0]] > 0
            by_pattern = np.lexsort(patterns.T)
            changes = np.flatnonzero(np.diff(patterns[by_pattern], axis=0).any(axis=1)) + 1
            for alike in np.split(rows[by_pattern], changes):
                if len(alike) > length * width:
                    factors.append(self._factor(alike))
                    kept[alike] = False
        return Stretches.stack([self.take(kept), *factors]) if factors else self

    def _factor(self, alike: Ints) -> Stretches:
        factor = np.asarray(np.linalg.qr(self.values[alike].reshape(len(alike), -1), mode="r"))
        return Stretches(
            factor.reshape(-1, self.values.shape[1]),
            np.tile(self.gaps[alike[0]], len(factor)),
            np.tile(self.counts[alike].sum(axis=0) / len(factor), len(factor)),
        )
