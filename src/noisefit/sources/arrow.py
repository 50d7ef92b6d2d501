"""Columns of pyarrow as numbers, labels or text."""

from __future__ import annotations

import datetime
import json
from typing import Any

import numpy as np

from noisefit.numerics import Array
from noisefit.sources.arrays import from_numpy
from noisefit.sources.base import Factor
from noisefit.sources.codes import arrow_codes, arrow_view, encode_arrow, united
from noisefit.sources.days import as_days, moment_text
from noisefit.sources.raw import FLAG_LEVELS, Deferred, Raw, Text, UnusableColumnError, categories

_PERIOD = "pandas.period"


def column_of(table: Any, position: int) -> Any:
    """Return a column of a table or batch.

    Periods, which are stored as counts, come as their first moments.
    """
    values, notes = table.column(position), table.schema.field(position).metadata
    if notes and notes.get(b"ARROW:extension:name") == _PERIOD.encode():  # pandas has not registered its type
        return _period_starts(values, notes[b"ARROW:extension:metadata"])
    return values


def _period_starts(counts: Any, note: str | bytes) -> Any:
    """Return the timestamps at which periods start, from their counts and pandas' note on their length."""
    import pyarrow as pa

    try:
        import pandas as pd
    except ImportError:
        raise UnusableColumnError("periods, which only pandas can turn into dates") from None
    ordinals = np.asarray(counts.cast(pa.int64()).fill_null(pd.NaT.value))
    return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(note)["freq"]).to_timestamp())


def unwrapped(values: Any) -> Any:
    """Return the values of an array or chunked array without run-end encoding or an extension type."""
    import pyarrow as pa

    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        stored = values.cast(kind.storage_type)
        if kind.extension_name == _PERIOD:
            return _period_starts(stored, kind.__arrow_ext_serialize__())
        return unwrapped(stored)
    if pa.types.is_run_end_encoded(kind):
        import pyarrow.compute as pc

        return pc.run_end_decode(values)
    return values


def is_text(kind: Any) -> bool:
    """Return whether an Arrow type is one of its kinds of string."""
    from pyarrow import types

    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def from_arrow(values: Any) -> Raw:
    """Return the raw column for an array or a chunked array."""
    import pyarrow as pa

    values = unwrapped(values)
    kind, types = values.type, pa.types
    if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
        values = values.chunk(0)
    if types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind):
        viewable = isinstance(values, pa.Array) and not values.null_count
        return from_numpy(arrow_view(values)) if viewable else Deferred(values, np.asarray)
    if is_text(kind):
        found = encode_arrow(values)
        return Text(found.levels, found.codes)
    if types.is_dictionary(kind):
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        found = united(
            [categories(arrow_codes(chunk), _levels(chunk.dictionary), kind.ordered) for chunk in chunks]
        )
        return Factor(found.codes, found.levels, kind.ordered)  # Otherwise the order is that of appearance.
    if types.is_boolean(kind):
        return Factor(values.cast(pa.int8()).fill_null(-1).to_numpy(), FLAG_LEVELS)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        wall_clock = Deferred(values, _wall_clock_days, True) if getattr(kind, "tz", None) else None
        return Deferred(values, _days, not types.is_duration(kind), wall_clock)
    if types.is_nested(kind):
        raise UnusableColumnError(f"values of type {kind}")
    return from_numpy(np.asarray(values))


def _days(values: Any) -> Array:
    return as_days(np.asarray(values))


def _wall_clock_days(values: Any) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    zone = values.type.tz
    if zone[0] not in "+-":
        return _days(pc.local_timestamp(values))
    # Older releases of pyarrow know only named zones.
    offset = datetime.datetime.strptime(zone, "%z").utcoffset() or datetime.timedelta()
    return _days(pc.add(values.cast(pa.timestamp(values.type.unit)), pa.scalar(offset, pa.duration("s"))))


def _levels(dictionary: Any) -> list[Any]:
    import pyarrow as pa

    dictionary = unwrapped(dictionary)
    levels: list[Any] = dictionary.to_pylist()
    if pa.types.is_timestamp(dictionary.type):
        return [level and moment_text(level) for level in levels]
    if pa.types.is_float32(dictionary.type):
        return [level and float(str(np.float32(level))) for level in levels]
    return levels
