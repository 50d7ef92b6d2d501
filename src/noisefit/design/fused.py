"""Two folds for the price of one pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from noisefit.design.blocks import Block, Design, DesignView
from noisefit.numerics.threads import Summary


class FusedFold(DesignView):
    """A design that runs one more fold along with whichever it is given, and keeps that in `summary`."""

    summary: Any = None

    def __init__(
        self, inner: Design, summarise: Callable[[Block], Any], merge: Callable[[Any, Any], Any]
    ) -> None:
        super().__init__(inner, inner.layout)
        self._other = summarise, merge

    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        other, merge_other = self._other
        own, self.summary = self.inner.fold(
            lambda block: (summarise(block), other(block)),
            lambda left, right: (merge(left[0], right[0]), merge_other(left[1], right[1])),
            block_rows=block_rows,
        )
        return own

    def blocks(self) -> Iterator[Block]:
        return self.inner.blocks()

    def first(self, rows: int) -> Block:
        return self.inner.first(rows)
