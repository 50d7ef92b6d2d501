"""The one pass of a mixed model: the sums of each level, and of each pair of levels that share rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats, Ints
from noisefit.numerics.keys import KeyIndex, distinct_rows
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.threads import add
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns

_BLOCK_ROWS = 1 << 17  # each block has its own sums for the levels, so blocks are few


class Coupling(NamedTuple):
    """The blocks of Z'WZ between two groupings, or between one and itself."""

    first: int  # the groupings' places
    second: int
    first_levels: Ints
    second_levels: Ints
    blocks: Floats  # pairs x the first's width x the second's


class GroupSums(NamedTuple):
    """All that the likelihood needs of the rows. W is weights times counts."""

    gram: Floats  # [X y]' W [X y]
    products: list[Floats]  # Z'W[X y] for each grouping, as levels x width x columns
    couplings: list[Coupling]  # each grouping with itself, in order, and then each pair

    @property
    def own_couplings(self) -> list[Coupling]:
        """That of each grouping with itself."""
        return self.couplings[: len(self.products)]

    @property
    def pair_couplings(self) -> list[Coupling]:
        """Those between two different groupings."""
        return self.couplings[len(self.products) :]

    def with_response(self, combination: Floats) -> GroupSums:
        """Return the sums with `[X y] @ combination` in the place of y. The arrays are changed in place."""
        for products in self.products:
            products[:, :, -1] = np.einsum("gac,c->ga", products, combination)
        self.gram[:, -1] = self.gram @ combination
        self.gram[-1] = combination @ self.gram
        return self

    def to_json(self) -> dict[str, Any]:
        """Return what `from_json` needs."""
        return {
            "gram": self.gram,
            "products": [products.ravel() for products in self.products],
            "blocks": [coupling.blocks.ravel() for coupling in self.own_couplings],
            "pairs": [
                [pair.first_levels, pair.second_levels, pair.blocks.ravel()] for pair in self.pair_couplings
            ],
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], groupings: Sequence[GroupedColumns]) -> GroupSums:
        """Rebuild them. Shapes or levels that disagree raise ValueError."""
        gram = np.array(saved["gram"], dtype=float)
        shapes = [(columns.grouping.count, columns.width) for columns in groupings]
        products = [
            np.array(cells, dtype=float).reshape(*shape, len(gram))
            for cells, shape in zip(saved["products"], shapes, strict=True)
        ]
        couplings = [
            own_coupling(at, np.array(cells, dtype=float).reshape(*shape, shape[1]))
            for at, (cells, shape) in enumerate(zip(saved["blocks"], shapes, strict=True))
        ]
        for (a, b), (*levels, cells) in zip(combinations(range(len(shapes)), 2), saved["pairs"], strict=True):
            first, second = np.array(levels, dtype=np.int64)
            if not (np.diff(np.ravel_multi_index((first, second), (shapes[a][0], shapes[b][0]))) > 0).all():
                raise ValueError("the pairs of levels are out of order")
            blocks = np.array(cells, dtype=float).reshape(len(first), shapes[a][1], shapes[b][1])
            couplings.append(Coupling(a, b, first, second, blocks))
        return cls(gram, products, couplings)


def own_coupling(place: int, blocks: Floats) -> Coupling:
    """Return the coupling of a grouping with itself, given the block of each level."""
    levels = np.arange(len(blocks))
    return Coupling(place, place, levels, levels, blocks)


def sum_groups(
    design: Design, groupings: Sequence[GroupedColumns], response: Callable[[Block], Floats]
) -> GroupSums:
    """Return the sums of a design in working coordinates, with `response(block)` as y."""
    pairs = list(combinations(range(len(groupings)), 2))

    def summarise(block: Block) -> tuple[Floats, tuple[_LevelProducts, ...], tuple[_PairSums, ...]]:
        rows, weights = block.x.with_column(response(block)), block.multipliers()
        codes = [columns.codes(block) for columns in groupings]
        values = [columns.values(block) for columns in groupings]
        by_level = tuple(
            _LevelProducts(*own, rows, weights) for own in zip(groupings, codes, values, strict=True)
        )
        by_pair = tuple(
            _PairSums(
                codes[a].astype(np.int64) * groupings[b].grouping.count + codes[b],
                values[a][:, None] * (values[b] if weights is None else values[b] * weights),
            )
            for a, b in pairs
        )
        return rows.gram(weights), by_level, by_pair

    gram, by_level, by_pair = design.fold(summarise, add, block_rows=_BLOCK_ROWS)
    totals = [sums.of_all_levels() for sums in by_level]
    couplings = [own_coupling(at, total[:, :, len(gram) :].copy()) for at, total in enumerate(totals)]
    for (a, b), sums in zip(pairs, by_pair, strict=True):
        keys, blocks = sums.joined()
        first_levels, second_levels = np.divmod(keys, groupings[b].grouping.count)
        couplings.append(Coupling(a, b, first_levels, second_levels, blocks.transpose(2, 0, 1).copy()))
    return GroupSums(gram, [total[:, :, : len(gram)] for total in totals], couplings)


class _LevelProducts:
    """Z'W[X y Z] of each level. A block with fewer rows than there are levels holds only its own."""

    def __init__(
        self, columns: GroupedColumns, codes: Ints, values: Floats, rows: Matrix, weights: Floats | None
    ) -> None:
        self.count = held = columns.grouping.count
        self.levels: Ints | None = None
        if self.count > rows.size:
            self.levels = codes[distinct_rows(codes)].astype(np.int64)
            codes, held = KeyIndex(self.levels).find(codes), len(self.levels)
        for at, column in enumerate(values):
            rows = rows.with_column(None if at == columns.intercept else column)
        self.sums = np.empty((held, columns.width, rows.width))
        for at, column in enumerate(values):
            factors = weights
            if at != columns.intercept:
                factors = column if weights is None else column * weights
            self.sums[:, at] = rows.group_sums(codes, held, factors)

    def of_all_levels(self) -> Floats:
        if self.levels is not None:
            sums = np.zeros((self.count, *self.sums.shape[1:]))
            sums[self.levels] = self.sums
            self.levels, self.sums = None, sums
        return self.sums

    def __add__(self, other: _LevelProducts) -> Self:
        self.of_all_levels()[slice(None) if other.levels is None else other.levels] += other.sums
        return self


class _PairSums:
    """The sum of the values that have each key. Keys run along the last axis of the values."""

    def __init__(self, keys: Ints, values: Floats) -> None:
        self._pieces = [_sum_by_key(keys, values)]

    def __add__(self, other: _PairSums) -> Self:
        self._pieces += other._pieces
        # Joining the pieces only when they have doubled keeps the cost linear.
        if sum(len(keys) for keys, _ in self._pieces) > 2 * len(self._pieces[0][0]):
            self.joined()
        return self

    def joined(self) -> tuple[Ints, Floats]:
        """Return the distinct keys, rising, and their sums."""
        if len(self._pieces) > 1:
            keys, values = (np.concatenate(parts, axis=-1) for parts in zip(*self._pieces, strict=True))
            self._pieces = [_sum_by_key(keys, values)]
        return self._pieces[0]


def _sum_by_key(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    distinct, places = np.unique(keys, return_inverse=True)
    sums = [[np.bincount(places, cells, len(distinct)) for cells in row] for row in values]
    return distinct, np.array(sums, dtype=float)
