"""One column of any table library, as numbers, labels or text. Numbers are not copied."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from noisefit.errors import DataError, quoted
from noisefit.numerics import Array, Floats, Ints
from noisefit.sources.base import Factor
from noisefit.sources.cells import may_be_values
from noisefit.sources.codes import encode_arrow, encode_objects, encode_polars, looked_up, narrow

if TYPE_CHECKING:
    import polars as pl

FLAG_LEVELS = (False, True)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Deferred:
    """Numbers that NumPy cannot view. They are converted a slice at a time, so no copy is ever whole."""

    values: Any
    convert: Callable[[Any], Array]
    dates: bool = False

    def __getitem__(self, rows: slice) -> Array:
        return self.convert(self.values[rows])

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, slots=True)
class Text:
    """Text whose meaning is still open. Row i holds `cells[codes[i]]`, or `cells[i]` without codes."""

    cells: Sequence[Any] | pl.Series
    codes: Ints | None = None

    def __len__(self) -> int:
        return len(self.cells if self.codes is None else self.codes)

    def factor(self) -> Factor:
        if self.codes is None:
            return encode_polars(self.series())
        return Factor(self.codes, list(self.cells))

    def series(self) -> pl.Series:
        import polars as pl

        return self.cells if isinstance(self.cells, pl.Series) else pl.Series(self.cells, dtype=pl.String)

    def by_row(self, per_cell: Array, missing: object) -> Array:
        return per_cell if self.codes is None else looked_up(per_cell, self.codes, missing)


Raw: TypeAlias = Array | Deferred | Factor | Text


class _UnusableError(Exception):
    """Carries a description of values that are neither numbers nor labels."""


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: a library that is not loaded made no value."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def raw_column(name: str, values: Any) -> Raw:
    """The column as it is stored, before a model has said what it needs."""
    try:
        if isinstance(values, np.ndarray):
            return _from_numpy(values)
        if is_instance(values, "polars", "Series"):
            return _from_polars(values)
        if is_instance(values, "pandas", "Series", "Index"):
            return _from_pandas(values.array)
        if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
            return _from_pandas(values)
        if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
            return _from_arrow(values)
        if hasattr(values, "__array__"):
            return _from_numpy(np.asarray(values))
        return _from_objects(np.fromiter(values, object, len(values)))
    except _UnusableError as error:
        raise DataError(
            f"Column {quoted(name)} holds {error}. "
            "Give it one real number, date, boolean or text in each row."
        ) from None


def level_text(value: object) -> str:
    """A value as it would be typed: 6, not 6.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _from_numpy(values: Array) -> Raw:
    kind = values.dtype.kind
    if values.ndim != 1:
        if values.shape[1:] == (1,):
            return _from_numpy(values.reshape(-1) if type(values) is np.ndarray else np.ravel(values))
        raise _UnusableError(f"an array of shape {values.shape}")
    if type(values) is not np.ndarray:
        if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
            return _from_numpy(np.asarray(values))
        if kind in "fiumM":
            return Deferred(values, _unmasked, dates=kind == "M")
        return _from_objects(np.where(values.mask, np.array(None), values.data))
    if kind in "fiu":
        usual = values.dtype.isnative and values.flags.aligned and values.dtype.char not in "eg"
        return values if usual else Deferred(values, _floats)
    if kind == "b":
        return Factor(values.view(np.int8), FLAG_LEVELS)
    if kind in "mM":
        return Deferred(values, _floats, dates=kind == "M")
    if kind == "S":
        return _from_numpy(np.char.decode(values, "utf-8", "backslashreplace"))
    if kind in "OUT":
        return _from_objects(values)
    raise _UnusableError(f"values of type {values.dtype}")


def _floats(values: Array) -> Floats:
    if values.dtype.kind not in "mM":
        return values.astype(np.float64)
    since_epoch = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
    days: Floats = since_epoch / np.timedelta64(1, "D")
    return days


def _unmasked(values: Any) -> Floats:
    return np.where(values.mask, np.nan, _floats(values.data))


def _from_objects(values: Array) -> Raw:
    if len(values) and type(values[0]) in (int, float):
        types = set(map(type, values))
        if types <= {float, type(None)}:
            return values.astype(np.float64)
        if types == {int} and (whole := np.array(values.tolist())).dtype.kind in "iu":
            return whole
    try:
        found = encode_objects(values)
    except TypeError:
        raise _UnusableError("lists or other containers") from None
    levels = [level.item() if isinstance(level, np.bool_ | np.str_) else level for level in found.levels]
    if set(map(type, levels)) == {str}:
        return Text(levels, found.codes)
    present = np.array([not _is_missing(level) for level in levels], bool)
    levels = [level for level, kept in zip(levels, present, strict=True) if kept]
    codes = looked_up(narrow(np.where(present, present.cumsum() - 1, -1), len(levels)), found.codes, -1)
    if any(isinstance(level, complex | np.complexfloating | tuple) for level in levels):
        raise _UnusableError("complex numbers or tuples")
    if levels and all(isinstance(level, bool) for level in levels):
        return Factor(looked_up(np.array(levels, np.int8), codes, -1), FLAG_LEVELS)
    if all(isinstance(level, _NUMERIC) for level in levels):
        numbers = np.array([_number(level) for level in levels], np.float64)
        dates = {isinstance(level, datetime.date | np.datetime64) for level in levels}
        if len(dates) > 1:
            raise _UnusableError("both dates and numbers")
        return Deferred(codes, np.append(numbers, np.nan).take, True in dates)
    merged = encode_objects(np.array([level_text(level) for level in levels], object))
    return Text(merged.levels, looked_up(merged.codes, codes, -1))


