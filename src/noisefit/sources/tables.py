"""Result tables, in the library that the data came in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def make_table(columns: Mapping[str, Any], pandas: bool, index: Any = None) -> Any:
    """Return a pandas frame, with `index` if one is given, or else a polars frame. Arrays are not copied."""
    if pandas:
        import pandas as pd

        return pd.DataFrame(dict(columns), index=index, copy=False)
    import polars as pl

    return pl.DataFrame(dict(columns), strict=False)


def table_of_rows(rows: Sequence[Mapping[str, Any]], pandas: bool) -> Any:
    """Return the frame of one or more rows that have the same keys."""
    return make_table({name: [row[name] for row in rows] for name in rows[0]}, pandas)
