"""Files by path, pattern or list, in any format."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from noisefit.errors import DataError, quoted
from noisefit.sources.base import Chunk, Role
from noisefit.sources.cells import Spelling
from noisefit.sources.files.formats import (
    Columnar,
    Format,
    Options,
    Request,
    scan_ipc,
    scan_ipc_stream,
    scan_parquet,
)
from noisefit.sources.files.storage import Stored
from noisefit.sources.files.text.delimited import Delimited
from noisefit.sources.files.workbook import Workbook
from noisefit.sources.progress import progress
from noisefit.sources.reading import RawTable, to_chunk
from noisefit.sources.stream import StreamSource, ahead

if TYPE_CHECKING:
    import polars as pl

_SCANS = {b"PAR1\x15": scan_parquet, b"ARROW1\0": scan_ipc, b"\xff\xff\xff\xff": scan_ipc_stream}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Files:
    """Files and how they are written. Pass it wherever data is expected."""

    inputs: tuple[str | IO[Any], ...]
    options: Options
    on_cluster: bool = False
    read_again: bool = False  # a check will follow the fit


def is_file(data: object) -> bool:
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
) -> Files:
    """Spell out how a file is written. What is left out is worked out from the file.

    `path` is a path, a pattern, a folder, a list of those, an open file, or "-" for standard input.
    `sheet` is a name, or a number from 1. `dayfirst` says whether 01/02/2024 is in February.
    Nothing is read until the result is passed as data.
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
    spelling = Spelling(decimal=decimal, thousands=thousands, dayfirst=dayfirst)
    named = (os.fsdecode(item) if isinstance(item, os.PathLike) else item for item in inputs)
    return Files(tuple(named), Options(sep, encoding, sheet, spelling))


def _check(option: str, value: object, pattern: str, valid: str) -> None:
    if value is not None and not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise DataError(f"{option} is {quoted(value)}. Use {valid}.")


def expand(item: str | IO[Any]) -> Sequence[str | IO[Any]]:
    """A path that exists is never a pattern, so brackets in a name are safe."""
    if not isinstance(item, str) or item == "-":
        return [item]
    path = os.path.expanduser(item) if "\0" not in item and not os.path.exists(item) else item
    if os.path.exists(path) and not os.path.isdir(path):
        return [path]
    import glob

    if os.path.isdir(path):
        found = glob.glob(os.path.join(glob.escape(path), "[!_]*"))
        if any(map(os.path.isdir, found)):
            raise _holds_folders(item, path)
    else:
        found = [] if "\0" in path else glob.glob(path, recursive=True)
    paths = sorted(filter(os.path.isfile, found), key=_in_counting_order)
    if not paths:
        hint = (
            "Download it first" if "://" in item else f"Check the path; the working folder is {os.getcwd()!r}"
        )
        raise DataError(f"No file matches {quoted(item)}. {hint}.")
    return paths


def _holds_folders(item: str, path: str) -> DataError:
    import glob

    files = glob.iglob(os.path.join("[!_]*", "**", "[!_]*"), root_dir=path, recursive=True)
    example = next((file for file in files if os.path.isfile(os.path.join(path, file))), "")
    ending = "".join(re.findall(r"\.\w+(?:\.gz)?$", example))
    advice = f"Name the files by a pattern, such as {os.path.join(item, '**', '*' + ending)!r}."
    if "=" in os.path.dirname(example) and ending not in (".csv", ".csv.gz", ".tsv"):
        scan = "scan_ipc" if ending in (".arrow", ".feather", ".ipc") else "scan_parquet"
        advice += (
            " That leaves out the partition columns in the folders' names. To have them, pass "
            f"pl.{scan}({item!r}, hive_partitioning=True) as data."
        )
    return DataError(f"{quoted(item)} holds folders. {advice}")


def _in_counting_order(path: str) -> tuple[str, str]:
    """part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits.group().zfill(20), path), path


def _open_format(stored: Stored, options: Options, needed: Collection[str]) -> Format:
    """By the leading bytes, since names mislead and standard input has none."""
    with stored.open() as stream:
        start = stream.read(8)
    if start.startswith(b"PK\x03\x04"):
        return Workbook(stored, options, needed)
    if options.sheet is not None:
        raise DataError(f"{stored.name} is not an Excel workbook, so it has no sheets. Leave out sheet.")
    for magic, scan in _SCANS.items():
        if start.startswith(magic):
            return Columnar(stored, options, scan)
    for magic, problem in _UNREADABLE.items():
        if start.startswith(magic):
            raise DataError(f"Cannot read {stored.name}: it is {problem}.")
    return Delimited(stored, options, needed)


class FileSource(StreamSource):
    """The rows of one file after those of another. Columns are matched by name."""

    def __init__(self, files: Files, needed: Collection[str]) -> None:
        inputs = [found for item in files.inputs for found in expand(item)]
        first = _open_format(Stored(inputs[0]), files.options, set(needed))
        self.names = [name for name in first.header if name]
        known = {*needed, *self.names}
        self.formats = [first, *(_open_format(Stored(item), files.options, known) for item in inputs[1:])]
        texts = [file for file in self.formats if file.sep]
        for other in texts:
            if other.sep != texts[0].sep:
                raise DataError(
                    f"{texts[0].stored.name} is separated by {texts[0].sep!r} and {other.stored.name} by "
                    f"{other.sep!r}, so their numbers may be written differently. Save them alike."
                )
        self.spelling = (texts or self.formats)[0].spelling
        self.costly, self.read_again = bool(texts), files.read_again
        self.small = len(inputs) == 1 and first.small
        counts = [file.expected_rows for file in self.formats]
        self.expected_rows = None if None in counts else sum(filter(None, counts))

    def check_unchanged(self) -> None:
        for file in self.formats:
            file.stored.check_unchanged()

    def tables(self, names: Sequence[str], numbers: Collection[str] = ()) -> Iterator[RawTable]:
        return self._tables(Request(names, numbers))

    def _tables(self, request: Request) -> Iterator[RawTable]:
        self.check_unchanged()
        try:
            yield from ahead(job for file in self.formats for job in file.jobs(request))
        except DataError:
            self.check_unchanged()  # the likelier cause
            raise
        self.check_unchanged()

    def records(self, roles: Mapping[str, Role]) -> Iterator[tuple[pl.DataFrame, Chunk]]:
        """Blocks of whole rows as they were written, each with its chosen columns. There is at least one."""
        readings = self.survey(roles)
        start, columns = 0, None
        with progress("Reading", self.expected_rows) as show:
            for table in self._tables(Request(list(roles), whole_rows=True)):
                assert table.frame is not None
                columns = columns or table.frame.columns
                if set(table.frame.columns) != set(columns):
                    raise DataError(f"The columns{table.origin} differ from the first file's. Pass it alone.")
                yield table.frame[columns], to_chunk(table, readings, start)
                start += table.size
                show(start)
