"""Where the table is in a text file or sheet, and how its numbers are written."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from noisefit.sources.cells import MISSING, NumberStyle, Spelling, may_be_values
from noisefit.sources.files.text.lines import CELL_CHARACTERS

if TYPE_CHECKING:
    from _csv import Reader

SAMPLE_ROWS = 200
_SAMPLE_CELLS = 4000
_SEPARATORS = ",\t;| "
_COMMENT_MARK = re.compile(r"(?:#+|%+|//)\s*")


def _median(counts: Iterable[int]) -> int:
    ordered = sorted(counts)
    return ordered[(len(ordered) - 1) // 2]


def lines_of(text: str) -> Iterator[str]:
    """Return the lines with their endings.

    `str.splitlines` also breaks at characters that a cell may hold.
    """
    return io.StringIO(text, newline="")


def rows_of(lines: Iterable[str], sep: str) -> Reader:
    """Return a reader that is strict, so that an unclosed quote cannot swallow rows, but allows padding."""
    padding = re.compile(rf'(?<=") +(?={re.escape(sep)}|\r|$)')
    unpadded = (padding.sub("", line) if '" ' in line else line for line in lines)
    return csv.reader(unpadded, delimiter=sep, skipinitialspace=True, strict=True)


def unquoted_rows(lines: Sequence[str], sep: str) -> list[list[str]] | None:
    """Return the cells of each line, much faster than `rows_of`, or None if they may need its care."""
    text = "".join(lines)
    if sep == " " or '"' in text or f"{sep} " in text or max(map(len, lines), default=0) > CELL_CHARACTERS:
        return None
    return [line.rstrip("\r\n").split(sep) for line in lines]


def is_blank(row: Sequence[str]) -> bool:
    """Return whether all cells are empty or spaces."""
    return not any(map(str.strip, row))


def names_in(row: Sequence[str], needed: Collection[str]) -> list[str]:
    """Return the header's cells as names. One that looks just like a needed name is taken for it."""
    typed = {_look(name): name for name in needed if name not in row}
    names = [cell if cell in needed else cell.strip().strip("\ufeff\u200b") for cell in row]
    return [name if name in needed else typed.get(_look(name), name) for name in names] if typed else names


