"""What classifiers see of the data: batches of features and labels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from noisefit.classify.indicators import Indicators
from noisefit.errors import row_label
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Level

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


def batch_rows(cells_per_row: int) -> int:
    return max(min(_BATCH_ROWS, _BATCH_CELLS // cells_per_row), 256)
