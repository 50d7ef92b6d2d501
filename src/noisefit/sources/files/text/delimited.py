"""CSV and its relatives: cut into blocks at row ends, which polars parses when they are regular."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from noisefit.errors import DataError, quoted
from noisefit.sources.codes import encode_objects
from noisefit.sources.engine import require_engine
from noisefit.sources.files.formats import ColumnRequest, OpenFile, ReadOptions, Span, check_width
from noisefit.sources.files.storage import StoredBytes, check_expansion
from noisefit.sources.files.text.encoding import decoder, encoding_of, undecodable
from noisefit.sources.files.text.layout import (
    find_layout,
    is_blank,
    lines_of,
    rows_of,
    spelling_of,
    unquoted_rows,
)
from noisefit.sources.files.text.lines import (
    CELL_CHARACTERS,
    ROW_BYTES,
    count_byte,
    is_regular,
    line_end,
    to_last_data,
    whole_rows,
)
from noisefit.sources.raw import Raw, RawTable, Text
from noisefit.sources.stream import BLOCK_CELLS
from noisefit.sources.written import WrittenRows, would_run

if TYPE_CHECKING:
    import polars as pl

_HEAD_BYTES = 1 << 16
_FIRST_BLOCK_BYTES = 1 << 19  # it is parsed again for the survey and for a look at the leading rows
_BLOCK_BYTES = 8 << 20
_PART_BYTES = 64 << 20
_NEARLY_ALL = 0.9  # Reading the few other columns too is quicker than counting the separators.
_UNUSED_BYTE = b"\x1f"
_PADDING = (b"  ", b"\n ", b" \n", b" \r")


class Delimited(OpenFile):
    """A text file. A span counts bytes."""

    costly = True
    sep: str

    def __init__(self, stored: StoredBytes, options: ReadOptions, needed: Collection[str]) -> None:
        super().__init__(stored, options)
        with stored.open() as stream:
            head = stream.read(_HEAD_BYTES)
            if max(head.count(b"\n"), head.count(b"\r")) < 20:
                head += stream.read(ROW_BYTES)
            complete = not stream.read(1)
        stated = "utf-8" if stored.was_text else options.encoding
        self._encoding = codecs.lookup(stated or encoding_of(head, stored.name)).name
        self._undecided = stated is None and head.isascii()
        try:
            text = decoder(self._encoding).decode(head, complete)
        except UnicodeError:
            raise undecodable(stored.name, self._encoding) from None
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        text = text[len(mark) : None if complete else max(text.rfind("\n"), text.rfind("\r")) + 1]
        layout = find_layout(text, options.sep, needed)
        if layout is None:
            raise DataError(
                f"No header row was found in {stored.name}. It needs one, of at most {ROW_BYTES >> 20} MB, "
                f"with closed quotes and no cell over {CELL_CHARACTERS:,} characters."
            )
        check_width(len(layout.header), stored.name)
        self.sep, self.header = layout.sep, layout.header
        self._empty_rows = options.empty_rows and len(self.header) > 1
        self.spelling = spelling_of(layout, options.spelling)
        self.small = complete or (stored.size <= _BLOCK_BYTES and not stored.compressed)
        self._tiny = complete and len(head) <= _HEAD_BYTES
        self._begin = len((mark + layout.lead).encode())
        self._returns_only = layout.lead.endswith("\r")
        self._missing_mark = layout.missing_mark()
        self._layout = layout
        self._direct = self._encoding == "utf-8" and not (
            stored.compressed or self._returns_only or stored.path is None
        )
        self._splittable = self._direct and "\n" not in "".join(map("".join, layout.sample))
        row_bytes = len(head) / (max(text.count("\n"), text.count("\r")) + 1)
        self._block_bytes = int(min(_BLOCK_BYTES, row_bytes * BLOCK_CELLS / len(self.header)))
        self.expected_rows = None if stored.compressed else int(stored.size / row_bytes)

    @property
    def _decimal_comma(self) -> bool:
        return self.spelling.sure_decimal() == ","

    @cached_property
    def _plain_cells(self) -> re.Pattern[str]:
        """Lines of numbers that can be read in one way only. Without a sure decimal mark, those are whole."""
        mark = self.spelling.sure_decimal()
        number = rf"(?:[0-9]++(?:[{mark}][0-9]*+)?|[{mark}][0-9]++)(?:[eE][-+]?[0-9]+)?" if mark else "[0-9]+"
        return re.compile(f"(?:(?:[-+]?{number}|{re.escape(self._missing_mark or '')}|)\n)*+")

    @cached_property
    def _plain(self) -> set[int]:
        """The positions of the columns that start with such numbers."""
        return self._layout.columns_where(self._are_plain)

    def spans(self) -> Sequence[Span]:
        if not self._splittable:
            return [None]
        with self.stored.open() as stream:
            cuts = [
                line_end(stream, at) for at in range(self._begin + _PART_BYTES, self.stored.size, _PART_BYTES)
            ]
        return list(pairwise([self._begin, *cuts, self.stored.size]))

    def jobs(self, request: ColumnRequest, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        blocks = whole_rows(self._pieces(span))
        for block in to_last_data(blocks, self.sep) if self._empty_rows else blocks:
            yield partial(self._parse, block, request)

    def _pieces(self, span: Span) -> Iterator[bytes]:
        """Yield the bytes below the header, in UTF-8."""
        size = _BLOCK_BYTES if self.small else _FIRST_BLOCK_BYTES
        with self.stored.open() as stream:
            if self._direct:  # pieces that end with a line need not be copied again
                begin, end = span or (self._begin, self.stored.size)
                while begin < end:
                    cut = min(end, line_end(stream, begin + size))
                    stream.seek(begin)
                    yield stream.read(cut - begin)
                    begin, size = cut, self._block_bytes
                return
            decode = decoder(self._encoding).decode
            skip = self._begin
            try:
                while piece := stream.read(size):
                    check_expansion(self.stored.name, self.stored.size, stream.tell())
                    piece = piece if self._encoding == "utf-8" else decode(piece).encode()
                    if self._returns_only:
                        piece = piece.replace(b"\r", b"\n")
                    yield piece[skip:]
                    skip, size = max(0, skip - len(piece)), self._block_bytes
                decode(b"", True)
            except UnicodeError:
                raise undecodable(self.stored.name, self._encoding) from None

    def _parse(self, block: bytes, request: ColumnRequest) -> RawTable:
        positions = self.positions(request)
        numbers = {positions[name] for name in request.numbers}
        if self._tiny and not request.whole_rows:  # done long before polars would be loaded
            rows, fault = self._split(self._decode(block))
            cells = list(zip(*rows, strict=True)) or [()] * len(self.header)
            columns = {name: self._column(cells[at], at in numbers) for name, at in positions.items()}
            return RawTable(len(rows), columns, self.origin, fault)
        require_engine()
        import polars as pl

        numbers &= self._plain
        if request.whole_rows:
            table = self._with_lines(block, request, numbers) if request.as_lines else None
            if table is not None:
                return table
            numbers = set()
        everything = range(len(self.header))
        wanted = everything if request.whole_rows else sorted({*positions.values(), everything[-1]})
        if len(wanted) >= _NEARLY_ALL * len(everything):
            wanted = everything
        frame = self._parse_regular(block, wanted, numbers)
        if frame is None:
            text = self._decode(block)
            if len(self.header) > 1 and '"' not in text and not self._empty_rows:
                text = re.sub(rf"\n[{re.escape(self.sep)}\s]*\n", "\n", f"\n{text}\n")[1:]
            frame = self._parse_regular(text.encode(), wanted, ())
        if frame is not None:
            return self.table(frame, request)
        rows, fault = self._split(text)
        frame = pl.DataFrame(
            [pl.Series(str(at), [row[at] or None for row in rows], pl.String) for at in wanted]
        )
        return replace(self.table(frame, request), fault=fault)

    def _with_lines(self, block: bytes, request: ColumnRequest, numbers: set[int]) -> RawTable | None:
        """Return the block with its own lines as the written rows, or None if they are no safe CSV."""
        import polars as pl

        if self.sep != "," or _UNUSED_BYTE in block:
            return None
        unused = self._plain.difference(self.positions(request).values())
        frame = self._parse_regular(block, range(len(self.header)), numbers | unused)
        if frame is None or any(would_run(column).any() for column in frame if column.dtype == pl.String):
            return None
        # No added column can have the name of the file's first one.
        schema = {self.written_names[0]: pl.String}
        lines = pl.read_csv(
            block, has_header=False, separator=_UNUSED_BYTE.decode(), quote_char=None, schema=schema
        )
        if lines.height != frame.height or lines.to_series().str.contains("\r", literal=True).any():
            return None  # A cell holds a line break.
        table = self.table(frame, replace(request, whole_rows=False))
        return replace(table, written=WrittenRows(self.written_names, lines, joined=True))

    def _are_plain(self, cells: Sequence[str]) -> bool:
        text = "\n".join([*cells, ""])
        return text.count("\n") == len(cells) and self._plain_cells.fullmatch(text) is not None

    def _column(self, cells: Sequence[str], numeric: bool) -> Raw:
        if numeric and self._are_plain(cells):
            if self._decimal_comma or self._missing_mark or "" in cells:
                cells = [
                    "nan" if cell in ("", self._missing_mark) else cell.replace(",", ".") for cell in cells
                ]
            return np.fromiter(map(float, cells), float, len(cells))
        found = encode_objects(np.array(cells, object))
        return Text(found.levels, found.codes)

    def _decode(self, block: bytes) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            if not self._undecided:
                raise undecodable(self.stored.name, self._encoding) from None
            around = block[max(0, error.start - 200) : error.start + _HEAD_BYTES] + b"\n"
        try:
            return decoder(encoding_of(around, self.stored.name)).decode(block, True)
        except UnicodeDecodeError:
            raise undecodable(self.stored.name, None) from None

    def _parse_regular(
        self, block: bytes, wanted: Sequence[int], numbers: Collection[int]
    ) -> pl.DataFrame | None:
        """Return the frame if every line is one well-formed row.

        polars alone lets short and long rows through.
        """
        import polars as pl

        width, has_quotes = len(self.header), b'"' in block
        if self.sep == " " and (block.startswith(b" ") or any(run in block for run in _PADDING)):
            return None
        if (has_quotes or width == 1) and not is_regular(block, self.sep, width):
            return None
        number = pl.Float64 if self.spelling.sure_decimal() else pl.Int64
        if self._decimal_comma and (self.sep == "," or b"." in block):  # polars would take either mark
            numbers = ()
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=self.sep,
                decimal_comma=self._decimal_comma and bool(numbers),
                quote_char='"' if has_quotes else None,
                schema={str(at): number if at in numbers else pl.String for at in range(width)},
                columns=list(wanted) if len(wanted) < width else None,
                null_values=dict.fromkeys(map(str, numbers), self._missing_mark)
                if self._missing_mark and numbers
                else None,
            )
        except (pl.exceptions.PolarsError, OSError):  # OSError: a block that starts as compressed data does
            return None
        texts = [column for column in frame if column.dtype == pl.String]
        if any(column.str.len_bytes().gt(CELL_CHARACTERS).any() for column in texts):
            return None
        if has_quotes or width == 1:
            return frame
        if frame[str(width - 1)].has_nulls():
            return frame if is_regular(block, self.sep, width) else None
        # Every row reaches the last column, so none is short.
        if len(wanted) == width or count_byte(block, ord(self.sep)) == frame.height * (width - 1):
            return frame
        return None

    def _split(self, text: str) -> tuple[list[list[str]], str]:
        """Return the rows before the first fault, and that fault."""
        width, rows, fault = len(self.header), [], ""
        named = max((at for at, name in enumerate(self.header) if name), default=0) + 1
        lines = list(lines_of(text) if self.sep != " " else map(str.strip, lines_of(text)))
        try:
            for row in unquoted_rows(lines, self.sep) or rows_of(lines, self.sep):
                if len(row) == width and row[0].strip():
                    rows.append(row)
                    continue
                if width > 1 and is_blank(row):
                    if self._empty_rows and len(row) > 1:
                        rows.append([""] * width)
                    continue
                if not named <= max(len(row), 1) <= width:
                    fault = (
                        f"it has {len(row)} cells, but the header has {width}: {quoted(self.sep.join(row))}. "
                        "Mend or remove the row. Text that holds the separator needs quotes, and a short "
                        "last row may mean that the file is cut off."
                    )
                    break
                rows.append(row + [""] * (width - len(row)))
        except csv.Error as error:
            fault = (
                f"{error}. Check for a quote that is never closed, a file that is cut off, "
                f"or a cell over the limit of {CELL_CHARACTERS:,} characters."
            )
        return rows, fault
