"""Data that arrives block by block, in memory that does not grow with the rows."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TypeVar

from noisefit.errors import DataError
from noisefit.sources.base import Chunk, Factor, Role, Rows, Source
from noisefit.sources.cells import Spelling
from noisefit.sources.memory import MemoryRows
from noisefit.sources.progress import progress
from noisefit.sources.reading import RawTable, Reading, date_columns, empty_chunk, to_chunks
from noisefit.sources.spool import Spool
from noisefit.sources.survey import Survey

Result = TypeVar("Result")

BLOCK_CELLS = 1 << 21  # 16 MB of numbers
_HELD_BYTES = 64 << 20
_LOOKAHEAD = 2


def ahead(jobs: Iterator[Callable[[], Result]]) -> Iterator[Result]:
    """The results in order. After the first, often all that is wanted, the next ones are under way."""
    for job in islice(jobs, 1):
        yield job()
    upcoming = list(islice(jobs, _LOOKAHEAD))
    if not upcoming:
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(_LOOKAHEAD, thread_name_prefix="noisefit-read")
    try:
        pending = deque(map(pool.submit, upcoming))
        del upcoming
        for job in jobs:
            pending.append(pool.submit(job))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def changed(what: str) -> DataError:
    return DataError(
        f"{what} changed while it was in use, so two passes would see different rows. "
        "Run again on data that stays as it is."
    )


def plain_columns(readings: Mapping[str, Reading]) -> set[str]:
    return {name for name, reading in readings.items() if reading.plain_numbers}


def likely_numbers(roles: Mapping[str, Role]) -> set[str]:
    """The columns that are numbers wherever all their cells are."""
    return {name for name, role in roles.items() if role in (Role.NUMBER, Role.AMOUNT, Role.EITHER)}


class StreamSource(Source):
    spelling = Spelling()
    costly = True  # reading again costs more than reading a spool
    small = False  # known to fit in memory many times over
    read_again = False  # more than one pass is sure to come
    owns_blocks = True  # nobody else writes to a block, and keeping one keeps nothing larger alive
    expected_rows: int | None = None  # a guess will do: it sizes the progress bar

    @abstractmethod
    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        """The named columns from the first row on. A text parser may read `numbers` straight as floats."""

    def check_unchanged(self) -> None:
        """Raise if the source can tell, without a pass, that it has been altered."""

    def survey(self, roles: Mapping[str, Role]) -> dict[str, Reading]:
        numbers = likely_numbers(roles)
        survey = Survey(roles, self.spelling).see(islice(self.tables(list(roles), numbers), 1))
        if survey.open:
            survey.see(islice(self.tables(survey.open), 1, None))
        return survey.readings()

    def select(self, roles: Mapping[str, Role]) -> Rows:
        if self.small:
            tables = list(self.tables(list(roles), likely_numbers(roles)))
            if len(tables) == 1:
                readings = Survey(roles, self.spelling).see(tables).readings()
                chunk = next(to_chunks(tables, readings), None) or empty_chunk(readings)
                return MemoryRows(chunk, from_text=self.spelling.typed, dates=date_columns(readings))
        return _StreamRows(self, self.survey(roles))


class _StreamRows(Rows):
    def __init__(self, source: StreamSource, readings: Mapping[str, Reading]) -> None:
        self.from_text = source.spelling.typed
        self.expected_size = source.expected_rows
        self.dates = date_columns(readings)
        self._source = source
        self._readings = readings
        self._spool: Spool[Chunk] | None = None
        self._first: Chunk | None = None
        self._more_passes = source.read_again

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
        tables = self._source.tables(list(self._readings), plain_columns(self._readings))
        chunks = to_chunks(tables, self._readings)
        return chain([next(chunks, None) or empty_chunk(self._readings)], chunks)

    def _read_and_keep(self) -> Iterator[Chunk]:
        """Little data stays in memory. More is spooled once it is clear that passes will repeat."""
        to_disk = self._source.costly and (self._more_passes or self.size is not None)
        spool: Spool[Chunk] | None = Spool()
        rows = used = 0
        for chunk in self._read():
            rows += chunk.size
            used += _bytes_of(chunk)
            if self.size is not None and rows > self.size:
                break
            if spool is not None and used <= _HELD_BYTES and self._source.owns_blocks:
                spool.hold(chunk)
            elif spool is not None and to_disk:
                spool.write(chunk)
            else:
                spool = None
            yield chunk
        self._source.check_unchanged()
        if self.size not in (None, rows):
            raise changed("The number of rows")
        self.size, self._spool = rows, spool
        self.in_memory = spool is not None and spool.in_memory


def _bytes_of(chunk: Chunk) -> int:
    return sum(
        column.codes.nbytes + 100 * len(column.levels) if isinstance(column, Factor) else column.nbytes
        for column in chunk.columns.values()
    ) + 500 * (len(chunk.columns) + 1)
