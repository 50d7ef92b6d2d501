"""Symmetric matrices of designs with a factor of many levels, whose own columns never meet in a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Coded, Matrix
from noisefit.numerics.parts import Dense

MANY_LEVELS = 200


@dataclass(frozen=True, slots=True)
class Bordered:
    """A symmetric matrix that is diagonal but for a few rows and their columns."""

    squares: Floats  # the whole diagonal
    border: Ints  # rising
    rows: Floats

    __array_ufunc__ = None  # so that NumPy leaves sums with its arrays to this class

    @classmethod
    def within(cls, matrix: Floats) -> Bordered | None:
        """Return a symmetric matrix in this form, if its longest diagonal block makes up half of it."""
        size = len(matrix)
        if size <= MANY_LEVELS:
            return None
        edges = np.concatenate([[0], np.flatnonzero(matrix.diagonal(1)) + 1, [size]])
        longest = np.diff(edges).argmax()
        # A column at either end may only happen to miss its neighbour.
        first, stop = edges[longest] + 1, edges[longest + 1] - 1
        block = matrix[first:stop, first:stop]
        if len(block) < max(MANY_LEVELS, size / 2):
            return None
        if np.count_nonzero(block) > np.count_nonzero(block.diagonal()):
            return None
        border = np.r_[:first, stop:size]
        return cls(matrix.diagonal().copy(), border, matrix[border])

    def __len__(self) -> int:
        return len(self.squares)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return self.take(np.arange(len(self)))

    def __add__(self, other: Bordered | Floats) -> Bordered | Floats:
        if not isinstance(other, Bordered):
            return np.asarray(self) + other
        if np.array_equal(self.border, other.border):
            return Bordered(self.squares + other.squares, self.border, self.rows + other.rows)
        border = np.union1d(self.border, other.border)
        return Bordered(self.squares + other.squares, border, self.take(border) + other.take(border))

    __radd__ = __add__

    def __mul__(self, factor: float) -> Bordered:
        return Bordered(self.squares * factor, self.border, self.rows * factor)

    def __matmul__(self, other: Floats) -> Floats:
        product: Floats = (self.squares * other.T).T + self.rows.T @ other[self.border]
        product[self.border] = self.rows @ other
        return product

    def diagonal(self) -> Floats:
        return self.squares

    def trace(self) -> float:
        return float(self.squares.sum())

    def take(self, wanted: Ints) -> Floats:
        """Return the rows at these rising positions."""
        rows = np.zeros((len(wanted), len(self)))
        rows[np.arange(len(wanted)), wanted] = self.squares[wanted]
        rows[:, self.border] = self.rows[:, wanted].T
        rows[np.isin(wanted, self.border)] = self.rows[np.isin(self.border, wanted)]
        return rows

    def select(self, keep: Ints) -> Bordered:
        """Return the rows and columns at these rising positions."""
        rows = self.rows[np.ix_(np.isin(self.border, keep), keep)]
        return Bordered(self.squares[keep], np.flatnonzero(np.isin(keep, self.border)), rows)

    def scaled(self, factors: Floats) -> Bordered:
        rows = self.rows * factors * factors[self.border, None]
        return Bordered(self.squares * factors * factors, self.border, rows)

    def with_diagonal(self, squares: Floats) -> Bordered:
        rows = self.rows.copy()
        rows[np.arange(len(rows)), self.border] = squares[self.border]
        return Bordered(squares, self.border, rows)

    def extended(self, beside: Floats, corner: Floats) -> Bordered:
        """Return the matrix with further columns on the right."""
        rows = np.block([[self.rows, beside[self.border]], [beside.T, corner]])
        border = np.append(self.border, len(self) + np.arange(len(corner)))
        return Bordered(np.append(self.squares, corner.diagonal()), border, rows)

    def pivots(self) -> Floats:
        """Return the pivots of elimination in order. Raises LinAlgError unless positive definite."""
        pivots, step = np.empty(len(self)), max(MANY_LEVELS // 2, len(self.border))
        explained = np.zeros((len(self.border), len(self.border)))  # by the diagonal columns so far
        for first in range(0, len(self), step):
            stretch = np.arange(first, min(first + step, len(self)))
            part = self.select(np.append(self.border[self.border < first], stretch))
            matrix, count = np.asarray(part), len(part.border)
            matrix[np.ix_(part.border, part.border)] -= explained[:count, :count]
            pivots[stretch] = np.linalg.cholesky(matrix).diagonal()[-len(stretch) :] ** 2
            passed = stretch[~np.isin(stretch, self.border)]
            explained += (self.rows[:, passed] / self.squares[passed]) @ self.rows[:, passed].T
        return pivots

    def inverse(self) -> LowRank:
        """Invert through the diagonal part's Schur complement. Raises LinAlgError unless definite."""
        if not (self.squares > 0).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        reciprocals = 1 / self.squares
        reciprocals[self.border] = 0.0
        leftovers = -self.rows * reciprocals
        leftovers[np.arange(len(self.border)), self.border] = 1.0
        root = np.linalg.cholesky(leftovers @ self.rows.T)
        return LowRank(reciprocals, leftovers.T @ np.linalg.inv(root).T)


