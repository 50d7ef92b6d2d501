"""The groups of rows in which checks take their sums: bins of the fitted value, and the levels of factors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from noisefit.checks.context import CheckContext
from noisefit.checks.residuals import ResidualRows
from noisefit.formula.levels import Numbering
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats, Ints
from noisefit.sources.base import Factor

SMALLEST = 20  # rows of a group that is judged; in fewer, the residuals depend too much on each other


class FittedBins(NamedTuple):
    """Bins of about equally many rows or trials, by their fitted value."""

    edges: Floats  # in the coordinates of `ResidualRows.fitted`
    labels: Sequence[str]  # in the response's units

    @classmethod
    def of(cls, context: CheckContext, most: int, by_trials: bool = False) -> FittedBins:
        rows, solution = context.rows, context.solution
        _, first, places = np.unique(context.standard(rows.fitted), return_index=True, return_inverse=True)
        sizes = (
            rows.counts * rows.block.trials if by_trials and rows.block.trials is not None else rows.counts
        )
        total = context.nobs * sizes.sum() / rows.counts.sum()
        bins = int(min(max(round(total) // (1.5 * SMALLEST), 1), most))
        shares = np.cumsum(np.bincount(places, sizes))[:-1] / sizes.sum()
        # An edge lies midway between two values, where rounding cannot move a row across it.
        cuts = sorted({int(np.abs(shares - k / bins - 1e-9).argmin()) for k in range(1, bins) if len(shares)})
        edges = np.array([rows.fitted[first[cut]] / 2 + rows.fitted[first[cut + 1]] / 2 for cut in cuts])
        ends = [f"{end:.4g}" for end in solution.family.link.inverse(edges + solution.basis.y_shift)]
        between = [f"{low} to {high}" for low, high in pairwise(ends)]
        return cls(edges, [f"below {ends[0]}", *between, f"above {ends[-1]}"] if ends else [""])

    def codes(self, rows: ResidualRows) -> Ints:
        bins = np.zeros(rows.block.size, np.uint8)
        for edge in self.edges:
            bins += rows.fitted > edge
        return bins.astype(np.intp)


class FactorLevels(NamedTuple):
    """The levels of one of the model's factors."""

    factor: Node
    numbering: Numbering

    @classmethod
    def each(cls, context: CheckContext) -> list[FactorLevels]:
        model = context.fitted.model
        return [cls(node, model.numberings[node.key]) for node in model.factors]

    @property
    def labels(self) -> Sequence[str]:
        return self.numbering.labels

    def codes(self, rows: ResidualRows) -> Ints:
        factor = rows.block.columns[self.factor.label]
        assert isinstance(factor, Factor)
        return self.numbering.places(factor.levels).astype(np.intp).take(factor.codes)
