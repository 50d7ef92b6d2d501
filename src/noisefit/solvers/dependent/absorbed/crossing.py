"""Which levels of the absorbed factors meet in a row, and what follows from that alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.numerics import Array, Flags, Floats, Ints
from noisefit.numerics.cells import CellTable

# Equal cells are merged only once there are so many in all and for each level, as few are equal before.
_MERGED_FROM_CELLS, _MERGED_FROM_CELLS_PER_LEVEL = 1 << 21, 8


class Tie(NamedTuple):
    """In a connected set of two factors' levels, a constant may move between their effects."""

    factor: int
    partner: int
    anchors: Ints  # for each level of the factor, the lowest one of its set
    partner_anchors: Ints  # the same for each level of the partner

    @property
    def sets(self) -> int:
        return int(np.count_nonzero(self.anchors == np.arange(len(self.anchors))))

    def settle(self, effects: Sequence[Floats | None]) -> None:
        """Move the constants so that the anchors' effects are 0, in place. A partner's may be absent."""
        own, other = effects[self.factor], effects[self.partner]
        assert own is not None
        if other is not None:
            other += own[self.partner_anchors]
        own -= own[self.anchors]


@dataclass(frozen=True)
class Crossing:
    """The cells: rows, or rows with the same levels taken together. Every level is in some cell."""

    sizes: tuple[int, ...]  # the number of levels of each factor
    codes: Ints  # int32, a row for each factor; the levels of all factors are numbered in one run
    weights: Floats | None  # weights times counts; None where all are 1
    counts: Floats | None  # the observations in each cell; None where all are 1

    @cached_property
    def offsets(self) -> list[int]:
        """Where each factor's levels begin, and then the number of all levels."""
        return [0, *np.cumsum(self.sizes).tolist()]

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def own_codes(self, factor: int) -> Ints:
        """Return each cell's level of one factor, from 0."""
        return np.asarray(self.codes[factor] - self.offsets[factor])

    def by_factor(self, table: Array) -> list[Array]:
        """Return views of a table with a row for each level."""
        return np.split(table, self.offsets[1:-1])

    def level_sums(self, values: Floats | None) -> Floats:
        """Return the sum over each level's cells of a value for each cell, which is 1 for None."""
        sums = [np.bincount(codes, values, self.offsets[-1]) for codes in self.codes]
        return np.asarray(np.sum(sums, axis=0, dtype=float))

    def merged(self) -> Crossing:
        """Return one cell for each combination, in sorted order."""
        order, starts = self._runs()

        def totals(values: Floats | None) -> Floats:
            if values is None:
                return np.diff(starts, append=len(order)).astype(float)
            return np.asarray(np.add.reduceat(values[order], starts))

        weights = totals(self.weights)
        counts = weights if self.counts is self.weights else totals(self.counts)
        return Crossing(self.sizes, self.codes.take(order[starts], axis=1), weights, counts)

    def _runs(self) -> tuple[Ints, Ints]:
        """Return the order that sorts the cells, and where in it each combination begins."""
        keys, levels = np.zeros(len(self), np.int64), self.offsets[-1]
        for codes in self.codes:
            if keys.max(initial=0) >= np.iinfo(np.int64).max // levels:
                keys = np.unique(keys, return_inverse=True)[1]
            keys *= levels
            keys += codes
        order = np.argsort(keys)
        keys.sort()
        return order, np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])

    def among(self, factors: Sequence[int], cells: Flags) -> Crossing:
        """Return some factors in some cells, without weights, and with only the levels that remain."""
        numbered = [np.unique(self.codes[factor][cells], return_inverse=True) for factor in factors]
        sizes = tuple(len(levels) for levels, _ in numbered)
        codes = np.array([own for _, own in numbered]) + np.cumsum([0, *sizes[:-1]])[:, None]
        return Crossing(sizes, codes.astype(np.int32), None, None)

    def tie(self, factor: int, partners: Sequence[int]) -> Tie:
        """Return the factor's tie to that partner with which its levels fall into the most sets."""
        ties = []
        for partner in partners:
            own = self.own_codes(factor)[None]
            table = CellTable.of(
                self.own_codes(partner), self.sizes[partner], own, None, range(self.sizes[factor])
            )
            anchors = table.connected_sets(0)
            ties.append(Tie(factor, partner, anchors, anchors[table.codes[table.starts[:-1], 0]]))
        return max(ties, key=lambda tie: tie.sets)

    def singletons(self, level_counts: Floats) -> tuple[Flags, int]:
        """Return the levels that hold singletons alone, and the number of singletons.

        A singleton is the only observation of some level, or becomes that once other singletons are gone.
        """
        left, alive = level_counts.copy(), np.ones(len(self), bool)
        lone, places, removed = np.flatnonzero(left == 1), None, 0
        while len(lone):
            if places is None:
                cells = np.flatnonzero(self._in_levels(left == 1))
            else:
                cells = np.unique(places[lone]).astype(np.intp)
                np.subtract.at(places, self.codes[:, cells], cells)
            alive[cells], removed = False, removed + len(cells)
            touched = self.codes[:, cells].ravel()
            np.subtract.at(left, touched, 1)
            lone = touched[left[touched] == 1]
            if len(lone) and places is None:
                # The sum of the places of a level's cells names its last one, so later rounds need no search.
                places = self.level_sums(np.arange(len(self), dtype=float) * alive)
        return left == 0, removed

    def _in_levels(self, levels: Flags) -> Flags:
        found = np.zeros(len(self), bool)
        for factor, codes in enumerate(self.codes):
            if levels[self.offsets[factor] : self.offsets[factor + 1]].any():
                found |= levels.take(codes)
        return found

    def outside(self, levels: Flags) -> Flags:
        """Return which cells have none of these levels."""
        return ~self._in_levels(levels)

    def unweighted(self) -> Crossing:
        """Return the same cells, each with weight 1."""
        return replace(self, weights=None, counts=None)


class CellsSeen:
    """The cells of some rows. It is the summary of a fold, and `+` merges two in place."""

    def __init__(self, cells: Crossing) -> None:
        self._pieces = [cells]

    def __add__(self, other: CellsSeen) -> CellsSeen:
        self._pieces += other._pieces
        first = self._pieces[0]
        least = max(2 * len(first), _MERGED_FROM_CELLS, _MERGED_FROM_CELLS_PER_LEVEL * first.offsets[-1])
        if sum(map(len, self._pieces)) > least:
            self._pieces = [self.crossing().merged()]
        return self

    def crossing(self) -> Crossing:
        """Return all the cells."""
        pieces = self._pieces

        def joined(values: list[Floats | None]) -> Floats | None:
            if all(each is None for each in values):
                return None
            filled = zip(values, pieces, strict=True)
            return np.concatenate([np.ones(len(piece)) if each is None else each for each, piece in filled])

        weights, counts = joined([each.weights for each in pieces]), joined([each.counts for each in pieces])
        self._pieces = [
            Crossing(pieces[0].sizes, np.hstack([each.codes for each in pieces]), weights, counts)
        ]
        return self._pieces[0]
