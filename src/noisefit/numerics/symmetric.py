"""Operations on a symmetric matrix in whichever form it is held, at the cost that its form allows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import MANY_LEVELS, Bordered, LowRank

Gram: TypeAlias = Floats | Bordered
Inverse: TypeAlias = Floats | LowRank
Either = TypeVar("Either", Floats, Gram, Inverse)

# From this width on, solving is worth loading SciPy and leaving BLAS its threads.
VERY_WIDE = 1000
_TILE = 128


def scaled(matrix: Either, factors: Floats) -> Either:
    """Return the matrix with each row and each column times its factor."""
    if not isinstance(matrix, np.ndarray):
        return matrix.scaled(factors)
    product = matrix * factors
    product *= factors[:, None]
    return product


def selected(matrix: Gram, keep: Ints) -> Gram:
    return matrix.select(keep) if isinstance(matrix, Bordered) else matrix[np.ix_(keep, keep)]


def rows_at(matrix: Gram, wanted: Ints) -> Floats:
    return matrix.take(wanted) if isinstance(matrix, Bordered) else matrix[wanted]


def split_last(matrix: Gram) -> tuple[Gram, Floats]:
    """Return all but the last row and column, and the rest of that column."""
    if isinstance(matrix, Bordered):
        last = len(matrix) - 1
        return matrix.select(np.arange(last)), matrix.take(np.array([last]))[0, :-1]
    return matrix[:-1, :-1], matrix[:-1, -1]


def about_means(gram: Floats, ones_at: int = 0) -> Floats:
    """Return a Gram matrix that has a column of ones, as that of the centred columns."""
    return np.asarray(gram - np.outer(gram[ones_at], gram[ones_at] / gram[ones_at, ones_at]))


def whitening(gram: Floats, least: float) -> Floats:
    """Return orthonormal combinations of a Gram matrix's columns, one per eigenvalue above `least`."""
    values, vectors = np.linalg.eigh(gram)
    return np.asarray(vectors[:, values > least] / np.sqrt(values[values > least]))


def row_squares(matrix: Inverse) -> Floats:
    return matrix.row_squares() if isinstance(matrix, LowRank) else np.vecdot(matrix, matrix)


def absolute_times(matrix: Inverse, sizes: Floats) -> Floats:
    """Return the sizes of the terms that are summed in `matrix @ vector`, for a vector of these sizes."""
    if isinstance(matrix, LowRank):
        return LowRank(np.abs(matrix.base), np.abs(matrix.columns)) @ sizes
    return np.asarray(np.abs(matrix) @ sizes)


def invert(matrix: Gram) -> Inverse:
    """Return the inverse of a positive definite matrix. Another raises LinAlgError, if it is wide."""
    if isinstance(matrix, Bordered):
        return matrix.inverse()
    bordered = Bordered.within(matrix)
    if bordered is not None:
        return bordered.inverse()
    if len(matrix) < VERY_WIDE:
        return np.asarray(np.linalg.inv(matrix), dtype=float)
    return _invert_by_cholesky(matrix)


def gram_of(inverse: Inverse) -> Floats:
    """Return the matrix with this inverse, at a trace of 1."""
    if isinstance(inverse, LowRank):
        gram = inverse.inverse()
        return np.asarray(gram * (1 / gram.trace()))
    matrix = np.linalg.inv(inverse / inverse.trace()) if len(inverse) else inverse
    return np.asarray(matrix / (matrix.trace() or 1.0))


def firm_inverse(matrix: Floats, least: float) -> Inverse | None:
    """Return a wide matrix's inverse, if at a unit diagonal its eigenvalues surely exceed `least`.

    That spares an eigendecomposition, which a narrow matrix can afford.
    """
    if len(matrix) <= MANY_LEVELS:
        return None
    try:
        bordered = Bordered.within(matrix)
        inverse = bordered.inverse() if bordered else _invert_by_cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    return inverse if least * (inverse.diagonal() @ matrix.diagonal()) < 1 else None


def exceeds(matrix: Gram, least: float) -> bool:
    """Return whether every eigenvalue is above `least`."""
    squares = matrix.diagonal() - least
    if not (squares > 0).all():
        return False
    try:
        if isinstance(matrix, Bordered):
            matrix.with_diagonal(squares).inverse()
        else:
            lowered = matrix.copy()
            np.fill_diagonal(lowered, squares)
            np.linalg.cholesky(lowered)
    except np.linalg.LinAlgError:
        return False
    return True


def null_space(matrix: Floats, least: float) -> Floats:
    """Return, as columns, a basis of the directions in which a semidefinite matrix is below `least`."""
    if len(matrix) <= MANY_LEVELS:
        values, vectors = np.linalg.eigh(matrix)
        return np.asarray(vectors[:, values < least])
    from scipy.linalg import lapack, solve_triangular

    root, order, rank, _ = lapack.dpstrf(matrix, tol=least)
    basis = np.empty((len(matrix), len(matrix) - rank))
    basis[order[:rank] - 1] = -solve_triangular(root[:rank, :rank], root[:rank, rank:], check_finite=False)
    basis[order[rank:] - 1] = np.eye(len(matrix) - rank)
    return basis


def _invert_by_cholesky(matrix: Floats) -> Floats:
    from scipy.linalg import cholesky, lapack

    inverse: Floats = lapack.dpotri(cholesky(matrix.T, check_finite=False), overwrite_c=True)[0].T
    for rows, columns in _lower_tiles(len(inverse)):
        below = inverse[rows, columns]
        inverse[columns, rows] = below + np.tril(below, -1).T if rows == columns else below.T
    return inverse


def solve(matrix: Floats, vector: Floats) -> Floats:
    """Return the solution of equations whose matrix is positive definite."""
    inverse = firm_inverse(matrix, 2.0**-40)
    return np.asarray(np.linalg.solve(matrix, vector), float) if inverse is None else inverse @ vector


def with_corner(matrix: Inverse, corner: list[float]) -> Inverse:
    """Return the matrix with further entries on the diagonal, and zeros beside them."""
    if isinstance(matrix, LowRank):
        return LowRank(np.append(matrix.base, corner), np.pad(matrix.columns, ((0, len(corner)), (0, 0))))
    size = len(matrix)
    whole = np.zeros((size + len(corner), size + len(corner)))
    whole[:size, :size] = matrix
    for at, entry in enumerate(corner, size):
        whole[at, at] = entry
    return whole


def around(outer: Inverse, middle: Gram) -> Floats:
    """Return `outer @ middle @ outer`, symmetric to the last bit."""
    product = outer.around(middle) if isinstance(outer, LowRank) else outer @ (middle @ outer)
    for rows, columns in _lower_tiles(len(product)):
        mean = (product[rows, columns] + product[columns, rows].T) / 2
        product[rows, columns], product[columns, rows] = mean, mean.T
    return product


def symmetrised(matrix: Floats) -> Floats:
    """Return the matrix symmetric to the last bit and in row order, without a needless copy."""
    if len(matrix) > _TILE and matrix.flags.c_contiguous:
        tiles = _lower_tiles(len(matrix))
        if all((matrix[rows, columns] == matrix[columns, rows].T).all() for rows, columns in tiles):
            return matrix
    mean: Floats = np.add(matrix, matrix.T, order="C") / 2
    return mean


def _lower_tiles(size: int) -> Iterator[tuple[slice, slice]]:
    """Yield squares that fit the cache, which a transposed walk over the whole would miss at every cell."""
    for row in range(0, size, _TILE):
        for column in range(0, row + 1, _TILE):
            yield slice(row, row + _TILE), slice(column, column + _TILE)
