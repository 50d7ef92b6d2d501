"""From chunks of a table to blocks of a design."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design, Tally
from noisefit.design.extents import Extents, extents_of, joined_extents
from noisefit.design.model import Model
from noisefit.design.observed import read_bounds, read_response
from noisefit.design.screen import MATRIX, Screen, Used
from noisefit.design.spec import Needs
from noisefit.design.support import Support
from noisefit.errors import DataError
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Values
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Dense, Matrix
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Chunk, Column, Rows

_NO_RESPONSE = np.empty(0)
_BLOCK_ROWS = 1 << 16
_BLOCK_CELLS = 1 << 21  # a block with missing rows is copied


def rows_per_block(model: Model, asked: int | None = None) -> int:
    """Return how many rows to encode at a time."""
    # Each block's summary may be as large as a Gram matrix, so wide designs need long blocks.
    usual = max(_BLOCK_ROWS, 128 * len(model.mean.names))
    return max(min(asked or usual, _BLOCK_CELLS // (model.mean.dense_width + 1)), 256)


class Encoder(NamedTuple):
    """For a response that is a label, `Block.y` holds the places of the classes, as whole numbers."""

    model: Model
    screen: Screen
    needs: Needs
    compiled: bool
    columns: tuple[str, ...] = ()  # columns for `Block.columns`, beside the spec's labels
    factors: bool = False  # the model's factors go there too, each under its label

    def encode(
        self, chunk: Chunk, trusted: Collection[str] = (), verified: bool = False
    ) -> tuple[Block, Tally]:
        """Return the block of a chunk, and the count of its rows.

        `trusted` columns are taken to have no gaps. `verified` rows were accepted in an earlier pass.
        """
        return self.measure(chunk, trusted, verified, ())[:2]

    def measure(
        self, chunk: Chunk, trusted: Collection[str], verified: bool, names: Sequence[str]
    ) -> tuple[Block, Tally, Extents]:
        """Return the same as `encode`, and the extents of the named columns."""
        with np.errstate(all="ignore"):
            used = self.screen.apply(chunk, self.model.learnt, trusted)
            size, counts = used.values.size, used.counts
            nobs = size if counts is None or self.model.spec.relative_counts else int(counts.sum())
            tally = Tally(chunk.size, size, nobs, used.dropped, used.missing)
            return self.block(chunk, used, verified), tally, extents_of(used, names) if names else {}

    def block(self, chunk: Chunk, used: Used, verified: bool = False) -> Block:
        """Return the block of a chunk's used rows. Floating-point warnings must be off."""
        model, needs, spec = self.model, self.needs, self.model.spec
        values, weights = used.values, used.weights
        if weights is not None and spec.weight_exponent != 1:
            weights = weights**spec.weight_exponent
        x = self._matrix(model.mean, values)
        block = Block(x, _NO_RESPONSE, chunk.start, chunk.size, used.kept, None, weights, used.counts)
        if needs.scale and model.log_scale is not None:
            block.scale_x = self._matrix(model.log_scale, values)
        if needs.dependence and model.random:
            block.random_x = tuple(coding.matrix(values, self.compiled) for coding in model.random)
        if needs.weights and spec.trials is not None:
            block.trials = values.floats(spec.node(spec.trials))
        if needs.response:
            read_response(block, model, values, verified)
        else:
            block.y = np.broadcast_to(0.0, values.size)
            if needs.bounds and spec.censor:
                block.lower_bound, block.upper_bound = self._bounds(values)
        if model.offsets:
            block.offset = reduce(np.add, map(values.floats, model.offsets))
            if spec.support.continuous:
                block.y = block.y - block.offset
        block.columns = self._columns(values)
        return block

    def _matrix(self, coding: Coding, values: Values) -> Matrix:
        if MATRIX not in values.columns or coding.bare_columns != self.model.spec.dot:
            return coding.matrix(values, self.compiled)
        dense = [Dense(0, None)] * coding.intercept + [Dense(int(coding.intercept), values.column(MATRIX))]
        return Matrix(values.size, len(coding.names), dense, (), self.compiled)

    def _columns(self, values: Values) -> dict[str, Column]:
        columns: dict[str, Column] = {name: values.columns[name] for name in self.columns}
        # New rows of a series need not say where they stand in it.
        carried = (name for name in self.model.spec.carried_columns(self.needs) if name in values.columns)
        columns.update((name, values.columns[name]) for name in carried)
        if self.factors:
            columns.update((factor.label, values.factor(factor)) for factor in self.model.factors)
        return columns

    def _bounds(self, values: Values) -> list[Floats]:
        bounds = read_bounds(self.model, values)
        if self.model.spec.support is Support.POSITIVE:
            bounds = np.log(np.maximum(bounds[0], 0.0)), np.log(bounds[1])
        return [np.broadcast_to(bound, values.size) for bound in bounds]


class Encoded(Design):
    """Rows that are encoded anew in each pass, so that no design matrix is ever stored."""

    def __init__(self, rows: Rows, encoder: Encoder, measured: Sequence[str] = ()) -> None:
        """The first pass also finds the `extents` of the `measured` columns."""
        self.extents: Extents | None = None
        self._measured = measured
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

        measured = self._measured if tally is None else ()

        def summarise_chunk(chunk: Chunk) -> tuple[Summary, Tally, Extents]:
            if hope is not None:
                # The row at fault may be one that a missing value drops.
                with suppress(DataError):
                    block, counted, extents = encoder.measure(
                        chunk, encoder.model.plain_columns, False, measured
                    )
                    summary = summarise(block)
                    if hope(summary):
                        return summary, counted, extents
            trusted = chunk.columns if complete else ()
            block, counted, extents = encoder.measure(chunk, trusted, tally is not None, measured)
            return summarise(block), counted, extents

        summary, self._tally, extents = self.rows.fold(
            summarise_chunk,
            lambda a, b: (merge(a[0], b[0]), a[1].joined(b[1]), joined_extents(a[2], b[2])),
            rows_per_block(encoder.model, block_rows),
        )
        if measured:
            self.extents = extents
        return summary

    def blocks(self) -> Iterator[Block]:
        step = rows_per_block(self.encoder.model)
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
