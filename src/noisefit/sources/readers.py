"""How the blocks of a column become numbers or labels, once its kind is known."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from noisefit.errors import DataError, quoted, row_label
from noisefit.numerics import Array, Floats
from noisefit.sources.base import (
    DATE_ROLES,
    MISSING_LABELS,
    NUMERIC_ROLES,
    Chunk,
    Column,
    Factor,
    Level,
    Role,
)
from noisefit.sources.cells import (
    DateStyle,
    FlagStyle,
    NumberStyle,
    Spelling,
    Style,
    TimeStyle,
    may_be_values,
    plain_number,
)
from noisefit.sources.codes import narrow, renamed
from noisefit.sources.days import MICROSECONDS_A_DAY, moment_text
from noisefit.sources.raw import FLAG_LEVELS, Deferred, Raw, RawTable, Text, ValueLabels, level_text
from noisefit.sources.text_block import TextCells
from noisefit.sources.years import century_in_doubt, order_doubt, year_may_come_first

_CAPITAL_CODE = re.compile("[A-Z]{2,}")
_MISSING_OPTION = "to nf.read (--missing on the command line)"


@dataclass(frozen=True)
class ColumnReader:
    """How one column is read: as labels, or as values in the one of `styles` that suits a block."""

    name: str
    role: Role
    spelling: Spelling
    labels: bool
    styles: Sequence[Style] = ()
    capital_codes: bool = False  # the labels are like EU and APAC, so that NA may be one of them

    @property
    def plain_numbers(self) -> bool:
        """Whether a parser may turn the cells straight into numbers: whole ones, if no mark is sure."""
        sure = self.spelling.sure_decimal()
        return any(isinstance(style, NumberStyle) and sure in (None, style.decimal) for style in self.styles)

    def column(self, raw: Raw, start: int = 0, origin: str = "") -> Column | Deferred:
        """Return a block of the column, whose first row has the position `start`."""
        if self.labels:
            return self._without_missing(self._labels(raw, start), start, origin)
        values = self._numbers(raw, start, origin)
        if self.role not in NUMERIC_ROLES and list(self.styles) == [FlagStyle()]:
            return Factor(np.nan_to_num(values[:], nan=-1).astype(np.int8), FLAG_LEVELS)
        if self.spelling.missing_numbers and not self.dates:
            values = Deferred(values, self._blank_codes)
        if self.role is Role.FACTOR and isinstance(values, Deferred):
            return Deferred(values, self._distinct)
        return values

    @property
    def dates(self) -> bool:
        """Whether the column holds dates."""
        return bool(self.styles) and isinstance(self.styles[0], DateStyle)

    def _numbers(self, raw: Raw, start: int, origin: str) -> Array | Deferred:
        if isinstance(raw, Factor):
            if self.role not in NUMERIC_ROLES and has_values(raw) and list(self.styles) != [FlagStyle()]:
                self._changes_kind("numbers", "categories", start)
            raw = uncoded(raw)
        if isinstance(raw, Text):
            values = self._values(TextCells(raw, self.spelling), start, origin)
            return values.astype(np.int64) if self.role is Role.FACTOR and not np.any(values % 1) else values
        if are_dates(raw) != self.dates and has_values(raw):
            held, expected = ("numbers", "dates") if self.dates else ("dates", "numbers")
            if self.role not in (Role.AMOUNT, *DATE_ROLES):
                self._changes_kind(expected, held, start)
            raise DataError(
                f"Column {quoted(self.name)}{origin} holds {held}, but the model needs {expected} in it. "
                f"Give it {expected}."
            )
        if self.role is Role.CALENDAR and isinstance(raw, Deferred) and raw.wall_clock is not None:
            return raw.wall_clock
        return raw

    def _blank_codes(self, values: Array) -> Array:
        # In the column's own precision, -99.99 also matches its float32.
        with np.errstate(over="ignore"):
            codes = np.array(
                self.spelling.missing_numbers, values.dtype if values.dtype.kind == "f" else float
            )
        is_code = np.isin(values, codes)
        return np.where(is_code, np.nan, values) if is_code.any() else values

    def _distinct(self, values: Array) -> Array:
        if values.dtype.kind == "f" and (np.abs(values) > 2.0**53).any():
            raise DataError(
                f"Column {quoted(self.name)} has labels above 2**53 that are not stored as plain integers, "
                "and so cannot be told apart. Convert it to text."
            )
        return values

    def _labels(self, raw: Raw, start: int) -> Factor:
        if isinstance(raw, Text):
            factor = raw.factor()
            if self.spelling.typed:
                factor = renamed(factor, [_trimmed(str(level)) for level in factor.levels])
            if self.role is Role.EITHER and start and _mostly_numbers(factor, self.spelling):
                self._changes_kind("text", "numbers", start)
            return factor
        if isinstance(raw, Factor):
            return raw
        if self.role is Role.EITHER and has_values(raw):
            self._changes_kind("text", "numbers", start)
        numbers, codes = np.unique(raw[:], return_inverse=True)
        numbers = numbers[~np.isnan(numbers)]  # NaN sorts last
        codes[codes >= len(numbers)] = -1
        if are_dates(raw):
            moments = np.rint(numbers * MICROSECONDS_A_DAY).astype("datetime64[us]").tolist()
            levels = [moment_text(moment) for moment in moments]
        elif numbers.dtype == np.float32:
            levels = [level_text(float(str(number))) for number in numbers]
        else:
            levels = [level_text(number) for number in numbers.tolist()]
        return Factor(narrow(codes, len(levels)), levels)

    def _without_missing(self, factor: Factor, start: int, origin: str) -> Factor:
        """Return the factor, in which the labels that stand for a missing value are missing."""
        if self.spelling.missing is not None:
            return renamed(factor, [None if self._is_code(level) else level for level in factor.levels])
        if not self.spelling.typed or self.role is Role.VERBATIM or MISSING_LABELS.isdisjoint(factor.levels):
            return factor
        if self.capital_codes and are_capital_codes(factor.levels):
            self._refuse_doubtful_label(factor, start, origin)
        return renamed(factor, [None if level in MISSING_LABELS else level for level in factor.levels])

    def _is_code(self, level: Level) -> bool:
        text, numbers = level_text(level), self.spelling.missing_numbers
        return text in (self.spelling.missing or ()) or bool(numbers and plain_number(text) in numbers)

    def _refuse_doubtful_label(self, factor: Factor, start: int, origin: str) -> None:
        for code, level in enumerate(factor.levels):
            if level in MISSING_LABELS and _CAPITAL_CODE.fullmatch(str(level)):
                row = row_label(start + int(np.argmax(factor.codes == code)))
                raise DataError(
                    f"Column {quoted(self.name)}{origin} holds {level!r} in {row}, which may be a missing "
                    f'value or a code like its other labels. Pass missing=["{level}"] or missing=[] to '
                    f'nf.read (--missing {level} or --missing "" on the command line).'
                )

    def _values(self, cells: TextCells, start: int, origin: str) -> Floats:
        def where(row: int) -> str:
            cell = quoted(cells.at(row))
            return f"Column {quoted(self.name)}{origin} holds {cell} in {row_label(start + row)}"

        fitting = cells.fitting(self.styles)
        if not fitting:
            best = min(self.styles, key=lambda style: np.count_nonzero(cells.bad(style)))
            bad = int(cells.bad(best).argmax())
            flaw, remedy = self._flaw(cells, best, bad), self._remedy(cells, best, bad, origin)
            raise DataError(f"{where(bad)}, which {flaw}. {remedy}")
        row, style = cells.disputed(fitting), fitting[0]
        orders = [each.order for each in fitting if isinstance(each, DateStyle)]
        if orders:
            days = cells.parsed(style).to_numpy()
            if (row is not None and "ymd" in orders) or (
                self.spelling.dayfirst is None and year_may_come_first(cells.trimmed, days)
            ):
                row = int(cells.present.argmax()) if row is None else row
                raise DataError(f"{where(row)}, and {order_doubt(orders, bool(origin))}")
            late = cells.text.by_row(century_in_doubt(cells.trimmed, days), False)
            if row is None and late.any():
                raise DataError(
                    f"{where(int(late.argmax()))}, whose year could be in the 1900s or the 2000s. "
                    "Write the years with four digits."
                )
        if row is None:
            return cells.values(style)
        if isinstance(style, DateStyle):
            doubt = "no date shows whether the day or the month comes first"
            option = (
                "dayfirst=True or dayfirst=False to nf.read (--dayfirst or --monthfirst on the command line)"
            )
        else:
            doubt = "no cell shows whether that mark starts the decimals or groups the thousands"
            option = 'decimal="." or decimal="," to nf.read (--decimal on the command line)'
        remedy = f"Pass {option}" if origin else "Convert the column before you pass it"
        raise DataError(f"{where(row)}, and {doubt}. {remedy}.")

    def _remedy(self, cells: TextCells, style: Style, row: int, origin: str) -> str:
        remedy = "Correct the cell or leave it empty"
        if origin and self._has_other_mark(cells, style, row):
            remedy += ", or state the column's mark with decimal= to nf.read (--decimal on the command line)"
        elif origin:
            code = quoted(cells.at(row).strip())
            remedy += f", or if it means a missing value pass missing=[{code}] {_MISSING_OPTION}"
        return (
            f"{remedy}. Wrap the column in C() if it holds labels."
            if self.role is Role.EITHER
            else f"{remedy}."
        )

    def _has_other_mark(self, cells: TextCells, style: Style, row: int) -> bool:
        return isinstance(style, NumberStyle) and not cells.all_bad(self.spelling.numbers())[row]

    def _flaw(self, cells: TextCells, style: Style, row: int) -> str:
        if isinstance(style, NumberStyle) and self._has_other_mark(cells, style, row):
            return f"is not written with the decimal mark {style.decimal!r} as other cells are"
        if self.role in DATE_ROLES:
            return "is not a date, which the model needs here"
        if self.role is Role.AMOUNT and not cells.all_bad(self.spelling.dates())[row]:
            return "is a date, but the model was fitted to numbers"
        kinds = {DateStyle: "a date like the others", TimeStyle: "a time", FlagStyle: "true or false"}
        return f"is not {kinds.get(type(style), 'a number')}"

    def _changes_kind(self, before: str, after: str, start: int) -> NoReturn:
        raise DataError(
            f"Column {quoted(self.name)} starts with {before}, but holds {after} in the block that begins at "
            f"{row_label(start)}. Give it one type throughout, or wrap it in C() if it holds labels as text."
        )


def are_dates(raw: Raw) -> bool:
    """Return whether the column is stored as dates."""
    return isinstance(raw, Deferred) and raw.dates


def are_capital_codes(labels: Iterable[object]) -> bool:
    """Return whether all labels but the empty and missing ones are like EU and APAC."""
    trimmed = (_trimmed(str(label)) for label in labels)
    return all(not label or label in MISSING_LABELS or _CAPITAL_CODE.fullmatch(label) for label in trimmed)


def uncoded(factor: Factor) -> Text | Deferred:
    """Return a factor's own values, for a model that needs numbers."""
    levels = factor.numbers if isinstance(factor, ValueLabels) else factor.levels
    if any(isinstance(level, str) for level in levels):
        return Text(levels, factor.codes)
    return Deferred(factor.codes, np.array([*levels, np.nan], np.float64).take)


