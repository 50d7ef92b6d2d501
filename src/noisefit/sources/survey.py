"""Decide once what each column is, so that every block of it is read the same way."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from noisefit.sources.base import NUMERIC_ROLES, Factor, Role
from noisefit.sources.cells import (
    MISSING,
    PLACEHOLDER,
    CodeStyle,
    FlagStyle,
    Spelling,
    Style,
    TimeStyle,
    may_be_values,
)
from noisefit.sources.columns import Raw, Text
from noisefit.sources.reading import POINT, Cells, RawTable, Reading, are_dates, has_values
from noisefit.sources.years import are_seasons


@dataclass
class _Evidence:
    """The evidence on one column so far. `see` returns a reading as soon as more could not change it."""

    name: str
    role: Role
    spelling: Spelling
    cells: int = 0
    readable: Counter[Style] = field(default_factory=Counter)
    alike: Counter[int] = field(default_factory=Counter)  # by family, the cells that some style of it reads
    placeholders: int = 0  # cells such as ? and -, which speak neither for labels nor for values
    disputed: bool = False

    def _families(self) -> list[list[Style]]:
        flags: list[list[Style]] = (
            [[FlagStyle()]] if self.spelling.typed or self.role in NUMERIC_ROLES else []
        )
        if self.role is Role.FACTOR:
            return [[CodeStyle(mark) for mark in self.spelling.decimals()], *flags]
        if self.role is Role.DATE:
            return [self.spelling.dates()]
        dates = [] if self.role is Role.AMOUNT else [self.spelling.dates()]
        return [self.spelling.numbers(), [TimeStyle()], *dates, *flags]

    def _reading(self, styles: Sequence[Style] = ()) -> Reading:
        return Reading(self.name, self.role, self.spelling, not styles, styles)

    def see(self, raw: Raw) -> Reading | None:
        if self.role is Role.TEXT:
            return self._reading()
        if isinstance(raw, Factor) and self.role in NUMERIC_ROLES and str in set(map(type, raw.levels)):
            raw = Text(raw.levels, raw.codes)
        if isinstance(raw, Text):
            return self._see_text(raw)
        if not has_values(raw):
            return None
        dates = are_dates(raw)
        if (isinstance(raw, Factor) and self.role not in NUMERIC_ROLES) or (
            dates and self.role is Role.FACTOR
        ):
            return self._reading()
        return self._reading(self.spelling.dates() if dates else self._families()[0])

    def _see_text(self, text: Text) -> Reading | None:
        if self.role is Role.FACTOR and not self.spelling.typed:
            return self._reading() if len(text.cells) else None
        if text.codes is not None and not self.cells and not may_be_values(text.cells):
            filled = [cell for cell in map(str.strip, text.cells) if cell not in ("", *MISSING)]
            if self.role is Role.EITHER and all(re.fullmatch(PLACEHOLDER, cell) for cell in filled):
                self.cells = self.placeholders = len(filled)
            elif filled:
                return self._reading(self._families()[0] if self.role in NUMERIC_ROLES else ())
            return None
        cells = Cells(text)
        count = int(np.count_nonzero(cells.present))
        if not count:
            return None
        if self.role is Role.EITHER and not self.cells and are_seasons(cells.trimmed):
            return self._reading()
        self.cells += count
        for number, family in enumerate(self._families()):
            fitting = cells.fitting(family, self.spelling)
            for style in family:
                if fitting != [POINT]:
                    self.readable[style] += count - int(np.count_nonzero(cells.bad(style)))
                elif style == POINT or not cells.contain("[.,]"):
                    self.readable[style] += count
            self.alike[number] += count - (0 if fitting else int(np.count_nonzero(cells.all_bad(family))))
            if fitting:
                self.disputed |= cells.disputed(fitting) is not None
                break
        else:
            self.placeholders += cells.placeholders() if self.role is Role.EITHER else 0
        flawless = [style for style, readable in self.readable.items() if readable == self.cells]
        if self.role is Role.FACTOR:
            return None if flawless else self._reading()  # a single word, however late, makes all of it text
        if not flawless:
            alike, telling = max(self.alike.values()), self.cells - self.placeholders
            doubtful = self.role is Role.EITHER and (not telling or 0 < alike < 0.9 * telling)
            return None if doubtful else self.conclude()
        undecided = len(flawless) > 1 and (self.disputed or flawless == self.spelling.dates()[:2])
        return None if undecided else self.conclude()

    def conclude(self) -> Reading:
        number, family = max(enumerate(self._families()), key=lambda pair: self.alike[pair[0]])
        most = max(self.readable[style] for style in family)
        if (
            self.cells
            and self.role not in NUMERIC_ROLES
            and 2 * self.alike[number] <= self.cells - self.placeholders
        ):
            return self._reading()
        if family == [FlagStyle()] and self.role is Role.EITHER and most < self.cells:
            return self._reading()
        best = [style for style in family if self.readable[style] == most]
        return self._reading(best if most == self.cells else best[:1])  # or blocks could each suit another


class Survey:
    """Looks at blocks until the kind and spelling of every column are known. The first is usually enough."""

    def __init__(self, roles: Mapping[str, Role], spelling: Spelling) -> None:
        self._evidence = {name: _Evidence(name, role, spelling) for name, role in roles.items()}
        self._known: dict[str, Reading] = {}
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
                if reading := self._evidence[name].see(table.columns[name]):
                    self._known[name] = reading
            if not self.open:
                break
        return self

    def join(self, later: Survey) -> None:
        """Add what a survey of the open columns found in later rows, on another machine."""
        for name in self.open:
            if name in later._known:
                self._known[name] = later._known[name]
            self._evidence[name].cells += later._evidence[name].cells
            self._evidence[name].readable += later._evidence[name].readable
            self._evidence[name].alike += later._evidence[name].alike
            self._evidence[name].placeholders += later._evidence[name].placeholders

    def readings(self) -> dict[str, Reading]:
        return {name: self._known.get(name) or seen.conclude() for name, seen in self._evidence.items()}
