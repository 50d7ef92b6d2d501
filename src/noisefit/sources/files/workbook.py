"""Excel and OpenDocument workbooks. A sheet has at most a million rows, and is read whole."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any, cast

from noisefit.errors import DataError, listed, unknown
from noisefit.sources.days import MILLISECONDS_A_DAY
from noisefit.sources.engine import require_engine
from noisefit.sources.files.formats import ColumnRequest, OpenFile, ReadOptions, Span
from noisefit.sources.files.storage import StoredBytes
from noisefit.sources.files.text.layout import SAMPLE_ROWS, find_header, names_in
from noisefit.sources.files.workbook_xml import check_size, mended
from noisefit.sources.raw import RawTable

if TYPE_CHECKING:
    import polars as pl

# A time or a duration is stored as a date, counted from 1900 or 1904. Later dates are taken as they are.
_EARLY_DATE = r"^(?:18\d\d|19[0-2]\d)-\d\d-\d\d \d\d:"


class Workbook(OpenFile):
    """The stated sheet, or else the first visible one that has the most of the needed names."""

    small = True

    def __init__(self, stored: StoredBytes, options: ReadOptions, needed: Collection[str]) -> None:
        super().__init__(stored, options)
        require_engine()
        with self._explained():
            book = self._open()
            sheet, cells = self._choose_sheet(book, options.sheet, needed)
            rows = _leading_rows(cells)
            at = find_header(rows, needed)[0]
            numbers = _load(book, sheet, dtypes="float").to_polars()
            cells = _with_durations(book, sheet, cells)
        self.header = names_in(rows[at], needed)
        self.spelling = replace(options.spelling, typed=True)
        self._frame = _combined(cells[at + 1 :], numbers[at + 1 :], options.empty_rows)

    def _choose_sheet(
        self, book: Any, stated: str | int | None, needed: Collection[str]
    ) -> tuple[str, pl.DataFrame]:
        """Return the sheet's name, and its cells as text."""
        best, most_hits = None, -1
        for name in self._candidates(book.sheet_names, stated):
            sheet = _load(book, name, dtypes="string")
            if stated is None and sheet.visible != "visible":
                continue
            cells = sheet.to_polars()
            rows = _leading_rows(cells)
            hits = find_header(rows, needed)[1] if rows else -1
            if hits > most_hits:
                best, most_hits = (name, cells), hits
            if hits == len(set(needed)):
                break
        if best is None:
            raise DataError(
                f"The sheet{self.origin} is empty. It needs a header row and rows of data. A hidden sheet is "
                "read only if sheet= names it."
            )
        return best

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
        from zipfile import ZipFile

        import fastexcel

        with self.stored.mapped() as file:
            content = None
            if self.stored.start.startswith(b"PK"):
                with ZipFile(cast(IO[bytes], file)) as archive:
                    check_size(self.stored, archive)
                    content = mended(archive)
            return fastexcel.read_excel(content or file[:])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import zipfile
        import zlib

        import fastexcel

        try:
            yield
        except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(
                f"Cannot read {self.stored.name} as a workbook. If it is one, it is cut short, damaged or "
                "protected by a password: save it again."
            ) from error

    def jobs(self, request: ColumnRequest, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        yield partial(self.table, self._frame, request)


def _leading_rows(cells: pl.DataFrame) -> list[tuple[str, ...]]:
    """Return the rows among which the header is sought."""
    return cells.head(SAMPLE_ROWS).fill_null("").rows()


def _load(book: Any, sheet: str, skip_rows: int = 0, **arguments: Any) -> Any:
    return book.load_sheet(sheet, header_row=None, skip_rows=skip_rows, **arguments)


def _with_durations(book: Any, sheet: str, cells: pl.DataFrame) -> pl.DataFrame:
    """Return the cells, with times and durations like 36:00:00 where the library gives dates near 1900."""
    import polars as pl

    early = {at: column.str.contains(_EARLY_DATE).fill_null(False) for at, column in enumerate(cells)}
    early = {at: is_early for at, is_early in early.items() if is_early.any()}
    if not early:
        return cells
    durations = _load(book, sheet, dtypes="duration").to_polars()
    for at, is_early in early.items():
        elapsed = durations[:, at].dt.total_milliseconds()
        is_time = is_early & (elapsed < MILLISECONDS_A_DAY)
        if (is_time != is_early).any():
            # Hours beyond 24 show in the format [h]:mm, which the library tells only by a column's type.
            one_row = _load(book, sheet, is_early.arg_true()[0], n_rows=1).to_polars()
            under_a_year = (elapsed.filter(is_early) < 366 * MILLISECONDS_A_DAY).all() and is_time.any()
            if one_row.dtypes[at] == pl.Duration or (under_a_year and is_early.sum() == elapsed.count()):
                is_time = is_early
        text = pl.Series([_clock_text(each) for each in elapsed.to_list()], dtype=pl.String)
        cells = cells.with_columns(text.zip_with(is_time, cells[:, at]).alias(cells.columns[at]))
    return cells


def _clock_text(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    minutes, rest = divmod(abs(milliseconds), 60_000)
    sign = "-" if milliseconds < 0 else ""
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{rest / 1000:06.3f}".removesuffix(".000")


def _combined(cells: pl.DataFrame, numbers: pl.DataFrame, empty_rows: bool) -> pl.DataFrame:
    """Return the rows of data as text, with the digits that the reader rounds away in text."""
    import polars as pl

    def exact(position: int) -> pl.Series:
        text, number = cells[:, position], numbers[:, position]
        rounded = (text.cast(float, strict=False) != number).fill_null(False)
        exact = number.cast(str).zip_with(rounded, text)
        return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").alias(str(position))

    frame = pl.DataFrame([exact(position) for position in range(cells.width)])
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False)
    return frame.filter(filled.cum_sum(reverse=True) > 0 if empty_rows else filled)
