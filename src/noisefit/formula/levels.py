"""The levels of a factor: learnt over all rows, and matched by their text in any later data."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from noisefit.errors import DataError, FormulaError, listed, quoted, unknown
from noisefit.formula.functions import baseline_of
from noisefit.formula.syntax import Node
from noisefit.numerics import Array, Floats
from noisefit.numerics.passes import Passes
from noisefit.sources.base import Column, Factor, Level
from noisefit.sources.columns import FLAG_LEVELS, level_text

MAX_LEVELS = 5000


def as_factor(column: Column) -> Factor:
    """Numbers as labels."""
    if isinstance(column, Factor):
        return column
    if column.dtype.kind == "b":
        return Factor(column.view(np.int8), FLAG_LEVELS)
    least, most = (column.min().item(), column.max().item()) if len(column) else (0, 0)
    if most - least < 2 * MAX_LEVELS and abs(least) < 2**53:  # false for NaN
        whole = column.astype(np.int64, copy=False)
        if column.dtype.kind != "f" or (whole == column).all():
            return Factor(whole - int(least) if least else whole, range(int(least), int(most) + 1))
    levels, codes = np.unique(column, return_inverse=True)
    if levels[-1] != levels[-1]:
        levels, codes = levels[:-1], np.where(np.isnan(column), -1, codes)
    return Factor(codes, levels.tolist())


def present_levels(factor: Factor) -> Array:
    seen = np.zeros(len(factor.levels) + 1, bool)
    seen[factor.codes.astype(np.intp, copy=False)] = True
    return np.flatnonzero(seen[:-1])


class _Seen(NamedTuple):
    levels: dict[str, Level]
    order: Sequence[Level]  # the user's own, where there is one


def learn_levels(variable: Node, typed: bool) -> Passes[list[Level]]:
    """`typed` says that the labels were typed into a file."""

    def refuse_beyond(count: int) -> None:
        if count > MAX_LEVELS:
            raise DataError(
                f"{quoted(variable.label)} has more than {MAX_LEVELS:,} levels, which is the limit for a "
                "factor. If it is an identifier, leave it out of the formula; cov='cluster(...)' takes any "
                "number."
            )

    def summarise(factor: Factor, _: Floats | None) -> _Seen:
        present = present_levels(factor)
        refuse_beyond(len(present))
        levels = (factor.levels[code] for code in present.tolist())
        return _Seen({level_text(level): level for level in levels}, factor.levels if factor.declared else ())

    def merge(left: _Seen, right: _Seen) -> _Seen:
        left.levels.update(right.levels)
        refuse_beyond(len(left.levels))
        same = left.order is right.order or not right.order
        return _Seen(left.levels, left.order if same else list(dict.fromkeys([*left.order, *right.order])))

    seen: _Seen = yield summarise, merge
    if not seen.levels:
        raise DataError(f"{quoted(variable.label)} is missing in every used row. Leave it out.")
    places = {level: place for place, level in enumerate(seen.order)}
    levels = sorted(seen.levels.values(), key=sorting_key)
    levels.sort(key=lambda level: places.get(level, len(places)))
    if typed and variable.kind == "name" and (variants := look_alikes(levels)):
        raise DataError(
            f"Column {quoted(variable.label)} has the levels {listed(variants)}, which differ only in letter "
            f"case, spaces or a mark. Spell them alike, or write C({variable.text}) if they do differ."
        )
    return [int(level) if isinstance(level, float) and level.is_integer() else level for level in levels]


def sorting_key(level: Level) -> tuple[bool, Level]:
    """Numbers come before text."""
    return isinstance(level, str), level


def baseline_place(variable: Node, labels: Sequence[str]) -> int:
    stated = baseline_of(variable)
    if stated is None:
        return 0
    if level_text(stated) not in labels:
        raise FormulaError(f"In {quoted(variable.text)}: {unknown('level', level_text(stated), labels)}")
    return labels.index(level_text(stated))


def look_alikes(levels: Sequence[Level]) -> list[Level]:
    """The first group of levels that differ only in letter case or width, spaces, or a final full stop."""
    alike: dict[str, list[Level]] = {}
    for level in levels:
        if isinstance(level, str):
            look = "".join(unicodedata.normalize("NFKC", level).casefold().split()).removesuffix(".")
            alike.setdefault(look, []).append(level)
    return next((variants for variants in alike.values() if len(variants) > 1), [])
