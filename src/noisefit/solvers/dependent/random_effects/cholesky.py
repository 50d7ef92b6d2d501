"""A Cholesky factor whose first columns, the head, are sparse, and whose last, the tail, are dense.

SciPy has no sparse Cholesky factor, and none that gives cells of the inverse, which gradients need.
"""

from __future__ import annotations

from types import ModuleType

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotri

from noisefit.errors import FitError
from noisefit.numerics import Floats, Ints

_ALL_DENSE = 150  # up to this size, dense algebra costs less than loading the kernels
_DENSE_SHARE = 0.2  # from this share of its cells on, LAPACK does a column sooner than the sparse kernels
LARGEST_TAIL = 10_000  # its matrix takes 800 MB, and each step of the search some ten seconds
_MOST_FILL = 30_000_000  # cells that the head may gain, which is less memory than the largest tail


def _kernels() -> ModuleType:
    from noisefit.solvers.dependent.random_effects import cholesky_kernels

    return cholesky_kernels


class Pattern:
    """Where the factor of a symmetric matrix has cells, given the `rows` and `columns` of its own."""

    def __init__(self, size: int, rows: Ints, columns: Ints) -> None:
        self.size = size
        self.starts, self._keys = np.zeros(1, np.int64), np.empty(0, np.int64)
        if size > _ALL_DENSE:
            self._find_head(np.sort(self._keys_of(rows, columns)))
        self.rows = self._keys % size
        self.head = len(self.starts) - 1
        self.cells = len(self.rows) + (size - self.head) ** 2

    def _keys_of(self, rows: Ints, columns: Ints) -> Ints:
        return np.asarray(np.minimum(rows, columns) * self.size + np.maximum(rows, columns))

    def _find_head(self, own_keys: Ints) -> None:
        size = self.size
        own_starts, own_rows = np.searchsorted(own_keys, size * np.arange(size + 1)), own_keys % size
        starts, fill, out_of_room = np.zeros(size + 1, np.int64), size, True
        while out_of_room:
            rows, scratch = np.empty(len(own_rows) + size + fill, np.int64), np.full((3, size), -1)
            head, out_of_room = _kernels().find_fill(
                own_starts, own_rows, _DENSE_SHARE, starts, rows, scratch
            )
            if fill >= _MOST_FILL:
                break
            fill = min(8 * fill, _MOST_FILL)
        if size - head > LARGEST_TAIL:
            raise FitError(
                f"The groupings cross so widely that {size - head:,} of their effects must be solved "
                f"together, and the limit is {LARGEST_TAIL:,}. Absorb them as fixed effects, as in "
                "'y ~ x | a + b', or use clustered errors."
            )
        self.starts = starts[: head + 1]
        self._keys = np.sort(np.repeat(size * np.arange(head), np.diff(self.starts)) + rows[: starts[head]])

    def places(self, rows: Ints, columns: Ints) -> Ints:
        """Return where these cells of the pattern are stored. A cell and its mirror image share a place."""
        low, high = np.minimum(rows, columns) - self.head, np.maximum(rows, columns) - self.head
        in_tail = len(self.rows) + low * (self.size - self.head) + high
        return np.where(low >= 0, in_tail, np.searchsorted(self._keys, self._keys_of(rows, columns)))

    def tail(self, values: Floats) -> Floats:
        """Return the tail's part of the stored cells as a square view. Its transpose is lower triangular."""
        return values[len(self.rows) :].reshape(self.size - self.head, self.size - self.head)


class Cholesky:
    """L, where L L' is the matrix that `values` stores. They are overwritten."""

    def __init__(self, pattern: Pattern, values: Floats) -> None:
        self.pattern, self.values = pattern, values
        self._head = pattern.starts, pattern.rows, values
        if pattern.head:
            _kernels().eliminate(*self._head, pattern.tail(values))
        self._lower, failed = dpotrf(pattern.tail(values).T, lower=True, clean=False, overwrite_a=True)
        diagonal = np.concatenate((values[pattern.starts[:-1]], self._lower.diagonal()))
        if failed or not (diagonal > 0).all():
            raise np.linalg.LinAlgError
        self.log_det = 2 * float(np.log(diagonal).sum())

    def forward(self, sides: Floats) -> Floats:
        """Return L^-1 times `sides`, which are overwritten."""
        head = self.pattern.head
        if head:
            _kernels().forward(*self._head, sides)
        sides[head:] = solve_triangular(self._lower, sides[head:], lower=True, check_finite=False)
        return sides

    def backward(self, sides: Floats, ridge: float = 0.0) -> Floats:
        """Return (L + ridge I)'^-1 times `sides`, which are overwritten."""
        head = self.pattern.head
        lower = self._lower + ridge * np.eye(len(self._lower)) if ridge else self._lower
        sides[head:] = solve_triangular(lower, sides[head:], trans="T", lower=True, check_finite=False)
        if head:
            _kernels().backward(*self._head, ridge, sides)
        return sides

    def inverse(self, overwrite: bool = False) -> SelectedInverse:
        """Return the inverse of the matrix. With `overwrite`, it takes the factor's memory and spoils it."""
        pattern, sparse = self.pattern, len(self.pattern.rows)
        head_values, values = self.values[:sparse].copy(), self.values if overwrite else self.values.copy()
        dpotri(pattern.tail(values).T, lower=True, overwrite_c=True)
        if pattern.head:
            values[:sparse] = 0.0
            _kernels().invert(pattern.starts, pattern.rows, head_values, pattern.tail(values), values)
        return SelectedInverse(pattern, head_values, values)


class SelectedInverse:
    """The cells of an inverse: `values` has those of the factor's pattern, and others are computed."""

    def __init__(self, pattern: Pattern, head_values: Floats, values: Floats) -> None:
        self.pattern, self.values = pattern, values
        self._head = pattern.starts, pattern.rows, head_values

    def cells(self, rows: Ints, columns: Ints) -> Floats:
        """Return any cells. `rows` and `columns` broadcast to their shape."""
        pattern = self.pattern
        if not pattern.head:
            return self.values[pattern.places(rows, columns)]
        wanted = np.array(np.broadcast_arrays(rows, columns), dtype=np.int64)
        work, touched = np.zeros((2, pattern.size)), np.empty((2, pattern.size), np.int64)
        cells = np.zeros(wanted.shape[1:])
        _kernels().inverse_cells(
            *self._head, pattern.tail(self.values), wanted.reshape(2, -1), work, touched, cells.reshape(-1)
        )
        return cells
