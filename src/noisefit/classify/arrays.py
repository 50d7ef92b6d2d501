"""Examples from a matrix, dense or sparse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from noisefit.classify.examples import Batch, Examples, Features, batch_rows
from noisefit.errors import DataError, quoted, row_label
from noisefit.numerics import FLOAT32_EPSILON, Array, Floats, Ints
from noisefit.numerics.matrix import COMPILED_FROM_CELLS, Matrix
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Chunk, Level


class _Numbered(Sequence[str]):
    """x0, x1, ..., of which a sparse matrix may have millions."""

    def __init__(self, count: int) -> None:
        self.places = range(count)

    def __getitem__(self, at: Any) -> Any:
        return f"x{self.places[at]}"

    def __len__(self) -> int:
        return len(self.places)


class ArrayExamples(Examples):
    """Every row of a NumPy array, or of a SciPy matrix in CSR form: no row is dropped."""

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
        self.rounding = np.full(width, FLOAT32_EPSILON) if X.dtype == np.float32 else None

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
                x = Matrix.of(X[rows], compiled)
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
        return every.fold(summarise_span, merge, batch_rows(cells_per_row))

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
