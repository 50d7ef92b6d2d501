"""Data that arrives block by block, in memory that does not grow with the rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from noisefit.errors import DataError
from noisefit.numerics.threads import Summary
from noisefit.sources.base import AUDITED_ROWS, MAY_BE_NUMBERS, Chunk, Factor, Role, Rows, Source
from noisefit.sources.cells import Spelling
from noisefit.sources.memory import MemoryRows
from noisefit.sources.progress import progress
from noisefit.sources.raw import RawTable
from noisefit.sources.readers import ColumnReader, date_columns, empty_chunk, to_chunks
from noisefit.sources.spool import Spool
from noisefit.sources.survey import Survey

BLOCK_CELLS = 1 << 21  # 16 MB of numbers
HELD_BYTES = 64 << 20


def changed(what: str) -> DataError:
    """Return the error for data that differs between two passes."""
    return DataError(
        f"{what} changed while it was in use, so two passes would see different rows. "
        "Run again on data that stays as it is."
    )


def plain_columns(readers: Mapping[str, ColumnReader]) -> set[str]:
    """Return the columns that a parser may turn straight into numbers."""
    return {name for name, reader in readers.items() if reader.plain_numbers}


def likely_numbers(roles: Mapping[str, Role]) -> set[str]:
    """Return the columns that are numbers wherever all their cells are."""
    return {name for name, role in roles.items() if role in MAY_BE_NUMBERS}


class StreamSource(Source):
    """Data that is read as a series of tables."""

    spelling = Spelling()
    costly = True  # reading again costs more than reading a spool
    small = False  # it is probably one table, so that looking for a second one costs nothing
    read_again = False  # more than one pass is sure to come
    owns_blocks = True  # nobody else writes to a block, and keeping one keeps nothing larger alive
    expected_rows: int | None = None  # a guess will do: it sizes the progress bar

    @abstractmethod
    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        """Return the named columns from the first row on.

        A text parser may read `numbers` straight as floats.
        """

    def check_unchanged(self) -> None:
        """Raise if the source can tell, without a pass, that it has been altered."""

    def survey(self, roles: Mapping[str, Role], leading: Sequence[RawTable]) -> dict[str, ColumnReader]:
        """Return a reader for each column.

        `leading` are the first tables, and more are read if they leave doubt.
        """
        survey = Survey(roles, self.spelling).see(leading)
        if survey.open:
            later = self.tables(survey.open, likely_numbers(roles).intersection(survey.open))
            survey.see(islice(later, len(leading), None))
        return survey.readers()

    def select(self, roles: Mapping[str, Role]) -> Rows:
        numbers = likely_numbers(roles)
        tables = self.tables(list(roles), numbers)
        leading = list(islice(tables, 2 if self.small else 1))
        if self.small and len(leading) == 1:
            readers = Survey(roles, self.spelling).see(leading).readers()
            chunk = next(to_chunks(leading, readers), None) or empty_chunk(readers)
            return MemoryRows(chunk, from_text=self.spelling.typed, dates=date_columns(readers))
        readers = self.survey(roles, leading)
        # The first pass can go on from here, unless the parser took a column for plainer than it is.
        as_expected = all(readers[name].labels or readers[name].plain_numbers for name in numbers)
        resumable = self.owns_blocks and (as_expected or not self.spelling.typed)
        return _StreamRows(self, readers, (leading, tables) if resumable else None)


class _Audit(NamedTuple):
    summarise: Callable[[Chunk], Any]
    merge: Callable[[Any, Any], Any]
    judge: Callable[[Any], None]

    def beside(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Yield the same chunks, which are judged after the last one."""
        total = None
        for chunk in chunks:
            summary = chunk.fold(self.summarise, self.merge, AUDITED_ROWS)
            with np.errstate(all="ignore"):
                total = summary if total is None else self.merge(total, summary)
            yield chunk
        with np.errstate(all="ignore"):
            self.judge(total)


class _StreamRows(Rows):
    def __init__(
        self,
        source: StreamSource,
        readers: Mapping[str, ColumnReader],
        begun: tuple[list[RawTable], Iterator[RawTable]] | None,
    ) -> None:
        """`begun` holds the tables that were read already, and an iterator over the rest."""
        self.from_text = source.spelling.typed
        self.expected_size = source.expected_rows
        self.dates = date_columns(readers)
        self._source = source
        self._readers = readers
        self._spool: Spool[Chunk] | None = None
        self._first: Chunk | None = None
        self._more_passes = source.read_again
        self._audits: list[_Audit] = []
        self._begun: list[Iterator[RawTable]] = []
        if begun is not None:
            self._first = next(to_chunks(begun[0], readers), None)
            self._begun.append(chain(*begun))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_begun": []}

    def audit(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        judge: Callable[[Summary], None],
    ) -> None:
        self._audits.append(_Audit(summarise, merge, judge))

    def expect_passes(self) -> None:
        self._more_passes = True

    def first(self) -> Chunk:
        if self._first is None:
            self._first = next(self._read())
        return self._first

    def chunks(self) -> Iterator[Chunk]:
        self._source.check_unchanged()
        expected = self.expected_size if self.size is None else self.size
        with progress("Reading" if self.size is None else "Reading again", expected) as show:
            for chunk in self._read_and_keep() if self._spool is None else self._spool:
                yield chunk
                show(chunk.start + chunk.size)

    def _read(self) -> Iterator[Chunk]:
        try:
            tables = self._begun.pop()  # Only one thread can get it.
        except IndexError:
            tables = self._source.tables(list(self._readers), plain_columns(self._readers))
        chunks = to_chunks(tables, self._readers)
        return chain([next(chunks, None) or empty_chunk(self._readers)], chunks)

    def _read_and_keep(self) -> Iterator[Chunk]:
        """Little data stays in memory. More is spooled once it is clear that passes will repeat."""
        to_disk = self._source.costly and (self._more_passes or self.size is not None)
        spool: Spool[Chunk] | None = Spool()
        rows = used = 0
        chunks = self._read()
        for audit in self._audits:
            chunks = audit.beside(chunks)
        for chunk in chunks:
            rows += chunk.size
            used += _bytes_of(chunk)
            if self.size is not None and rows > self.size:
                break
            if spool is not None and used <= HELD_BYTES and self._source.owns_blocks:
                spool.hold(chunk)
            elif spool is not None and to_disk:
                spool.write(chunk)
            else:
                spool = None
            yield chunk
        self._source.check_unchanged()
        if self.size not in (None, rows):
            raise changed("The number of rows")
        self.size, self._spool, self._audits = rows, spool, []
        self.in_memory = spool is not None and spool.in_memory


def _bytes_of(chunk: Chunk) -> int:
    """Roughly estimate the memory that a chunk holds, with that of its Python objects."""
    return sum(
        column.codes.nbytes + 100 * len(column.levels) if isinstance(column, Factor) else column.nbytes
        for column in chunk.columns.values()
    ) + 500 * (len(chunk.columns) + 1)
