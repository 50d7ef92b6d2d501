"""One column of any table library, as numbers, labels or text. Numbers are not copied."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.errors import DataError, quoted
from noisefit.sources.arrays import float_type, from_numpy, from_objects
from noisefit.sources.arrow import column_of, from_arrow
from noisefit.sources.base import Factor
from noisefit.sources.cells import may_be_values
from noisefit.sources.codes import encode_enum, encode_polars
from noisefit.sources.days import as_days
from noisefit.sources.engine import is_forked
from noisefit.sources.raw import (
    FLAG_LEVELS,
    Deferred,
    Raw,
    Text,
    UnusableColumnError,
    categories,
)

if TYPE_CHECKING:
    import polars as pl


def is_instance(value: object, module: str, *classes: str) -> bool:
    """Test as `isinstance` does, but import nothing: a library that is not loaded made no value."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def raw_column(name: str, fetch: Callable[[int], Any], position: int) -> Raw:
    """Return the column `fetch(position)` as it is stored, before a model has said what it needs."""
    try:
        return _from_any(fetch(position))
    except UnusableColumnError as error:
        raise DataError(
            f"Column {quoted(name)} holds {error}. "
            "Give it one real number, date, boolean or text in each row."
        ) from None


def _from_any(values: Any) -> Raw:
    if isinstance(values, np.ndarray):
        return from_numpy(values)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(values)
    if is_instance(values, "polars", "Series"):
        return _from_polars(values)
    if is_instance(values, "pandas", "Series", "Index"):
        return from_numpy(values.values) if isinstance(values.dtype, np.dtype) else _from_pandas(values.array)
    if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        return _from_pandas(values)
    if hasattr(values, "__array__"):
        return from_numpy(np.asarray(values))
    return from_objects(np.fromiter(values, object, len(values)))


def _from_pandas(values: Any) -> Raw:
    import pandas as pd

    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        if levels.dtype.kind in "mM":
            levels = levels.astype(str)
        elif levels.dtype == np.float32:
            levels = np.asarray(levels).astype(str).astype(float)  # 0.1 is not to become 0.10000000149.
        return categories(values.codes, levels.tolist(), bool(dtype.ordered))
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return from_arrow(values.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        wall_clock = Deferred(values, lambda some: as_days(np.asarray(some.tz_localize(None))), True)
        return Deferred(np.asarray(values.tz_convert(None)), as_days, True, wall_clock)
    if isinstance(dtype, pd.PeriodDtype):
        return from_numpy(np.asarray(values.to_timestamp()))
    if isinstance(values, pd.arrays.BooleanArray):
        return Factor(values.to_numpy(np.int8, na_value=-1), FLAG_LEVELS)
    if isinstance(values, pd.arrays.IntegerArray) and not values.isna().any():
        return from_numpy(values.to_numpy(dtype.numpy_dtype))
    if dtype.kind in "fiu" and not isinstance(values, pd.arrays.NumpyExtensionArray):
        stored = float_type(np.dtype(dtype.type))
        return Deferred(values, lambda some: some.to_numpy(stored, na_value=np.nan))
    return from_numpy(np.asarray(values))


def _from_polars(values: pl.Series) -> Raw:
    import polars as pl

    dtype = values.dtype
    is_plain = dtype in (pl.Float64, pl.Float32) or (
        dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)
    )
    if is_plain and values.n_chunks() == 1 and not values.has_nulls():
        return values.to_numpy()
    if is_forked() and dtype != pl.Object:
        import pyarrow as pa

        return from_arrow(pa.chunked_array(values))  # polars may have lost its threads.
    if is_plain:
        return Deferred(values, pl.Series.to_numpy)
    if isinstance(dtype, pl.Enum):
        return encode_enum(values, dtype.categories.to_list())
    if dtype == pl.String:
        if may_be_values(values.head(32).drop_nulls().to_list()):
            return Text(values)  # numbers and dates are mostly distinct, so codes would save nothing
        found = encode_polars(values)
        return Text(found.levels, found.codes)
    if dtype == pl.Boolean:
        return Factor(values.cast(pl.Int8).fill_null(-1).to_numpy(), FLAG_LEVELS)
    if dtype == pl.Categorical:
        return encode_polars(values)
    if dtype == pl.Time:
        return _from_polars(values.cast(pl.Duration("ns")))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        wall_clock = Deferred(values, lambda some: as_days(some.dt.replace_time_zone(None).to_numpy()), True)
        return Deferred(values, lambda some: as_days(some.to_numpy()), True, wall_clock)
    if dtype.is_temporal():
        return Deferred(values, lambda some: as_days(some.to_numpy()), dates=dtype != pl.Duration)
    if dtype.is_numeric() or dtype == pl.Null:
        stored = pl.Float32 if dtype.is_float() else pl.Float64
        return Deferred(values, lambda some: some.cast(stored).to_numpy())
    if dtype == pl.Object:
        return from_objects(values.to_numpy())
    if type(dtype).__name__ == "Extension":  # Only newer releases of polars have this type.
        import pyarrow as pa

        return from_arrow(column_of(pa.table(values.to_frame()), 0))
    raise UnusableColumnError(f"values of type {dtype}")
