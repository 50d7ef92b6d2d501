"""The levels of a factor: learnt over all rows, and matched by their text in any later data."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.errors import DataError, listed, quoted
from noisefit.formula.arguments import LARGEST_EXACT_INTEGER
from noisefit.formula.factors import in_stated_order
from noisefit.formula.precision import as_decimals, is_float32
from noisefit.formula.syntax import Node
from noisefit.numerics import FLOAT32_EPSILON, Array, Floats, Ints
from noisefit.numerics.passes import Passes
from noisefit.sources.base import Column, Factor, Level
from noisefit.sources.raw import FLAG_LEVELS, level_text

MAX_LEVELS = 5000


def as_factor(column: Column) -> Factor:
    """Return a column as labels. A float32 stands for its shortest decimal."""
    if isinstance(column, Factor):
        return column
    if column.dtype.kind == "b":
        return Factor(column.view(np.int8), FLAG_LEVELS)
    least, most = (column.min().item(), column.max().item()) if len(column) else (0, 0)
    if most - least < 2 * MAX_LEVELS and abs(least) < LARGEST_EXACT_INTEGER:  # This is false for NaN.
        whole = column.astype(np.int64, copy=False)
        if column.dtype.kind != "f" or (whole == column).all():
            return Factor(whole - int(least) if least else whole, range(int(least), int(most) + 1))
    levels, codes = np.unique(column, return_inverse=True)
    if np.isnan(levels[-1]):
        levels, codes = levels[:-1], np.where(np.isnan(column), -1, codes)
    return Factor(codes, (as_decimals(levels) if is_float32(levels) else levels).tolist())


def present_levels(factor: Factor) -> Array:
    """Return the codes that occur, rising."""
    seen = np.zeros(len(factor.levels) + 1, bool)
    seen[factor.codes.astype(np.intp, copy=False)] = True
    return np.flatnonzero(seen[:-1])


class _SeenLevels(NamedTuple):
    levels: dict[str, Level]
    order: Sequence[Level]  # the user's own, where there is one


def learn_levels(variable: Node, typed: bool) -> Passes[list[Level]]:
    """Learn a factor's levels, in order. `typed` says that the labels were typed into a file."""

    def refuse_beyond(count: int) -> None:
        if count > MAX_LEVELS:
            raise DataError(
                f"{quoted(variable.label)} has more than {MAX_LEVELS:,} levels, which is the limit for a "
                "factor. Any number can be absorbed, as in 'y ~ x | g', or serve as random effects, as in "
                "(1 | g), or as clusters."
            )

    def summarise(factor: Factor, _: Floats | None) -> _SeenLevels:
        present = present_levels(factor)
        refuse_beyond(len(present))
        levels = (factor.levels[code] for code in present.tolist())
        return _SeenLevels(
            {level_text(level): level for level in levels}, factor.levels if factor.declared else ()
        )

    def merge(left: _SeenLevels, right: _SeenLevels) -> _SeenLevels:
        left.levels.update(right.levels)
        refuse_beyond(len(left.levels))
        same = left.order is right.order or not right.order
        return _SeenLevels(
            left.levels, left.order if same else list(dict.fromkeys([*left.order, *right.order]))
        )

    seen: _SeenLevels = yield summarise, merge
    if not seen.levels:
        raise DataError(f"{quoted(variable.label)} is missing in every used row. Leave it out.")
    places = {level: place for place, level in enumerate(seen.order)}
    levels = sorted(seen.levels.values(), key=sorting_key)
    levels.sort(key=lambda level: places.get(level, len(places)))
    variants = look_alikes(levels) if typed and variable.kind == "name" else []
    if variants:
        raise DataError(
            f"Column {quoted(variable.label)} has the levels {listed(variants)}, which differ only in letter "
            f"case, spaces or a mark. Spell them alike, or write C({variable.text}) if they do differ."
        )
    levels = [int(level) if isinstance(level, float) and level.is_integer() else level for level in levels]
    return in_stated_order(variable, levels)


def sorting_key(level: Level) -> tuple[bool, Level]:
    """Return a key by which numbers sort before text."""
    return isinstance(level, str), level


def look_alikes(levels: Sequence[Level]) -> list[Level]:
    """Return the first levels that differ only in letter case or width, spaces, or a final full stop."""
    alike: dict[str, list[Level]] = {}
    for level in levels:
        if isinstance(level, str):
            look = "".join(unicodedata.normalize("NFKC", level).casefold().split()).removesuffix(".")
            alike.setdefault(look, []).append(level)
    return next((variants for variants in alike.values() if len(variants) > 1), [])


class Numbering:
    """The learnt levels of one factor."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.labels = [level_text(level) for level in levels]
        self._levels = levels
        self._places = {label: place for place, label in enumerate(self.labels)}
        for place, level in enumerate(levels):
            for spelling in _other_spellings(level, len(levels)):
                self._places.setdefault(spelling, place)
        self._last: tuple[Sequence[Level], Ints] = ((), np.empty(0, np.intp))

    def places(self, levels: Sequence[Level]) -> Ints:
        """Return the place of each of these levels, or -1. Blocks of one table mostly ask the same."""
        asked, places = self._last
        is_same_range = type(levels) is range and asked == levels
        if asked is not levels and not is_same_range:
            places = np.array([self._places.get(level_text(level), -1) for level in levels], np.intp)
            self._last = levels, places
        return places

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy leaves out the labels of other data."""
        return Numbering, (self._levels,)


def _other_spellings(level: Level, count: int) -> list[str]:
    """Return how other data may hold a level: True as 1, and a decimal as a float32 or the other way."""
    if isinstance(level, float) and abs(level) < 1 / FLOAT32_EPSILON:
        stored = np.float32(level)
        return [level_text(float(stored)), level_text(float(str(stored)))] if stored else []
    digits = {"False": "0", "True": "1"}
    return [digits[str(level)]] if str(level) in digits and count <= 2 else []
