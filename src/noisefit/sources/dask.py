"""Folds on Dask. Rows stay on the workers; summaries are merged there, in a fixed tree."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Generic

from noisefit.errors import DataError, NoisefitError, quoted
from noisefit.numerics.threads import Summary
from noisefit.sources.base import Chunk, Factor, Role, Rows, Source
from noisefit.sources.cells import Spelling
from noisefit.sources.files.formats import ColumnRequest, OpenFile, Span
from noisefit.sources.files.source import Files, FileSource
from noisefit.sources.memory import open_table, position_of
from noisefit.sources.progress import progress
from noisefit.sources.raw import RawTable
from noisefit.sources.readers import ColumnReader, date_columns, empty_chunk, to_chunks
from noisefit.sources.stream import changed, plain_columns
from noisefit.sources.survey import Survey

_FAN_IN = 8
_FIRST_CELLS = 1 << 16
_CONNECT_SECONDS = 10

Reader = Callable[[Any, ColumnRequest], Iterable[RawTable]]


@contextmanager
def on_cluster(files: Files, address: str) -> Iterator[Files]:
    """Yield the same files, read by the workers of the scheduler at `address`. They need the same paths."""
    try:
        from distributed import Client
    except ImportError:
        raise NoisefitError(
            'A scheduler needs Dask. In a clone of noisefit, run: pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot reach a Dask scheduler at {quoted(address)}. "
            "Check that it runs, and give its address as in tcp://127.0.0.1:8786."
        ) from error
    with client:
        if not client.nthreads():
            raise DataError(f"The Dask scheduler at {quoted(address)} has no workers. Start some first.")
        yield replace(files, on_cluster=True)


class FrameOnCluster(Source):
    """A Dask DataFrame, computed by whichever scheduler the user has set up."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names = list(map(str, frame.columns))

    def select(self, roles: Mapping[str, Role]) -> Rows:
        labels = [self._frame.columns[position_of(name, self.names)] for name in roles]
        frame = self._frame[labels]
        unsettled = [
            name
            for name, label in zip(roles, labels, strict=True)
            if frame[label].dtype == "category" and not (frame[label].cat.known or frame[label].dtype.ordered)
        ]
        return _ClusterRows(frame.to_delayed(), partial(_read_partition, unsettled), roles, Spelling())


def _read_partition(unsettled: Sequence[str], partition: Any, request: ColumnRequest) -> Iterator[RawTable]:
    source = open_table(partition)
    assert source is not None
    table = source.raw_table(request.names)
    # Categories that Dask does not know were found partition by partition, so their order is nobody's choice.
    columns = {
        name: replace(column, declared=False) if name in unsettled and isinstance(column, Factor) else column
        for name, column in table.columns.items()
    }
    yield replace(table, columns=columns)


class FilesOnCluster(FileSource):
    """Files whose parts the workers of a Dask cluster read."""

    def select(self, roles: Mapping[str, Role]) -> Rows:
        for file in self.formats:
            if not file.stored.shareable:
                raise DataError(
                    f"Workers cannot read {file.stored.name}. Save it as a file that they all see."
                )
        parts = [_constant(_Part(file, span)) for file in self.formats for span in file.spans()]
        return _ClusterRows(parts, _Part.tables, roles, self.spelling)


@dataclass(frozen=True)
class _Part:
    file: OpenFile
    span: Span

    def tables(self, request: ColumnRequest) -> Iterator[RawTable]:
        self.file.stored.check_unchanged()
        for job in self.file.jobs(request, self.span):
            yield job()
        self.file.stored.check_unchanged()


def _constant(value: object) -> Any:
    """Return a task for a value that travels once, and that Dask does not look into."""
    from dask import delayed

    return delayed(partial(_identity, value), pure=False)()


def _identity(value: object) -> object:
    return value


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    from dask import delayed

    return delayed(function, pure=False)(*arguments)


def _client() -> Any:
    with suppress(ImportError, ValueError):
        from distributed import get_client

        return get_client()
    return None


