"""Tables that are already in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, Sized
from functools import partial
from typing import Any

import numpy as np

from noisefit.errors import DataError, quoted, unknown
from noisefit.numerics import Array
from noisefit.numerics.threads import Summary
from noisefit.sources.arrow import column_of
from noisefit.sources.base import DATE_ROLES, TEXT_ROLES, Chunk, Column, Role, Rows, Source
from noisefit.sources.cells import Spelling
from noisefit.sources.columns import is_instance, raw_column
from noisefit.sources.raw import Deferred, Raw, RawTable
from noisefit.sources.readers import date_columns
from noisefit.sources.survey import Survey

_CONVERTED_CELLS = 1 << 20  # 8 MB
_FLOAT64 = np.dtype(float)
_SELECTED_FROM_COLUMNS = 7
_STORED = Spelling()
_NOT_NUMBERS = (*TEXT_ROLES, *DATE_ROLES)
# Up to here, copying a pandas frame is quicker than making a Series of each column.
_SMALL_FRAME_CELLS = 20_000


class MemoryRows(Rows):
    """Rows that are all in one chunk."""

    in_memory = True

    def __init__(self, chunk: Chunk, *, from_text: bool = False, dates: frozenset[str] | None = None) -> None:
        self.dates = dates
        self.chunk = chunk
        self.size = chunk.size
        self.from_text = from_text

    def chunks(self) -> Iterator[Chunk]:
        return iter((self.chunk,))

    def first(self) -> Chunk:
        return self.chunk


class ChunkSource(Source):
    """One chunk that has been read already, as data of its own. Its rows keep their numbers."""

    def __init__(self, chunk: Chunk) -> None:
        self.names = list(chunk.columns)
        self._rows = MemoryRows(chunk, from_text=True)

    def select(self, roles: Mapping[str, Role]) -> Rows:
        return self._rows


class _DeferredRows(Rows):
    """A large table with nulls, dates or chunked columns, converted a slice at a time in every pass."""

    in_memory = True
    size: int

    def __init__(
        self, size: int, columns: Mapping[str, Column | Deferred], step: int, dates: frozenset[str]
    ) -> None:
        self.dates = dates
        self.size = size
        self._columns = columns
        self._step = step

    def _chunk(self, begin: int, end: int) -> Chunk:
        return Chunk(begin, end - begin, {name: column[begin:end] for name, column in self._columns.items()})

    def chunks(self) -> Iterator[Chunk]:
        for begin in range(0, self.size, self._step):
            yield self._chunk(begin, min(begin + self._step, self.size))

    def fold(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        block_rows: int,
    ) -> Summary:
        return Chunk(0, self.size, {}).fold(
            lambda span: summarise(self._chunk(span.start, span.start + span.size)),
            merge,
            min(block_rows, self._step),
        )


def position_of(name: str, names: Sequence[str], origin: str = "") -> int:
    """Return where the one column of that name stands."""
    count = names.count(name)
    if count == 0:
        lead = f"The columns{origin} differ from the first ones. " if origin else ""
        raise DataError(lead + unknown("column", name, names))
    if count > 1:
        raise DataError(f"There are {count} columns{origin} named {quoted(name)}. Rename all but one.")
    return names.index(name)


class TableSource(Source):
    """A table of `size` rows whose columns are fetched by position."""

    def __init__(
        self, names: Sequence[str], size: int, fetch: Callable[[int], Any], index: Any = None
    ) -> None:
        self.names = names
        self.size = size
        self.index = index
        self._fetch = fetch
        self._positions = dict(zip(names, range(len(names)), strict=True))

    def raw(self, name: str) -> Raw:
        unique = len(self._positions) == len(self.names) and name in self._positions
        return raw_column(
            name, self._fetch, self._positions[name] if unique else position_of(name, self.names)
        )

    def raw_table(self, names: Sequence[str]) -> RawTable:
        return RawTable(self.size, {name: self.raw(name) for name in names})

    def select(self, roles: Mapping[str, Role]) -> Rows:
        columns: dict[str, Any] = {}
        deferred = []
        dates: frozenset[str] = frozenset()
        for name, role in roles.items():
            column = self.raw(name)
            if isinstance(column, Deferred) and role in (Role.NUMBER, Role.EITHER):
                if column.dates:
                    dates |= {name}
            elif type(column) is not np.ndarray or role in _NOT_NUMBERS:
                readers = Survey({name: role}, _STORED).see([RawTable(self.size, {name: column})]).readers()
                column = readers[name].column(column)
                dates |= date_columns(readers)
            if isinstance(column, Deferred):
                deferred.append(name)
            columns[name] = column
        if len(deferred) * self.size > 2 * _CONVERTED_CELLS:
            return _DeferredRows(self.size, columns, max(1, _CONVERTED_CELLS // len(deferred)), dates)
        for name in deferred:
            columns[name] = columns[name][:]
        return MemoryRows(Chunk(0, self.size, columns), dates=dates)


def open_table(data: Any) -> TableSource | None:
    """Return the source for a table in memory, or None if `data` is something else."""
    if is_instance(data, "pandas", "DataFrame"):
        return _open_pandas(data)
    if is_instance(data, "polars", "DataFrame"):
        return TableSource(data.columns, data.height, data.to_series)
    if isinstance(data, Mapping):
        return _open_mapping(data)
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return TableSource(data.schema.names, data.num_rows, partial(column_of, data))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _open_mapping({name: np.atleast_1d(data)[name] for name in data.dtype.names})
    return None


def _open_pandas(frame: Any) -> TableSource:
    labels, size = frame.columns.tolist(), len(frame)
    unique = len(set(labels)) == len(labels)
    copied = _float_columns(frame, labels) if unique and size * len(labels) <= _SMALL_FRAME_CELLS else {}

    def fetch(position: int) -> Any:
        label = labels[position]
        if label in copied:
            return copied[label]
        return frame[label] if unique else frame.iloc[:, position]

    return TableSource(list(map(str, labels)), size, fetch, frame.index)


def _float_columns(frame: Any, labels: list[Any]) -> dict[Any, Array]:
    """Return a small frame's float64 columns by label, where one call for all is the quicker way."""
    if len(labels) >= _SELECTED_FROM_COLUMNS:
        frame = frame.select_dtypes(_FLOAT64)
        labels = frame.columns.tolist()
    elif any(dtype is not _FLOAT64 for dtype in frame.dtypes.tolist()):
        return {}
    # pandas selects nullable floats too, and with those the table can be one of objects.
    table = frame.to_numpy()
    return dict(zip(labels, table.T, strict=True)) if table.dtype == _FLOAT64 else {}


