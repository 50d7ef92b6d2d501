"""Sums within groups of rows: all of them, fifths by fitted value, and the levels of each factor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from noisefit.checks.context import CheckContext
from noisefit.checks.residuals import Rows
from noisefit.formula.evaluate import Numbering
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats, Ints
from noisefit.sources.base import Factor

LEVELS = (0.5, 0.95, 0.99)
SMALLEST = 20  # rows of a group that is judged; in fewer, the residuals depend too much on each other
LARGEST_SIZE = 3.0  # a residual counts for no more, so that a few outliers do not pass for a wide scale
_REACHES = ndtri(0.5 + np.array(LEVELS) / 2)
_BANDS = 2 * (len(LEVELS) + 1)
_BINS = 5


class Grouping(NamedTuple):
    kind: Literal["all", "fitted", "factor"]
    labels: Sequence[str]
    factor: Node | None = None


class GroupSums(NamedTuple):
    """Each has a row per group."""

    grouping: Grouping
    bands: Floats  # rows by side (below first) and by how many of the intervals they miss
    sizes: Floats  # the sum of the residuals' sizes
    squares: Floats
    pinned: Floats  # rows on the fit, which the other sums leave out

    @property
    def counts(self) -> Floats:
        return np.asarray(self.bands.sum(axis=(1, 2)))

    def misses(self) -> Floats:
        """Groups by side by `LEVELS`."""
        return np.cumsum(self.bands[..., :0:-1], axis=2)[..., ::-1]


@dataclass(frozen=True)
class Groups:
    edges: Floats  # between the bins of fitted values
    factors: Sequence[tuple[Node, Numbering]]
    y_shift: float

    @classmethod
    def of(cls, context: CheckContext) -> Groups:
        model, rows = context.fitted.model, context.rows
        fitted = rows.fitted()
        _, first, places = np.unique(context.standard(fitted), return_index=True, return_inverse=True)
        bins = int(min(max(context.nobs // (1.5 * SMALLEST), 1), _BINS))
        shares = np.cumsum(np.bincount(places, rows.counts))[:-1] / rows.counts.sum()
        # An edge lies midway between two values, where rounding cannot move a row across it.
        cuts = sorted({int(np.abs(shares - k / bins - 1e-9).argmin()) for k in range(1, bins) if len(shares)})
        edges = np.array([fitted[first[cut]] / 2 + fitted[first[cut + 1]] / 2 for cut in cuts])
        factors = [(node, model.numberings[node.key]) for node in model.factors]
        return cls(edges, factors, context.solution.basis.y_shift)

    def summarise(self, rows: Rows) -> tuple[Floats, ...]:
        sizes = np.abs(rows.score)
        bands = (rows.score > 0).view(np.uint8) * np.uint8(_BANDS // 2)
        for reach in _REACHES:
            bands += sizes > reach
        np.minimum(sizes, LARGEST_SIZE, out=sizes)
        weighted = sizes * rows.usable
        pinned = None if rows.usable is rows.counts else rows.counts - rows.usable
        return tuple(
            np.column_stack(
                [
                    np.bincount(codes * _BANDS + bands, rows.usable, groups * _BANDS).reshape(groups, _BANDS),
                    np.bincount(codes, weighted, groups),
                    np.bincount(codes, weighted * sizes, groups),
                    np.zeros(groups) if pinned is None else np.bincount(codes, pinned, groups),
                ]
            )
            for codes, groups in self._codes(rows)
        )

    def sums(self, tables: Sequence[Floats]) -> list[GroupSums]:
        """The first is of all rows."""
        ends = [f"{edge + self.y_shift:.4g}" for edge in self.edges]
        between = [f"{low} to {high}" for low, high in pairwise(ends)]
        bins = [f"below {ends[0]}", *between, f"above {ends[-1]}"] if ends else []
        groupings = [Grouping("all", [""]), Grouping("fitted", bins)]
        groupings += [Grouping("factor", numbering.labels, node) for node, numbering in self.factors]
        return [
            GroupSums(grouping, table[:, :_BANDS].reshape(len(table), 2, -1), *table[:, _BANDS:].T)
            for grouping, table in zip(groupings, [tables[0].sum(0, keepdims=True), *tables], strict=True)
            if grouping.labels
        ]

    def _codes(self, rows: Rows) -> Iterator[tuple[Ints, int]]:
        fitted, bins = rows.fitted(), np.zeros(rows.block.size, np.uint8)
        for edge in self.edges:
            bins += fitted > edge
        yield bins.astype(np.intp), len(self.edges) + 1
        for node, numbering in self.factors:
            factor = rows.block.columns[node.label]
            assert isinstance(factor, Factor)
            yield numbering.places(factor.levels).astype(np.intp).take(factor.codes), len(numbering.labels)
