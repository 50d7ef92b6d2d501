"""The row of totals that people put above or below a table, which would pass for one more observation."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from noisefit.errors import DataError, listed, row_label
from noisefit.numerics import Flags, Floats
from noisefit.sources.base import Chunk, Factor, Rows

_FEWEST_ROWS = 4
_SHOWN_DIGITS = 1e-3  # A total may have been summed before its parts were rounded.
_ALL_DIGITS = 1e-10
_SMALL_COUNT = 10  # Below this, one count is too often the sum of the others by chance.
# Below this it still happens: in 1997, Texas had 37 executions, and so had all other states together. Other
# columns of numbers, if there are any, must then bear it out by holding a sum or a mean.
_MODEST_COUNT = 100
_NEAR_THE_MEAN = 0.03  # This is in standard deviations.
_DOUBLING_ROWS = 9  # From here on, the last of 1, 2, 4, 8, ... is close to the sum of the others.


class _Row(NamedTuple):
    position: int
    values: Floats


class _ColumnSums(NamedTuple):
    """The sums over a file's numeric columns, and its first and last row without a missing value."""

    names: list[str]
    rows: int
    sums: Floats
    squares: Floats
    first: _Row | None
    last: _Row | None


_SumsByFile: TypeAlias = dict[str, _ColumnSums]


def refuse_totals(rows: Rows, response: Collection[str] = ()) -> None:
    """Raise if the first or last used row of a text file or sheet holds the sums of its other rows.

    That is the case if a column of the response does, or any two columns do. For a large file, the error
    comes at the end of the first pass.
    """
    if rows.from_text:
        rows.audit(_sum_columns, _merge, partial(_judge, response))


def _sum_columns(chunk: Chunk) -> _SumsByFile:
    numbers = {name: column for name, column in chunk.columns.items() if not isinstance(column, Factor)}
    if not numbers or not chunk.size:
        return {}
    columns = [column.astype(np.float64, copy=False) for column in numbers.values()]
    complete = np.ones(chunk.size, bool)
    sums = np.array([column.sum() for column in columns])
    for at in np.flatnonzero(np.isnan(sums)):
        missing = np.isnan(columns[at])
        complete &= ~missing
        columns[at] = np.where(missing, 0, columns[at])
        sums[at] = columns[at].sum()
    for column in chunk.columns.values():
        if isinstance(column, Factor):
            complete &= column.codes >= 0
    first = last = None
    if complete.any():
        ends = int(complete.argmax()), chunk.size - 1 - int(complete[::-1].argmax())
        first, last = (_Row(chunk.start + row, np.array([column[row] for column in columns])) for row in ends)
    squares = np.array([np.einsum("i,i", column, column) for column in columns])
    return {chunk.origin: _ColumnSums(list(numbers), chunk.size, sums, squares, first, last)}


def _merge(earlier: _SumsByFile, later: _SumsByFile) -> _SumsByFile:
    for origin, right in later.items():
        left = earlier.get(origin)
        if left is None:
            earlier[origin] = right
            continue
        earlier[origin] = _ColumnSums(
            left.names,
            left.rows + right.rows,
            left.sums + right.sums,
            left.squares + right.squares,
            left.first or right.first,
            right.last or left.last,
        )
    return earlier


def _judge(response: Collection[str], files: _SumsByFile) -> None:
    for origin, file in files.items():
        for place, row in (("last", file.last), ("first", file.first)):
            if row is None or file.rows < _FEWEST_ROWS:
                continue
            is_total = _is_total(row.values, file)
            if not is_total.any():
                continue
            summed = {file.names[at]: row.values[at] for at in np.flatnonzero(is_total)}
            stands_alone = len(file.names) == 1 or (_is_mean(row.values, file) & ~is_total).any()
            least = _SMALL_COUNT if stands_alone else _MODEST_COUNT
            telling = [name for name, total in summed.items() if _count_of(total) >= least]
            if len(summed) > 1 or any(name in response for name in telling):
                raise DataError(
                    f"The {place} row{origin}, {row_label(row.position)}, holds the totals of "
                    f"{listed(summed)}, and would be fitted as an observation. Delete it from the file, or "
                    "if it is an observation, move it between the other rows."
                )


def _count_of(total: float) -> float:
    """Return the size of a number in units of its last decimal, so that 2.3 is as telling as 23."""
    return abs(total) * 10.0 ** len(np.format_float_positional(total).partition(".")[2])


def _is_mean(values: Floats, file: _ColumnSums) -> Flags:
    means = file.sums / file.rows
    deviations = np.sqrt(file.squares / file.rows - means**2)
    return np.asarray(np.abs(values - means) < _NEAR_THE_MEAN * deviations)


def _is_total(values: Floats, file: _ColumnSums) -> Flags:
    """Return for each column whether its value is the sum of the other rows, and hardly by chance."""
    gap = np.abs(file.sums - 2 * values) / np.abs(values)
    is_sum = gap <= _SHOWN_DIGITS
    if not is_sum.any():
        return is_sum
    # The parts of a total have squares that sum to less than its own, unless their signs differ.
    share = file.squares / values**2 - 1
    doubling = (np.abs(share - 1 / 3) < 0.02) & (file.rows >= _DOUBLING_ROWS) & (gap > 0)
    stands_out = (share < 0.99) & ~doubling
    has_many_digits = np.array([float(f"{value:.3g}") != value for value in values.tolist()])
    is_exact = (gap <= _ALL_DIGITS) & has_many_digits & (share > 1.01)
    return np.asarray(is_sum & (stands_out | is_exact))
