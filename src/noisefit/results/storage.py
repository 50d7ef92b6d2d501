"""Model files: strict, versioned JSON with a checksum. docs/model-files.md describes the format."""

from __future__ import annotations

import json
import math
import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from noisefit.design.blocks import Tally
from noisefit.errors import DataError, NoisefitError, quoted
from noisefit.numerics import Floats
from noisefit.results.migrations import migrated
from noisefit.sources.output import atomic_write

FORMAT = "noisefit"
VERSION = 2
MAX_BYTES = 400_000_000
_PRINTED_ROWS = 200

Path: TypeAlias = str | os.PathLike[str]
Loaded = TypeVar("Loaded")


def strict(value: Any) -> Any:
    """Return plain lists and dicts, with null for NaN and "inf" or "-inf" for an infinity."""
    if isinstance(value, np.ndarray | np.generic):
        finite = value.dtype.kind == "f" and np.isfinite(value).all()
        return value.tolist() if finite else strict(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    return [strict(item) for item in value] if isinstance(value, list | tuple) else value


def read_floats(value: Any, *shape: int) -> Floats:
    """Return an array that `strict` wrote, which must have this shape; -1 stands for any length."""
    array = np.array(value, dtype=float)
    if array.ndim != len(shape) and array.size:
        raise ValueError(f"an array has {array.ndim} dimensions in place of {len(shape)}")
    return array.reshape(shape)


def read_float(value: Any) -> float:
    return float(read_floats(value))


def read_optional_floats(value: Any, *shape: int) -> Floats | None:
    """Return the same as `read_floats`, or None for null."""
    return None if value is None else read_floats(value, *shape)


def read_text(value: Any) -> str:
    """Return an entry that must be text."""
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands in place of text")
    return value


def read_tally(saved: Mapping[str, Any]) -> Tally:
    """Return the counts of rows. Version 1 did not count the missing values by column."""
    seen, used, nobs, dropped = (int(saved[name]) for name in Tally._fields[:4])
    missing = tuple((read_text(name), int(rows)) for name, rows in saved.get("missing", ()))
    return Tally(seen, used, nobs, dropped, missing)


def lower_triangle(matrix: Floats) -> list[Floats] | str:
    """Return the rows, or for a large matrix, whose digits take seconds to print, their bytes in base64."""
    rows = [row[: at + 1] for at, row in enumerate(matrix)]
    if len(rows) <= _PRINTED_ROWS:
        return rows
    return b64encode(np.concatenate(rows, dtype="<f8").tobytes()).decode()


def read_symmetric(rows: Any, size: int) -> Floats:
    """Return the matrix that `lower_triangle` wrote."""
    if isinstance(rows, str):
        rows = np.split(np.frombuffer(b64decode(rows, validate=True), "<f8"), np.arange(1, size).cumsum())
    if len(rows) != size:
        raise ValueError(f"a matrix has {len(rows)} rows in place of {size}")
    matrix = np.empty((size, size))
    for at, row in enumerate(rows):
        matrix[at, : at + 1] = matrix[: at + 1, at] = read_floats(row, at + 1)
    return matrix


def write_model(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    document = {"format": FORMAT, "version": VERSION, "kind": kind, **strict(content)}
    document["checksum"] = _checksum(document)
    entries = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
    text = "{\n" + ",\n".join(entries) + "\n}\n"
    if len(text) > MAX_BYTES:
        raise DataError(f"The model would pass the limit of {MAX_BYTES:,} bytes for a file. Use fewer terms.")
    with atomic_write(path) as file:
        file.write(text.encode())


def read_model(path: Path, readers: Mapping[str, Callable[[dict[str, Any]], Loaded]]) -> Loaded:
    """Rebuild with the reader for the file's kind. A reader may fail in any plain way on damaged content."""
    if not isinstance(path, str | os.PathLike):
        raise NoisefitError(f"A model is loaded from a path, not from {quoted(path)}.")
    name = quoted(os.fspath(path))
    document = _read_json(path, name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{name} is not a noisefit model file. Make one with save() or --save.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise DataError(
            f"{name} has format version {quoted(version)}, from a newer noisefit; this one reads up to "
            f"version {VERSION}. Upgrade noisefit."
        )
    try:
        with np.errstate(all="ignore"):
            loaded = readers[document["kind"]](migrated(document))
        if document.pop("checksum") == _checksum(document) and version in range(1, VERSION + 1):
            return loaded
        cause = "its content does not match its checksum"
    except NoisefitError as error:
        raise type(error)(f"The model file {name} is damaged. {error}") from error
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"an entry is missing or malformed: {quoted(str(error))}"
    raise DataError(
        f"The model file {name} is damaged: {cause}. Restore it, or fit and save the model again."
    )


def _read_json(path: Path, name: str) -> Any:
    try:
        if os.stat(path).st_size > MAX_BYTES:
            raise DataError(f"{name} is larger than the limit of {MAX_BYTES:,} bytes for a model file.")
        with open(path, "rb") as file:
            return json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise DataError(f"Cannot read the model file {name}: {error.strerror or error}.") from error
    except NoisefitError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{name} is damaged or is not a noisefit model file: it is not valid JSON."
        ) from error


def _checksum(document: Mapping[str, Any]) -> str:
    import hashlib

    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
