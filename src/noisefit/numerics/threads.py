"""The one thread pool, and folds over it."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Summary = TypeVar("Summary")

_LOOKAHEAD = 2  # More jobs under way would hold more blocks in memory.


class _Shared:
    """What a forked child must not inherit: its parent's threads are gone and its lock may be held."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool: ThreadPoolExecutor | None = None
        self.folding = threading.local()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()


def _start_afresh() -> None:
    global _shared
    inherited, _shared = _shared, _Shared()
    if inherited.blas_users:
        inherited.blas_limit.restore_original_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


@cache
def thread_count() -> int:
    """Return the cores this process may use, or NOISEFIT_THREADS."""
    stated = os.environ.get("NOISEFIT_THREADS", "")
    if stated.isdecimal() and int(stated) > 0:
        return int(stated)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas(with_scipy: bool) -> Any:
    """Return the loaded BLAS libraries.

    SciPy brings one of its own, so they are sought again once it is there.
    """
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS off the cores our threads use. The setting is global, so the last user restores it."""
    shared = _shared
    with shared.lock:
        if not shared.blas_users:
            shared.blas_limit = _blas("scipy.linalg" in sys.modules).limit(limits=1)
        shared.blas_users += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.blas_users -= 1
            if not shared.blas_users:
                shared.blas_limit.restore_original_limits()


def _new_pool(threads: int, name: str) -> ThreadPoolExecutor | None:
    """Return a pool of threads, or None where Python allows none because the main thread has ended."""
    try:
        from concurrent.futures import ThreadPoolExecutor
    except RuntimeError:
        return None
    return ThreadPoolExecutor(threads, thread_name_prefix=name)


def _pool() -> ThreadPoolExecutor | None:
    with _shared.lock:
        if _shared.pool is None:
            _shared.pool = _new_pool(thread_count(), "noisefit")
        return _shared.pool


def _start(pool: ThreadPoolExecutor | None, job: Callable[[], Summary]) -> Callable[[], Summary]:
    """Start a job on the pool, and return a function that waits for its result.

    Where no thread is to be had, as with little memory or after the main thread has ended, that function
    does the job itself.
    """
    if pool is None:
        return job
    from concurrent.futures import Future

    outcome: Future[Summary] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(job())
            except BaseException as error:
                outcome.set_exception(error)

    try:
        pool.submit(run)
    except RuntimeError:
        if outcome.cancel():  # The pool may have queued the job all the same, and it must not run twice.
            return job
    return outcome.result


def ahead(jobs: Iterator[Callable[[], Summary]]) -> Iterator[Summary]:
    """Yield the results in order. After the first, often all that is wanted, the next ones are under way."""
    for job in islice(jobs, 1):
        yield job()
    upcoming = list(islice(jobs, _LOOKAHEAD))
    if not upcoming:
        return
    pool = _new_pool(_LOOKAHEAD, "noisefit-read")
    try:
        pending = deque(_start(pool, job) for job in upcoming)
        del upcoming
        for job in jobs:
            pending.append(_start(pool, job))
            yield pending.popleft()()
        while pending:
            yield pending.popleft()()
    finally:
        if pool is not None:
            pool.shutdown(wait=False, cancel_futures=True)


def fold_in_threads(
    items: Sequence[Item],
    summarise: Callable[[Item], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """Summarise at least one item on all cores and merge in order, so that results and errors repeat.

    Floating-point warnings are off inside: a fold reports trouble through non-finite summaries.
    """
    lanes = min(len(items), thread_count())
    if len(items) == 1 or getattr(_shared.folding, "active", False):
        with np.errstate(all="ignore"):
            return reduce(merge, map(summarise, items))
    abandoned = threading.Event()

    def run_lane(lane: int) -> Summary:
        first, *rest = items[lane * len(items) // lanes : (lane + 1) * len(items) // lanes]
        _shared.folding.active = True  # a nested fold would wait for the pool that it occupies
        try:
            with np.errstate(all="ignore"):
                total = summarise(first)
                for item in rest:
                    if abandoned.is_set():
                        break
                    total = merge(total, summarise(item))
                return total
        finally:
            _shared.folding.active = False

    with serial_blas():
        others = [_start(_pool(), partial(run_lane, lane)) for lane in range(1, lanes)]
        try:
            totals = [run_lane(0), *(result() for result in others)]
        finally:
            abandoned.set()
    with np.errstate(all="ignore"):
        return reduce(merge, totals)


def add(left: Any, right: Any) -> Any:
    """Return the merge for summaries that are sums: numbers, arrays, or tuples of them."""
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    return left + right
