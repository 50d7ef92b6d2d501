"""Blocks kept for another pass: the first few in memory, the rest in a file that has no name."""

from __future__ import annotations

import mmap
import pickle
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Generic, TypeVar

from noisefit.errors import DataError

Block = TypeVar("Block")


@contextmanager
def temporary_space() -> Iterator[None]:
    """Explain a failure to write a temporary file."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write a temporary copy of the data: {error.strerror or error}. "
            "Set the environment variable TMPDIR to a folder with more room."
        ) from error


def temporary_file(owner: object) -> IO[bytes]:
    """Return a file that is closed with its owner. It has no name, so no way of ending leaves it behind."""
    import tempfile

    file = tempfile.TemporaryFile(prefix="noisefit-")  # noqa: SIM115
    weakref.finalize(owner, _discard, file)
    return file


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what a full disk refused
        file.close()


class Spool(Generic[Block]):
    """One thread at a time appends. Any thread or forked child may read, as no file position is shared."""

    def __init__(self) -> None:
        self._held: list[Block] = []
        self._file: IO[bytes] | None = None
        self._ends = [0]

    @property
    def in_memory(self) -> bool:
        return self._file is None

    def hold(self, block: Block) -> None:
        self._held.append(block)

    def write(self, block: Block) -> None:
        """Append a block, after all those that are held."""
        with temporary_space():
            self._file = self._file or temporary_file(self)
            pickle.dump(block, self._file, protocol=5)
            self._file.flush()
            self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._held) + len(self._ends) - 1

    def __iter__(self) -> Iterator[Block]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, position: int) -> Block:
        written = position - len(self._held)
        if self._file is None or written < 0:
            return self._held[position]
        begin, end = self._ends[written : written + 2]
        lead = begin % mmap.ALLOCATIONGRANULARITY
        with (
            mmap.mmap(
                self._file.fileno(), lead + end - begin, access=mmap.ACCESS_READ, offset=begin - lead
            ) as area,
            memoryview(area) as view,
        ):
            block: Block = pickle.loads(view[lead:])
        return block