@dataclass(frozen=True, slots=True)
class LowRank:
    """`diag(base) + columns @ columns.T`, the inverse of a bordered matrix."""

    base: Floats
    columns: Floats

    def __len__(self) -> int:
        return len(self.base)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        matrix = self.columns @ self.columns.T
        matrix.flat[:: len(self) + 1] += self.base
        return matrix

    def __matmul__(self, other: Floats) -> Floats:
        return (self.base * other.T).T + self.columns @ (self.columns.T @ other)

    def diagonal(self) -> Floats:
        return np.asarray(self.base + np.einsum("ij,ij->i", self.columns, self.columns))

    def row_squares(self) -> Floats:
        """Return the sum of the squares in each row."""
        own = np.einsum("ij,ij->i", self.columns @ (self.columns.T @ self.columns), self.columns)
        return np.asarray(own + self.base * (2 * self.diagonal() - self.base))

    def scaled(self, factors: Floats) -> LowRank:
        return LowRank(self.base * factors * factors, self.columns * factors[:, None])

    def inverse(self) -> Bordered:
        """Undoes `Bordered.inverse`, with exact zeros."""
        (border,) = np.nonzero(self.base == 0)
        root = np.linalg.inv(self.columns[border]).T
        squares = 1 / np.where(self.base > 0, self.base, np.inf)
        rows = -(root @ self.columns.T) * squares
        rows[:, border] = root @ root.T + (rows * self.base) @ rows.T
        squares[border] = rows[np.arange(len(border)), border]
        return Bordered(squares, border, rows)

    def around(self, middle: Bordered | Floats) -> Floats:
        """Return `self @ middle @ self`, for a symmetric middle."""
        base, columns = self.base, self.columns
        pulled = middle @ columns
        half = base[:, None] * pulled + columns @ (columns.T @ pulled / 2)
        product: Floats = np.hstack([half, columns]) @ np.hstack([columns, half]).T
        for first in range(0, len(self), MANY_LEVELS):
            band = np.arange(first, min(first + MANY_LEVELS, len(self)))
            rows = middle.take(band) if isinstance(middle, Bordered) else middle[band]
            rows *= base
            rows *= base[band, None]
            product[first : first + MANY_LEVELS] += rows
        return product


def compact_gram(x: Matrix, weights: Floats | None = None) -> Bordered | Floats:
    """Return X'WX, bordered where one factor has most of the columns."""
    if not (x.compiled and x.coded and x.width > MANY_LEVELS):
        return x.gram(weights)
    *others, widest = sorted(x.coded, key=lambda part: len(part.columns))
    border = np.unique(np.concatenate([x.dense_columns(), *(part.columns for part in others)]))
    border = border[border >= 0]
    if not 0 < len(border) <= x.width / 2:
        return x.gram(weights)
    rest = Matrix(x.size, x.width, x.dense, others, True, x.shift, x.unit).select(border)
    rows = rest.cross(x, weights)
    rows[:, border] = (rows[:, border] + rows[:, border].T) / 2
    intercept = next((part.at for part in x.dense if part.values is None), None)
    if widest.values is None and intercept is not None and (x.shift is None or not x.shift[intercept]):
        # An indicator is its own square, so its products with the ones are the diagonal already.
        squares = rows[border.searchsorted(intercept)].copy()
        if x.unit is not None:
            squares *= x.unit / x.unit[intercept]
    else:
        squared = Coded(widest.codes, widest.columns, None if widest.values is None else widest.values**2)
        squares = Matrix(x.size, x.width, [], [squared], True).cross(x.ones_like(), weights)[:, 0]
        if x.unit is not None:
            squares *= x.unit**2
    squares[border] = rows[np.arange(len(border)), border]
    return Bordered(squares, border, rows)


def compact_gram_and_sums(
    x: Matrix, weights: Floats, vectors: Sequence[Floats]
) -> tuple[Bordered | Floats, Floats]:
    """Return `compact_gram` and `t_times` together, which for large dense data saves a reading of it."""
    if not x.compiled or x.coded or not x.width:
        return compact_gram(x, weights), x.t_times(np.array(vectors))
    from noisefit.numerics.compiled import gram_and_sums

    both = gram_and_sums(
        x, weights, Matrix(x.size, len(vectors), [Dense(*each) for each in enumerate(vectors)])
    )
    return both[: x.width], both[x.width :]
