"""Running polars' query engine, whose threads do not survive a fork."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from noisefit.errors import DataError

_IMPORTING_PROCESS = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # This is PF_FORKNOEXEC among the flags of a Linux process.
_TRIAL_SECONDS = 3  # The trial takes milliseconds where it ends at all.
_working_in: set[int] = set()


def is_forked() -> bool:
    """Return whether this process is a copy of its parent, whose threads it lacks."""
    return _is_forked(os.getpid())


@cache
def _is_forked(process: int) -> bool:
    if process != _IMPORTING_PROCESS:
        return True
    try:
        with open("/proc/self/stat", "rb") as status:
            flags = int(status.read().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC)


def require_engine() -> None:
    """Raise if polars would wait for ever for threads that stayed behind in the parent process."""
    process = os.getpid()
    if process in _working_in:
        return
    if _working_in or (is_forked() and "polars" in sys.modules and not _passes_trial(process)):
        raise DataError(
            "polars, which parses this data, cannot run in a process that was forked after polars was used. "
            'Start processes with multiprocessing.get_context("spawn"), or use Parquet files.'
        )
    try:
        import concurrent.futures.thread  # noqa: F401
    except RuntimeError:  # polars imports that module too.
        raise DataError(
            "polars, which parses this data, cannot be loaded after the main thread has ended. "
            "Import polars first, or have the main thread join this one."
        ) from None
    _working_in.add(process)


@cache
def _passes_trial(process: int) -> bool:
    """Return whether a small query ends, since polars does not tell whether the parent has used it."""
    import polars as pl

    def query() -> None:
        frame = pl.read_csv(b"a,b\n1,2\n3,4\n")
        frame.lazy().select(pl.all() + 1).collect(engine="streaming")

    trial = threading.Thread(target=query, daemon=True)
    trial.start()
    trial.join(_TRIAL_SECONDS)
    return not trial.is_alive()


@contextmanager
def engine_errors(what: str, advice: str) -> Iterator[None]:
    """Turn polars' errors inside the block into a `DataError` about `what`."""
    require_engine()
    import polars as pl

    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"Cannot read {what}: {reason!r}. {advice}") from error
