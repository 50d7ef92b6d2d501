"""The bytes of one input: a file, standard input or an open stream, perhaps compressed."""

from __future__ import annotations

import mmap
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from noisefit.errors import DataError, quoted
from noisefit.sources.spool import temporary_file, temporary_space
from noisefit.sources.stream import changed

EXPANDED_BYTES = 256 << 20  # beyond this size,
EXPANSION = 200  # a compressed file may expand only so many times
_DEFLATE_AT_BEST = 1032
_COPY_BYTES = 4 << 20


def check_expansion(name: str, packed: int, expanded: int) -> None:
    if expanded > max(EXPANDED_BYTES, EXPANSION * packed):
        raise DataError(
            f"{name} has {packed:,} bytes but expands to {expanded:,} or more. The limit is "
            f"{EXPANSION} times its size, or {EXPANDED_BYTES >> 20} MB if that is more. "
            "If the file is whole and you trust it, store it uncompressed."
        )


class Stored:
    """Bytes that can be read any number of times. Those of a pipe or stream are copied to disk first."""

    def __init__(self, source: str | IO[Any]) -> None:
        self.name = (
            "the stream"
            if not isinstance(source, str)
            else "standard input"
            if source == "-"
            else quoted(source)
        )
        self.path: str | None = None
        self._copy: IO[bytes] | None = None
        self.compressed = False
        with self._explained():
            if not isinstance(source, str):
                self._keep(source)
            elif source == "-":
                if sys.stdin is None or sys.stdin.isatty():
                    raise DataError("Nothing is piped to standard input. Pipe a table in, or name a file.")
                self._keep(sys.stdin.buffer)
            elif stat.S_ISFIFO(os.stat(source).st_mode):
                with open(source, "rb") as pipe:
                    self._keep(pipe)
            else:
                self.path = os.path.abspath(source)
            self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        if not self.size:
            raise DataError(f"There is nothing in {self.name}. It needs a header row and rows of data.")
        with self.open() as stream:
            if stream.read(2) == b"\x1f\x8b":
                self.compressed = True
                stream.seek(max(self.size - 4, 0))
                stated = int.from_bytes(stream.read(4), "little")
                if (
                    stated <= _DEFLATE_AT_BEST * self.size
                ):  # else the file is cut short, and reading will say so
                    check_expansion(self.name, self.size, stated)

    def _keep(self, stream: IO[Any], packed: int | None = None) -> None:
        with temporary_space():
            copy = temporary_file(self)
        while block := stream.read(_COPY_BYTES):
            with temporary_space():
                copy.write(block.encode() if isinstance(block, str) else block)
                copy.flush()
            if packed is not None:
                check_expansion(self.name, packed, copy.tell())
        self._copy = copy

    def _current_stamp(self) -> tuple[int, int]:
        status = os.stat(self.path) if self.path else os.fstat(self._own().fileno())
        return status.st_size, status.st_mtime_ns if self.path else 0

    @property
    def shareable(self) -> bool:
        """Whether another process finds these bytes under the same path."""
        return self._copy is None

    def _own(self) -> IO[bytes]:
        assert self._copy is not None
        return self._copy

    def check_unchanged(self) -> None:
        if self._copy is None and not (
            self.path and os.path.exists(self.path) and self._current_stamp() == self._stamp
        ):
            raise changed(f"The file {self.name}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, OSError) as error:
            if isinstance(error, OSError) and error.strerror:
                raise DataError(f"Cannot read {self.name}: {error.strerror}. Check the path.") from error
            raise DataError(
                f"Cannot read {self.name}: it is cut short or damaged ({error}). Copy or save it again."
            ) from error

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A binary stream of the decompressed bytes, with a position of its own."""
        with self._explained(), ExitStack() as stack:
            stream: Any
            if self._copy is None and self.path:
                stream = stack.enter_context(open(self.path, "rb"))
            else:
                stream = stack.enter_context(mmap.mmap(self._own().fileno(), 0, access=mmap.ACCESS_READ))
            if self.compressed:
                import gzip

                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            yield stream

    def seekable(self) -> str | IO[bytes]:
        """The path or open file of the decompressed bytes, for a library that jumps about in them."""
        if self.compressed:
            with self.open() as stream:
                self._keep(stream, self.size)
            self.compressed = False
        if self._copy is None and self.path:
            return self.path
        self._own().seek(0)
        return self._own()
