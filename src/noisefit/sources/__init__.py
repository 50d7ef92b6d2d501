"""Every kind of data, behind one interface."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from noisefit.errors import DataError
from noisefit.sources.base import Source
from noisefit.sources.columns import is_instance
from noisefit.sources.files.source import Files, FileSource, is_file, read
from noisefit.sources.iterables import Lazy, OneShot, Replayed
from noisefit.sources.memory import MemoryRows, open_table

__all__ = ["Files", "MemoryRows", "open_source", "read"]


@overload
def open_source(data: Files, needed: Sequence[str] = (), empty_rows: bool = False) -> FileSource: ...
@overload
def open_source(data: Any, needed: Sequence[str] = (), empty_rows: bool = False) -> Source: ...
def open_source(data: Any, needed: Sequence[str] = (), empty_rows: bool = False) -> Source:
    """Return the source for any kind of data.

    `needed` are column names that the caller expects, and show where a file's header is.
    With `empty_rows`, a file's rows of empty cells are kept, down to its last row of data.
    """
    table: Source | None = data if isinstance(data, Source) else open_table(data)
    if table is not None:
        return table
    if is_instance(data, "pandas", "Series") and data.index.inferred_type == "string":
        return open_source(dict(data.to_dict()))  # one row of a frame
    if is_instance(data, "polars", "LazyFrame"):
        return Lazy(data)
    if is_instance(data, "dask.dataframe", "DataFrame"):
        from noisefit.sources.dask import FrameOnCluster

        return FrameOnCluster(data)
    listed = isinstance(data, list | tuple) and len(data) > 0
    if (listed and all(map(is_file, data))) or is_file(data):
        data = read(data)
    if isinstance(data, Files):
        if not data.on_cluster:
            return FileSource(replace(data, options=replace(data.options, empty_rows=empty_rows)), needed)
        from noisefit.sources.dask import FilesOnCluster

        return FilesOnCluster(data, needed)
    if listed and all(isinstance(row, dict) and all(map(_is_cell, row.values())) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return open_source({name: [row.get(name) for row in data] for name in names})
    if isinstance(data, Iterator) or is_instance(data, "pyarrow", "RecordBatchReader"):
        return OneShot(iter(data))
    if isinstance(data, Iterable) and not hasattr(data, "__array__") and not isinstance(data, bytes):
        return Replayed(data)
    hint = " For a matrix without column names, use nf.fit_arrays." if isinstance(data, np.ndarray) else ""
    raise DataError(
        f"Cannot use a {type(data).__name__} as data. Pass a pandas, polars, Arrow or Dask table, "
        f"a dict of columns, a path, or an iterable of tables.{hint}"
    )


def _is_cell(value: object) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")
