"""Files by path, pattern or list, in any format."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import IO, Any

from noisefit.errors import DataError, quoted
from noisefit.numerics.threads import ahead
from noisefit.sources.base import Chunk, Role
from noisefit.sources.cells import Spelling
from noisefit.sources.files.formats import ColumnRequest, ReadOptions
from noisefit.sources.files.paths import expand
from noisefit.sources.files.recognise import open_file
from noisefit.sources.files.storage import StoredBytes
from noisefit.sources.progress import progress
from noisefit.sources.raw import RawTable, level_text
from noisefit.sources.readers import to_chunk
from noisefit.sources.stream import StreamSource, likely_numbers, plain_columns
from noisefit.sources.written import WrittenRows

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Files:
    """Files and how they are written. Pass it wherever data is expected."""

    inputs: tuple[str | IO[Any], ...]
    options: ReadOptions
    on_cluster: bool = False
    read_again: bool = False  # a check will follow the fit


def is_file(data: object) -> bool:
    """Return whether `data` is a path or an open file."""
    return isinstance(data, str | os.PathLike) or hasattr(data, "readline")


def read(
    path: str | os.PathLike[str] | IO[Any] | Sequence[str | os.PathLike[str]],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    dayfirst: bool | None = None,
    missing: Iterable[str | float] | str | float | None = None,
) -> Files:
    """Say how a file is written, where it cannot be worked out from the file itself.

    Parameters
    ----------
    path
        A path, a pattern, a folder, a list of those, an open file, or "-" for standard input.
    sep
        The separator between cells: one punctuation mark, "tab" or "space".
    decimal, thousands
        The decimal mark, "." or ",", and the mark that groups thousands. Either implies the other.
    encoding
        The text encoding, if it is not UTF-8, UTF-16 or Windows-1252. A file that was opened as text is
        decoded already, and this has no effect on it.
    sheet
        The sheet of a workbook, by its name or its number from 1.
    dayfirst
        Whether 01/02/2024 is the first of February.
    missing
        Further codes for a missing value, in any column. A number matches by value, so -99 matches -99.0.
        Once this is stated, even as [], `NA` among labels is a label unless it is listed.

    Returns
    -------
    Files
        An object to pass wherever data is expected. Nothing is read until then.

    Raises
    ------
    DataError
        If an option is not one of those described.

    Examples
    --------
    >>> import io
    >>> import noisefit as nf
    >>> file = io.StringIO("x;y\\n1;1,5\\n2;-99\\n3;3,5\\n4;.\\n5;6,5\\n")
    >>> nf.fit("y ~ x", nf.read(file, missing=[".", -99])).nobs
    3
    """
    inputs: list[Any] = list(path) if isinstance(path, list | tuple) else [path]
    if not inputs or not all(map(is_file, inputs)):
        raise DataError(f"nf.read needs a path or a list of paths, not {quoted(path)}.")
    sep = _SEPARATOR_NAMES.get(sep, sep) if isinstance(sep, str) else sep
    _check("sep", sep, r"[\x01-\x09\x1c-\x21\x23-\x2f:-@\[-`{-~]", 'one punctuation mark, "tab" or "space"')
    _check("decimal", decimal, r"[.,]", '"." or ","')
    _check(
        "thousands", thousands, r"[.,_'\u2019 \u00a0\u202f]", 'one of ".", ",", "_", a space or an apostrophe'
    )
    _check("encoding", encoding, r"[\w .:-]+", 'a name such as "cp1250"')
    if decimal is not None and decimal == thousands:
        raise DataError(f"decimal and thousands are both {quoted(decimal)}. Change one of them.")
    if dayfirst not in (None, True, False):
        raise DataError(f"dayfirst is {quoted(dayfirst)}. Use True or False.")
    if encoding is not None:
        try:
            "a".encode(encoding)
        except (LookupError, UnicodeError):
            raise DataError(f'Unknown encoding {quoted(encoding)}. Use a name such as "cp1250".') from None
    spelling = Spelling(
        decimal=decimal, thousands=thousands, dayfirst=dayfirst, missing=_missing_codes(missing)
    )
    named = (os.fsdecode(item) if isinstance(item, os.PathLike) else item for item in inputs)
    return Files(tuple(named), ReadOptions(sep, encoding, sheet, spelling))


def _check(option: str, value: object, pattern: str, valid: str) -> None:
    if value is not None and not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise DataError(f"{option} is {quoted(value)}. Use {valid}.")


def _missing_codes(missing: Any) -> tuple[str, ...] | None:
    if missing is None:
        return None
    is_many = isinstance(missing, Iterable) and not isinstance(missing, str | bytes | Mapping)
    codes = list(missing) if is_many else [missing]
    if not all(isinstance(code, str | Real) and not isinstance(code, bool) for code in codes):
        raise DataError(f'missing is {quoted(missing)}. Use a list of text and numbers, such as [".", -99].')
    return tuple(level_text(code).strip() for code in codes)


class FileSource(StreamSource):
    """The rows of one file after those of another. Columns are matched by name."""

    def __init__(self, files: Files, needed: Collection[str]) -> None:
        inputs = [found for item in files.inputs for found in expand(item)]
        first = open_file(StoredBytes(inputs[0]), files.options, set(needed))
        self.names = [name for name in first.header if name]
        known = {*needed, *self.names}
        self.formats = [first, *(open_file(StoredBytes(item), files.options, known) for item in inputs[1:])]
        texts = [file for file in self.formats if file.sep]
        for other in texts:
            if other.sep != texts[0].sep:
                raise DataError(
                    f"{texts[0].stored.name} is separated by {texts[0].sep!r} and {other.stored.name} by "
                    f"{other.sep!r}, so their numbers may be written differently. Save them alike."
                )
        self.spelling = (texts or self.formats)[0].spelling
        for other in texts:
            other.spelling = self.spelling  # A column is read in one way through all files.
        self.costly, self.read_again = any(file.costly for file in self.formats), files.read_again
        self.small = len(inputs) == 1 and first.small
        counts = [file.expected_rows for file in self.formats]
        self.expected_rows = None if None in counts else sum(filter(None, counts))

    def check_unchanged(self) -> None:
        for file in self.formats:
            file.stored.check_unchanged()

    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        return self._tables(ColumnRequest(names, numbers))

    def _tables(self, request: ColumnRequest) -> Iterator[RawTable]:
        self.check_unchanged()
        try:
            yield from ahead(job for file in self.formats for job in file.jobs(request))
        except DataError:
            self.check_unchanged()  # the likelier cause
            raise
        self.check_unchanged()

    def records(self, roles: Mapping[str, Role]) -> Iterator[tuple[WrittenRows, Chunk]]:
        """Yield at least one block of rows as they were written, each with its chosen columns."""
        readers = self.survey(roles, list(islice(self.tables(list(roles), likely_numbers(roles)), 1)))
        names = self.formats[0].written_names
        for file in self.formats:
            if set(file.written_names) != set(names):
                raise DataError(f"The columns{file.origin} differ from the first file's. Pass it alone.")
        alike = all(file.written_names == names for file in self.formats)
        request = ColumnRequest(list(roles), plain_columns(readers), whole_rows=True, as_lines=alike)
        start = 0
        with progress("Reading", self.expected_rows) as show:
            for table in self._tables(request):
                assert table.written is not None
                written = table.written if alike else WrittenRows(names, table.written.frame[names])
                yield written, to_chunk(table, readers, start)
                start += table.size
                show(start)
