"""Running polars' query engine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from noisefit.errors import DataError


@cache
def _first_user() -> int:
    return os.getpid()


def claim_engine() -> None:
    """A forked child inherits the engine without its threads, and would wait for them for ever."""
    if _first_user() != os.getpid():
        raise DataError(
            "polars, which reads this data, cannot run in a process that was forked after polars was used. "
            'Start processes with multiprocessing.get_context("spawn"), or load the table before forking.'
        )


@contextmanager
def engine_errors(what: str, advice: str) -> Iterator[None]:
    import polars as pl

    claim_engine()
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        if "dictionary key must fit" in reason:
            advice = "polars cannot read missing categories in an Arrow file from pandas. Save it as Parquet."
        raise DataError(f"Cannot read {what}: {reason!r}. {advice}") from error
