"""The normal equations of the dummies of all absorbed factors.

The factors come largest first. The first is eliminated exactly, through its means. Other large ones are
solved by conjugate gradients, and the smallest ones last, in a dense matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from noisefit.errors import FitError
from noisefit.numerics import EPSILON, Floats
from noisefit.numerics.cells import BATCH, CellTable
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.dependent.absorbed.crossing import Crossing

# The error that is left in the effects of a column, as a share of what the first factor leaves of it.
TOLERANCE = 1e-10
_PROBE_TOLERANCE = 1e-11  # a probe's length matters, which a thin link lets stray further
_LEAST_LEFT = 1e-2  # of a column's squares; a tolerance on less than that would be below their rounding
# A dense level costs as much as one more column to solve for, so large data can afford only a few.
_FEW_LEVELS, _DENSE_LEVELS, _DENSE_WORK = 24, 300, 20_000_000
_DIAGONAL_STEPS, _STEPS, _ROUNDS = 100, 10_000, 3
# At a unit diagonal, rounding stays below this eigenvalue, and a link by one row in a billion above it.
_NULL_EIGENVALUE = 1e-12
_EVEN_WEIGHTS = 100.0  # weights within this ratio cannot hide a link
# A probe keeps a length of about 1 in each null direction, and far less than this of the solver's error.
_NULL_LENGTH, _SPARE_PROBES = 1e-3, 3

UNCONVERGED = (
    "The absorbed effects did not converge: their levels are linked too thinly, or by weights that differ "
    "too much. Absorb fewer factors, or leave out the rows of negligible weight."
)


class _Border(NamedTuple):
    """The dense levels, once the iterated ones are eliminated."""

    columns: Floats  # theirs in the equations
    solved: Floats  # the iterated levels' rows of those columns, solved for
    values: Floats  # the eigenvalues, rising, of what is left at a unit diagonal
    vectors: Floats  # scaled back


class EffectEquations:
    """`totals` holds the weight of each level."""

    def __init__(self, crossing: Crossing, totals: Floats) -> None:
        self.crossing, self.totals = crossing, totals
        sizes = crossing.sizes
        self.first, self.others = sizes[0], sum(sizes[1:])
        dense_levels = min(max(_DENSE_WORK // max(len(crossing), 1), _FEW_LEVELS), _DENSE_LEVELS)
        if self.others > dense_levels:
            dense_levels = _FEW_LEVELS
        self._iterated = sum(sum(sizes[factor:]) > dense_levels for factor in range(1, len(sizes)))
        self._split = sum(sizes[1 : 1 + self._iterated])
        self._thin = False  # the diagonal has proved too weak a preconditioner

    @classmethod
    def of(cls, crossing: Crossing) -> EffectEquations:
        """Return the equations of cells whose levels' weights have not been summed yet."""
        return cls(crossing, crossing.level_sums(crossing.weights))

    @cached_property
    def cells(self) -> CellTable:
        """The cells, by their level of the first factor."""
        codes = self.crossing.codes
        return CellTable.of(
            codes[0], self.first, codes[1:], self.crossing.weights, range(self.first, len(self.totals))
        )

    def solve(
        self, table: Floats, squares: Floats, tolerance: float = TOLERANCE, floors: Floats | float = 0.0
    ) -> Floats:
        """Turn the levels' weighted sums of some columns into their effects, in place.

        `squares` holds each column's weighted sum of squares, and the table may have further columns on
        the right. Errors below `floors` are not pursued. Returns the part of the columns' Gram matrix
        that the effects explain.
        """
        width, means, totals = len(squares), table[: self.first], self.totals[: self.first]
        means /= totals[:, None]
        explained = Matrix.by_size(means[:, :width]).gram(totals)
        if not self.others:
            return explained
        targets = table[self.first :, :width] - self.cells.spread(means, width)
        left = np.maximum(squares - explained.diagonal(), _LEAST_LEFT * squares)
        effects, residuals = self.solve_others(targets, np.maximum(tolerance * np.sqrt(left), floors))
        table[self.first :, :width] = effects
        self.cells.subtract_means(effects, totals, means)
        # With the residuals, the error in this is the square of that in the effects.
        further = targets.T @ effects + effects.T @ residuals
        return np.asarray(explained + (further + further.T) / 2)

    def solve_others(self, targets: Floats, limits: Floats) -> tuple[Floats, Floats]:
        """Solve the equations that the first factor leaves. Returns the solutions and their residuals.

        Raises FitError unless the residuals, computed afresh, confirm each column's limit.
        """
        solved, residuals, totals = np.zeros(targets.shape), targets, self.totals[self.first :]
        for _ in range(_ROUNDS):
            solved += self._step(residuals, limits)
            residuals = targets - self._times(solved)
            rounding = 100 * EPSILON * np.sqrt(totals @ solved**2)
            if (np.sqrt((1 / totals) @ residuals**2) <= 10 * limits + rounding).all():
                return solved, residuals
        raise FitError(UNCONVERGED)

    def _times(self, values: Floats) -> Floats:
        """Multiply by the equations through their parts, which are smaller than the cells."""
        split, columns = self._split, self._border.columns
        product: Floats = columns @ values[split:]
        if split:
            product[:split] += self._links.times(values[:split])
            product[split:] += columns[:split].T @ values[:split]
        return product

    def release(self) -> None:
        """Free the tables that only solving needs. They are made again on demand."""
        for name in ("cells", "_links", "_factored", "_diagonal", "_even"):
            self.__dict__.pop(name, None)

    def _step(self, targets: Floats, limits: Floats) -> Floats:
        split, border = self._split, self._border
        kept = slice(len(border.values) - self._dense_rank, None)
        if (border.values[kept] < EPSILON).any():
            raise FitError(UNCONVERGED)
        iterated, vectors = self._iterate(targets[:split], limits), border.vectors[:, kept]
        along = vectors.T @ (targets[split:] - border.columns[:split].T @ iterated)
        dense = vectors @ (along / border.values[kept, None])
        return np.vstack([iterated - border.solved @ dense, dense])

    @cached_property
    def _border(self) -> _Border:
        split, norms = self._split, np.sqrt(self.totals[self.first + self._split :])
        if not len(norms):
            return _Border(np.empty((self.others, 0)), np.empty((split, 0)), norms, np.empty((0, 0)))
        columns = self.cells.times(np.eye(self.others, len(norms), -split))
        beside, corner = columns[:split], columns[split:]
        solved = self._iterate(beside, TOLERANCE * norms)
        if split:
            corner = corner - beside.T @ solved - solved.T @ (beside - self._links.times(solved))
        values, vectors = np.linalg.eigh((corner + corner.T) / 2 / norms / norms[:, None])
        return _Border(columns, solved, values, vectors / norms[:, None])

    @cached_property
    def _links(self) -> CellTable:
        return self.cells.links(slice(0, self._iterated), 0, self._split)

    @cached_property
    def _diagonal(self) -> Callable[[Floats], Floats]:
        weights = self._links.level_weights()[:, None]
        return partial(np.multiply, np.divide(1, weights, out=np.zeros(weights.shape), where=weights > 0))

    @cached_property
    def _factored(self) -> Callable[[Floats], Floats]:
        """Each iterated factor's own equations are those of a graph, which has a good approximate factor."""
        if self._iterated == 1:
            return self._links.approximate_inverse()
        sizes = self.crossing.sizes[1 : 1 + self._iterated]
        begins = np.cumsum([0, *sizes]).tolist()
        inverses = [
            self._links.links(slice(at, at + 1), begins[at], size).approximate_inverse()
            for at, size in enumerate(sizes)
        ]
        return partial(_by_factor, inverses, begins[1:-1])

    def _iterate(self, targets: Floats, limits: Floats) -> Floats:
        """Solve for the iterated levels alone."""
        if not self._split:
            return targets
        if not self._thin:
            solved, converged = self._links.solve(
                self._diagonal, targets, limits, _DIAGONAL_STEPS, patient=False
            )
            if converged:
                return solved
            self._thin = True
        solved, converged = self._links.solve(self._factored, targets, limits, _STEPS, patient=True)
        if not converged:
            raise FitError(UNCONVERGED)
        return solved

    @cached_property
    def _even(self) -> EffectEquations:
        """Equations with the same rank, in which no weight makes a link look like rounding."""
        weights = self.crossing.weights
        if weights is None or weights.max() <= _EVEN_WEIGHTS * weights.min():
            return self
        return EffectEquations.of(self.crossing.unweighted())

    @cached_property
    def _dense_rank(self) -> int:
        if self._split == self.others:
            return 0
        return int(np.count_nonzero(self._even._border.values > _NULL_EIGENVALUE))

    @cached_property
    def rank(self) -> int:
        """The number of independent dummies."""
        if self._iterated > 1:
            nullity = self._even._probed_nullity()
        elif self._iterated:
            nullity = int(np.count_nonzero(self._links.connected_sets(0) == np.arange(self._split)))
        else:
            nullity = 0
        return self.first + self._split - nullity + self._dense_rank

    def _probed_nullity(self) -> int:
        """Count the ties between two factors, and then what random probes find beyond them."""
        ties = [self.crossing.tie(factor, range(factor)) for factor in range(self._iterated, 0, -1)]
        found = np.empty((self._split, 0))
        while True:
            probes = _probes(self._split, found.shape[1], max(found.shape[1], BATCH))
            products = self._links.times(probes)
            limits = np.full(probes.shape[1], _PROBE_TOLERANCE * np.sqrt(self.totals[: self.first].sum()))
            probes -= self._iterate(products, limits)
            by_factor = np.split(probes, np.cumsum(self.crossing.sizes[1 : self._iterated]))
            for tie in ties:
                tie.settle([None, *by_factor])
            found = np.hstack([found, probes])
            further = int(np.count_nonzero(np.linalg.svd(found, compute_uv=False) > _NULL_LENGTH))
            if further + _SPARE_PROBES <= found.shape[1]:
                return further + sum(tie.sets for tie in ties)

    @cached_property
    def free_change(self) -> Floats | None:
        """A random change of the effects, of order 1, that changes no fitted value.

        It is None where constants that move between whole factors are the only such changes.
        """
        if self.rank == len(self.totals) - (len(self.crossing.sizes) - 1):
            return None
        even, change = self._even, np.zeros((len(self.totals), 1))
        probe = _probes(self.others, 0, 1)
        limit = _PROBE_TOLERANCE * np.sqrt([even.totals[: self.first].sum()])
        change[self.first :] = probe - even.solve_others(even.cells.times(probe), limit)[0]
        even.cells.subtract_means(change[self.first :], even.totals[: self.first], change[: self.first])
        return change[:, 0]


def _probes(levels: int, first: int, count: int) -> Floats:
    """Return repeatable random columns of variance 1."""
    draws = uniform_hash(np.arange(first * levels, (first + count) * levels))
    return np.asarray((draws.reshape(levels, count) - 0.5) * np.sqrt(12))


def _by_factor(inverses: list[Callable[[Floats], Floats]], cuts: list[int], values: Floats) -> Floats:
    return np.vstack([inverse(own) for inverse, own in zip(inverses, np.split(values, cuts), strict=True)])
