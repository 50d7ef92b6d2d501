"""The row of totals that people put under a table, which would pass for one more observation."""

from __future__ import annotations

import numpy as np

from noisefit.errors import DataError, listed, row_label
from noisefit.numerics import Array
from noisefit.sources.base import Chunk, Factor

_SHOWN_DIGITS = 1e-3  # a total may have been summed before its parts were rounded
_BEYOND_DOUBLING = 2.1  # the last of 1, 2, 4, 8, ... is also about the sum of the others


def refuse_totals(table: Chunk) -> None:
    """A last row that misses a value is let be, since it is dropped."""
    numbers = {name: column for name, column in table.columns.items() if not isinstance(column, Factor)}
    labels = [column.codes for column in table.columns.values() if isinstance(column, Factor)]
    if (
        table.size < 4
        or any(codes[-1] < 0 for codes in labels)
        or np.isnan([c[-1] for c in numbers.values()]).any()
    ):
        return
    summed = [name for name, column in numbers.items() if _ends_in_total(column)]
    if summed and len(summed) >= min(2, len(numbers)):
        raise DataError(
            f"The last row, {row_label(table.size - 1)}, holds the totals of {listed(summed)}, and would be "
            "fitted as an observation. Delete it from the file."
        )


def _ends_in_total(column: Array) -> bool:
    last, others = float(column[-1]), column[:-1]
    if not _BEYOND_DOUBLING * np.fmax.reduce(np.abs(others)) < abs(last) < np.inf:
        return False
    return bool(abs(np.nansum(others) - last) <= _SHOWN_DIGITS * abs(last))
