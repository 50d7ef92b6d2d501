"""What every file format offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from noisefit.errors import DataError
from noisefit.sources.cells import Spelling
from noisefit.sources.columns import raw_column
from noisefit.sources.files.storage import StoredBytes
from noisefit.sources.memory import position_of
from noisefit.sources.raw import RawTable
from noisefit.sources.written import WrittenRows

if TYPE_CHECKING:
    import polars as pl

COLUMNS_AT_MOST = 50_000
Span: TypeAlias = tuple[int, int] | None  # of bytes or rows, as the format likes; None is the whole file
DAMAGED = "It may be cut short or damaged: copy or save it again."
FORMATS_READ = "Save it as CSV, Parquet, Arrow, JSON Lines, a workbook, or a Stata, SPSS or SAS file."


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written, as far as the user said so."""

    sep: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    spelling: Spelling = Spelling()  # noqa: RUF009
    empty_rows: bool = False  # a row of empty cells is a row of missing values, as prediction needs


@dataclass(frozen=True)
class ColumnRequest:
    """The columns that a pass wants of a file."""

    names: Sequence[str]
    numbers: Collection[str] = ()  # the names that may be parsed straight to floats
    whole_rows: bool = False  # it also wants every column as it was written
    as_lines: bool = False  # and takes those joined, since all files have the same header


def check_width(width: int, name: str) -> None:
    """Refuse a file with more columns than the limit."""
    if width > COLUMNS_AT_MOST:
        raise DataError(
            f"{name} has {width:,} columns, and the limit is {COLUMNS_AT_MOST:,}. "
            "Save it with one row for each observation, and with the columns you need."
        )


class OpenFile(ABC):
    """One open file."""

    header: Sequence[str]  # an unnamed column has an empty name
    spelling: Spelling
    sep: str | None = None
    expected_rows: int | None = None
    small = False
    costly = False  # reading it again costs more than reading a spool

    def __init__(self, stored: StoredBytes, options: ReadOptions) -> None:
        self.stored = stored
        self.spelling = options.spelling
        self.origin = f" of {stored.name}"

    @abstractmethod
    def jobs(self, request: ColumnRequest, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        """Yield for each block a function that parses it. Several may run at once."""

    def spans(self) -> Sequence[Span]:
        """Return the parts that different machines can read."""
        return [None]

    def positions(self, request: ColumnRequest) -> dict[str, int]:
        """Return where each requested column stands in the header."""
        return {
            name: self._unique.get(name) or position_of(name, self.header, self.origin)
            for name in request.names
        }

    @cached_property
    def _unique(self) -> dict[str, int]:
        counts = Counter(self.header)
        return {name: at for at, name in enumerate(self.header) if counts[name] == 1}

    def table(self, frame: pl.DataFrame, request: ColumnRequest) -> RawTable:
        """Return the requested columns of a frame, in which each is named by its position in the header."""
        stored = {int(column.name): column for column in frame}
        columns = {
            name: raw_column(name, stored.__getitem__, at) for name, at in self.positions(request).items()
        }
        whole = self.with_header(frame) if request.whole_rows else None
        return RawTable(frame.height, columns, self.origin, written=whole)

    def with_header(self, frame: pl.DataFrame) -> WrittenRows:
        """Return the rows of a frame that has all columns."""
        return WrittenRows(
            self.written_names, frame.rename(dict(zip(frame.columns, self.written_names, strict=True)))
        )

    @cached_property
    def written_names(self) -> list[str]:
        """The header, in which repeated names get underscores."""
        names: dict[str, None] = {}
        for name in self.header:
            while name in names:
                name += "_"
            names[name] = None
        return list(names)