_NUMERIC = (Number, datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _number(value: Any) -> float:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_floats(np.array([value]))[0])
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=value.tzinfo or datetime.UTC) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    try:
        return float(value / _DAY if isinstance(value, datetime.timedelta) else value)
    except OverflowError:
        raise _UnusableError("a number beyond the range of float64") from None


def _categories(codes: Ints, levels: list[Any], ordered: bool) -> Factor:
    """An order that is merely the sorted one is not declared: other blocks may have other categories."""
    if not (set(map(type, levels)) <= {int, float} or set(map(type, levels)) == {bool}):
        merged = encode_objects(np.array([level_text(level) for level in levels], object))
        if len(merged.levels) < len(levels):
            codes = looked_up(merged.codes, codes, -1)
        levels = list(merged.levels)
    return Factor(codes, levels, ordered or levels != sorted(levels))


def as_categories(values: pl.Series) -> Factor:
    """Numbers or dates that were categories before they were saved."""
    if values.dtype.is_temporal():
        return encode_polars(values.cast(str).str.replace(r"(?: 00:00:00)?(?:\.0+)?$", ""))
    levels = values.drop_nulls().unique().sort()
    codes = np.where(values.is_null().to_numpy(), -1, levels.search_sorted(values).cast(int).to_numpy())
    return Factor(narrow(codes, len(levels)), levels.to_list())


def _from_pandas(values: Any) -> Raw:
    import pandas as pd

    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        levels = levels.astype(str) if levels.dtype.kind in "mM" else levels
        return _categories(values.codes, levels.tolist(), bool(dtype.ordered))
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return _from_arrow(values.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_numpy(np.asarray(values.tz_convert(None)))
    if isinstance(dtype, pd.PeriodDtype):
        return _from_numpy(np.asarray(values.to_timestamp()))
    if isinstance(values, pd.arrays.BooleanArray):
        return Factor(values.to_numpy(np.int8, na_value=-1), FLAG_LEVELS)
    if isinstance(values, pd.arrays.IntegerArray) and not values.isna().any():
        return _from_numpy(values.to_numpy(dtype.numpy_dtype))
    if dtype.kind in "fiu" and not isinstance(values, pd.arrays.NumpyExtensionArray):
        return Deferred(values, lambda some: some.to_numpy(np.float64, na_value=np.nan))
    return _from_numpy(np.asarray(values))


def _from_polars(values: pl.Series) -> Raw:
    import polars as pl

    dtype = values.dtype
    if dtype in (pl.Float64, pl.Float32) or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)):
        viewable = values.n_chunks() == 1 and not values.has_nulls()
        return values.to_numpy() if viewable else Deferred(values, pl.Series.to_numpy)
    if dtype == pl.String:
        if may_be_values(values.head(32).drop_nulls().to_list()):
            return Text(values)  # numbers and dates are mostly distinct, so codes would save nothing
        found = encode_polars(values)
        return Text(found.levels, found.codes)
    if dtype == pl.Boolean:
        return Factor(values.cast(pl.Int8).fill_null(-1).to_numpy(), FLAG_LEVELS)
    if dtype in (pl.Enum, pl.Categorical):
        return encode_polars(values)
    if dtype == pl.Time:
        return _from_polars(values.cast(pl.Duration("ns")))
    if dtype.is_temporal():
        return Deferred(values, lambda some: _floats(some.to_numpy()), dates=dtype != pl.Duration)
    if dtype.is_numeric() or dtype == pl.Null:
        return Deferred(values, lambda some: some.cast(pl.Float64).to_numpy())
    if dtype == pl.Object:
        return _from_objects(values.to_numpy())
    raise _UnusableError(f"values of type {dtype}")


def _from_arrow(values: Any) -> Raw:
    import pyarrow as pa

    kind, types = values.type, pa.types
    if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
        values = values.chunk(0)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        found = encode_arrow(values)
        return Text(found.levels, found.codes)
    if types.is_dictionary(kind):
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        codes = narrow(values.indices.cast(pa.int32()).fill_null(-1).to_numpy(), len(values.dictionary))
        levels = values.dictionary.to_pylist()
        if None in levels:
            return _from_arrow(values.dictionary_decode().dictionary_encode())
        found = _categories(codes, levels, kind.ordered)
        return Factor(found.codes, found.levels, kind.ordered)  # else the order is that of first appearance
    if types.is_boolean(kind):
        return Factor(values.cast(pa.int8()).fill_null(-1).to_numpy(), FLAG_LEVELS)
    if types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind):
        viewable = isinstance(values, pa.Array) and not values.null_count
        return _from_numpy(values.to_numpy()) if viewable else Deferred(values, np.asarray)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return Deferred(values, lambda some: _floats(np.asarray(some)), dates=not types.is_duration(kind))
    if types.is_nested(kind):
        raise _UnusableError(f"values of type {kind}")
    return _from_numpy(np.asarray(values))
