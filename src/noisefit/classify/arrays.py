"""A design whose rows are those of a matrix, dense or sparse, of any width."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from noisefit.classify.features import Features
from noisefit.classify.sparse import SparseRows
from noisefit.design.blocks import Block, Design, Layout, OneBlock
from noisefit.errors import DataError, quoted, row_label
from noisefit.numerics import FLOAT32_EPSILON, Floats, Ints
from noisefit.numerics.matrix import Matrix, worth_compiling
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Chunk, Level

_NO_TERMS = Layout(names=(), has_intercept=False)  # The names stand in `Features`, and are made on demand.


class _NumberedNames(Sequence[str]):
    """The names x0, x1, ..., of which a sparse matrix may have millions."""

    def __init__(self, count: int) -> None:
        self.places = range(count)

    def __getitem__(self, at: Any) -> Any:
        return f"x{self.places[at]}"

    def __len__(self) -> int:
        return len(self.places)


class ArrayDesign(OneBlock):
    """Every row of a NumPy array, or of a SciPy matrix in CSR form.

    No row is dropped: an infinity is an error, and so is a NaN unless `allow_nan`.
    """

    def __init__(
        self,
        X: Any,
        classes: Sequence[Level] = (),
        labels: Ints | None = None,
        counts: Floats | None = None,
        names: Sequence[str] | None = None,
        allow_nan: bool = False,
    ) -> None:
        size, width = X.shape
        compiled = worth_compiling(X.size)
        x = Matrix.of(X, compiled) if isinstance(X, np.ndarray) else SparseRows(X, range(size), compiled)
        y = np.zeros(size, np.int8) if labels is None else labels
        super().__init__(Block(x, cast(Floats, y), span=size, counts=counts), _NO_TERMS)
        self.features = Features(
            names=_NumberedNames(width) if names is None else names,
            classes=classes,
            rounding=np.full(width, FLOAT32_EPSILON) if X.dtype == np.float32 else None,
        )
        self._X, self._allow_nan = X, allow_nan

    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        def checked(block: Block) -> Summary:
            try:
                summary = summarise(block)
            except DataError:
                self._refuse_non_finite(block)
                raise
            if finite is not None and not finite(summary):
                self._refuse_non_finite(block)
            return summary

        if not self.block.x.of_large_data:
            with np.errstate(all="ignore"):
                return checked(self.block)
        every_row = Chunk(0, self.block.size, {})
        return every_row.fold(
            lambda chunk: checked(self._block_at(chunk)), merge, block_rows or self.features.block_rows()
        )

    def mapped(
        self, convert: Callable[[Block], Block], layout: Layout, block_rows: int | None = None
    ) -> Design:
        # This converts a block at a time, where a `OneBlock` would copy the whole matrix.
        return Design.mapped(self, convert, layout, block_rows)

    def _block_at(self, chunk: Chunk) -> Block:
        whole, rows = self.block, slice(chunk.start, chunk.start + chunk.size)
        counts = None if whole.counts is None else whole.counts[rows]
        return Block(whole.x.take(rows), whole.y[rows], chunk.start, chunk.size, counts=counts)

    def _refuse_non_finite(self, block: Block) -> None:
        x = block.x
        cells = x.cells if isinstance(x, SparseRows) else self._X[block.start : block.start + block.span]
        wrong = np.isinf(cells) if self._allow_nan else ~np.isfinite(cells)
        if not wrong.any():
            return
        first = int(wrong.argmax())
        row, column = x.position(first) if isinstance(x, SparseRows) else divmod(first, x.width)
        raise DataError(
            f"Column {quoted(self.features.names[column])} holds "
            f"{'NaN' if np.isnan(cells.flat[first]) else 'an infinity'} in "
            f"{row_label(block.start + row)}. Correct the value, impute it, or remove the row."
        ) from None
