"""How the blocks of a column become numbers or labels, once its kind is known."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from noisefit.errors import DataError, quoted, row_label
from noisefit.numerics import Array, Flags, Floats
from noisefit.sources.base import NUMERIC_ROLES, Chunk, Column, Factor, Role
from noisefit.sources.cells import (
    MISSING,
    PLACEHOLDER,
    DateStyle,
    FlagStyle,
    NumberStyle,
    Spelling,
    Style,
    TimeStyle,
    may_be_values,
)
from noisefit.sources.codes import encode_objects, looked_up, narrow
from noisefit.sources.columns import FLAG_LEVELS, Deferred, Raw, Text, level_text
from noisefit.sources.years import century_in_doubt, order_doubt, year_may_come_first

if TYPE_CHECKING:
    import polars as pl

POINT = NumberStyle(".")


@dataclass(frozen=True, slots=True)
class RawTable:
    """A block of rows as it was stored."""

    size: int
    columns: Mapping[str, Raw]
    origin: str = ""  # for messages: " of 'sales.csv'"
    fault: str = ""  # what is wrong with the next row, whose number the block's parser does not know
    frame: pl.DataFrame | None = None  # every column as it was written, where that was asked for

    def check(self, start: int) -> None:
        if self.fault:
            raise DataError(f"Cannot read {row_label(start + self.size)}{self.origin}: {self.fault}")


class Cells:
    """One block of a text column, and what each style makes of it."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self._parsed: dict[Style, pl.Series] = {}

    @cached_property
    def trimmed(self) -> pl.Series:
        cells = self.text.series().str.strip_chars()
        return cells.set(cells.is_in(["", *MISSING]).fill_null(False), None)

    @cached_property
    def present(self) -> Flags:
        return self.text.by_row(self.trimmed.is_not_null().to_numpy(), False)

    def parsed(self, style: Style) -> pl.Series:
        if style not in self._parsed:
            self._parsed[style] = style.parse(self.trimmed)
        return self._parsed[style]

    def values(self, style: Style) -> Floats:
        return self.text.by_row(self.parsed(style).to_numpy().astype(np.float64, copy=False), np.nan)

    def bad(self, style: Style) -> Flags:
        return self.present & self.text.by_row(self.parsed(style).is_null().to_numpy(), False)

    def all_bad(self, styles: Sequence[Style]) -> Flags:
        return np.asarray(np.all([self.bad(style) for style in styles], axis=0))

    def placeholders(self) -> int:
        marks = self.trimmed.str.contains(f"^{PLACEHOLDER}$").fill_null(False).to_numpy()
        return int(np.count_nonzero(self.text.by_row(marks, False)))

    def contain(self, pattern: str) -> bool:
        return bool(self.trimmed.str.contains(pattern).any())

    def fitting(self, styles: Sequence[Style], spelling: Spelling) -> list[Style]:
        """The styles that read every cell, less those that the rest of the source speaks against."""
        if spelling.plain and POINT in styles and not (self.bad(POINT).any() or self.contain(",")):
            return [POINT]
        fitting = [style for style in styles if not self.bad(style).any()]
        likely = [style for style in fitting if getattr(style, "decimal", "") == spelling.likely_decimal]
        return likely or fitting

    def disputed(self, styles: Sequence[Style]) -> int | None:
        """The first row that the styles read differently."""
        for other in styles[1:]:
            rows = np.flatnonzero(np.abs(self.values(styles[0]) - self.values(other)) > 0)
            if len(rows):
                return int(rows[0])
        return None

    def at(self, row: int) -> str:
        return str(self.text.cells[row if self.text.codes is None else int(self.text.codes[row])])


