"""Iterables of tables, and polars LazyFrames."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.errors import DataError
from noisefit.sources.base import Factor
from noisefit.sources.engine import engine_errors
from noisefit.sources.memory import TableSource, open_table, position_of
from noisefit.sources.raw import Deferred, Raw, RawTable, Text
from noisefit.sources.spool import Spool
from noisefit.sources.stream import BLOCK_CELLS, HELD_BYTES, StreamSource, changed

if TYPE_CHECKING:
    import polars as pl

_CHECKED_ROWS = 256
_STREAMING_POLARS = (1, 37)  # Before this release, a query that failed ended its batches without an error.


def _open_item(item: Any, number: int) -> TableSource:
    table = open_table(item)
    if table is None:
        raise DataError(
            f"Item {number + 1} of the data is a {type(item).__name__}, not a table. An iterable must yield "
            "pandas, polars or Arrow tables, or dicts of columns. A list may instead hold paths only."
        )
    return table


def _no_tables() -> DataError:
    return DataError("The data yields no tables. If it is an iterator that was used before, make a new one.")


def _check_names(names: Sequence[str], present: Sequence[str], number: int) -> None:
    for name in names:
        position_of(name, present, f" of table {number + 1}")


class Replayed(StreamSource):
    """An iterable that starts again for every pass. It must give the same tables each time."""

    costly = False  # a copy on disk might be larger than the disk, and the user chose to offer a replay
    owns_blocks = False

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items
        self._prints: dict[tuple[int, str], int] = {}
        leading = list(islice(items, 1))
        if not leading:
            raise _no_tables()
        first = _open_item(leading[0], 0)
        self.names = first.names
        self._check(0, first.size, {})

    def _check(self, number: int, size: int, columns: dict[str, Raw]) -> None:
        seen = {"": size} | {f":{name}": _fingerprint(column) for name, column in columns.items()}
        if any(self._prints.setdefault((number, key), value) != value for key, value in seen.items()):
            raise self._changed()

    def _changed(self) -> DataError:
        return DataError(f"{changed('The iterable')} Or pass iter(data), which is read only once.")

    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        done = 0
        for item in self._items:
            table = _open_item(item, done)
            _check_names(names, table.names, done)
            raw = table.raw_table(names)
            self._check(done, raw.size, dict(raw.columns))
            done += 1
            yield raw
        if (done, "") in self._prints:
            raise self._changed()


def _fingerprint(column: Raw) -> int:
    """Return a checksum of rows spread over a block: enough to notice reshuffled or newly drawn data."""
    rows = slice(None, None, len(column) // _CHECKED_ROWS + 1)
    if isinstance(column, Text):
        if column.codes is None:
            return hash(tuple(column.series()[rows].to_list()))
        column = column.factor()
    if isinstance(column, Factor):
        return hash(tuple(column.levels[code] for code in column.codes[rows].tolist() if code >= 0))
    return zlib.crc32(column[rows].tobytes())


class OneShot(StreamSource):
    """An iterator. All its columns are spooled as they arrive, since a later step may want any of them."""

    costly = False

    def __init__(self, items: Iterator[Any], held_cells: int = 0) -> None:
        """The first `held_cells` stay in memory, which is safe only if nobody else writes to the tables."""
        self._items = items
        self._room = held_cells
        self._spool: Spool[tuple[int, Sequence[str], dict[str, Any]]] = Spool()
        self._lock = threading.Lock()
        self._broken = False
        if not self._reach(0):
            raise _no_tables()
        self.names = self._spool[0][1]

    @property
    def broken(self) -> bool:
        """Whether the iterator failed, so that rows are lost."""
        with self._lock:
            return self._broken

    def _reach(self, number: int) -> bool:
        with self._lock:
            if number < len(self._spool):
                return True
            if self._broken:
                raise DataError("The iterator failed or was interrupted, and rows are lost. Make a new one.")
            self._broken = True  # a generator that has raised looks like one that has ended
            for item in islice(self._items, 1):
                table = _open_item(item, number)
                block = table.size, table.names, {name: _kept(table, name) for name in table.names}
                self._room -= table.size * len(table.names) + 1
                if self._room >= 0:
                    self._spool.hold(block)
                else:
                    self._spool.write(block)
            self._broken = False
            return number < len(self._spool)

    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        for number in count():
            if not self._reach(number):
                return
            size, present, kept = self._spool[number]
            _check_names(names, present, number)
            for name in names:
                if isinstance(kept[name], DataError):
                    raise kept[name]
            yield RawTable(size, {name: kept[name] for name in names})


def _kept(table: TableSource, name: str) -> Raw | DataError:
    """Return the column in a form that can be pickled. An unusable one is an error only if it gets used."""
    try:
        column = table.raw(name)
    except DataError as error:
        return error
    return _converted(column) if isinstance(column, Deferred) else column


def _converted(column: Deferred) -> Deferred:
    wall_clock = None if column.wall_clock is None else _converted(column.wall_clock)
    return Deferred(column[:], np.asarray, column.dates, wall_clock)


class Lazy(StreamSource):
    """A polars query. It runs once, for the used columns, since another run may give other rows."""

    costly = False

    def __init__(self, query: pl.LazyFrame) -> None:
        self._query = query
        self._runs: list[OneShot] = []
        with engine_errors("the LazyFrame", "Mend the query."):
            self.names = query.collect_schema().names()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_runs": []}

    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        run = next((run for run in self._runs if set(names) <= set(run.names) and not run.broken), None)
        if run is None:
            run = OneShot(
                _batches(self._query, [position_of(name, self.names) for name in names]), HELD_BYTES // 8
            )
            self._runs.append(run)
        return run.tables(names)


def _batches(query: pl.LazyFrame, positions: list[int]) -> Iterator[pl.DataFrame]:
    """Yield the query's rows in the chosen columns. There is at least one batch."""
    import polars as pl

    query = query.select(pl.nth(positions or [0]))
    rows = BLOCK_CELLS // (len(positions) + 1)
    batches: Iterator[pl.DataFrame] | None = None
    with engine_errors("the LazyFrame", "Mend the query."):
        if tuple(map(int, pl.__version__.split(".")[:2])) >= _STREAMING_POLARS:
            with suppress(AttributeError, TypeError):  # polars calls this method unstable.
                batches = iter(query.collect_batches(chunk_size=rows, engine="streaming"))
        if batches is None:
            batches = query.collect().iter_slices(rows)
        first = next(batches, None)
        yield pl.DataFrame(schema=query.collect_schema()) if first is None else first
        yield from batches
