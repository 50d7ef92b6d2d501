"""Excel workbooks. A sheet has at most a million rows, and is read whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from noisefit.errors import DataError, listed, unknown
from noisefit.sources.engine import claim_engine
from noisefit.sources.files.formats import Format, Options, Request, Span
from noisefit.sources.files.storage import Stored, check_expansion
from noisefit.sources.files.text.layout import SAMPLE_ROWS, find_header, names_in
from noisefit.sources.reading import RawTable

if TYPE_CHECKING:
    import polars as pl

WORKBOOK_BYTES = 1 << 30
SHEET_CELLS = 50_000_000


class Workbook(Format):
    small = True

    def __init__(self, stored: Stored, options: Options, needed: Collection[str]) -> None:
        super().__init__(stored)
        claim_engine()
        with self._explained():
            self._check_size()
            book = self._open()
            best = None
            for sheet in self._candidates(book.sheet_names, options.sheet):
                cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
                rows = cells.head(SAMPLE_ROWS).fill_null("").rows()
                at, hits = find_header(rows, needed) if rows else (0, -1)
                if rows and (best is None or hits > best[0]):
                    best = hits, sheet, cells[at + 1 :], at, rows[at]
                if hits == len(needed):
                    break
            if best is None:
                raise DataError(f"The sheet{self.origin} is empty. It needs a header row and rows of data.")
            _, sheet, cells, at, header = best
            numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
        self.header = names_in(header, needed)
        self.spelling = replace(options.spelling, typed=True)
        self._frame = _combined(cells, numbers[at + 1 :], options.empty_rows)

    def _candidates(self, sheets: list[str], stated: str | int | None) -> list[str]:
        if stated is None:
            return sheets
        if stated in sheets:
            return [str(stated)]
        if not str(stated).isdecimal():
            raise DataError(unknown("sheet", stated, sheets))
        if not 1 <= int(stated) <= len(sheets):
            raise DataError(
                f"There is no sheet {stated}{self.origin}. Sheets count from 1: {listed(sheets)}."
            )
        return [sheets[int(stated) - 1]]

    def _open(self) -> Any:
        import fastexcel

        file = self.stored.seekable()
        return fastexcel.read_excel(
            file if isinstance(file, str) and file.endswith(".xlsx") else self._bytes()
        )

    def _bytes(self) -> bytes:
        with self.stored.open() as stream:
            return bytes(stream.read())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import zipfile
        import zlib

        import fastexcel

        try:
            yield
        except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(
                f"Cannot read {self.stored.name} as an Excel workbook. If it is one, it is cut short or "
                "damaged: save it again. If it is a zip archive, unpack it first."
            ) from error

    def _check_size(self) -> None:
        """The reader reserves memory for the whole rectangle up to a sheet's farthest cell."""
        import zipfile

        with zipfile.ZipFile(self.stored.seekable()) as archive:
            expanded = sum(entry.file_size for entry in archive.infolist())
            check_expansion(self.stored.name, self.stored.size, expanded)
            if expanded > WORKBOOK_BYTES:
                self._refuse(f"expands to {expanded:,} bytes, and the limit is {WORKBOOK_BYTES:,}")
            for name in archive.namelist():
                if "worksheets/" not in name:
                    continue
                width, height = 26, 0
                with archive.open(name) as sheet:
                    while piece := sheet.read(1 << 22):
                        for letters in set(re.findall(rb' r="([A-Z]{2,})\d+"[^>/]*>', piece)):
                            width = max(
                                width, sum((code - 64) * 26**at for at, code in enumerate(letters[::-1]))
                            )
                        height = max([height, *map(int, re.findall(rb'row r="(\d+)"[^>/]*>', piece))])
                if width * height > SHEET_CELLS:
                    self._refuse(
                        f"has a sheet of {height:,} by {width:,} cells, and the limit is {SHEET_CELLS:,}"
                    )

    def _refuse(self, reason: str) -> None:
        raise DataError(f"{self.stored.name} {reason}. Remove stray cells, or save the table as CSV.")

    def jobs(self, request: Request, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        yield partial(self.table, self._frame, request)


def _combined(cells: pl.DataFrame, numbers: pl.DataFrame, empty_rows: bool) -> pl.DataFrame:
    """The rows of data as text, with the digits that the reader rounds away in text."""
    import polars as pl

    def exact(position: int) -> pl.Series:
        text, number = cells[:, position], numbers[:, position]
        rounded = (text.cast(float, strict=False) != number).fill_null(False)
        exact = number.cast(str).zip_with(rounded, text)
        return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").alias(str(position))

    frame = pl.DataFrame([exact(position) for position in range(cells.width)])
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False)
    return frame.filter(filled.cum_sum(reverse=True) > 0 if empty_rows else filled)
