"""Parquet and Arrow files, which pyarrow reads."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from noisefit.errors import DataError
from noisefit.sources.arrow import column_of, is_text, unwrapped
from noisefit.sources.base import Factor
from noisefit.sources.codes import united
from noisefit.sources.columns import raw_column
from noisefit.sources.engine import require_engine
from noisefit.sources.files.formats import DAMAGED, ColumnRequest, OpenFile, ReadOptions, Span, check_width
from noisefit.sources.files.storage import StoredBytes
from noisefit.sources.raw import Raw, RawTable
from noisefit.sources.stream import BLOCK_CELLS

if TYPE_CHECKING:
    import polars as pl

_PART_ROWS = 1 << 20
_THREADED_CELLS = 1 << 17  # Below this, handing columns to threads takes longer than decoding them.
_BUFFER_BYTES = 1 << 18  # With a buffer for each column, a row group of any size is read a page at a time.
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")


class _ArrowFile(OpenFile):
    """A file that yields record batches."""

    def __init__(self, stored: StoredBytes, options: ReadOptions) -> None:
        super().__init__(stored, options)
        with self._explained():
            schema = self._read_schema()
        self._fields: list[str] = schema.names
        self.header = ["" if name.startswith(_UNNAMED_INDEX) else name for name in self._fields]
        check_width(len(self.header), stored.name)
        self._categorical = _pandas_categories(schema)
        self._enums = _polars_enums(schema)

    @abstractmethod
    def _read_schema(self) -> Any:
        """Return the file's schema, and note its size."""

    @abstractmethod
    def _batches(self, positions: Sequence[int], span: Span, rows: int) -> Iterator[Any]:
        """Yield the columns at these rising positions, in batches of about `rows` rows."""

    def _input(self) -> Any:
        import pyarrow as pa

        path = self.stored.unpacked_path()
        return pa.OSFile(os.fsencode(path)) if path else pa.BufferReader(self.stored.mapped())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = str(error).partition("\n")[0]
            starved = isinstance(error, MemoryError) or "launch worker thread" in reason
            advice = (
                "The process has too little memory: free some, or raise its limit." if starved else DAMAGED
            )
            raise DataError(f"Cannot read {self.stored.name}: {reason!r}. {advice}") from error

    def jobs(self, request: ColumnRequest, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        positions = self.positions(request)
        wanted = range(len(self.header)) if request.whole_rows else sorted(positions.values()) or [0]
        place_of = {position: place for place, position in enumerate(wanted)}
        places = {name: place_of[position] for name, position in positions.items()}
        with self._explained():
            for batch in self._batches(wanted, span, BLOCK_CELLS // (len(wanted) + 1)):
                yield partial(self._table, batch, places, request.whole_rows)

    def _table(self, batch: Any, places: dict[str, int], whole_rows: bool) -> RawTable:
        with self._explained():
            columns = {name: self._column(name, batch, place) for name, place in places.items()}
            written = self.with_header(_writable(batch)) if whole_rows else None
        return RawTable(batch.num_rows, columns, self.origin, written=written)

    def _column(self, name: str, batch: Any, place: int) -> Raw:
        if name in self._enums:
            found = raw_column(name, lambda at: batch.column(at).dictionary_encode(), place)
            assert isinstance(found, Factor)
            ordered = united([Factor(found.codes[:0], self._enums[name]), found])
            return replace(ordered, declared=True)
        if name not in self._categorical:
            return raw_column(name, partial(column_of, batch), place)
        # Parquet keeps a dictionary, and with it the order, only for text.
        has_order = hasattr(batch.column(place), "dictionary")
        factor = raw_column(name, lambda at: column_of(batch, at).dictionary_encode(), place)
        assert isinstance(factor, Factor)
        is_chosen = has_order and factor.levels != sorted(factor.levels)
        return replace(factor, declared=factor.declared or is_chosen)


class Parquet(_ArrowFile):
    """A Parquet file. A span counts row groups."""

    def _read_schema(self) -> Any:
        with self._open() as file:
            self.expected_rows = file.metadata.num_rows
            self.small = file.metadata.num_rows * (file.metadata.num_columns + 1) <= BLOCK_CELLS
            return file.schema_arrow

    def _open(self) -> Any:
        import pyarrow.parquet as pq

        # In nanoseconds, Spark's and Hive's timestamps would overflow beyond the year 2262.
        return pq.ParquetFile(
            self._input(), coerce_int96_timestamp_unit="us", buffer_size=_BUFFER_BYTES, pre_buffer=False
        )

    def spans(self) -> Sequence[Span]:
        with self._explained(), self._open() as file:
            return _spans([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])

    def _batches(self, positions: Sequence[int], span: Span, rows: int) -> Iterator[Any]:
        names = [self._fields[position] for position in positions]
        with self._open() as file:
            if not file.metadata.num_rows:
                yield file.schema_arrow.empty_table().select(positions)
                return
            threaded = file.metadata.num_rows * len(names) >= _THREADED_CELLS
            whole = len(names) == len(self._fields)
            for batch in file.iter_batches(rows, span and range(*span), None if whole else names, threaded):
                # A name such as "a.b" also selects a field of the column "a".
                yield batch if batch.num_columns == len(names) else batch.select(names)


class ArrowIpc(_ArrowFile):
    """An Arrow file, also called Feather, or an Arrow stream. A span counts batches."""

    def _read_schema(self) -> Any:
        self.small = self.stored.size <= BLOCK_CELLS
        return self._open([]).schema

    def _open(self, positions: Sequence[int]) -> Any:
        import pyarrow as pa

        # Mapped, a batch of any size takes no memory of its own.
        source = pa.BufferReader(self.stored.mapped())
        is_file = source.read_at(5, 0) == b"ARROW"
        options = pa.ipc.IpcReadOptions(included_fields=list(positions))
        return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source, options=options)

    def spans(self) -> Sequence[Span]:
        with self._explained():
            return _spans([batch.num_rows for batch in _stored_batches(self._open([0]), None)])

    def _batches(self, positions: Sequence[int], span: Span, rows: int) -> Iterator[Any]:
        import pyarrow as pa

        reader = self._open(positions)
        pending, size, is_empty = [], 0, True
        for batch in _stored_batches(reader, span):
            for begin in range(0, batch.num_rows, rows):
                pending.append(batch.slice(begin, rows))
                size += pending[-1].num_rows
                if 2 * size > rows:
                    yield pa.concat_batches(pending)  # It is a copy, which outlives a change to the file.
                    pending, size, is_empty = [], 0, False
        if pending:
            yield pa.concat_batches(pending)
        elif is_empty:
            yield reader.schema.empty_table()


def _stored_batches(reader: Any, span: Span) -> Iterator[Any]:
    if hasattr(reader, "get_batch"):
        return map(reader.get_batch, range(*span or (0, reader.num_record_batches)))
    return islice(reader, *span or (0, None))


def _spans(sizes: Sequence[int]) -> list[Span]:
    """Return runs of pieces with these numbers of rows, each run large enough to be worth a task."""
    spans: list[Span] = []
    begin = rows = 0
    for end, size in enumerate(sizes, 1):
        rows += size
        if rows >= _PART_ROWS or end == len(sizes):
            spans.append((begin, end))
            begin, rows = end, 0
    return spans


def _pandas_categories(schema: Any) -> set[str]:
    """Return the columns that were categorical, by the note that pandas leaves in a file's schema."""
    with suppress(ValueError, LookupError, TypeError):
        columns = schema.pandas_metadata["columns"]
        return {str(column["field_name"]) for column in columns if column["pandas_type"] == "categorical"}
    return set()


def _polars_enums(schema: Any) -> dict[str, list[str]]:
    """Return the categories of the columns that polars wrote as an Enum.

    Its older releases keep them in a note.
    """
    fields = [
        field
        for field in schema
        if any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())
        and not getattr(field.type, "ordered", False)
    ]
    if not fields:
        return {}
    import polars as pl
    import pyarrow as pa

    types = pl.DataFrame(pa.schema(fields).empty_table()).schema
    return {name: kind.categories.to_list() for name, kind in types.items() if isinstance(kind, pl.Enum)}


def _writable(batch: Any) -> pl.DataFrame:
    """Return the batch as a frame that polars can write as CSV. Columns of other types become text."""
    require_engine()
    import polars as pl
    import pyarrow as pa

    def writable(values: Any) -> Any:
        kind, types = values.type, pa.types
        if types.is_dictionary(kind):
            return _text(values)
        if types.is_timestamp(kind) and kind.tz and kind.tz[0] in "+-":  # polars knows only named zones.
            return values.cast(pa.timestamp(kind.unit, "UTC"))
        is_plain = types.is_primitive(kind) and not (types.is_duration(kind) or types.is_interval(kind))
        return values if is_plain or is_text(kind) or types.is_decimal128(kind) else _text(values)

    columns = [writable(unwrapped(column_of(batch, place))) for place in range(batch.num_columns)]
    return pl.DataFrame([pl.Series(str(place), values) for place, values in enumerate(columns)])


def _text(values: Any) -> Any:
    import pyarrow as pa

    return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
