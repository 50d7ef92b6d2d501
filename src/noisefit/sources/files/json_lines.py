"""JSON Lines: an object for each row, on a line of its own."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from noisefit.errors import DataError
from noisefit.sources.engine import engine_errors
from noisefit.sources.files.formats import ColumnRequest, OpenFile, ReadOptions, Span, check_width
from noisefit.sources.files.storage import StoredBytes, check_expansion
from noisefit.sources.files.text.lines import ROW_BYTES
from noisefit.sources.raw import RawTable

if TYPE_CHECKING:
    import polars as pl

_BLOCK_BYTES = 4 << 20


class JsonLines(OpenFile):
    """The columns are the keys in the first block. A key that a row lacks is a missing value."""

    def __init__(self, stored: StoredBytes, options: ReadOptions) -> None:
        super().__init__(stored, options)
        first = next(self._blocks())
        self.header = self._parse(first).columns
        check_width(len(self.header), stored.name)
        self.small = len(first) < _BLOCK_BYTES
        self.costly = True

    def _blocks(self) -> Iterator[bytes]:
        with self.stored.open() as stream:
            while block := stream.read(_BLOCK_BYTES):
                rest = stream.readline(ROW_BYTES)
                if len(rest) == ROW_BYTES:
                    raise DataError(f"A line{self.origin} is longer than the limit of {ROW_BYTES >> 20} MB.")
                check_expansion(self.stored.name, self.stored.size, stream.tell())
                if not block.isspace() or rest.strip():
                    yield block.removeprefix(codecs.BOM_UTF8) + rest

    def _parse(self, block: bytes) -> pl.DataFrame:
        import polars as pl

        advice = "JSON Lines has one whole object on each line, in UTF-8, with null for a missing value."
        with engine_errors(self.stored.name, advice):
            return pl.read_ndjson(block, infer_schema_length=None)

    def jobs(self, request: ColumnRequest, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        for block in self._blocks():
            yield partial(self._table, block, request)

    def _table(self, block: bytes, request: ColumnRequest) -> RawTable:
        import polars as pl

        found = self._parse(block)
        absent = pl.Series([None]).new_from_index(0, found.height)
        columns = {str(at): found.get_column(name, default=absent) for at, name in enumerate(self.header)}
        return self.table(pl.DataFrame(columns), request)
