"""The bytes of one input: a file, standard input or an open stream, perhaps compressed."""

from __future__ import annotations

import importlib
import mmap
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import IO, Any

from noisefit.errors import DataError, listed, quoted
from noisefit.sources.spool import temporary_file, temporary_space
from noisefit.sources.stream import changed

EXPANDED_BYTES = 256 << 20  # beyond this size,
EXPANSION = 200  # a compressed file may expand only so many times
_DEFLATE_AT_BEST = 1032
_COPY_BYTES = 4 << 20
_START_BYTES = 64
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]1AY&SY",
    "lzma": rb"\xfd7zXZ\0",
    "zip": rb"PK\x03\x04",
}
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype", "xl/workbook.xml"}


def check_expansion(name: str, packed: int, expanded: int) -> None:
    """Refuse a compressed file that expands beyond the limit."""
    if expanded > max(EXPANDED_BYTES, EXPANSION * packed):
        raise DataError(
            f"{name} has {packed:,} bytes but expands to {expanded:,} or more. The limit is "
            f"{EXPANSION} times its size, or {EXPANDED_BYTES >> 20} MB if that is more. "
            "If the file is whole and you trust it, store it uncompressed."
        )


class MappedFile(mmap.mmap):
    """A memory map that libraries take for a binary file."""

    def seekable(self) -> bool:
        return True

    def seek(self, position: int, whence: Any = os.SEEK_SET) -> int:  # type: ignore[override]
        base = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: len(self)}[whence]
        super().seek(min(max(base + position, 0), len(self)))
        return self.tell()

    def readline(self, limit: int = -1) -> bytes:
        line = super().readline()
        return line if limit < 0 else line[:limit]


class StoredBytes:
    """Bytes that can be read any number of times. Those of a pipe or stream are copied to disk first."""

    def __init__(self, source: str | IO[Any]) -> None:
        self.name = "the stream"
        if isinstance(source, str):
            self.name = "standard input" if source == "-" else quoted(source)
        self.was_text = False  # a text stream was stored, in UTF-8
        self.path: str | None = None
        self._copy: IO[bytes] | None = None
        self._compression: str | None = None
        self._member = ""  # the one file in a zip archive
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
            raise self._empty()
        self.start = self._read_start()  # the first bytes, decompressed
        compression = next(
            (name for name, magic in _COMPRESSIONS.items() if re.match(magic, self.start)), None
        )
        if compression == "gzip":
            self._check_stated_size()
        if compression == "zip":
            self._member = self._only_member()
            compression = "zip" if self._member else None
        if compression:
            self._compression = compression
            self.start = self._read_start()
            if not self.start:
                raise self._empty()

    @property
    def compressed(self) -> bool:
        return self._compression is not None

    def _empty(self) -> DataError:
        return DataError(f"There is nothing in {self.name}. It needs a header row and rows of data.")

    def _read_start(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read(_START_BYTES))

    def _check_stated_size(self) -> None:
        with self.open() as stream:
            stream.seek(max(self.size - 4, 0))
            stated = int.from_bytes(stream.read(4), "little")
        # A larger size means that the file is cut short, and reading will say so.
        if stated <= _DEFLATE_AT_BEST * self.size:
            check_expansion(self.name, self.size, stated)

    def _only_member(self) -> str:
        """Return the name of the one file in a zip archive, or "" if the archive is a workbook."""
        from zipfile import ZipFile

        with self.open() as stream, ZipFile(stream) as archive:
            entries = archive.infolist()
        if any(entry.filename in _WORKBOOK_PARTS for entry in entries):
            return ""
        # macOS adds hidden files to every archive that it makes.
        files = [
            entry
            for entry in entries
            if not (entry.is_dir() or os.path.basename(entry.filename).startswith("."))
        ]
        if len(files) != 1:
            names = listed(file.filename for file in files)
            raise DataError(
                f"{self.name} is a zip archive of {len(files):,} files ({names}), and only one with a single "
                "file is read. Unpack it first."
            )
        if files[0].flag_bits & 1:
            raise DataError(f"{self.name} is protected by a password. Unpack it first.")
        check_expansion(self.name, self.size, files[0].file_size)
        return files[0].filename

    def _next_block(self, stream: IO[Any]) -> bytes:
        try:
            block = stream.read(_COPY_BYTES)
        except UnicodeError as error:
            raise DataError(
                f"Cannot read {self.name}: it was opened as text in an encoding that it is not in ({error}). "
                'Pass its path, or open it with "rb".'
            ) from error
        except ValueError as error:
            raise DataError(
                f"Cannot read {self.name}: {error}. Pass a file that is open for reading."
            ) from error
        if isinstance(block, str):
            self.was_text = True
            return block.encode(errors="backslashreplace")
        return bytes(block or b"")

    def _keep(self, stream: IO[Any], packed: int | None = None) -> None:
        with temporary_space():
            copy = temporary_file(self)
        while block := self._next_block(stream):
            with temporary_space():
                copy.write(block)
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
        except Exception as error:
            # Each decompressor has an error class of its own, in a module that is loaded only when needed.
            is_damage = type(error).__name__ in ("BadZipFile", "LZMAError")
            if not (is_damage or isinstance(error, EOFError | zlib.error | OSError | NotImplementedError)):
                raise
            if isinstance(error, OSError) and error.strerror:
                raise DataError(f"Cannot read {self.name}: {error.strerror}. Check the path.") from error
            raise DataError(
                f"Cannot read {self.name}: it is cut short or damaged ({error}). Copy or save it again."
            ) from error

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield a binary stream of the decompressed bytes, with a position of its own."""
        with self._explained(), ExitStack() as stack:
            stream: Any
            if self._copy is None and self.path:
                stream = stack.enter_context(open(self.path, "rb"))
            else:
                stream = stack.enter_context(MappedFile(self._own().fileno(), 0, access=mmap.ACCESS_READ))
            if self._compression == "zip":
                from zipfile import ZipFile

                stream = stack.enter_context(stack.enter_context(ZipFile(stream)).open(self._member))
            elif self._compression:
                stream = stack.enter_context(importlib.import_module(self._compression).open(stream))
            yield stream

    def unpacked_path(self) -> str | None:
        """Return the path of the decompressed bytes, or None if their temporary file has no name."""
        if self.compressed:
            with self.open() as stream:
                self._keep(stream, self.size)
            self._compression = None
        return self.path if self._copy is None else None

    def mapped(self) -> MappedFile:
        """Return the decompressed bytes with a position of their own, for a library that seeks in them."""
        path = self.unpacked_path()
        with self._explained(), open(path, "rb") if path else nullcontext(self._own()) as file:
            return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
