"""What every file format offers, and the formats that store typed columns."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from noisefit.errors import DataError
from noisefit.sources.cells import Spelling
from noisefit.sources.columns import as_categories, raw_column
from noisefit.sources.engine import engine_errors
from noisefit.sources.files.storage import Stored
from noisefit.sources.memory import position_of
from noisefit.sources.reading import RawTable
from noisefit.sources.stream import BLOCK_CELLS

if TYPE_CHECKING:
    import polars as pl

COLUMNS_AT_MOST = 50_000
Span: TypeAlias = tuple[int, int] | None  # of bytes or rows, as the format likes; None is the whole file
_PART_ROWS = 1 << 20
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Options:
    """How a file is written, as far as the user said so."""

    sep: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    spelling: Spelling = Spelling()  # noqa: RUF009
    empty_rows: bool = False  # a row of empty cells is a row of missing values, as prediction needs


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    numbers: Collection[str] = ()  # the names that may be parsed straight to floats
    whole_rows: bool = False


def check_width(width: int, name: str) -> None:
    if width > COLUMNS_AT_MOST:
        raise DataError(
            f"{name} has {width:,} columns, and the limit is {COLUMNS_AT_MOST:,}. "
            "Save it with one row for each observation, and with the columns you need."
        )


class Format(ABC):
    """One open file."""

    header: Sequence[str]  # an unnamed column has an empty name
    spelling: Spelling
    sep: str | None = None
    expected_rows: int | None = None
    small = False
    categories: Collection[str] = ()  # columns that are stored as numbers or dates, but declared as labels

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.origin = f" of {stored.name}"

    @abstractmethod
    def jobs(self, request: Request, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        """For each block, a function that parses it. Several may run at once."""

    def spans(self) -> Sequence[Span]:
        """Parts that different machines can read."""
        return [None]

    def positions(self, request: Request) -> dict[str, int]:
        return {
            name: self._unique.get(name) or position_of(name, self.header, self.origin)
            for name in request.names
        }

    @cached_property
    def _unique(self) -> dict[str, int]:
        counts = Counter(self.header)
        return {name: at for at, name in enumerate(self.header) if counts[name] == 1}

    def table(self, frame: pl.DataFrame, request: Request) -> RawTable:
        """From a frame whose columns are named by their positions in the header."""
        columns = {
            name: as_categories(frame[str(at)])
            if name in self.categories
            else raw_column(name, frame[str(at)])
            for name, at in self.positions(request).items()
        }
        table = RawTable(frame.height, columns, self.origin)
        if not request.whole_rows:
            return table
        names: dict[str, None] = {}
        for name in self.header:
            while name in names:
                name += "_"
            names[name] = None
        return replace(table, frame=frame.rename(dict(zip(frame.columns, names, strict=True))))


class Columnar(Format):
    """Parquet or Arrow IPC."""

    def __init__(self, stored: Stored, options: Options, scan: Callable[[Any], pl.LazyFrame]) -> None:
        import polars as pl

        super().__init__(stored)
        self.spelling = options.spelling
        self._scan = scan
        with self._explained():
            query = scan(stored.seekable())
            schema = query.collect_schema()
            self.header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in schema]
            check_width(len(self.header), stored.name)
            self._rows: int = query.select(pl.len()).collect().item()
            self.categories = {
                name
                for name in _pandas_categories(stored, scan is scan_parquet)
                if name in schema
                and (schema[name].is_integer() or schema[name].is_float() or schema[name].is_temporal())
            }
        self.expected_rows = self._rows
        self.small = self._rows * (len(self.header) + 1) <= BLOCK_CELLS

    def _explained(self) -> Any:
        return engine_errors(self.stored.name, "It may be cut short or damaged: copy or save it again.")

    def spans(self) -> Sequence[Span]:
        return [(begin, min(begin + _PART_ROWS, self._rows)) for begin in range(0, self._rows, _PART_ROWS)]

    def jobs(self, request: Request, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        import polars as pl

        wanted = range(len(self.header)) if request.whole_rows else self.positions(request).values() or [0]
        query = self._scan(self.stored.seekable()).select(pl.nth(at).alias(str(at)) for at in wanted)

        def load(begin: int, end: int) -> RawTable:
            with self._explained():
                return self.table(query.slice(begin, end - begin).collect(), request)

        begin, end = span or (0, self._rows)
        step = BLOCK_CELLS // (len(wanted) + 1)
        for first in range(begin, max(end, 1), step):
            yield partial(load, first, min(first + step, end))


def _pandas_categories(stored: Stored, parquet: bool) -> list[str]:
    """The columns that were categorical, by the note that pandas leaves in a file's schema."""
    import polars as pl

    if parquet:
        note = pl.read_parquet_metadata(stored.seekable()).get("pandas", "")
    else:  # polars does not hand it out, but it is plain JSON in the first message
        with stored.open() as stream:
            length = stream.read(16).partition(b"\xff\xff\xff\xff")[2][:4]
            message = stream.read(min(int.from_bytes(length, "little"), stored.size))
        note = message[max(0, message.find(b'{"index_columns"')) :].decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        columns = json.JSONDecoder().raw_decode(note)[0]["columns"]
        return [str(column["field_name"]) for column in columns if column["pandas_type"] == "categorical"]
    return []


def scan_parquet(file: Any) -> pl.LazyFrame:
    import polars as pl

    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def scan_ipc(file: Any) -> pl.LazyFrame:
    import polars as pl

    return pl.scan_ipc(file, glob=False, hive_partitioning=False)


def scan_ipc_stream(file: Any) -> pl.LazyFrame:
    import polars as pl

    return pl.read_ipc_stream(file).lazy()
