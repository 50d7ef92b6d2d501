"""How exactly the columns of a design were stored, which decides when one of them counts as aliased."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from noisefit.design.screen import MATRIX
from noisefit.errors import DataError
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.precision import is_float32
from noisefit.formula.syntax import Node, columns_of
from noisefit.numerics import FLOAT32_EPSILON, Array, Flags, Floats
from noisefit.sources.base import Chunk, Column, Rows

_SAMPLE_ROWS = 256
_BLOCK_ROWS = 1 << 16
# From here on every float32 is whole, so being whole no longer shows that a value is exact.
_ALL_WHOLE_FROM = 1 / FLOAT32_EPSILON
# A term that moves by this many roundings has jumped, as a comparison does, and that is no loss of digits.
_JUMP = 1e4 * FLOAT32_EPSILON


def rounding_of(coding: Coding | None, learnt: Learnt, rows: Rows) -> Floats | None:
    """Return the relative error of each coded column as it was given, or None if all are exact in float64.

    A float32 column is rounded unless it holds only whole numbers, which takes a pass to confirm.
    """
    first = rows.first()
    if coding is None or not any(map(is_float32, first.columns.values())):
        return None
    step = max(1, first.size // _SAMPLE_ROWS)
    sample = {name: column[::step] for name, column in first.columns.items()}
    numeric = {
        variable for term in coding.spans for variable in term if variable.key not in coding.numberings
    }
    rounded = _rounded_columns(set(columns_of(numeric)), sample, rows)
    if not rounded:
        return None
    errors = {variable: _relative_error(variable, rounded, sample, learnt) for variable in numeric}
    rounding = np.zeros(len(coding.names))
    for term, span in coding.spans.items():
        rounding[span.start : span.stop] = max(errors.get(variable, 0.0) for variable in term)
    return rounding


def _rounded_columns(used: Collection[str], sample: Mapping[str, Column], rows: Rows) -> set[str]:
    """Return the used columns that are float32 and may have lost digits."""
    rounded: set[str] = set()
    for stored_name, stored in sample.items():
        names = [stored_name]
        if stored_name == MATRIX:
            names = [f"x{place}" for place in range(np.shape(stored)[1])]  # type: ignore[arg-type]
        if not is_float32(stored) or not any(name in used for name in names):
            continue
        table = _as_table(stored)
        # An indicator gains nothing from being known as exact, and so is spared the pass.
        whole = _all_whole(table) & (np.abs(table) > 1).any(axis=0)
        if whole.any():
            whole[whole] = _whole_throughout(stored_name, whole, rows)
        rounded.update(name for name, is_whole in zip(names, whole, strict=True) if not is_whole)
    return rounded


def _whole_throughout(name: str, chosen: Flags, rows: Rows) -> Flags:
    def summarise(chunk: Chunk) -> Flags:
        table = _as_table(chunk.columns[name])
        return _all_whole(table if chosen.all() else table[:, chosen])

    rows.expect_passes()
    return rows.fold(summarise, np.logical_and, _BLOCK_ROWS)


def _as_table(column: Column) -> Array:
    values = np.asarray(column)
    return values[:, None] if values.ndim == 1 else values


def _all_whole(table: Array) -> Flags:
    """Return for each column whether its values are whole and exact. A missing value counts as such."""
    return np.asarray(~((np.floor(table) < table) | (np.abs(table) >= _ALL_WHOLE_FROM)).any(axis=0))


def _relative_error(variable: Node, rounded: set[str], sample: Mapping[str, Column], learnt: Learnt) -> float:
    """Return the rounding of a variable relative to its size. Centring, as in scale(x), magnifies it."""
    inputs = [name for name in variable.columns() if name in rounded]
    if not inputs:
        return 0.0
    if variable.kind == "name":
        return FLOAT32_EPSILON

    def evaluated(columns: Mapping[str, Column]) -> Floats:
        return Values(columns, len(sample[inputs[0]]), int, learnt).floats(variable)

    error = 0.0
    # The sample is not screened, so it may hold a value outside a function's domain.
    with np.errstate(all="ignore"), suppress(DataError):
        values = evaluated(sample)
        size = np.linalg.norm(np.nan_to_num(values))
        for name in inputs:
            nudged = np.asarray(sample[name], float) * (1 - FLOAT32_EPSILON / 2)
            moves = np.abs(evaluated({**sample, name: nudged}) - values) / size
            error += float(np.linalg.norm(moves[moves < _JUMP / np.sqrt(values.size)]))
    return max(error, FLOAT32_EPSILON)
