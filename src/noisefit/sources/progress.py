"""A progress bar on standard error, for a pass that turns out long while a person is watching."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PATIENCE_SECONDS = 0.7
_screen = threading.Lock()


@contextmanager
def progress(label: str, total: int | None, unit: str = "rows") -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of units done. Only one bar is shown at a time."""
    due = time.monotonic() + _PATIENCE_SECONDS
    watched = sys.stderr is not None and sys.stderr.isatty()
    bars: list[tuple[Any, Any]] = []

    def show(done: int) -> None:
        if not watched or time.monotonic() < due:
            return
        if not bars:
            if not _screen.acquire(blocking=False):
                return
            stack.callback(_screen.release)
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TimeRemainingColumn

            columns = (label, BarColumn(), f"{{task.completed:,}} {unit}", TimeRemainingColumn())
            bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            bars.append((bar, bar.add_task(label, total=total, completed=done)))
            stack.enter_context(bar)
        bar, task = bars[0]
        bar.update(task, completed=done)

    with ExitStack() as stack:
        yield show