def _filled_cells(row: Sequence[str]) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def _look(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def find_header(
    rows: Sequence[Any], needed: Collection[str], names_of: Callable[[Any], Sequence[str]] = list
) -> tuple[int, int]:
    """Return the position of the first full row with the most needed names, and how many it has."""
    lower_half = rows[len(rows) // 2 :]
    body = [count for count in map(_filled_cells, lower_half) if count] or [0]
    usual = _median(body)
    width = min(_median(map(len, lower_half)), max(body))
    least_filled = max(usual - 1, usual // 2 + 1)  # An index column has no name.
    wanted = set(map(_look, needed))
    scores = []
    for row in map(names_of, rows):
        is_full = len(row) >= width and _filled_cells(row) >= least_filled
        scores.append((len(wanted.intersection(map(_look, row))), is_full))
        if scores[-1] == (len(wanted), True):
            break
    best = max(scores)
    return scores.index(best), best[0]


@dataclass(frozen=True)
class TextLayout:
    """A text file's separator and header, and the rows that follow it."""

    sep: str
    header: list[str]
    lead: str  # the text up to the end of the header
    sample: list[list[str]]
    score: tuple[int, bool, bool, int, int]  # the layout with the highest is the likeliest

    def missing_mark(self) -> str | None:
        """Return the word for a missing value that the sample uses, if any."""
        used = set(MISSING).intersection(chain.from_iterable(self.sample))
        return next((mark for mark in MISSING if mark in used), None)

    def columns_where(self, holds: Callable[[Sequence[str]], bool]) -> set[int]:
        """Return the positions of the columns for whose sampled cells `holds` is true."""
        rows = [row for row in self.sample if len(row) == len(self.header)]
        columns = list(zip(*rows, strict=True)) or [()] * len(self.header)
        return {at for at, cells in enumerate(columns) if holds(cells)}


def find_layout(head: str, sep: str | None, needed: Collection[str]) -> TextLayout | None:
    """Try each separator on the start of a file, and return the best layout, or None without rows."""
    stated = re.match(r'"?sep=(.)"?[,;\t]*(?:\r\n?|\n)', head, re.IGNORECASE)
    skipped = stated.group() if stated else ""
    lines = list(islice(lines_of(head[len(skipped) :]), SAMPLE_ROWS))
    candidates = sep or (
        stated[1] if stated else [mark for mark in _SEPARATORS if mark in ",;" or mark in head]
    )
    layouts = []
    for layout in filter(None, (_layout(skipped, lines, candidate, needed) for candidate in candidates)):
        if layout.score[0] == len(needed) > 1 and layout.score[3:] == (len(layout.sample), 0):
            return layout  # every name is in the first row, and every other row is as long
        layouts.append(layout)
    return max(layouts, key=lambda layout: layout.score, default=None)


def _filled_rows(lines: list[str], sep: str) -> tuple[list[list[str]], list[int]]:
    """Return the leading rows that are not blank, and for each the number of lines up to its end."""
    split = unquoted_rows(lines, sep)
    if split is not None:
        ends = [end for end, row in enumerate(split, 1) if row[0].strip() or not is_blank(row)]
        return [split[end - 1] for end in ends], ends
    rows: list[list[str]] = []
    ends = []
    reader = rows_of(lines, sep)
    cells = 0
    while reader.line_num < len(lines) and (cells < 25 * _SAMPLE_CELLS or len(rows) < 10):
        with suppress(csv.Error):  # A title may hold any quotes, and a fault in the table is reported later.
            row = next(reader)
            if not is_blank(row):
                rows.append(row)
                ends.append(reader.line_num)
                cells += len(row)
    return rows, ends


def _layout(skipped: str, lines: list[str], sep: str, needed: Collection[str]) -> TextLayout | None:
    rows, ends = _filled_rows(lines, sep)
    if not rows:
        return None
    at, hits = find_header(rows, needed, lambda row: _uncommented(row, sep, needed))
    names, sample = _uncommented(rows[at], sep, needed), rows[at + 1 :]
    header = names_in(names, needed)
    width = Counter(map(len, sample or [header])).most_common(1)[0][0]
    if len(header) > 1 and all(is_blank(row[len(header) :]) for row in sample):
        header += [""] * (width - len(header))  # only the rows end with a separator
    elif names is rows[at] and width == len(header) + 1 and _have_row_names(sample, lines[ends[at] :], sep):
        header = ["", *header]
    if is_blank(header[width:]):
        header = header[:width]  # only the header does
    regular = sum(len(row) == len(header) for row in sample)
    score = (hits, sep != " ", len(header) > 1, regular, -at)
    return TextLayout(sep, header, skipped + "".join(lines[: ends[at]]), sample, score)


def _uncommented(row: list[str], sep: str, needed: Collection[str]) -> list[str]:
    """Return a row without the comment mark that NumPy's `savetxt` and gnuplot put before a header."""
    mark = _COMMENT_MARK.match(row[0])
    if mark is None or row[0] in needed:
        return row
    name = row[0][mark.end() :]
    if sep == " " and not name and len(row) > 1:
        return row[1:]
    return [name, *row[1:]] if name in needed else row  # Otherwise it may be a name, such as "# of rooms".


def _have_row_names(rows: Sequence[Sequence[str]], lines: Sequence[str], sep: str) -> bool:
    """Return whether rows one cell longer than their header start with names, as from R's `write.table`.

    The other cause of such rows is a name that is lacking, or a decimal comma in a comma-separated file.
    """
    names = [row[0] for row in rows]
    if len(set(names)) < len(names):
        return False
    if lines[0].startswith('"'):
        return True
    counts_rows = names[0] == "1" and all(map(str.isdecimal, names))
    return sep != "," and (counts_rows or not may_be_values(names))


def spelling_of(layout: TextLayout, stated: Spelling) -> Spelling:
    """Return the file's spelling.

    Cells such as 2.5 and 0,125 have one reading, and tell how 1,234 is meant.
    """
    if len(stated.decimals()) == 1:
        return replace(stated, typed=True)
    cells = list(map(str.strip, islice(chain.from_iterable(layout.sample), _SAMPLE_CELLS)))
    if stated.missing:
        codes = {*stated.missing}
        cells = [cell for cell in cells if cell not in codes]
    point, comma = (re.compile(f"[+-]?{NumberStyle(mark).pattern()}").fullmatch for mark in ".,")
    only_point = any(point(cell) and not comma(cell) for cell in cells if "." in cell or "," in cell)
    doubtful = not only_point or "," in "".join(cells)
    only_comma = doubtful and any(
        comma(cell) and not point(cell) for cell in cells if "." in cell or "," in cell
    )
    likely = {(True, False): ".", (False, True): ","}.get((only_point, only_comma))
    if layout.sep == "," and not only_comma and not only_point:
        plain = not layout.columns_where(_may_group_thousands)
    else:
        plain = likely == "." or (layout.sep == "," and only_point)
    favours_point = layout.sep != ";" and not only_comma
    return replace(stated, typed=True, likely_decimal=likely, plain=plain, favours_point=favours_point)


def _may_group_thousands(cells: Sequence[str]) -> bool:
    """Return whether a column is like 950, 1.100.

    A program that kept the zeros of 1.100 would write 950.000.
    """
    text = "\n".join(cells)
    return bool(re.search(r"(?m)\d\.\d\d0$", text) and re.search(r"(?m)^[^\w\n.]*[1-9]\d{0,2}$", text))
