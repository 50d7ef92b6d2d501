"""Writing files, all or nothing."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from noisefit.errors import DataError, quoted
from noisefit.numerics.threads import ahead
from noisefit.sources.written import WrittenRows


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only if the block ends without an error."""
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
    """Return whether the path is written in place: a pipe, a device, or /dev/stdout wherever it leads."""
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


def write_csv(blocks: Iterable[WrittenRows], file: BinaryIO) -> None:
    """Write the blocks as one CSV table, under the first one's names."""
    import polars as pl

    def with_header() -> Iterator[WrittenRows]:
        for number, block in enumerate(blocks):
            if number == 0:
                yield WrittenRows(block.columns, pl.DataFrame([block.columns], orient="row"))
            yield block

    for text in ahead(block.csv for block in with_header()):
        file.write(text)