@dataclass(frozen=True)
class Reading:
    """How one column is read: as labels, or as values in the one of `styles` that suits a block."""

    name: str
    role: Role
    spelling: Spelling
    labels: bool
    styles: Sequence[Style] = ()

    @property
    def plain_numbers(self) -> bool:
        """Whether a parser may turn the cells straight into floats."""
        return any(
            isinstance(style, NumberStyle) and style.decimal == self.spelling.sure_decimal()
            for style in self.styles
        )

    def column(self, raw: Raw, start: int = 0, origin: str = "") -> Column | Deferred:
        if self.labels:
            return self._labels(raw, start)
        if isinstance(raw, Factor):
            if self.role not in NUMERIC_ROLES and has_values(raw) and list(self.styles) != [FlagStyle()]:
                self._changes_kind("numbers", "categories", start)
            if any(isinstance(level, str) for level in raw.levels):
                raw = Text(raw.levels, raw.codes)
            else:
                raw = Deferred(raw.codes, np.array([*raw.levels, np.nan], np.float64).take)
        if isinstance(raw, Text):
            raw = self._values(Cells(raw), start, origin)
            if self.role is Role.FACTOR and not np.any(raw % 1):
                raw = raw.astype(np.int64)
        elif self.role is (Role.AMOUNT if are_dates(raw) else Role.DATE) and has_values(raw):
            held, fitted = ("dates", "numbers") if are_dates(raw) else ("numbers", "dates")
            raise DataError(
                f"Column {quoted(self.name)}{origin} holds {held}, but the model was fitted to {fitted} "
                f"in it. Give it {fitted}."
            )
        if self.role not in NUMERIC_ROLES and list(self.styles) == [FlagStyle()]:
            return Factor(np.nan_to_num(raw[:], nan=-1).astype(np.int8), FLAG_LEVELS)
        if self.role is Role.FACTOR and isinstance(raw, Deferred):
            return Deferred(raw, self._distinct)
        return raw

    def _distinct(self, values: Array) -> Array:
        if values.dtype.kind == "f" and (np.abs(values) > 2.0**53).any():
            raise DataError(
                f"Column {quoted(self.name)} has labels above 2**53 that are not stored as plain integers, "
                "and so cannot be told apart. Convert it to text."
            )
        return values

    def _labels(self, raw: Raw, start: int) -> Factor:
        if isinstance(raw, Text):
            factor = _trimmed(raw.factor()) if self.spelling.typed else raw.factor()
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
            moments = np.rint(numbers * 86_400e6).astype("datetime64[us]").tolist()
            levels = [str(moment).removesuffix(" 00:00:00") for moment in moments]
        else:
            levels = [level_text(number) for number in numbers.tolist()]
        return Factor(narrow(codes, len(levels)), levels)

    def _values(self, cells: Cells, start: int, origin: str) -> Floats:
        def where(row: int) -> str:
            cell = quoted(cells.at(row))
            return f"Column {quoted(self.name)}{origin} holds {cell} in {row_label(start + row)}"

        fitting = cells.fitting(self.styles, self.spelling)
        if not fitting:
            best = min(self.styles, key=lambda style: np.count_nonzero(cells.bad(style)))
            bad = int(cells.bad(best).argmax())
            advice = ", or wrap the column in C() if it holds labels" if self.role is Role.EITHER else ""
            raise DataError(
                f"{where(bad)}, which {self._flaw(cells, best, bad)}. Correct the cell or leave it "
                f"empty{advice}."
            )
        row, style = cells.disputed(fitting), fitting[0]
        if orders := [each.order for each in fitting if isinstance(each, DateStyle)]:
            days = cells.parsed(style).to_numpy()
            if (row is not None and "ymd" in orders) or (
                self.spelling.dayfirst is None and year_may_come_first(cells.trimmed, days)
            ):
                row = int(cells.present.argmax()) if row is None else row
                raise DataError(f"{where(row)}, and {order_doubt(orders, bool(origin))}")
            late = century_in_doubt(cells.trimmed, days)
            if row is None and late.any() and (rows := cells.text.by_row(late, False)).any():
                raise DataError(
                    f"{where(int(rows.argmax()))}, whose year could be in the 1900s or the 2000s. "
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

    def _flaw(self, cells: Cells, style: Style, row: int) -> str:
        if isinstance(style, NumberStyle) and not cells.all_bad(self.spelling.numbers())[row]:
            return f"is not written with the decimal mark {style.decimal!r} as other cells are"
        if self.role is Role.DATE:
            return "is not a date like those that the model was fitted to"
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
    return isinstance(raw, Deferred) and raw.dates


def date_columns(readings: Mapping[str, Reading]) -> frozenset[str]:
    return frozenset(
        name for name, reading in readings.items() if reading.styles and type(reading.styles[0]) is DateStyle
    )


def has_values(raw: Array | Deferred | Factor) -> bool:
    if isinstance(raw, Factor):
        return bool(raw.codes.max(initial=-1) >= 0)
    return any(not np.isnan(raw[begin : begin + 4096]).all() for begin in range(0, len(raw), 4096))


def _trimmed(factor: Factor) -> Factor:
    levels = [unicodedata.normalize("NFC", str(level).strip()) for level in factor.levels]
    levels = ["" if level == "#N/A" else level for level in levels]  # unlike NA, it is nobody's label
    if levels == factor.levels and all(levels):
        return factor
    merged = encode_objects(np.array(["", *levels], object))  # the empty label gets code 0
    return Factor(looked_up(merged.codes[1:] - 1, factor.codes, -1), merged.levels[1:])


def _mostly_numbers(factor: Factor, spelling: Spelling) -> bool:
    if not may_be_values(map(str, factor.levels)):
        return False
    cells = Cells(Text(factor.levels, factor.codes))
    return any(2 * cells.bad(style).sum() < cells.present.sum() for style in spelling.numbers())


def to_chunk(table: RawTable, readings: Mapping[str, Reading], start: int) -> Chunk:
    table.check(start)
    columns = {}
    for name, reading in readings.items():
        column = reading.column(table.columns[name], start, table.origin)
        columns[name] = column[:] if isinstance(column, Deferred) else column
    return Chunk(start, table.size, columns)


def to_chunks(tables: Iterable[RawTable], readings: Mapping[str, Reading], start: int = 0) -> Iterator[Chunk]:
    for table in tables:
        if table.size or table.fault:
            yield to_chunk(table, readings, start)
            start += table.size


def empty_chunk(readings: Mapping[str, Reading]) -> Chunk:
    return to_chunk(RawTable(0, dict.fromkeys(readings, np.empty(0))), readings, 0)
