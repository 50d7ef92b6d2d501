"""Dates that can be read, but whose years may have been meant otherwise."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from noisefit.numerics import Flags, Floats
from noisefit.sources.cells import DateStyle

if TYPE_CHECKING:
    import polars as pl

_START_OF = {year: np.datetime64(str(year), "D").astype(float) for year in (2000, 2030, 2050)}


def century_in_doubt(cells: pl.Series, days: Floats) -> Flags:
    """Flag the two-digit years on which programs disagree: from 50 on, or 30 beside years of the 1900s."""
    late: Flags = days >= _START_OF[2030]
    if not late.any():
        return late
    short = ~cells.str.replace(r"\d\d?:.*", "").str.contains(r"\d{4}").fill_null(True).to_numpy()
    if not (short & (days < _START_OF[2000])).any():
        late = days >= _START_OF[2050]
    return np.asarray(late & short)


def year_may_come_first(cells: pl.Series, days: Floats) -> bool:
    """Return whether dates such as 24/01/02 lie closer together if 24 is the year."""
    shape = r"^(\d\d)[/.](\d\d)[/.](\d\d)\b"
    span = np.ptp(days[~np.isnan(days)]) if cells.count() else 0
    for some in (cells.gather_every(len(cells) // 256 + 1), cells):  # a sample mostly rules it out
        distinct = some.drop_nulls().unique()
        if not (span and distinct.str.contains(shape).all()):
            return False
        other = DateStyle("ymd").parse(distinct.str.replace(shape, "$1-$2-$3"))
        if other.has_nulls() or (len(other) and np.ptp(other.to_numpy()) >= span):
            return False
    return True


def order_doubt(orders: Sequence[str], from_file: bool) -> str:
    """Return the cause and the remedy for dates that fit `orders`, and could also start with the year."""
    parts = [part for order, part in (("dmy", "day"), ("mdy", "month")) if order in orders]
    options = " or ".join(f"dayfirst={part == 'day'}" for part in parts)
    flags = " or ".join(f"--{part}first" for part in parts)
    option = f", or if the year comes last pass {options} to nf.read ({flags} on the command line)"
    return (
        f"no date shows whether the {', the '.join(parts)} or the year comes first. "
        f"Write the years with four digits{option if from_file else ''}."
    )


def are_seasons(cells: pl.Series) -> bool:
    """Return whether the cells are 2010-11, 2011-12 and the like, which are not months."""

    def is_season(cell: str) -> bool:
        found = re.fullmatch(r"(\d{4})[-/](\d\d)", cell)
        return found is not None and (int(found[1]) + 1) % 100 == int(found[2])

    if not all(map(is_season, cells.head(8).drop_nulls())):
        return False
    distinct = cells.drop_nulls().unique()
    return len(distinct) > 1 and all(map(is_season, distinct))
