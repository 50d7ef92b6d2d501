"""The meat of a clustered sandwich, by one column or by two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.grouping import number_keys, text_keys
from noisefit.errors import DataError, quoted
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.hashing import mix_bits
from noisefit.numerics.keyed_sums import KeyedSums
from noisefit.numerics.keys import KeyIndex, RepeatedKeys
from noisefit.numerics.symmetric import Gram
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.scores import Scores, outer_products
from noisefit.sources.base import Column, Factor

_BLOCK_ROWS = 1 << 16
_NO_CLUSTER = np.int64(-(2**63) + 1)
# With fewer rows, a row of sums for each pair of clusters is small, and not worth a pass to avoid.
_SIFTED_FROM_ROWS = 200_000


class ClusterKeys:
    """A key for each row's cluster, or pair of clusters, that is the same in any block."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._hashed: dict[str, tuple[Sequence[Any], Ints]] = {}  # blocks often share their levels

    def __reduce__(self) -> tuple[Any, ...]:
        return ClusterKeys, (self.names,)

    def __call__(self, block: Block) -> Ints:
        keys, *others = (self.of_column(name, block.columns[name]) for name in self.names)
        for other in others:
            keys = mix_bits(keys).view(np.int64) ^ other
        return keys

    def of_column(self, name: str, column: Column) -> Ints:
        """Return the keys of one of the columns."""
        if not isinstance(column, Factor):
            return number_keys(column)
        levels, hashes = self._hashed.get(name, (None, None))
        if hashes is None or levels is not column.levels:
            hashes = text_keys(column.levels)
            self._hashed[name] = column.levels, hashes
        return hashes.take(column.codes)


class ClusterMeat(NamedTuple):
    """Each matrix is a sum of the outer products of the totals of G clusters, times G / (G - 1)."""

    ways: list[Floats]  # one for each column
    pairs: Floats | None  # for the rows that share both of two clusters
    fewest: int  # the smallest number of clusters

    def total(self) -> Floats:
        """Return the meat. Two ways count shared rows twice (Cameron, Gelbach and Miller, 2011)."""
        return self.ways[0] if self.pairs is None else self.ways[0] + self.ways[1] - self.pairs


def cluster_meat(
    design: Design,
    scores: Callable[[Block], Scores],
    names: Sequence[str],
    silent: Callable[[Block], Flags] | None = None,
) -> ClusterMeat:
    """Sum the scores by cluster. Raises DataError for a column with a single cluster.

    `silent` rows have scores of zero, and a cluster that has no others is not counted.
    """
    way_keys, lasting = [ClusterKeys([name]) for name in names], design.in_memory
    pair_keys = ClusterKeys(names) if len(names) == 2 else None
    shared = None
    if pair_keys is not None and design.tally.used >= _SIFTED_FROM_ROWS:
        # In a panel most pairs are one row, whose score needs no sum of its own to wait in.
        design.expect_passes()
        repeated = design.fold(lambda block: RepeatedKeys(pair_keys(block)), add, block_rows=_BLOCK_ROWS)
        shared = KeyIndex(repeated.keys())
        del repeated

    def summarise(block: Block) -> tuple[tuple[KeyedSums, ...], Gram | float, int]:
        parts = [(x, block.times_counts(m)) for x, m in scores(block)]
        unheard = None if silent is None else silent(block)

        def keys_of(clusters: ClusterKeys) -> Ints:
            return clusters(block) if unheard is None else np.where(unheard, _NO_CLUSTER, clusters(block))

        sums = [KeyedSums(keys_of(clusters), parts, lasting) for clusters in way_keys]
        if pair_keys is None:
            return tuple(sums), 0.0, 0
        keys = keys_of(pair_keys)
        if shared is None:
            return (*sums, KeyedSums(keys, parts, lasting)), 0.0, 0
        alone = (shared.find(keys) < 0) & (keys != _NO_CLUSTER)
        rows = np.flatnonzero(~alone)
        sums.append(KeyedSums(keys[rows], [(x.take(rows), m[rows]) for x, m in parts], lasting))
        return tuple(sums), outer_products(parts, alone.astype(float)), block.size - len(rows)

    sums, of_single_rows, single_rows = design.fold(summarise, add, block_rows=_BLOCK_ROWS)
    counts = [_count(each) for each in sums[: len(names)]]
    if min(counts) < 2:
        raise DataError(
            f"Column {quoted(names[counts.index(min(counts))])} holds a single cluster, and clustered "
            "errors need at least two. Cluster by another column, or choose another cov."
        )
    ways = [each.products(count / (count - 1)) for each, count in zip(sums, counts, strict=False)]
    pairs = None
    if pair_keys is not None:
        count = _count(sums[-1]) + single_rows
        pairs = sums[-1].products(1.0) + np.asarray(of_single_rows)
        pairs *= count / (count - 1)
    return ClusterMeat(ways, pairs, min(counts))


def _count(sums: KeyedSums) -> int:
    return int(np.count_nonzero(sums.totals()[0] != _NO_CLUSTER))
