"""Where the search starts: coordinates for each term, and moment estimates of the covariances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from noisefit.errors import FitError, quoted
from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import inverse_root
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns
from noisefit.solvers.dependent.random_effects.parameters import TermAxes, VarianceParameters, lower_triangle
from noisefit.solvers.dependent.random_effects.sums import Coupling, GroupSums

_ALIASED = 1e-12  # the share of a column's sum of squares that the term's earlier columns must leave
_LEAST_VARIANCE = 0.1  # of a start, since the gradient vanishes at 0
_LEAST_RESIDUAL_SHARE = 1e-4  # of the total variance; a moment estimate can be negative
_NO_INFORMATION = 1e-9  # an eigenvalue of the moment equations that may be rounding alone
_BEYOND, _NEAR_ZERO = 2.0, 0.01  # what other starts add to a large theta, and take for a small one
_RANKS_TRIED = 3
_PAIRS_AT_ONCE = 1 << 13


def standard_coordinates(groupings: Sequence[GroupedColumns], sums: GroupSums) -> VarianceParameters:
    """Return coordinates in which each term's Z'WZ of the average level is the identity."""
    terms = []
    for at, (columns, own) in enumerate(zip(groupings, sums.couplings, strict=False)):
        average = own.blocks.sum(axis=0) / len(own.blocks)
        for place, (term, part) in enumerate(zip(columns.terms, columns.slices, strict=True)):
            span = columns.span(part)
            gram = span.T @ average @ span
            try:
                root = inverse_root(gram)
            except np.linalg.LinAlgError:
                root = None
            if root is None or (root.diagonal() ** 2 * gram.diagonal()).max() * _ALIASED > 1:
                raise FitError(
                    f"In the random term {quoted(term.label)}, one column is zero or depends on the others "
                    "in the used rows. Remove it."
                )
            terms.append(TermAxes(at, place, span @ root.T, np.ones(len(gram))))
    return VarianceParameters(groupings, terms)


def centred_on(
    parameters: VarianceParameters, covariances: Sequence[Floats]
) -> tuple[VarianceParameters, Floats]:
    """Return coordinates along the principal axes of each term's covariance, and the theta to start from.

    The largest axis comes first, so a covariance that is singular has its zeros in the triangle's last rows.
    """
    terms, triangles = [], []
    for term, covariance in zip(parameters.terms, covariances, strict=True):
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances[::-1], _LEAST_VARIANCE)
        terms.append(TermAxes(term.grouping, term.term, term.axes @ axes[:, ::-1], np.sqrt(1 + variances)))
        triangles.append(np.diag(np.sqrt(variances)))
    turned = VarianceParameters(parameters.groupings, terms)
    return turned, turned.theta_of(triangles)


def other_starts(parameters: VarianceParameters, start: Floats, imbalance: float) -> list[Floats]:
    """Return a start whose variances even the weakest level can see, and one near each lower rank."""
    large = np.maximum(start, math.asinh(math.sqrt(imbalance))) + _BEYOND
    rows = np.concatenate([lower_triangle(len(term.sizes))[0] for term in parameters.terms])
    singular = [np.where(rows < rank, start, _NEAR_ZERO) for rank in range(min(rows.max() + 1, _RANKS_TRIED))]
    return [np.where(parameters.diagonal, theta, 0.0) for theta in (large, *singular)]


class Moments(NamedTuple):
    """Estimates from the least-squares residuals (MIVQUE). On balanced data they are REML's."""

    covariances: list[Floats]  # of each term
    variance: float  # sigma^2
    # Where the rows may say nothing about some change of the covariances and of sigma^2, that change.
    doubtful: tuple[list[Floats], float] | None


def moment_estimates(
    parameters: VarianceParameters, sums: GroupSums, nobs: int, sigma_is_known: bool
) -> Moments:
    """Equate quadratic forms of the residuals with their expectations. A known sigma must be 1."""
    count, rank = parameters.count, len(sums.gram) - 1
    changes = _linear_bases(parameters)
    whitener = np.eye(rank + 1)
    whitener[:rank, :rank] = inverse_root(sums.gram[:rank, :rank]).T
    products = [(part.reshape(-1, rank + 1) @ whitener).reshape(part.shape) for part in sums.products]

    information, plain_squares = np.zeros((count + 1, count + 1)), np.zeros(count)
    forms, traces = np.zeros((count, (rank + 1) ** 2)), np.zeros(count)
    for change, own, part in zip(changes, sums.couplings, products, strict=False):
        levels, width = own.blocks.shape[:2]
        squares = (part.reshape(levels, -1).T @ part.reshape(levels, -1)).reshape(width, rank + 1, width, -1)
        forms += change.reshape(count, -1) @ squares.transpose(0, 2, 1, 3).reshape(width * width, -1)
        traces += change.reshape(count, -1) @ own.blocks.sum(axis=0).ravel()
    for coupling in sums.couplings:
        first, second = changes[coupling.first], changes[coupling.second]
        plain, projected = np.einsum("jac,tabcd,kbd->tjk", first, _block_products(coupling, products), second)
        plain_squares += plain.diagonal()
        part = plain - 2 * projected
        information[:count, :count] += (part + part.T) / (2 if coupling.first == coupling.second else 1)
    of_x = forms.reshape(count, rank + 1, rank + 1)[:, :rank, :rank].reshape(count, rank**2)
    information[:count, :count] += of_x @ of_x.T
    information[count, :count] = information[:count, count] = traces - of_x[:, :: rank + 1].sum(axis=1)
    information[count, count] = nobs - rank

    observed = np.append(forms[:, -1], sums.gram[-1, -1])
    sizes = np.sqrt(np.append(plain_squares, nobs))
    sizes[sizes == 0] = 1.0
    if sigma_is_known:
        observed, sizes = (observed - information[count])[:count], sizes[:count]
        information = information[:count, :count]
    eigenvalues, axes = np.linalg.eigh(information / sizes / sizes[:, None])
    axes /= sizes[:, None]
    estimates = axes @ (observed @ axes / np.where(eigenvalues > _NO_INFORMATION, eigenvalues, np.inf))
    variance = (
        1.0 if sigma_is_known else max(estimates[count], _LEAST_RESIDUAL_SHARE * observed[count] / nobs)
    )
    doubtful = None
    if eigenvalues[0] <= _NO_INFORMATION:
        change = axes[:, 0] / np.abs(axes[:, 0]).max()
        doubtful = _symmetric(parameters, change), 0.0 if sigma_is_known else float(change[count])
    return Moments(_symmetric(parameters, estimates), variance, doubtful)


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


def _block_products(coupling: Coupling, products: Sequence[Floats]) -> Floats:
    """Return the sums of each cell of Z'WZ times each cell of itself, and of its projection on X."""
    shape = coupling.blocks.shape[1:]
    total = np.zeros((2, shape[0] * shape[1], shape[0] * shape[1]))
    for start in range(0, len(coupling.blocks), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        blocks = coupling.blocks[some].reshape(-1, len(total[0]))
        first = products[coupling.first].take(coupling.first_levels[some], axis=0)[:, :, :-1]
        second = products[coupling.second].take(coupling.second_levels[some], axis=0)[:, :, :-1]
        total[0] += blocks.T @ blocks
        total[1] += blocks.T @ np.einsum("gam,gbm->gab", first, second).reshape(blocks.shape)
    return total.reshape(2, *shape, *shape)
