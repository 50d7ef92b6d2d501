"""Sums by cluster that merge across blocks, with no pass to learn the clusters first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.design.blocks import mix_bits
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.sources.base import Column, Factor


def number_clusters(columns: Sequence[Column]) -> list[tuple[Ints, Ints]]:
    """For each column, and then for the pair of two: each row's code, and each code's key in any block."""
    ways = [_number_column(column) for column in columns]
    if len(ways) == 2:
        (first, first_keys), (second, second_keys) = ways
        codes, pairs = _number(first.astype(np.int64) * len(second_keys) + second)
        left, right = np.divmod(pairs, max(len(second_keys), 1))
        ways.append((codes, mix_bits(first_keys).view(np.int64)[left] ^ second_keys[right]))
    return ways


def _number_column(column: Column) -> tuple[Ints, Ints]:
    if isinstance(column, Factor):
        import polars as pl

        codes, present = _number(column.codes.astype(np.int64))
        labels = pl.Series([str(column.levels[code]) for code in present.tolist()], dtype=pl.String)
        return codes, labels.hash().to_numpy().view(np.int64)
    keys = column.astype(np.int64, copy=False)
    if column.dtype.kind == "f":  # 7 and 7.0 are one cluster, in whichever blocks they stand
        keys = np.where(keys == column, keys, column.astype(float).view(np.int64))
    return _number(keys)


def _number(keys: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, without the sort where the keys lie close together."""
    if len(keys) and int(keys.max()) - int(least := keys.min()) < 8 * len(keys):
        places = keys - least
        taken = np.bincount(places) > 0
        codes = places if taken.all() else (np.cumsum(taken) - 1)[places]
        return codes, np.flatnonzero(taken) + least
    distinct, codes = np.unique(keys, return_inverse=True)
    return codes, distinct


@dataclass(slots=True)
class ClusterSums:
    """Pieces of keys with their sums. They are joined when they have doubled, which keeps the cost linear."""

    pieces: list[tuple[Ints, Floats]]
    compiled: bool

    @classmethod
    def of(cls, keys: Ints, sums: Floats, like: Matrix) -> ClusterSums:
        return cls([(keys, sums)], like.compiled)

    def __add__(self, other: ClusterSums) -> ClusterSums:
        total = ClusterSums(self.pieces + other.pieces, self.compiled)
        if sum(len(keys) for keys, _ in total.pieces) > 2 * len(total.pieces[0][0]):
            total._join()
        return total

    def totals(self) -> Floats:
        """A row for each cluster."""
        self._join()
        return self.pieces[0][1]

    def _join(self) -> None:
        if len(self.pieces) > 1:
            keys, sums = (np.concatenate(arrays) for arrays in zip(*self.pieces, strict=True))
            codes, distinct = _number(keys)
            self.pieces = [(distinct, Matrix.of(sums, self.compiled).group_sums(codes, len(distinct)))]
