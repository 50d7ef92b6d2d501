"""From chunks of a table to blocks of a design."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design, Tally
from noisefit.design.model import Model
from noisefit.design.screen import MATRIX, Screen
from noisefit.design.spec import Needs
from noisefit.errors import DataError, row_label
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Values
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Dense, Matrix
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Chunk, Column, Rows

LOWER, UPPER = "\0lower", "\0upper"  # in `Block.columns`, where bounds are read without the response

_BLOCK_ROWS = 1 << 16
_BLOCK_CELLS = 1 << 21  # a block with missing rows is copied


class Encoder(NamedTuple):
    """For a response that is a label, `Block.y` holds the places of the classes, as whole numbers."""

    model: Model
    screen: Screen
    needs: Needs
    compiled: bool
    columns: tuple[str, ...] = ()  # columns for `Block.columns`, beside the spec's labels
    factors: bool = False  # the model's factors go there too, each under its label

    def encode(self, chunk: Chunk, trusted: Collection[str] = ()) -> tuple[Block, Tally]:
        with np.errstate(all="ignore"):
            model, needs = self.model, self.needs
            values, kept, weights, counts, dropped = self.screen.apply(chunk, model.learnt, trusted)
            if weights is not None and model.spec.weight_exponent != 1:
                weights = weights**model.spec.weight_exponent
            y, offset = self._response(values), None
            block = Block(
                self._matrix(model.mean, values), y, chunk.start, chunk.size, kept, None, weights, counts
            )
            if needs.scale and model.log_scale is not None:
                block.scale_x = self._matrix(model.log_scale, values)
            columns: dict[str, Column] = {}
            for name in self.columns + model.spec.labels * needs.labels:
                columns[name] = values.columns[name]
            if self.factors:
                columns.update((factor.label, values.factor(factor)) for factor in model.factors)
            if needs.bounds and model.spec.censor:
                lower, upper = self._bounds(values)
                if needs.response:
                    block.censored = (y >= upper).view(np.int8) - (y <= lower).view(np.int8)
                    block.y = np.clip(y, lower, upper)
                else:
                    columns.update({LOWER: lower, UPPER: upper})
            for node in model.offsets:
                offset = values.floats(node) if offset is None else offset + values.floats(node)
            if offset is not None:
                block.y, block.offset = block.y - offset, offset
            block.columns = columns
            nobs = values.size if counts is None or model.spec.relative_counts else int(counts.sum())
            return block, Tally(chunk.size, values.size, nobs, dropped)

    def _matrix(self, coding: Coding, values: Values) -> Matrix:
        if MATRIX not in values.columns or coding.bare_columns != self.model.spec.dot:
            return coding.matrix(values, self.compiled)
        dense = [Dense(0, None)] * coding.intercept + [Dense(int(coding.intercept), values.column(MATRIX))]
        return Matrix(values.size, len(coding.names), dense, (), self.compiled)

    def _response(self, values: Values) -> Any:
        model = self.model
        if not self.needs.response:
            return np.broadcast_to(0.0, values.size)
        if model.spec.label_response:
            codes, places = values.numbered(model.response, model.numberings[model.response.key])
            return places.take(codes)
        return values.floats(model.response)

    def _bounds(self, values: Values) -> tuple[Floats, Floats]:
        lower, upper = (
            np.asarray(values.column(bound), dtype=float)
            if isinstance(bound, str)
            else np.broadcast_to(default if bound is None else bound, values.size)
            for bound, default in zip(self.model.spec.censor or (), (-np.inf, np.inf), strict=True)
        )
        for row in np.flatnonzero(lower >= upper)[:1].tolist() if self.model.spec.bound_columns else ():
            raise DataError(
                f"In {row_label(values.position(row))} the lower censoring bound, {lower[row]:g}, is not "
                f"below the upper one, {upper[row]:g}. Correct the bounds."
            )
        return lower, upper


class Encoded(Design):
    """Rows that are encoded anew in each pass, so that no design matrix is ever stored."""

    def __init__(self, rows: Rows, encoder: Encoder) -> None:
        self.rows = rows
        self.encoder = encoder
        self.layout = encoder.model.layout
        self._tally: Tally | None = None
        self._has_gaps = False

    @property
    def in_memory(self) -> bool:  # type: ignore[override]
        return self.rows.in_memory

    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        encoder, tally = self.encoder, self._tally
        complete = tally is not None and tally.used == tally.seen
        hope = finite if tally is None and not self._has_gaps else None

        def summarise_chunk(chunk: Chunk) -> tuple[Summary, Tally]:
            if hope is not None:
                try:
                    block, counted = encoder.encode(chunk, encoder.model.plain_columns)
                    if hope(summary := summarise(block)):
                        return summary, counted
                except DataError:
                    pass  # the row at fault may be one that a missing value drops
            block, counted = encoder.encode(chunk, chunk.columns if complete else ())
            return summarise(block), counted

        summary, self._tally = self.rows.fold(
            summarise_chunk,
            lambda a, b: (merge(a[0], b[0]), Tally(*map(int.__add__, a[1], b[1]))),
            self._block_rows(block_rows),
        )
        return summary

    def _block_rows(self, asked: int | None) -> int:
        coding = self.encoder.model.mean
        # Each block's summary may be as large as a Gram matrix, so wide designs need long blocks.
        usual = max(_BLOCK_ROWS, 128 * len(coding.names))
        return max(min(asked or usual, _BLOCK_CELLS // (coding.dense_width + 1)), 256)

    def blocks(self) -> Iterator[Block]:
        step = self._block_rows(None)
        for chunk in self.rows.chunks():
            for begin in range(0, max(chunk.size, 1), step):
                yield self.encoder.encode(chunk.slice(begin, min(begin + step, chunk.size)))[0]

    def first(self, rows: int) -> Block:
        chunk = self.rows.first()
        block, counted = self.encoder.encode(chunk.slice(0, min(rows, chunk.size)))
        self._has_gaps |= counted.dropped > 0
        return block

    @property
    def tally(self) -> Tally:
        if self._tally is None:
            self.fold(lambda block: None, lambda left, right: None)
        assert self._tally is not None
        return self._tally

    def expect_passes(self) -> None:
        self.rows.expect_passes()