@dataclass(frozen=True)
class _Loader:
    """What a worker does with a partition."""

    read: Reader
    readers: Mapping[str, ColumnReader]

    def _tables(self, part: Any) -> Iterable[RawTable]:
        return self.read(part, ColumnRequest(list(self.readers), plain_columns(self.readers)))

    def count(self, part: Any) -> int:
        """Count the rows up to a faulty one, which the first fold then reports by its true number."""
        size = 0
        for table in self.read(part, ColumnRequest([])):
            size += table.size
            if table.fault:
                return size + 1
        return size

    def chunks(self, part: Any, start: int, size: int) -> list[Chunk]:
        chunks = list(to_chunks(self._tables(part), self.readers, start))
        if sum(chunk.size for chunk in chunks) != size:
            raise changed("A partition")
        return chunks

    def leading(self, part: Any) -> Chunk:
        chunk = next(to_chunks(self._tables(part), self.readers))
        return chunk.slice(0, min(chunk.size, _FIRST_CELLS // (len(self.readers) + 1) + 1))


@dataclass(frozen=True)
class _TreeFold(Generic[Summary]):
    summarise: Callable[[Chunk], Summary]
    merge: Callable[[Summary, Summary], Summary]
    block_rows: int

    def leaf(self, chunks: Sequence[Chunk]) -> Summary:
        return reduce(
            self.merge, (chunk.fold(self.summarise, self.merge, self.block_rows) for chunk in chunks)
        )

    def branch(self, *summaries: Summary) -> Summary:
        # A merge may write into its arguments, and Dask hands them out again if a worker is lost.
        return reduce(self.merge, map(copy.deepcopy, summaries))


def _surveyed(read: Reader, roles: Mapping[str, Role], spelling: Spelling, part: Any) -> Survey:
    tables = read(part, ColumnRequest(list(roles)))
    return Survey(roles, spelling).see(replace(table, fault="") for table in tables)  # a fold will report it


class _ClusterRows(Rows):
    size: int

    def __init__(
        self, parts: Sequence[Any], read: Reader, roles: Mapping[str, Role], spelling: Spelling
    ) -> None:
        import dask

        self.from_text = spelling.typed
        survey = Survey(roles, spelling)
        for wave in (parts[:1], parts[1:]):
            unsure = {name: roles[name] for name in survey.open}
            if unsure:
                look = partial(_surveyed, read, unsure, spelling)
                for found in dask.compute(*(_task(look, part) for part in wave)):
                    survey.join(found)
        self._readers = survey.readers()
        self.dates = date_columns(self._readers)
        self._loader = _constant(_Loader(read, self._readers))
        sizes = dask.compute(*(_task(_Loader.count, self._loader, part) for part in parts))
        self.size = sum(sizes)
        self._parts = [part for part, size in zip(parts, sizes, strict=True) if size]
        self._chunks = [
            _task(_Loader.chunks, self._loader, part, start, size)
            for part, start, size in zip(parts, accumulate(sizes, initial=0), sizes, strict=False)
            if size
        ]
        self._first = None if self.size else empty_chunk(self._readers)
        self._kept = False

    def expect_passes(self) -> None:
        """Keep the used columns on the workers, which spill them to disk as they must."""
        client = None if self._kept else _client()
        if client is not None:
            self._chunks, self._kept = client.persist(self._chunks), True

    def first(self) -> Chunk:
        if self._first is None:
            self._first = _task(_Loader.leading, self._loader, self._parts[0]).compute()
        return self._first

    def chunks(self) -> Iterator[Chunk]:
        if not self.size:
            yield self.first()
        with progress("Fetching", self.size) as show:
            for chunks in self._chunks:
                for chunk in chunks.compute():
                    yield chunk
                    show(chunk.start + chunk.size)

    def fold(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        block_rows: int,
    ) -> Summary:
        if not self.size:
            return summarise(self.first())
        fold = _constant(_TreeFold(summarise, merge, block_rows))
        level = [_task(_TreeFold.leaf, fold, chunks) for chunks in self._chunks]
        while len(level) > 1:
            level = [
                _task(_TreeFold.branch, fold, *level[at : at + _FAN_IN])
                for at in range(0, len(level), _FAN_IN)
            ]
        total: Summary = level[0].compute()
        return total
