"""What every kind of data offers: named columns, handed out as chunks of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from noisefit.numerics import Array, Ints
from noisefit.numerics.threads import Summary, fold_in_threads

Level: TypeAlias = str | bool | int | float


class Role(Enum):
    """What a model needs a column to be."""

    NUMBER = "number"  # a cell that is no number is an error; booleans are 0 and 1, dates are days
    EITHER = "either"  # a bare term: numbers if most cells are numbers, else a factor
    FACTOR = "factor"  # C(x), clusters, classes, groups: numbers stay numbers, any text is a level
    TEXT = "text"  # a model learnt text levels here, so "01" stays as it was typed
    VERBATIM = "verbatim"  # as TEXT, where one of those levels is a word such as NA, which so stays a label
    AMOUNT = "amount"  # a model learnt from numbers here: as NUMBER, but a date is an error
    DATE = "date"  # a model learnt from dates here, so a number is an error
    CALENDAR = "calendar"  # as DATE, but a time in a zone is as its own clock shows it, not in UTC


NUMERIC_ROLES = (Role.NUMBER, Role.AMOUNT, Role.DATE, Role.CALENDAR)
DATE_ROLES = (Role.DATE, Role.CALENDAR)
MAY_BE_NUMBERS = (Role.NUMBER, Role.AMOUNT, Role.EITHER)  # Cells that are all numbers are read as such.
TEXT_ROLES = (Role.TEXT, Role.VERBATIM)
# Programs write these for a missing label. People write "N/A" and "none" too, but as answers.
MISSING_LABELS = frozenset(("NA", "<NA>", "#NA", "NaN", "nan", "NULL", "\\N"))
AUDITED_ROWS = 1 << 17  # An audit does so little for a row that smaller blocks are not worth a thread.


def text_role(levels: Iterable[Level]) -> Role:
    """Return the role for later data in a column from which a model learnt these levels of text."""
    return Role.TEXT if MISSING_LABELS.isdisjoint(levels) else Role.VERBATIM


@dataclass(frozen=True, slots=True)
class Factor:
    """A column of labels. Row i holds `levels[codes[i]]`, or nothing where the code is -1.

    Chunks of one column may have different levels, unused ones among them.
    """

    codes: Ints
    levels: Sequence[Level]
    declared: bool = False  # the order of the levels is the user's own, and is kept

    def __getitem__(self, rows: Any) -> Factor:
        return Factor(self.codes[rows], self.levels, self.declared)

    def __len__(self) -> int:
        return len(self.codes)


# Numbers are 1-D arrays of any real type and stride, with NaN for missing.
Column: TypeAlias = Array | Factor


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive rows, of which the first is row `start` of the whole data, counted from 0."""

    start: int
    size: int
    columns: Mapping[str, Column]
    origin: str = ""  # the file that they are from, for messages: " of 'sales.csv'"

    def slice(self, begin: int, end: int) -> Chunk:
        """Return the rows from `begin` up to `end`, counted within this chunk."""
        if begin == 0 and end == self.size:
            return self
        columns = {name: column[begin:end] for name, column in self.columns.items()}
        return Chunk(self.start + begin, end - begin, columns, self.origin)

    def fold(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        block_rows: int,
    ) -> Summary:
        """Fold over equal slices of at most `block_rows` rows, on all cores."""
        pieces = max(1, -(-self.size // block_rows))
        if self.size > block_rows // 4:
            pieces += pieces % 2  # so that two cores finish together
        return fold_in_threads(
            range(pieces),
            lambda piece: summarise(
                self.slice(piece * self.size // pieces, (piece + 1) * self.size // pieces)
            ),
            merge,
        )


class Rows(ABC):
    """The chosen columns of a source. They can be read any number of times, always in the same order."""

    in_memory = False  # another pass costs no parsing, disk or network
    from_text = False  # the cells were typed into a file, so near-equal labels are probably typos
    size: int | None = None  # the number of rows, where it is known without a pass
    expected_size: int | None = None  # a guess at it
    dates: frozenset[str] | None = None  # the columns whose numbers were dates, where that is known

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Yield every row in order, in this process. Data with no rows gives one empty chunk."""

    def first(self) -> Chunk:
        """Return the leading rows, without the cost of a pass; empty only if there are no rows at all."""
        return next(self.chunks())

    def expect_passes(self) -> None:  # noqa: B027
        """Note that more than one pass is still to come, so that text is worth spooling."""

    def fold(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        block_rows: int,
    ) -> Summary:
        """Summarise all rows in one pass.

        `merge` is associative, gets earlier rows on its left, and may reuse its arguments.
        Both functions may run in other threads or processes, so they must have no side effects.
        """
        chunks = self.chunks()
        total = next(chunks).fold(summarise, merge, block_rows)
        for chunk in chunks:
            total = merge(total, chunk.fold(summarise, merge, block_rows))
        return total

    def audit(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        judge: Callable[[Summary], None],
    ) -> None:
        """Fold over all rows and pass the result to `judge`, which may raise.

        Rows that are costly to read put this off, and do it along with their first pass.
        """
        summary = self.fold(summarise, merge, AUDITED_ROWS)
        with np.errstate(all="ignore"):
            judge(summary)


class MappedRows(Rows):
    """The same rows, with each chunk passed through `convert`."""

    def __init__(self, rows: Rows, convert: Callable[[Chunk], Chunk], *, from_text: bool) -> None:
        self._rows, self._convert = rows, convert
        self.in_memory, self.from_text, self.dates = rows.in_memory, from_text, rows.dates
        self.size, self.expected_size = rows.size, rows.expected_size

    def chunks(self) -> Iterator[Chunk]:
        return map(self._convert, self._rows.chunks())

    def first(self) -> Chunk:
        return self._convert(self._rows.first())

    def fold(
        self,
        summarise: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary],
        block_rows: int,
    ) -> Summary:
        convert = self._convert  # The closure may travel to a cluster, and the rows must not.
        return self._rows.fold(lambda chunk: summarise(convert(chunk)), merge, block_rows)


class Source(ABC):
    """Data whose column names are known and whose rows are not yet read."""

    names: Sequence[str]
    index: Any = None  # the index of a pandas frame: results then come as pandas frames too

    @abstractmethod
    def select(self, roles: Mapping[str, Role]) -> Rows:
        """Return the named columns, all of which are among `names`."""
