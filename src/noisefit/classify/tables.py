"""Examples from a formula and a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from noisefit.classify.examples import Batch, Examples, Features, batch_rows
from noisefit.classify.indicators import Indicators
from noisefit.design.blocks import Block, Design
from noisefit.design.model import Model
from noisefit.errors import FormulaError, quoted
from noisefit.formula.terms import term_label
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Dense, Matrix
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Factor


class Reading:
    """How a model's terms become features. Unless `naive`, factors become columns of zeros and ones."""

    def __init__(self, model: Model, naive: bool) -> None:
        if model.offsets:
            raise FormulaError("An offset has no meaning for a classifier. Remove it from the formula.")
        self.model = model
        self.factors = model.factors if naive else []
        numeric: list[int] = []
        categorical = set(self.factors)
        for term, span in model.mean.spans.items():
            if not categorical or categorical.isdisjoint(term):
                numeric += span
            elif len(term) > 1:
                raise FormulaError(
                    f"Naive Bayes takes each factor on its own, so {quoted(term_label(term))} has no "
                    "meaning. Remove it, or add a column that combines the factors."
                )
        self.columns = np.array(numeric, dtype=int)
        levels = {factor.label: model.numberings[factor.key].labels for factor in self.factors}
        self.features = Features([model.mean.names[at] for at in numeric], levels, model.classes)
        if not numeric and not levels:
            raise FormulaError("The formula has no column that could tell the classes apart. Add one.")

    def batch(self, block: Block) -> Batch:
        x = block.x
        labels: Any = block.y
        if x.coded and not self.factors:
            x = Matrix.of(x.select(self.columns).table().T, x.compiled)
        else:
            dense, at = [], 0
            for part in x.dense[self.model.mean.intercept :]:
                dense.append(Dense(at, part.values))
                at += part.width
            x = Matrix(x.size, at, dense, (), x.compiled)
        levels = self._indicators(block) if self.factors else None
        return Batch(x, levels, labels, block.counts, block.start, block.span, block.kept)

    def _indicators(self, block: Block) -> Indicators:
        width, first = sum(map(len, self.features.factors.values())), 0
        places = np.empty((len(self.factors), block.size), np.int16)  # MAX_COLUMNS bounds the levels
        for variable, own in zip(self.factors, places, strict=True):
            factor, numbering = block.columns[variable.label], self.model.numberings[variable.key]
            assert isinstance(factor, Factor)
            known = numbering.places(factor.levels)
            table = np.full(len(known) + 1, width, np.int16)
            table[:-1] = known + first
            table.take(factor.codes, out=own, mode="wrap")
            first += len(numbering.labels)
        return Indicators(places, width, block.x.compiled)


class TableExamples(Examples):
    def __init__(
        self, reading: Reading, design: Design, size: int | None = None, rounding: Floats | None = None
    ) -> None:
        self.reading = reading
        self.design = design
        self.features = reading.features
        self.size = size
        self.rounding = None if rounding is None else rounding[reading.columns]

    def fold(
        self,
        summarise: Callable[[Batch], Summary],
        merge: Callable[[Summary, Summary], Summary],
        finite: Callable[[Summary], bool] | None = None,
        cells_per_row: int = 1,
    ) -> Summary:
        reading = self.reading
        rows = batch_rows(max(cells_per_row, len(reading.columns)))
        return self.design.fold(
            lambda block: summarise(reading.batch(block)), merge, finite=finite, block_rows=rows
        )
