"""What must be known of a zipped workbook's XML before the library reads it."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from noisefit.errors import DataError
from noisefit.sources.files.storage import StoredBytes, check_expansion

if TYPE_CHECKING:
    from zipfile import ZipFile

WORKBOOK_BYTES = 1 << 30
SHEET_CELLS = 50_000_000
_PIECE_BYTES = 1 << 22
_ODS_CONTENT = "content.xml"
# The library gives up on a sheet with an error value newer than these, such as #SPILL!.
_NEW_ERROR = re.compile(rb"<v>#(?!DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)[A-Z_]+!?</v>")
# It takes an ods duration of a day or more for an empty cell.
_ODS_TIME = re.compile(rb'office:time-value="(-?)PT(\d+)H(\d\d)M([\d.]+)S"')


def check_size(stored: StoredBytes, archive: ZipFile) -> None:
    """Refuse a workbook past the limits. The library reserves memory up to a sheet's farthest cell."""
    expanded = sum(entry.file_size for entry in archive.infolist())
    check_expansion(stored.name, stored.size, expanded)
    if expanded > WORKBOOK_BYTES:
        _refuse(stored, f"expands to {expanded:,} bytes, and the limit is {WORKBOOK_BYTES:,}")
    for name in archive.namelist():
        if "worksheets/" not in name:
            continue
        width, height = 26, 0
        for piece in _pieces(archive, name):
            columns = set(re.findall(rb' r="([A-Z]{2,})\d+"[^>/]*>', piece))
            width = max([width, *map(_column_number, columns)])
            height = max([height, *map(int, re.findall(rb'row r="(\d+)"[^>/]*>', piece))])
        if width * height > SHEET_CELLS:
            _refuse(stored, f"has a sheet of {height:,} by {width:,} cells, and the limit is {SHEET_CELLS:,}")


def _pieces(archive: ZipFile, name: str) -> Iterator[bytes]:
    with archive.open(name) as member:
        while piece := member.read(_PIECE_BYTES):
            yield piece


def _column_number(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**place for place, code in enumerate(letters[::-1]))


def _refuse(stored: StoredBytes, reason: str) -> NoReturn:
    raise DataError(f"{stored.name} {reason}. Remove stray cells, or save the table as CSV.")


def mended(archive: ZipFile) -> bytes | None:
    """Return the workbook with the cells that the library misreads rewritten, or None if it has none."""
    from zipfile import ZIP_DEFLATED, ZipFile

    changed = {}
    for name in archive.namelist():
        if name == _ODS_CONTENT:
            content, count = _ODS_TIME.subn(rb'office:string-value="\1\2:\3:\4"', archive.read(name))
        elif "worksheets/" in name:
            content, count = _NEW_ERROR.subn(b"<v>#N/A</v>", archive.read(name))
        else:
            continue
        if count:
            changed[name] = content
    if not changed:
        return None
    copy = io.BytesIO()
    with ZipFile(copy, "w", ZIP_DEFLATED, compresslevel=1) as rewritten:
        for name in archive.namelist():
            rewritten.writestr(name, changed.get(name) or archive.read(name))
    return copy.getvalue()
