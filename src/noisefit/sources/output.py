"""Writing files: all or nothing, and safe to open in a spreadsheet."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from noisefit.errors import DataError, quoted

if TYPE_CHECKING:
    import polars as pl

_FORMULA_START = r"^(?:\s*[=+\-@]|[\t\r])"
# Digits and marks without a name or a bracket call nothing, so signed numbers in any spelling are left alone.
_HARMLESS = r"^\s*[+-](?:[\p{Sc}\d.,'\u2019\s]*(?:\d[eE][+-]?\d+)?[%\p{Sc}]?|(?i:inf|infinity))\s*$"


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"A path to write to is needed, not {quoted(path)}.")
    try:
        if _is_stream(os.fspath(path)):
            with open(path, "ab") as stream:
                yield stream
        else:
            with _replacing(os.path.realpath(path)) as file:
                yield file
    except OSError as error:
        raise DataError(
            f"Cannot write {quoted(os.fspath(path))}: {error.strerror or error}. "
            "Check that the folder exists, may be written to and has room."
        ) from error


def _is_stream(path: str) -> bool:
    """Pipes and devices cannot be replaced, and /dev/stdout must not be, even when it leads to a file."""
    if os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _replacing(target: str) -> Iterator[BinaryIO]:
    exists = os.path.exists(target)
    if exists:
        os.close(os.open(target, os.O_WRONLY))  # renaming would get round a write protection
    draft = os.path.join(os.path.dirname(target), f".noisefit-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if exists:
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write frames as one CSV table. Text that a spreadsheet would run gets a leading apostrophe."""
    import polars as pl

    def as_text(cells: pl.Expr) -> pl.Expr:
        runs = cells.str.contains(_FORMULA_START) & ~cells.str.contains(_HARMLESS)
        return pl.when(runs).then("'" + cells).otherwise(cells).name.keep()

    def write(frame: pl.DataFrame) -> None:
        safe = frame.with_columns(
            as_text(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)),
            pl.col(pl.Float32, pl.Float64).fill_nan(None),
        )
        file.write(safe.write_csv(include_header=False).encode())

    for number, frame in enumerate(frames):
        if number == 0:
            write(pl.DataFrame([frame.columns], orient="row"))
        write(frame)
