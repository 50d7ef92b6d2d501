"""The columns that tell the classes apart, and how to get them from a block of a design.

In a classifier's blocks, `y` holds the place of each row's class among the sorted classes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from noisefit.classify.indicators import Indicators
from noisefit.design.blocks import Block
from noisefit.design.model import Model
from noisefit.errors import FormulaError, quoted, row_label
from noisefit.formula.levels import Numbering
from noisefit.formula.terms import term_label
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Dense, Matrix
from noisefit.sources.base import Factor, Level

# A block's scores should stay in the cache, and a block must be long enough to repay the call.
_MOST_BLOCK_ROWS = 1 << 16
_MOST_BLOCK_CELLS = 1 << 21
_LEAST_BLOCK_ROWS = 256


@dataclass(frozen=True, slots=True)
class Features:
    """The numeric columns and the factors of a classifier, with its classes."""

    names: Sequence[str]  # of the numeric columns
    classes: Sequence[Level]
    factors: Mapping[str, Numbering] = field(default_factory=dict)  # those that stay categorical
    columns: Ints | None = None  # where the numeric columns stand in a block; None if it holds no others
    rounding: Floats | None = None  # the relative error of each numeric column, where above float64's

    @classmethod
    def of(cls, model: Model, categorical: bool, rounding: Floats | None = None) -> Features:
        """Return the features of a formula. Factors become zeros and ones unless they are `categorical`."""
        factors = set(model.factors) if categorical else set()
        numeric: list[int] = []
        for term, span in model.mean.spans.items():
            if not factors or factors.isdisjoint(term):
                numeric += span
            elif len(term) > 1:
                raise FormulaError(
                    f"Naive Bayes takes each factor on its own, so {quoted(term_label(term))} has no "
                    "meaning. Remove it, or add a column that combines the factors."
                )
        if not numeric and not factors:
            raise FormulaError("The formula has no column that could tell the classes apart. Add one.")
        return cls(
            names=[model.mean.names[at] for at in numeric],
            classes=model.classes,
            factors={node.label: model.numberings[node.key] for node in model.factors if node in factors},
            columns=np.array(numeric, dtype=int),
            rounding=None if rounding is None else rounding[numeric],
        )

    @property
    def level_counts(self) -> list[int]:
        """The number of levels of each factor."""
        return [len(numbering.labels) for numbering in self.factors.values()]

    def numeric(self, block: Block) -> Matrix:
        """Return the block's numeric columns, all dense."""
        x = block.x
        if self.columns is None:
            return x
        parts, width = [], 0
        for part in x.dense:
            if part.values is not None:  # The intercept has no values.
                parts.append(Dense(width, part.values))
                width += part.width
        if width == len(self.columns):
            return Matrix(x.size, width, parts, (), x.of_large_data)
        return x.like(x.select(self.columns).table().T)

    def indicators(self, block: Block) -> Indicators:
        """Return an indicator for each level of each factor."""
        width, first = sum(self.level_counts), 0
        places = np.empty((len(self.factors), block.size), np.int16)  # MAX_COLUMNS bounds the levels.
        for (name, numbering), own in zip(self.factors.items(), places, strict=True):
            factor = block.columns[name]
            assert isinstance(factor, Factor)
            place_of_code = np.empty(len(factor.levels) + 1, np.int16)
            place_of_code[:-1] = numbering.places(factor.levels) + first
            place_of_code[-1] = width  # A missing value has the code -1.
            place_of_code.take(factor.codes, out=own, mode="wrap")
            first += len(numbering.labels)
        return Indicators(places, width, block.x.of_large_data)

    def block_rows(self, cells_per_row: int = 1) -> int:
        """Return the length of a block for a pass that stores so many numbers for each row."""
        stored = cells_per_row if self.columns is None else max(cells_per_row, len(self.columns))
        return max(min(_MOST_BLOCK_ROWS, _MOST_BLOCK_CELLS // stored), _LEAST_BLOCK_ROWS)


def labels_of(block: Block) -> Ints:
    """Return the place of each row's class."""
    return cast(Ints, block.y)


def row_name(block: Block, row: int) -> str:
    """Return how a message names one of a block's rows."""
    return row_label(int(block.positions()[row]))
