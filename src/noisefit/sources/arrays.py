"""NumPy arrays and sequences of Python objects as numbers, labels or text."""

from __future__ import annotations

import datetime
from numbers import Number
from typing import Any

import numpy as np

from noisefit.numerics import Array
from noisefit.sources.base import Factor
from noisefit.sources.codes import encode_objects, looked_up, narrow
from noisefit.sources.days import as_days
from noisefit.sources.raw import FLAG_LEVELS, Deferred, Raw, Text, UnusableColumnError, level_text

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)


def from_numpy(values: Array) -> Raw:
    """Return the raw column for an array of any type."""
    kind = values.dtype.kind
    if kind in "mM":
        _check_time_unit(values.dtype)
    if values.ndim != 1:
        if values.shape[1:] == (1,):
            return from_numpy(values.reshape(-1) if type(values) is np.ndarray else np.ravel(values))
        raise UnusableColumnError(f"an array of shape {values.shape}")
    if type(values) is not np.ndarray:
        if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
            return from_numpy(np.asarray(values))
        if kind in "fiumM":
            return Deferred(values, _unmasked, dates=kind == "M")
        return from_objects(np.where(values.mask, np.array(None), values.data))
    if kind in "fiu":
        usual = values.dtype.isnative and values.flags.aligned and values.dtype.char not in "eg"
        return values if usual else Deferred(values, _floats)
    if kind == "b":
        return Factor(values.view(np.int8), FLAG_LEVELS)
    if kind in "mM":
        return Deferred(values, _floats, dates=kind == "M")
    if kind == "S":
        return from_numpy(np.char.decode(values, "utf-8", "backslashreplace"))
    if kind in "OUT":
        return from_objects(values)
    raise UnusableColumnError(f"values of type {values.dtype}")


def float_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """Return the type that numbers are converted to. float32 stays, since it tells how they were rounded."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def _check_time_unit(dtype: np.dtype[Any]) -> None:
    unit = np.datetime_data(dtype)[0]
    if dtype.kind == "m" and unit in ("Y", "M"):
        raise UnusableColumnError(
            f"durations in months or years ({dtype}), which are no fixed number of days"
        )
    if unit in ("ps", "fs", "as"):
        raise UnusableColumnError(f"times in a unit below the nanosecond ({dtype})")


def _floats(values: Array) -> Array:
    return as_days(values) if values.dtype.kind in "mM" else values.astype(float_type(values.dtype))


def _unmasked(values: Any) -> Array:
    return np.where(values.mask, np.nan, _floats(values.data))


def from_objects(values: Array) -> Raw:
    """Return the raw column for an array of objects or text."""
    if len(values) and type(values[0]) in (int, float):
        types = set(map(type, values))
        if types <= {float, type(None)}:
            return values.astype(np.float64)
        if types == {int}:
            whole = np.array(values.tolist())
            if whole.dtype.kind in "iu":
                return whole
    try:
        found = encode_objects(values)
    except (TypeError, ValueError):
        raise UnusableColumnError("lists or other containers") from None
    levels = [level.item() if isinstance(level, np.bool_ | np.str_) else level for level in found.levels]
    if set(map(type, levels)) == {str}:
        return Text(levels, found.codes)
    present = np.array([not _is_missing(level) for level in levels], bool)
    levels = [level for level, kept in zip(levels, present, strict=True) if kept]
    codes = looked_up(narrow(np.where(present, present.cumsum() - 1, -1), len(levels)), found.codes, -1)
    if any(isinstance(level, complex | np.complexfloating | tuple) for level in levels):
        raise UnusableColumnError("complex numbers or tuples")
    if levels and all(isinstance(level, bool) for level in levels):
        return Factor(looked_up(np.array(levels, np.int8), codes, -1), FLAG_LEVELS)
    if all(isinstance(level, _NUMERIC) for level in levels):
        numbers = np.array([_number(level) for level in levels], np.float64)
        dates = {isinstance(level, datetime.date | np.datetime64) for level in levels}
        if len(dates) > 1:
            raise UnusableColumnError("both dates and numbers")
        wall_clock = None
        if any(getattr(level, "tzinfo", None) and isinstance(level, datetime.datetime) for level in levels):
            # Equal moments in different zones share a level, so this goes by the rows.
            wall_clock = Deferred(values, _wall_clock_days, True)
        stored = np.float32 if set(map(type, levels)) == {np.float32} else np.float64
        return Deferred(codes, np.append(numbers, np.nan).astype(stored).take, True in dates, wall_clock)
    merged = encode_objects(np.array([level_text(level) for level in levels], object))
    return Text(merged.levels, looked_up(merged.codes, codes, -1))


_NUMERIC = (Number, datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def _wall_clock_days(values: Array) -> Array:
    naive = (value.replace(tzinfo=None) if getattr(value, "tzinfo", None) else value for value in values)
    return np.array([np.nan if _is_missing(value) else _number(value) for value in naive])


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _number(value: Any) -> float:
    if isinstance(value, np.datetime64 | np.timedelta64):
        _check_time_unit(value.dtype)
        return float(as_days(np.array([value]))[0])
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value)
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=value.tzinfo or datetime.UTC) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    try:
        return float(value / _DAY if isinstance(value, datetime.timedelta) else value)
    except OverflowError:
        raise UnusableColumnError("a number beyond the range of float64") from None
