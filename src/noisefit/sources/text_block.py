"""One block of a column of text, tried in each style."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from noisefit.numerics import Flags, Floats
from noisefit.sources.cells import (
    PLACEHOLDER,
    NumberStyle,
    Spelling,
    Style,
)
from noisefit.sources.raw import Text

if TYPE_CHECKING:
    import polars as pl

POINT = NumberStyle(".")


class TextCells:
    """One block of a text column, and what each style makes of it."""

    def __init__(self, text: Text, spelling: Spelling) -> None:
        self.text = text
        self.spelling = spelling
        self._parsed: dict[Style, pl.Series] = {}

    @cached_property
    def trimmed(self) -> pl.Series:
        """The cells without padding, with null for a missing value."""
        cells = self.text.series().str.strip_chars()
        return cells.set(cells.is_in(self.spelling.missing_words).fill_null(False), None)

    @cached_property
    def present(self) -> Flags:
        """For each row, whether it has a value."""
        return self.text.by_row(self.trimmed.is_not_null().to_numpy(), False)

    def parsed(self, style: Style) -> pl.Series:
        if style not in self._parsed:
            self._parsed[style] = style.parse(self.trimmed)
        return self._parsed[style]

    def values(self, style: Style) -> Floats:
        return self.text.by_row(self.parsed(style).to_numpy().astype(np.float64, copy=False), np.nan)

    def bad(self, style: Style) -> Flags:
        """Return for each row whether it has a value that the style cannot read."""
        return self.present & self.text.by_row(self.parsed(style).is_null().to_numpy(), False)

    def all_bad(self, styles: Sequence[Style]) -> Flags:
        return np.asarray(np.all([self.bad(style) for style in styles], axis=0))

    def placeholders(self) -> int:
        """Count the rows that hold only marks, such as ? or -."""
        marks = self.trimmed.str.contains(f"^{PLACEHOLDER}$").fill_null(False).to_numpy()
        return int(np.count_nonzero(self.text.by_row(marks, False)))

    def contain(self, pattern: str) -> bool:
        return bool(self.trimmed.str.contains(pattern).any())

    def fitting(self, styles: Sequence[Style]) -> list[Style]:
        """Return the styles that read every cell, less those that the rest of the source speaks against."""
        if self.spelling.plain and POINT in styles and not (self.bad(POINT).any() or self.contain(",")):
            return [POINT]
        fitting = [style for style in styles if not self.bad(style).any()]
        likely = [style for style in fitting if getattr(style, "decimal", "") == self.spelling.likely_decimal]
        return likely or fitting

    def disputed(self, styles: Sequence[Style]) -> int | None:
        """Return the first row that the styles read differently."""
        for other in styles[1:]:
            rows = np.flatnonzero(np.abs(self.values(styles[0]) - self.values(other)) > 0)
            if len(rows):
                return int(rows[0])
        return None

    def at(self, row: int) -> str:
        return str(self.text.cells[row if self.text.codes is None else int(self.text.codes[row])])
