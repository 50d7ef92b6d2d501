"""The forms that a column takes before a model has said what it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from noisefit.errors import DataError, row_label
from noisefit.numerics import Array, Ints
from noisefit.sources.base import Factor, Level
from noisefit.sources.codes import encode_polars, looked_up, renamed
from noisefit.sources.engine import require_engine
from noisefit.sources.written import WrittenRows

if TYPE_CHECKING:
    import polars as pl

FLAG_LEVELS = (False, True)


@dataclass(frozen=True, slots=True)
class Deferred:
    """Numbers that NumPy cannot view. They are converted a slice at a time, so no copy is ever whole."""

    values: Any
    convert: Callable[[Any], Array]
    dates: bool = False
    wall_clock: Deferred | None = None  # for times in a zone, the same times as its clocks show them

    def __getitem__(self, rows: slice) -> Array:
        return self.convert(self.values[rows])

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, slots=True)
class Text:
    """Text whose meaning is still open. Row i holds `cells[codes[i]]`, or `cells[i]` without codes."""

    cells: Sequence[Any] | pl.Series
    codes: Ints | None = None

    def __len__(self) -> int:
        return len(self.cells if self.codes is None else self.codes)

    def factor(self) -> Factor:
        if self.codes is None:
            return encode_polars(self.series())
        return Factor(self.codes, list(self.cells))

    def series(self) -> pl.Series:
        require_engine()
        import polars as pl

        return self.cells if isinstance(self.cells, pl.Series) else pl.Series(self.cells, dtype=pl.String)

    def by_row(self, per_cell: Array, missing: object) -> Array:
        return per_cell if self.codes is None else looked_up(per_cell, self.codes, missing)


@dataclass(frozen=True, slots=True)
class ValueLabels(Factor):
    """Numbers that all have labels, as Stata and SPSS store them. Level i is the label of `numbers[i]`."""

    numbers: Sequence[Level] = ()


Raw: TypeAlias = Array | Deferred | Factor | Text


@dataclass(frozen=True, slots=True)
class RawTable:
    """A block of rows as it was stored."""

    size: int
    columns: Mapping[str, Raw]
    origin: str = ""  # for messages: " of 'sales.csv'"
    fault: str = ""  # what is wrong with the next row, whose number the block's parser does not know
    written: WrittenRows | None = None  # every column as it was written, where that was asked for

    def check(self, start: int) -> None:
        """Raise the block's fault, if it has one. `start` is the position of its first row."""
        if self.fault:
            raise DataError(f"Cannot read {row_label(start + self.size)}{self.origin}: {self.fault}")


class UnusableColumnError(Exception):
    """Carries a description of values that are neither numbers nor labels."""


def level_text(value: object) -> str:
    """Return a value as it would be typed: 6, not 6.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def categories(codes: Ints, levels: list[Any], ordered: bool) -> Factor:
    """Return a factor for a library's categories, among which None stands for a missing value.

    An order that is merely the sorted one is not declared, since other blocks may have other categories.
    """
    kinds = set(map(type, levels)) - {type(None)}
    if not (kinds <= {int, float} or kinds == {bool}):
        levels = [None if level is None else level_text(level) for level in levels]
    found = renamed(Factor(codes, levels), levels)
    return Factor(found.codes, found.levels, ordered or found.levels != sorted(found.levels))
