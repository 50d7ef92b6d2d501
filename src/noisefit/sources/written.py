"""Rows as a file had them, and their way back into CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

_FORMULA_START = r"^(?:\s*[=+\-@]|[\t\r])"
# Digits and marks without a name or a bracket call nothing, so signed numbers in any spelling are left alone.
_HARMLESS = r"^\s*[+-](?:[\p{Sc}\d.,'\u2019\s]*(?:\d[eE][+-]?\d+)?[%\p{Sc}]?|(?i:inf|infinity))\s*$"


@dataclass(frozen=True)
class WrittenRows:
    """A block of rows with every column as it was written, and perhaps some added."""

    columns: Sequence[str]
    frame: pl.DataFrame
    joined: bool = False  # the frame's first column holds the file's own lines, which are safe CSV

    def with_columns(self, /, **added: Any) -> WrittenRows:
        """Return the rows with further columns, under names that are not yet among `columns`."""
        return WrittenRows([*self.columns, *added], self.frame.with_columns(**added), self.joined)

    def csv(self) -> bytes:
        """Return the rows as lines of CSV. Text that a spreadsheet would run gets a leading apostrophe."""
        import polars as pl

        columns = [self.frame.to_series(0)] if self.joined else []
        for column in self.frame.get_columns()[len(columns) :]:
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = _inert(column.cast(pl.String))
                column = _in_quotes(column) if self.joined else column
            elif column.dtype.is_float():
                column = column.fill_nan(None)
            columns.append(column)
        buffer = io.BytesIO()
        pl.DataFrame(columns).write_csv(
            buffer, include_header=False, quote_style="never" if self.joined else None
        )
        return buffer.getvalue()


def would_run(cells: pl.Series) -> pl.Series:
    """Return for each cell of text, whether a spreadsheet would take it for a formula."""
    starts_so = cells.str.contains(_FORMULA_START).fill_null(False)
    return starts_so & ~cells.str.contains(_HARMLESS) if starts_so.any() else starts_so


def _inert(cells: pl.Series) -> pl.Series:
    runs = would_run(cells)
    return ("'" + cells).zip_with(runs, cells).alias(cells.name) if runs.any() else cells


def _in_quotes(cells: pl.Series) -> pl.Series:
    """Return the cells, quoted where CSV needs that."""
    needs_quotes = cells.str.contains(r'[",\r\n]').fill_null(False)
    if not needs_quotes.any():
        return cells
    return ('"' + cells.str.replace_all('"', '""') + '"').zip_with(needs_quotes, cells).alias(cells.name)
