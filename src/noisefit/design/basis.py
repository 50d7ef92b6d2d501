"""The coordinates that solvers work in, so that units, offsets and collinearity cannot matter to them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Inverse


@dataclass(frozen=True, slots=True)
class Basis:
    """A working row is `((x[keep] - shift) * unit) @ rotation`, and the working response `y - y_shift`.

    Working columns are of order one and well conditioned. Shifts need an intercept, which is column 0
    and stays a column of ones.
    """

    keep: Ints  # the columns that are not aliased
    shift: Floats
    unit: Floats  # powers of two, which scale without rounding
    rotation: Floats | None = None  # upper triangular; only where the columns are close to collinear
    origin: Floats | None = None  # with an intercept, the working row at which all other terms are 0
    y_shift: float = 0.0
    aliases: Floats | None = None  # a row a per aliased column; |x @ a| <= 1 where x keeps that dependence

    def apply(self, x: Matrix) -> Matrix:
        """Return the working columns of these rows."""
        x = x.select(self.keep).standardised(self.shift, self.unit)
        return x if self.rotation is None else x.like(x.times(self.rotation.T).T)

    def mix(self, working: Floats) -> Floats:
        """Return the terms' coefficients over `unit`, for working ones or for each column of such."""
        mixed = working.copy() if self.rotation is None else self.rotation @ working
        if self.origin is not None:
            mixed[0] = self.origin @ working
        return mixed

    def mixed_covariance(self, covariance: Floats) -> Floats:
        """Return the covariance of `mix(working)`."""
        return self.mix(self.mix(covariance).T)

    def mixed_variances(self, covariance: Inverse) -> Floats:
        """Return the diagonal of `mixed_covariance`, at less cost."""
        if self.rotation is not None:
            return self.mixed_covariance(np.asarray(covariance)).diagonal().copy()
        variances = covariance.diagonal().copy()
        if self.origin is not None:
            variances[0] = self.origin @ (covariance @ self.origin)
        return variances

    def to_terms(self, working: Floats) -> Floats:
        """Return the coefficients of the kept terms."""
        coef = self.mix(working) * self.unit
        if self.origin is not None:
            coef[0] += self.y_shift
        return coef

    def to_working(self, coef: Floats) -> Floats:
        """Return the working coefficients for those of the kept terms."""
        working = coef / self.unit
        if self.origin is not None:
            working[0] += self.shift @ coef - self.y_shift
        return working if self.rotation is None else np.linalg.solve(self.rotation, working).astype(float)
