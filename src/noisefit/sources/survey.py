"""Decide once what each column is, so that every block of it is read the same way."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from noisefit.sources.base import DATE_ROLES, MAY_BE_NUMBERS, NUMERIC_ROLES, TEXT_ROLES, Factor, Role
from noisefit.sources.cells import (
    PLACEHOLDER,
    CodeStyle,
    FlagStyle,
    NumberStyle,
    Spelling,
    Style,
    TimeStyle,
    may_be_values,
    plain_number,
)
from noisefit.sources.raw import Raw, RawTable, Text
from noisefit.sources.readers import ColumnReader, are_capital_codes, are_dates, has_values, uncoded
from noisefit.sources.text_block import POINT, TextCells
from noisefit.sources.years import are_seasons

# A column with more distinct fractions than this stays text as labels, which needs no record of them.
_REMEMBERED_FRACTIONS = 100_000
_CLEAR_MAJORITY = 0.9  # Where fewer of the first cells are numbers or dates, the later ones have a say.


@dataclass
class _ColumnEvidence:
    """The evidence on one column so far. `see` returns a reader as soon as more could not change it."""

    name: str
    role: Role
    spelling: Spelling
    cells: int = 0
    readable: Counter[Style] = field(default_factory=Counter)
    alike: Counter[int] = field(default_factory=Counter)  # by family, the cells that some style of it reads
    placeholders: int = 0  # cells such as ? and -, which speak neither for labels nor for values
    disputed: bool = False  # two styles read some cell differently
    lacks_point: bool = False  # some number is like 950 or 1,250, so that 1.250 beside it may be whole
    capital_codes: bool = True  # all labels so far are like EU and APAC
    fractions: set[str] = field(default_factory=set)  # as labels, 3.1 and 3.10 differ

    @property
    def _dates(self) -> list[Style]:
        return self.spelling.dates(wall_clock=self.role is Role.CALENDAR)

    def _families(self) -> list[list[Style]]:
        flags: list[list[Style]] = (
            [[FlagStyle()]] if self.spelling.typed or self.role in NUMERIC_ROLES else []
        )
        if self.role is Role.FACTOR:
            return [[CodeStyle(mark) for mark in self.spelling.decimals()], *flags]
        if self.role in DATE_ROLES:
            return [self._dates]
        dates = [] if self.role is Role.AMOUNT else [self._dates]
        return [self.spelling.numbers(), [TimeStyle()], *dates, *flags]

    def _reader(self, styles: Sequence[Style] = ()) -> ColumnReader:
        doubts_na = self.capital_codes and self.role not in TEXT_ROLES
        return ColumnReader(
            self.name, self.role, self.spelling, not styles, self._one_mark(styles), doubts_na
        )

    def _one_mark(self, styles: Sequence[Style]) -> Sequence[Style]:
        """Return the styles, less one of the decimal marks where both fit a file, so that blocks agree."""
        if len(styles) < 2 or not isinstance(styles[0], NumberStyle | CodeStyle) or not self.spelling.typed:
            return styles
        mark = self.spelling.sure_decimal()
        if self.disputed:
            points_only = not self.lacks_point and (self.spelling.favours_point or mark == ".")
            mark = "." if points_only else None
        return [style for style in styles if getattr(style, "decimal", None) == mark] or styles

    @property
    def _mark_is_open(self) -> bool:
        """Whether only the column itself can show its decimal mark, if need be in its last cell."""
        return self.spelling.typed and self.spelling.sure_decimal() is None

    def see(self, raw: Raw) -> ColumnReader | None:
        if self.role in TEXT_ROLES:
            return self._reader()
        if isinstance(raw, Factor) and self.role in NUMERIC_ROLES:
            raw = uncoded(raw)
        if isinstance(raw, Text):
            return self._see_text(raw)
        if not has_values(raw):
            return None
        if isinstance(raw, Factor) or (are_dates(raw) and self.role is Role.FACTOR):
            return self._reader()
        if are_dates(raw) and self.role is not Role.AMOUNT:
            return self._reader(self._dates)
        styles = self.spelling.numbers() if self.role in MAY_BE_NUMBERS else self._families()[0]
        if not (self._mark_is_open and self.role in MAY_BE_NUMBERS):
            return self._reader(styles)
        self.cells += len(raw)
        self.alike[0] += len(raw)
        self.readable.update(dict.fromkeys(styles, len(raw)))
        self.lacks_point = self.lacks_point or bool(np.any(np.abs(raw[:]) > 0))
        return None

    def _see_text(self, text: Text) -> ColumnReader | None:
        if self.role is Role.FACTOR and not self.spelling.typed:
            return self._reader() if len(text.cells) else None
        if self.spelling.typed and self.capital_codes:
            self.capital_codes = are_capital_codes(text.cells)
        if text.codes is not None and not self.cells and not may_be_values(text.cells):
            filled = [cell for cell in map(str.strip, text.cells) if cell not in self.spelling.missing_words]
            if self.role is Role.EITHER and all(re.fullmatch(PLACEHOLDER, cell) for cell in filled):
                self.cells = self.placeholders = len(filled)
            elif filled:
                return self._reader(self._families()[0] if self.role in NUMERIC_ROLES else ())
            return None
        cells = TextCells(text, self.spelling)
        count = int(np.count_nonzero(cells.present))
        if not count:
            return None
        if self.role is Role.EITHER and not self.cells and are_seasons(cells.trimmed):
            return self._reader()
        self._count_readable(cells, count)
        flawless = [style for style, readable in self.readable.items() if readable == self.cells]
        if self.role is Role.FACTOR:
            if flawless:
                self._remember_fractions(cells)
            # A single word, however late, makes all of it text.
            return None if flawless and not self._fractions_clash() else self._reader()
        if not flawless:
            alike, telling = max(self.alike.values()), self.cells - self.placeholders
            doubtful = self.role is Role.EITHER and (not telling or 0 < alike < _CLEAR_MAJORITY * telling)
            return None if doubtful else self.conclude()
        either_mark = self._mark_is_open and isinstance(flawless[0], NumberStyle)
        undecided = len(flawless) > 1 and (self.disputed or either_mark or flawless == self._dates[:2])
        return None if undecided else self.conclude()

    def _count_readable(self, cells: TextCells, count: int) -> None:
        self.cells += count
        for number, family in enumerate(self._families()):
            fitting = cells.fitting(family)
            for style in family:
                if fitting != [POINT]:
                    self.readable[style] += count - int(np.count_nonzero(cells.bad(style)))
                elif style == POINT or not cells.contain("[.,]"):
                    self.readable[style] += count
            self.alike[number] += count - (0 if fitting else int(np.count_nonzero(cells.all_bad(family))))
            if fitting:
                self.disputed |= cells.disputed(fitting) is not None
                if number == 0 and len(fitting) > 1:
                    self.lacks_point = self.lacks_point or cells.contain(r",|^[^.]*[1-9][^.]*$")
                return
        if self.role is Role.EITHER:
            self.placeholders += cells.placeholders()

    def _remember_fractions(self, cells: TextCells) -> None:
        typed = cells.trimmed
        self.fractions.update(typed.filter(typed.str.contains(r"[.,]\d*[1-9]\d*$")).unique().to_list())

    def _fractions_clash(self) -> bool:
        """Return whether two labels would be the same number, as 3.1 and 3.10 would."""
        if len(self.fractions) > _REMEMBERED_FRACTIONS:
            return True
        numbers = {plain_number(cell.replace(",", ".")) or cell for cell in self.fractions}
        return len(numbers) < len(self.fractions)

    def add(self, later: _ColumnEvidence) -> None:
        """Take in the evidence from later rows."""
        self.cells += later.cells
        self.readable += later.readable
        self.alike += later.alike
        self.placeholders += later.placeholders
        self.disputed |= later.disputed
        self.lacks_point |= later.lacks_point
        self.capital_codes &= later.capital_codes
        self.fractions |= later.fractions

    def conclude(self) -> ColumnReader:
        """Return the reader that the evidence so far speaks for."""
        if self._fractions_clash():
            return self._reader()
        number, family = max(enumerate(self._families()), key=lambda pair: self.alike[pair[0]])
        most = max(self.readable[style] for style in family)
        if (
            self.cells
            and self.role not in NUMERIC_ROLES
            and 2 * self.alike[number] <= self.cells - self.placeholders
        ):
            return self._reader()
        if family == [FlagStyle()] and self.role is Role.EITHER and most < self.cells:
            return self._reader()
        best = [style for style in family if self.readable[style] == most]
        return self._reader(best if most == self.cells else best[:1])  # or blocks could each suit another


class Survey:
    """Looks at blocks until the kind and spelling of every column are known. The first is usually enough."""

    def __init__(self, roles: Mapping[str, Role], spelling: Spelling) -> None:
        self._evidence = {name: _ColumnEvidence(name, role, spelling) for name, role in roles.items()}
        self._known: dict[str, ColumnReader] = {}
        self._rows = 0

    @property
    def open(self) -> list[str]:
        """The columns on which more is to be learnt."""
        return [name for name in self._evidence if name not in self._known]

    def see(self, tables: Iterable[RawTable]) -> Survey:
        for table in tables:
            table.check(self._rows)
            self._rows += table.size
            for name in self.open:
                reader = self._evidence[name].see(table.columns[name])
                if reader is not None:
                    self._known[name] = reader
            if not self.open:
                break
        return self

    def join(self, later: Survey) -> None:
        """Add what a survey of the open columns found in later rows, on another machine."""
        for name in self.open:
            if name in later._known:
                self._known[name] = later._known[name]
            self._evidence[name].add(later._evidence[name])

    def readers(self) -> dict[str, ColumnReader]:
        return {name: self._known.get(name) or seen.conclude() for name, seen in self._evidence.items()}
