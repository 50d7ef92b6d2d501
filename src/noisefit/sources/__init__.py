"""Every kind of data, behind one interface."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from noisefit.sources.base import Source
from noisefit.sources.memory import MemoryRows, open_table

__all__ = ["MemoryRows", "open_source"]


def open_source(data: Any, needed: Sequence[str] = ()) -> Source:
    """`needed` are column names that the caller expects. They show where a file's header is."""
    if isinstance(data, Source):
        return data
    table = open_table(data)
    if table is not None:
        return table
    import polars as pl

    return open_source(
        pl.read_parquet(data)
        if str(data).endswith(".parquet")
        else pl.read_csv(data, infer_schema_length=None)
    )
