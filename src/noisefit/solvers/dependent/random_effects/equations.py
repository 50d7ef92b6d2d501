"""The mixed-model equations of any groupings, nested or crossed.

With F the factor of the effects' covariance, effects are F u, and u solves M u = F'Z'W y for
M = I + F'Z'WZ F. Then log|V| is log|M|, and sigma^2 M^-1 is the covariance of u given the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from noisefit.numerics import EPSILON, Floats, Ints
from noisefit.solvers.dependent.gls import Whitened
from noisefit.solvers.dependent.random_effects.cholesky import Cholesky, Pattern
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters
from noisefit.solvers.dependent.random_effects.sums import Coupling, GroupSums

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class MixedEquations:
    """The layout of M, which is the same for every theta."""

    def __init__(self, sums: GroupSums) -> None:
        self.sums = sums
        self.indices = _elimination_order(sums)  # for each grouping, levels x width: its rows of M
        self.size = sum(indices.size for indices in self.indices)
        cells = [self._cells(coupling) for coupling in sums.couplings]
        rows, columns = (
            np.concatenate([part.ravel() for part in parts]) for parts in zip(*cells, strict=True)
        )
        self.pattern = Pattern(self.size, rows, columns)
        self.places = [self.pattern.places(rows, columns) for rows, columns in cells]  # for each coupling

    def _cells(self, coupling: Coupling) -> tuple[Ints, Ints]:
        rows, columns = np.broadcast_arrays(
            self.indices[coupling.first][coupling.first_levels, :, None],
            self.indices[coupling.second][coupling.second_levels, None, :],
        )
        return rows, columns

    def factor(self, factors: Sequence[Floats]) -> Cholesky:
        """Return the Cholesky factor of M, given F for each grouping."""
        values = np.zeros(self.pattern.cells)
        for coupling, places in zip(self.sums.couplings, self.places, strict=True):
            first, second = factors[coupling.first], factors[coupling.second]
            both = (first[:, None, :, None] * second[:, None]).reshape(len(first) * len(second), -1)
            blocks = np.dot(coupling.blocks.reshape(len(places), -1), both).reshape(places.shape)
            values[places] = blocks + np.eye(len(first)) if coupling.first == coupling.second else blocks
        return Cholesky(self.pattern, values)

    def right_sides(self, factors: Sequence[Floats]) -> Floats:
        """Return F'Z'W[X y], in the order of M."""
        return self._stacked([_times(f.T, part) for f, part in zip(factors, self.sums.products, strict=True)])

    def effects(self, factors: Sequence[Floats], solved: Floats) -> list[Floats]:
        """Return F u for each grouping, as levels x width x columns."""
        return [_times(f, solved[indices]) for f, indices in zip(factors, self.indices, strict=True)]

    def _stacked(self, parts: Sequence[Floats]) -> Floats:
        stacked = np.empty((self.size, parts[0].shape[2]))
        for indices, part in zip(self.indices, parts, strict=True):
            stacked[indices] = part
        return stacked

    @cached_property
    def _z_gram(self) -> csr_array:
        """Z'WZ, in the order of M."""
        from scipy.sparse import csr_array

        total = csr_array((self.size, self.size))
        for coupling in self.sums.couplings:
            rows, columns = self._cells(coupling)
            part = csr_array((coupling.blocks.ravel(), (rows.ravel(), columns.ravel())), total.shape)
            total += part if coupling.first == coupling.second else part + part.T
        return total

    @cached_property
    def _sizes(self) -> list[float]:
        """For each grouping, the trace of Z'WZ of its average level."""
        own = self.sums.own_couplings
        return [float(np.einsum("gaa->", coupling.blocks)) / len(coupling.blocks) for coupling in own]

    def whiten(self, parameters: VarianceParameters, theta: Floats) -> Whitened:
        """Return the whitened Gram matrix and the log-determinant, with their first derivatives."""
        factors, factor_slopes = parameters.factors(theta), parameters.factor_slopes(theta)
        cholesky = self.factor(factors)
        half_solved = cholesky.forward(self.right_sides(factors))
        gram = self.sums.gram - half_solved.T @ half_solved
        solved = cholesky.backward(half_solved)
        explained = self._z_gram @ self._stacked(self.effects(factors, solved))

        gram_slopes = np.zeros((len(theta), *gram.shape))
        for indices, products, slopes in zip(self.indices, self.sums.products, factor_slopes, strict=True):
            by_factor = np.tensordot(products - explained[indices], solved[indices], axes=(0, 0))
            halves = np.einsum("jab,ambn->jmn", slopes, by_factor)
            gram_slopes -= halves + halves.transpose(0, 2, 1)

        inverse, log_det_slopes = cholesky.inverse(overwrite=True).values, np.zeros(len(theta))
        for (a, b, _, _, blocks), places in zip(self.sums.couplings, self.places, strict=True):
            traces = np.tensordot(blocks, inverse[places], axes=(0, 0)) * (1 if a == b else 2)
            log_det_slopes += np.einsum("abcd,jac,bd->j", traces, factor_slopes[a], factors[b])
            log_det_slopes += np.einsum("abcd,ac,jbd->j", traces, factors[a], factor_slopes[b])
        # A cell of M that dwarfs its identity leaves the Gram matrix as a small difference.
        largest = max(
            np.square(factor).sum() * size for factor, size in zip(factors, self._sizes, strict=True)
        )
        return Whitened(gram, cholesky.log_det, gram_slopes, log_det_slopes, rounding=EPSILON * (1 + largest))


def _times(matrix: Floats, stack: Floats) -> Floats:
    return np.asarray(np.einsum("ab,gbc->gac", matrix, stack))


def _elimination_order(sums: GroupSums) -> list[Ints]:
    """Return each effect's row of M. Large groupings and levels with few neighbours go first.

    Nested groupings then cause no fill at all, and crossed ones only among the smaller groupings.
    """
    shapes = [products.shape[:2] for products in sums.products]
    neighbours = [np.zeros(levels, np.int64) for levels, _ in shapes]
    for a, b, first_levels, second_levels, _ in sums.pair_couplings:
        neighbours[a] += np.bincount(first_levels, minlength=shapes[a][0])
        neighbours[b] += np.bincount(second_levels, minlength=shapes[b][0])
    indices: list[Ints] = [np.empty(shape, np.int64) for shape in shapes]
    start = 0
    for at in sorted(range(len(shapes)), key=lambda at: -shapes[at][0]):
        rows = start + np.arange(indices[at].size).reshape(shapes[at])
        indices[at][np.argsort(neighbours[at], kind="stable")] = rows
        start += rows.size
    return indices
