"""Moment estimates of the covariances from the least-squares residuals (MIVQUE).

On balanced data they are REML's. Their equations also show which variances the rows cannot determine.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import inverse_root
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters, lower_triangle
from noisefit.solvers.dependent.random_effects.sums import Coupling, GroupSums

_LEAST_RESIDUAL_SHARE = 1e-4  # of the total variance; a moment estimate can be negative
_NO_INFORMATION = 1e-9  # an eigenvalue of the equations that may be rounding alone
_CELLS_AT_ONCE = 1 << 16  # so that copies stay in the cache


class MomentEstimates(NamedTuple):
    """The estimates, in the units of the sums."""

    covariances: list[Floats]  # of each term, in its own coordinates
    variance: float  # sigma^2
    # Where the rows may say nothing about some change of the covariances and of sigma^2, that change.
    doubtful: tuple[list[Floats], float] | None


def moment_estimates(
    parameters: VarianceParameters, sums: GroupSums, nobs: int, sigma_is_known: bool
) -> MomentEstimates:
    """Return the variances at which quadratic forms of the residuals equal their expectations.

    A known sigma must be 1.
    """
    expected, observed, sizes = _equations(parameters, sums, nobs)
    if sigma_is_known:
        expected, observed, sizes = expected[:-1, :-1], (observed - expected[-1])[:-1], sizes[:-1]
    eigenvalues, axes = np.linalg.eigh(expected / sizes / sizes[:, None])
    axes /= sizes[:, None]
    estimates = axes @ (observed @ axes / np.where(eigenvalues > _NO_INFORMATION, eigenvalues, np.inf))
    variance = 1.0 if sigma_is_known else max(estimates[-1], _LEAST_RESIDUAL_SHARE * observed[-1] / nobs)
    doubtful = None
    if eigenvalues[0] <= _NO_INFORMATION:
        change = axes[:, 0] / np.abs(axes[:, 0]).max()
        doubtful = _symmetric(parameters, change), 0.0 if sigma_is_known else float(change[-1])
    return MomentEstimates(_symmetric(parameters, estimates), variance, doubtful)


def _equations(parameters: VarianceParameters, sums: GroupSums, nobs: int) -> tuple[Floats, Floats, Floats]:
    """Return tr(P Vi P Vj), r' Vi r, and the size that each equation would have without P.

    P leaves the residuals r. Vi is the change of V by a cell of a covariance, and last by sigma^2.
    """
    count, rank = parameters.count, len(sums.gram) - 1
    changes, root = _linear_bases(parameters), inverse_root(sums.gram[:rank, :rank])
    inverse = np.zeros_like(sums.gram)
    inverse[:rank, :rank] = root.T @ root

    forms, traces = np.zeros((count, rank + 1, rank + 1)), np.zeros(count)  # [X r]' Vi [X r], and tr(Vi)
    for change, own, products in zip(changes, sums.own_couplings, sums.products, strict=True):
        flat = (
            products[some].reshape(-1, products[0].size) for some in _chunks(len(products), products[0].size)
        )
        squares = np.reshape(sum(part.T @ part for part in flat), 2 * products[0].shape)
        forms += np.einsum("jab,ambn->jmn", change, squares)
        traces += change.reshape(count, -1) @ own.blocks.sum(axis=0).ravel()
    of_x = forms @ inverse

    expected, sizes = np.empty((count + 1, count + 1)), np.zeros(count + 1)
    expected[:-1, :-1] = np.einsum("jab,kba->jk", of_x, of_x)
    expected[-1, :-1] = expected[:-1, -1] = traces - np.einsum("jaa->j", of_x)
    expected[-1, -1], sizes[-1] = nobs - rank, nobs
    for coupling in sums.couplings:
        cells = _block_products(coupling, sums.products, inverse)
        halves = np.einsum("jac,tabcd->tjbd", changes[coupling.first], cells).reshape(2, count, -1)
        plain, projected = halves @ changes[coupling.second].reshape(count, -1).T
        sizes[:-1] += plain.diagonal()
        part = plain - 2 * projected
        expected[:-1, :-1] += (part + part.T) / (2 if coupling.first == coupling.second else 1)
    return expected, np.append(forms[:, -1, -1], sums.gram[-1, -1]), np.sqrt(np.where(sizes > 0, sizes, 1.0))


def _chunks(count: int, cells_each: int) -> Iterator[slice]:
    size = max(_CELLS_AT_ONCE // cells_each, cells_each)
    return (slice(start, start + size) for start in range(0, count, size))


def _block_products(coupling: Coupling, products: Sequence[Floats], inverse: Floats) -> Floats:
    """Return the sums of each cell of Z'WZ times each cell of itself, and of its projection on X."""
    shape, cells = coupling.blocks.shape[1:], coupling.blocks[0].size
    total = np.zeros((2, cells, cells))
    for some in _chunks(len(coupling.blocks), max(shape) * len(inverse)):
        blocks = coupling.blocks[some].reshape(-1, cells)
        first = products[coupling.first][coupling.first_levels[some]]
        second = products[coupling.second][coupling.second_levels[some]]
        first = (first.reshape(-1, len(inverse)) @ inverse).reshape(first.shape)
        total[0] += blocks.T @ blocks
        total[1] += blocks.T @ np.einsum("gam,gbm->gab", first, second).reshape(blocks.shape)
    return total.reshape(2, *shape, *shape)


def _linear_bases(parameters: VarianceParameters) -> list[Floats]:
    """Return for each grouping the change of its covariance by each cell of the terms' own covariances."""
    bases = [np.zeros_like(basis) for basis in parameters.bases]
    for term, part in zip(parameters.terms, parameters.parts, strict=True):
        rows, columns = lower_triangle(len(term.sizes))
        halves = term.axes.T[rows, :, None] * term.axes.T[columns, None, :]
        halves[rows == columns] /= 2
        bases[term.grouping][part] = halves + halves.transpose(0, 2, 1)
    return bases


def _symmetric(parameters: VarianceParameters, cells: Floats) -> list[Floats]:
    matrices = []
    for term, part in zip(parameters.terms, parameters.parts, strict=True):
        rows, columns = lower_triangle(len(term.sizes))
        matrix = np.empty((len(term.sizes), len(term.sizes)))
        matrix[rows, columns] = matrix[columns, rows] = cells[part]
        matrices.append(matrix)
    return matrices
