"""The fitted distributions of the features in each class, and the scores that they give to rows.

Scores are classes x rows: log densities, up to a term that all classes share.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noisefit.classify.indicators import Indicators
from noisefit.numerics import Flags, Floats
from noisefit.numerics.matrix import Matrix

# This stands for the log of zero, since a count of 0 times -inf would be NaN.
IMPOSSIBLE = -1e250
POSSIBLE_ABOVE = -1e200  # Even a small fractional count of something impossible scores below this.
# Linear scores cancel to within this many roundings at most; for classes further apart, take distances.
_LINEAR_UP_TO = 1e5


@dataclass(frozen=True)
class Gaussians:
    """The classes' Gaussians in the working coordinates `(x - shift) * unit`.

    `whiteners` holds one over each standard deviation, as classes x columns; or lower triangular matrices
    W with W cov W' = I: one that the classes share, or one for each. A column that is left
    out has zeros there.
    """

    shift: Floats
    unit: Floats | None
    means: Floats
    whiteners: Floats

    @property
    def independent(self) -> bool:
        return self.whiteners.ndim == 2

    @property
    def _diagonals(self) -> Floats:
        return self.whiteners if self.independent else self.whiteners.diagonal(0, 1, 2)

    @cached_property
    def used(self) -> Flags:
        return np.asarray(self._diagonals[0] > 0)

    @cached_property
    def log_heights(self) -> Floats:
        """Each column's share of minus half the log determinant, for each covariance."""
        return np.asarray(np.log(np.where(self.used, self._diagonals, 1.0)))

    def class_means(self) -> Floats:
        return self.shift + (self.means if self.unit is None else self.means / self.unit)

    def spreads(self) -> Floats:
        """Return each covariance's standard deviations, in the columns' own units."""
        if self.independent:
            spreads = self.used / np.where(self.used, self.whiteners, 1.0)
        else:
            spreads = np.linalg.norm(self._roots(), axis=2)
        return np.asarray(spreads if self.unit is None else spreads / self.unit)

    def _roots(self) -> Floats:
        """Return the matrices L with L L' = cov."""
        whiteners = self.whiteners + np.diag(~self.used)
        sizes = np.abs(whiteners).max(axis=1)  # The columns' units must not steer the pivoting.
        return np.asarray(np.tril(np.linalg.inv(whiteners / sizes[:, None])) / sizes[:, :, None] * self.used)

    def covariances(self) -> Floats:
        """Return the covariance matrices or, for independent columns, variances as classes x columns."""
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            if self.independent:
                return self.spreads() ** 2
            roots = self._roots() if self.unit is None else self._roots() / self.unit[:, None]
            return roots @ roots.swapaxes(1, 2)

    def linear(self) -> tuple[Floats, Floats]:
        """Return the scores' slopes and intercepts in the columns' units, for a shared covariance."""
        slopes, intercepts = self._linear
        slopes = slopes if self.unit is None else slopes * self.unit
        return slopes, intercepts - slopes @ self.shift

    @cached_property
    def _linear(self) -> tuple[Floats, Floats]:
        whitened = self.means @ self.whiteners[0].T
        return whitened @ self.whiteners[0], -0.5 * np.square(whitened).sum(axis=1)

    def scores(self, x: Matrix) -> Floats:
        x = x.standardised(self.shift, self.unit)
        if self.independent:
            scores = self._independent_scores(x, gaps=False)
            return self._independent_scores(x, gaps=True) if np.isnan(scores[0]).any() else scores
        if len(self.whiteners) == 1 and self._linear[1].min() > -_LINEAR_UP_TO:
            scores = x.times(self._linear[0])
            scores += self._linear[1][:, None]
            return scores
        constants = np.broadcast_to(self.log_heights.sum(axis=1), len(self.means))
        if x.of_large_data:
            from noisefit.classify import kernels

            return kernels.whitened_scores(x, self.means, self.whiteners, constants)
        scores = np.empty((len(self.means), x.size))
        shared = len(self.whiteners) == 1
        for k, mean in enumerate(self.means):
            whitened = self.whiteners[0 if shared else k] @ (x.table() - mean[:, None])
            np.einsum("ji,ji->i", whitened, whitened, out=scores[k])
        return np.asarray(constants[:, None] - 0.5 * scores)

    def _independent_scores(self, x: Matrix, gaps: bool) -> Floats:
        slopes = -0.5 * self.whiteners**2
        if x.of_large_data:
            from noisefit.classify import kernels

            return kernels.independent_scores(x, self.means, slopes, self.log_heights, gaps)
        table, scores = x.table(), np.empty((len(self.means), x.size))
        for k, mean in enumerate(self.means):
            squares = np.square(table - mean[:, None])
            scores[k] = slopes[k] @ (np.where(np.isnan(table), 0.0, squares) if gaps else squares)
        scores += self.log_heights @ ~np.isnan(table) if gaps else self.log_heights.sum(axis=1)[:, None]
        return scores


@dataclass(frozen=True)
class ClassShares:
    """For each class, the probability of every level of every factor, or of every counted column."""

    probabilities: Floats

    @cached_property
    def logs(self) -> Floats:
        logs = np.full_like(self.probabilities, IMPOSSIBLE)
        return np.log(self.probabilities, out=logs, where=self.probabilities > 0)

    def scores(self, x: Matrix | Indicators) -> Floats:
        return x.times(self.logs)
