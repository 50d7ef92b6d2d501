"""A matrix and some vectors as a table with the columns x0, x1, ..., without splitting the matrix."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from noisefit.design.arguments import make_spec
from noisefit.design.model import Model
from noisefit.design.screen import MATRIX
from noisefit.design.spec import Spec
from noisefit.errors import DataError, quoted
from noisefit.formula.coding import MAX_COLUMNS
from noisefit.numerics import Array
from noisefit.sources import Files, MemoryRows
from noisefit.sources.base import Chunk, Column, Role, Rows, Source
from noisefit.sources.columns import is_instance
from noisefit.sources.memory import TableSource, open_table


class ArraySource(Source):
    def __init__(self, X: Any, vectors: Mapping[str, Any], headers: Sequence[str] = ()) -> None:
        """A table given as X is read by the names in `headers`, if there are any."""
        table = None if type(X) is np.ndarray and not X.dtype.names else open_table(X)
        self.headers = () if table is None else tuple(headers or table.names)
        self.index = None if table is None else table.index
        self.matrix = _matrix(X) if table is None else None
        self.size, width = self.matrix.shape if self.matrix is not None else (getattr(table, "size", 0), 0)
        self.terms = _term_names(width or len(self.headers))
        self.names = (*self.terms, *vectors)
        self._table = table
        self._vectors = vectors
        for name, vector in vectors.items():
            length = len(vector) if hasattr(vector, "__len__") else 1
            if length != self.size:
                raise DataError(
                    f"X has {self.size:,} rows, but {name} has {length:,} values. Give one for each row."
                )
            if (
                self.index is not None
                and is_instance(vector, "pandas", "Series")
                and not self.index.equals(vector.index)
            ):
                raise DataError(
                    f"X and {name} have different indexes, so their rows may not belong together. "
                    "Align them, or pass .to_numpy() of each to pair them by position."
                )

    def select(self, roles: Mapping[str, Role]) -> Rows:
        columns: dict[str, Column] = {} if self.matrix is None else {MATRIX: self.matrix}
        vectors = {name: vector for name, vector in self._vectors.items() if name in roles}
        if self._table is not None:
            for name, header in zip(self.terms, self.headers, strict=True):
                columns[name] = _whole(self._table, header, Role.NUMBER)
        for name, vector in vectors.items():
            usual = type(vector) is np.ndarray and vector.ndim == 1 and vector.dtype == float
            columns[name] = (
                vector
                if usual
                else _whole(TableSource([name], self.size, [vector].__getitem__), name, roles[name])
            )
        return MemoryRows(Chunk(0, self.size, columns))


def array_problem(
    X: Any,
    y: Any,
    intercept: bool = True,
    scale: Any = None,
    weights: Any = None,
    counts: Any = None,
    censor: Any = None,
    labels: Mapping[str, Any] | None = None,
    offset: Any = None,
) -> tuple[Spec, ArraySource]:
    """Return the spec and the data for arguments in which arrays stand in place of column names."""
    if getattr(y, "shape", ())[1:] == (2,):
        raise DataError(
            f"y has the shape {y.shape}, and a fit has one response. For successes and failures, pass the "
            "successes with trials=. For intervals, use nf.fit with the response interval(low, high)."
        )
    vectors = {"y": y, **(labels or {})}

    def named(name: str, value: Any) -> Any:
        if value is None or isinstance(value, str) or (name in ("lower", "upper") and np.isscalar(value)):
            return value
        vectors[name] = value
        return name

    if isinstance(censor, tuple | list) and len(censor) == 2:
        censor = named("lower", censor[0]), named("upper", censor[1])
    if not (scale is None or np.isscalar(scale)):
        columns = {f"z{at}": column for at, column in enumerate(_matrix(scale).T)}
        vectors.update(columns)
        scale = f"~ {' + '.join(columns)}"
    options = scale, named("weights", weights), named("counts", counts), censor, tuple(labels or ())
    formula = "y ~ ." if intercept else "y ~ 0 + ."
    if offset is not None:
        vectors["offset"] = offset
        formula += " + offset(offset)"
    spec = make_spec(formula, *options)
    source = ArraySource(X, vectors)
    return spec._replace(dot=source.terms, packed=True), source


def new_arrays(data: Any, model: Model) -> ArraySource | None:
    """Open X, or a tuple of X and y, for a model of arrays. Return None for a table of x0, x1, ..."""
    X, vectors = data, {}
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) > 0:
        X, vectors = data[0], dict(data[1]) if isinstance(data[1], Mapping) else {"y": data[1]}
    elif isinstance(data, tuple) and len(data) == 3 and isinstance(data[2], Mapping):
        X, vectors = data[0], {"y": data[1], **data[2]}
    elif not _is_matrix(data, model):
        return None
    width = len(model.spec.dot)
    if width > 1 and open_table(X) is None and np.ndim(X) == 1:
        X = np.asarray(X)[None]
    source = ArraySource(X, vectors, model.headers)
    if len(source.terms) != width:
        raise DataError(f"X has {len(source.terms):,} columns, but the model was fitted to {width:,}.")
    return source


def _is_matrix(data: Any, model: Model) -> bool:
    """Return whether the data is X itself, and not a table or a stream that names its columns x0, x1, ..."""
    if isinstance(data, Source | Files | str | os.PathLike):
        return False
    table = open_table(data)
    if table is None:
        return isinstance(data, list | tuple | range) or hasattr(data, "__array__")
    return bool(model.headers) or "x0" not in table.names


@lru_cache(maxsize=64)
def _term_names(width: int) -> tuple[str, ...]:
    if width >= MAX_COLUMNS:
        raise DataError(f"X has {width:,} columns, and the limit is {MAX_COLUMNS - 1:,}.")
    return tuple(f"x{at}" for at in range(width))


def _whole(table: TableSource, name: str, role: Role) -> Any:
    pieces: list[Any] = [chunk.columns[name] for chunk in table.select({name: role}).chunks()]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _matrix(X: Any) -> Array:
    if hasattr(X, "toarray"):
        raise DataError(
            "X is a sparse matrix. Pass X.toarray(), or use a formula, which keeps factors as codes."
        )
    try:
        matrix: Array = np.asarray(X)
        if matrix.dtype.kind in "cmM":
            raise TypeError(f"its type is {matrix.dtype}")
        # A float32 stays one, since its rounding decides which columns count as aliased.
        float_type = np.float32 if matrix.dtype.char == "f" else np.float64
        if type(X) is not np.ndarray and np.ma.is_masked(X):
            matrix = np.ma.filled(X.astype(float_type), np.nan)
        elif matrix.dtype == bool:
            matrix = matrix.view(np.uint8)
        elif matrix.dtype.char not in "fdbhilqBHILQ" or not (matrix.dtype.isnative and matrix.flags.aligned):
            matrix = matrix.astype(float_type)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"X must be a matrix of real numbers, but {quoted(str(error))}. For labels, use nf.fit."
        ) from None
    if matrix.ndim not in (1, 2):
        raise DataError(
            "X must have a row for each observation and a column for each term, not the shape "
            f"{matrix.shape}."
        )
    return matrix[:, None] if matrix.ndim == 1 else matrix