def _open_mapping(data: Mapping[Any, Any]) -> TableSource:
    names, columns = list(map(str, data)), list(data.values())
    lengths = [_length(name, column) for name, column in zip(names, columns, strict=True)]
    sizes = [length for length in lengths if length is not None]
    if len(set(sizes)) > 1:
        usual = Counter(sizes).most_common(1)[0][0]
        odd = next(length for length in sizes if length != usual)
        raise DataError(
            f"Column {quoted(names[lengths.index(odd)])} has {odd:,} values, but "
            f"{quoted(names[lengths.index(usual)])} has {usual:,}. Give every column one value for each row."
        )
    indexes = [column.index for column in columns if is_instance(column, "pandas", "Series")]
    if not all(indexes[0].equals(index) for index in indexes[1:]):
        raise DataError(
            "The pandas Series in the dict have different indexes, so their rows may not belong together. "
            "Align them with pandas.DataFrame(data), or pass .to_numpy() of each to pair them by position."
        )
    size = sizes[0] if sizes else min(len(columns), 1)

    def fetch(position: int) -> Any:
        column = columns[position]
        if lengths[position] is not None:
            return column
        return np.broadcast_to(column, size)

    return TableSource(names, size, fetch)


def _length(name: str, column: Any) -> int | None:
    """Return the column's length, or None for a single value, which stands for every row."""
    if isinstance(column, np.ndarray):
        return len(column) if column.ndim else None
    if isinstance(column, Mapping | Set | Iterator):
        raise DataError(f"Column {quoted(name)} is a {type(column).__name__}. Pass a list or an array.")
    return len(column) if isinstance(column, Sized) and not isinstance(column, str | bytes) else None
