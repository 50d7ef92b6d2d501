"""What classifiers see of the data: batches of features and labels, from a formula or from a matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.classify.indicators import Indicators
from noisefit.design.blocks import Block, Design
from noisefit.design.model import Model
from noisefit.errors import DataError, FormulaError, quoted, row_label
from noisefit.formula.terms import term_label
from noisefit.numerics import Array, Floats, Ints
from noisefit.numerics.matrix import COMPILED_FROM_CELLS, Dense, Matrix
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Chunk, Factor, Level

_BATCH_ROWS = 1 << 16
_BATCH_CELLS = 1 << 21


class Batch(NamedTuple):
    """The used rows among `span` consecutive ones from row `start` on."""

    x: Matrix  # the numeric columns, all dense
    levels: Indicators | None
    labels: Ints  # the places of the classes
    counts: Floats | None
    start: int
    span: int
    kept: Ints | None = None

    def row(self, at: int) -> str:
        return row_label(self.start + int(at if self.kept is None else self.kept[at]))


class Features(NamedTuple):
    names: Sequence[str]  # of the numeric columns
    factors: Mapping[str, Sequence[str]]  # the levels of each column that stays categorical
    classes: Sequence[Level]


class Examples(ABC):
    features: Features
    size: int | None = None  # of the data, if it is all in this process's memory
    rounding: Floats | None = None  # the relative error of each column as given, where above float64's

    @abstractmethod
    def fold(
        self,
        summarise: Callable[[Batch], Summary],
        merge: Callable[[Summary, Summary], Summary],
        finite: Callable[[Summary], bool] | None = None,
        cells_per_row: int = 1,
    ) -> Summary:
        """As `Design.fold`. `cells_per_row` is how much `summarise` stores, which bounds a batch."""


def _batch_rows(cells_per_row: int) -> int:
    return max(min(_BATCH_ROWS, _BATCH_CELLS // cells_per_row), 256)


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
            factor, numbering = block.extras[variable.label], self.model.numberings[variable.key]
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
        rows = _batch_rows(max(cells_per_row, len(reading.columns)))
        return self.design.fold(
            lambda block: summarise(reading.batch(block)), merge, finite=finite, block_rows=rows
        )


class _Numbered(Sequence[str]):
    """x0, x1, ..., of which a sparse matrix may have millions."""

    def __init__(self, count: int) -> None:
        self.places = range(count)

    def __getitem__(self, at: Any) -> Any:
        return f"x{self.places[at]}"

    def __len__(self) -> int:
        return len(self.places)


class ArrayExamples(Examples):
    """Every row of a NumPy array, or of a SciPy matrix in CSR form. None is dropped."""

    size: int

    def __init__(
        self,
        X: Any,
        labels: Ints | None = None,
        classes: Sequence[Level] = (),
        counts: Floats | None = None,
        names: Sequence[str] | None = None,
        gaps: bool = False,
    ) -> None:
        self.X, self.labels, self.counts, self.gaps = X, labels, counts, gaps
        self.size, width = X.shape
        self.features = Features(_Numbered(width) if names is None else names, {}, classes)
        self.rounding = np.full(width, 2.0**-23) if X.dtype == np.float32 else None

    def fold(
        self,
        summarise: Callable[[Batch], Summary],
        merge: Callable[[Summary, Summary], Summary],
        finite: Callable[[Summary], bool] | None = None,
        cells_per_row: int = 1,
    ) -> Summary:
        X, compiled = self.X, self.X.size >= COMPILED_FROM_CELLS

        def summarise_span(span: Chunk) -> Summary:
            rows = slice(span.start, span.start + span.size)
            if isinstance(X, np.ndarray):
                x = Matrix(span.size, X.shape[1], [Dense(0, X[rows])], (), compiled)
            else:
                from noisefit.classify.sparse import SparseRows

                x = SparseRows(X, rows, compiled)
            labels: Any = None if self.labels is None else self.labels[rows]
            counts = None if self.counts is None else self.counts[rows]
            summary = summarise(Batch(x, None, labels, counts, span.start, span.size))
            if finite is not None and not finite(summary):
                self._refuse_non_finite(rows)
            return summary

        every = Chunk(0, self.size, {})
        if not compiled:
            with np.errstate(all="ignore"):
                return summarise_span(every)
        return every.fold(summarise_span, merge, _batch_rows(cells_per_row))

    def _refuse_non_finite(self, rows: slice) -> None:
        cells = self.X[rows]
        values: Array = cells if isinstance(cells, np.ndarray) else cells.data
        for found in np.argwhere(np.isinf(values) if self.gaps else ~np.isfinite(values))[:1]:
            row, column = found if values is cells else (axis[found[0]] for axis in cells.tocoo().coords)
            raise DataError(
                f"Column {quoted(self.features.names[column])} holds "
                f"{'NaN' if np.isnan(values[tuple(found)]) else 'an infinity'} in "
                f"{row_label(rows.start + int(row))}. Correct the value, impute it, or remove the row."
            )