def date_columns(readers: Mapping[str, ColumnReader]) -> frozenset[str]:
    """Return the names of the columns that are read as dates."""
    return frozenset(name for name, reader in readers.items() if reader.dates)


def has_values(raw: Array | Deferred | Factor) -> bool:
    """Return whether any row is not missing."""
    if isinstance(raw, Factor):
        return bool(raw.codes.max(initial=-1) >= 0)
    if isinstance(raw, np.ndarray) and len(raw) and raw[0] == raw[0]:
        return True
    return any(not np.isnan(raw[begin : begin + 4096]).all() for begin in range(0, len(raw), 4096))


def _trimmed(label: str) -> str | None:
    """Return the label without padding, or None if it is empty or #N/A, which unlike NA is nobody's label."""
    label = unicodedata.normalize("NFC", label.strip())
    return None if label in ("", "#N/A") else label


def _mostly_numbers(factor: Factor, spelling: Spelling) -> bool:
    if not may_be_values(map(str, factor.levels)):
        return False
    cells = TextCells(Text(factor.levels, factor.codes), spelling)
    return any(2 * cells.bad(style).sum() < cells.present.sum() for style in spelling.numbers())


def to_chunk(table: RawTable, readers: Mapping[str, ColumnReader], start: int) -> Chunk:
    """Return the table as the readers read it. `start` is the position of its first row."""
    table.check(start)
    columns = {}
    for name, reader in readers.items():
        column = reader.column(table.columns[name], start, table.origin)
        columns[name] = column[:] if isinstance(column, Deferred) else column
    return Chunk(start, table.size, columns, table.origin)


def to_chunks(
    tables: Iterable[RawTable], readers: Mapping[str, ColumnReader], start: int = 0
) -> Iterator[Chunk]:
    """Yield a chunk for each table that has rows."""
    for table in tables:
        if table.size or table.fault:
            yield to_chunk(table, readers, start)
            start += table.size


def empty_chunk(readers: Mapping[str, ColumnReader]) -> Chunk:
    """Return a chunk with these columns and no rows."""
    return to_chunk(RawTable(0, dict.fromkeys(readers, np.empty(0))), readers, 0)
