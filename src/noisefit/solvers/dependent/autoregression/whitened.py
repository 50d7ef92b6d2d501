"""The rows of a design less what their past predicts, so that their residuals are independent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from noisefit.design.blocks import Block, DesignView
from noisefit.design.series import Keys, Series, short_blocks
from noisefit.design.series_gaps import Timeline
from noisefit.numerics import Floats
from noisefit.numerics.threads import Summary, serial_blas
from noisefit.solvers.dependent.autoregression.process import Process
from noisefit.solvers.dependent.autoregression.states import States

_BLOCK_CELLS = 1 << 20  # whitened rows are dense, whatever the design


def weighted_table(block: Block) -> Floats:
    """Return a new table of [X y], columns x rows, with each row times the root of its weight."""
    table = block.x.with_column(block.y).table()
    if block.weights is not None:
        table *= np.sqrt(block.weights)
    return table


class WhitenedSeries(DesignView):
    """Each row keeps its place in the data, its weight and its labels. No column stays constant."""

    def __init__(self, series: Series, timeline: Timeline, process: Process) -> None:
        super().__init__(series.design, replace(series.design.layout, has_intercept=False))
        self._series, self._timeline, self._process = series, timeline, process
        self._width = series.design.first(1).x.width + 1
        self._block_rows = _BLOCK_CELLS // self._width
        self._stored = self._in_order_of_data() if series.rearranged else None

    def _along_series(self) -> Iterator[tuple[Block, Keys, Floats]]:
        from noisefit.solvers.dependent.autoregression.kalman import run_filter

        state, last = States.zeros(1, self._process.order, self._width), list[Keys]()
        for block, own in self._series.blocks(self._block_rows):
            keys = Keys.stack([*last, own])
            gaps = self._timeline.gaps(keys)[len(keys.times) - block.size :]
            yield block, own, run_filter(self._process, weighted_table(block).T, gaps, state).values
            last = [keys.take(slice(-1, None))]

    def _in_order_of_data(self) -> Floats:
        stored = np.empty((self.tally.seen, self._width))
        for _, keys, values in self._along_series():
            stored[keys.positions] = values
        return stored

    def blocks(self) -> Iterator[Block]:
        stored = self._stored
        if stored is None:
            return (_with_values(block, values) for block, _, values in self._along_series())
        return (
            _with_values(block, stored[block.positions()])
            for block in short_blocks(self.inner, self._block_rows)
        )

    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        """The blocks come one after the other, since each needs the state that the one before leaves."""
        with np.errstate(all="ignore"), serial_blas():
            return reduce(merge, map(summarise, self.blocks()))

    def first(self, rows: int) -> Block:
        block = next(self.blocks())
        return block.take(np.arange(min(rows, block.size)))


def _with_values(block: Block, values: Floats) -> Block:
    if block.weights is not None:
        values /= np.sqrt(block.weights)[:, None]
    return replace(block, x=block.x.like(values[:, :-1]), y=values[:, -1].copy())
