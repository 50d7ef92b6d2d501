"""The exact likelihood of a regression with autoregressive noise, from its lagged sums, and its maxima."""

from __future__ import annotations

import math

import numpy as np

from noisefit.errors import FitError
from noisefit.numerics import Flags, Floats
from noisefit.solvers.dependent.autoregression.process import Process, filters, log_variances
from noisefit.solvers.dependent.autoregression.sums import LaggedSums
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Maximum, Whitened
from noisefit.solvers.dependent.gls_search import FLAT, differences

# Longer than the usual step for second differences, since sums over many rows carry more rounding.
_DIFFERENCE_STEP = 3e-4
# The smoothest series of n rows, an integrated random walk, has 1 - r near 1 / n^2, so theta near log(n).
_BOUND_MARGIN = 3.0
_BOUND_RANGE = (7.0, 15.0)
_FAR_OUT = 3.0  # from this theta on, the likelihood at the bound is looked at too
_SAME_DEVIANCE = 1e-5
# The residuals that give starts come from regressions that assume these correlations of neighbours.
_ASSUMED_CORRELATIONS = np.array([0.0, 0.97, -0.9])
_SAME_START = 0.3
_RIDGE = 1e-12  # as a share of a diagonal, enough to invert sums of too few rows
_FIXED_STARTS = (0.0, 1.0, -1.0)  # of the first theta, whatever the residuals show
_PROMISING = 10.0  # the deviance by which a fixed start may lie behind one from the residuals
_WINDOWS_PER_LAG = 10  # with fewer, the windows alone say too little for a start


class SeriesLikelihood:
    """Beyond `bound` a parameter no longer acts, so a search that runs to a unit root comes to rest there."""

    def __init__(self, sums: LaggedSums, order: int, nobs: int, known_sigma: float | None) -> None:
        self.order, self.nobs = order, nobs
        self.bound = min(max(math.log(nobs) + _BOUND_MARGIN, _BOUND_RANGE[0]), _BOUND_RANGE[1])
        self.problem = GeneralisedLeastSquares(self.whiten, nobs, known_sigma)
        self._window_count = sums.window_count
        self._stretches = sums.stretches[0] if sums.stretches else None
        self._width = width = len(sums.windows) // (order + 1)
        # The axes are: openings or windows, two places in a window, two columns.
        products = np.array([sums.openings, sums.windows]).reshape(2, order + 1, width, order + 1, width)
        products = products.transpose(0, 1, 3, 2, 4)
        self._products = np.ascontiguousarray(products + products.swapaxes(1, 2)) / 2
        self._lag_counts = sums.opening_count * np.arange(1.0, order + 1)
        self._levels = np.tri(order + 1)  # turns a window back into its rows
        # The last filter serves the windows, and the others the openings.
        self._shares = np.zeros((2, order + 1, 1))
        self._shares[0, :-1] = self._shares[1, -1] = 1.0

    def bounded(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, -self.bound), self.bound)

    def at_bound(self, theta: Floats) -> Flags:
        return np.abs(theta) >= self.bound

    def whiten(self, theta: Floats) -> Whitened:
        """Return the Gram matrix of the whitened rows and log|V|, with their first two derivatives."""
        held, theta = self.at_bound(theta), self.bounded(theta)
        order = self.order
        cells = self._of_consecutive_rows(theta)
        if self._stretches is not None:
            centre = self._of_stretches(theta)
            first, second = differences(self._of_stretches, theta, centre, _DIFFERENCE_STEP)
            cells += np.vstack([centre, first, second.reshape(order * order, -1)])
        slopes, curvatures = cells[1 : order + 1], cells[order + 1 :].reshape(order, order, -1)
        if held.any():
            slopes[held] = curvatures[held] = curvatures[:, held] = 0.0
        return Whitened.of_cells(cells[0], slopes, curvatures)

    def _values(self, theta: Floats) -> Whitened:
        cells = self._of_consecutive_rows(theta, derivatives=False)[0]
        if self._stretches is not None:
            cells += self._of_stretches(theta)
        return Whitened(cells[:-1].reshape(self._width, self._width), float(cells[-1]))

    def _of_consecutive_rows(self, theta: Floats, derivatives: bool = True) -> Floats:
        """Return `Whitened.cells` as a row, and below it each of their derivatives, as in `filters`."""
        order = self.order
        stack = filters(theta, derivatives) @ self._levels
        transposed, shared = stack.swapaxes(1, 2)[:, None], stack[: order + 1, None] * self._shares
        # The product rule for filters' filters. The sums are symmetric, so a term equals its transpose.
        weights = transposed @ shared[0]
        weights[order + 1 :] += (transposed[1 : order + 1, None] @ shared[1:]).reshape(-1, *weights.shape[1:])
        weights[1:] *= 2
        cells = np.zeros((len(stack), self._width**2 + 1))
        cells[:, :-1] = weights.reshape(len(stack), -1) @ self._products.reshape(-1, self._width**2)
        cells[0, -1] = self._lag_counts @ log_variances(theta)
        if derivatives:
            cells[1 : order + 1, -1] = 2 * self._lag_counts * np.tanh(theta)
            cells[order + 1 :: order + 1, -1] = 2 * self._lag_counts / np.cosh(theta) ** 2
        return cells

    def _of_stretches(self, theta: Floats) -> Floats:
        from noisefit.solvers.dependent.autoregression.kalman import run_filter

        assert self._stretches is not None
        values, gaps, counts = self._stretches
        errors, variances = run_filter(Process(theta), values, gaps)
        errors = errors.compress(counts > 0, axis=0)
        return np.append(errors.T @ errors, counts @ np.log(variances))

    def maxima(self, reml: bool) -> tuple[Maximum, Maximum]:
        """Return the maximum that gives the estimates and that of the plain likelihood, or raise FitError."""
        best, plain = self.problem.maxima(self._starts(), reml)
        plain = self._settled(plain, reml=False)
        best = self._settled(best, reml=True) if reml else plain
        if self.at_bound(plain.theta).any():
            raise FitError(
                "The residuals follow from their own past without any noise, so the likelihood of an "
                "autoregression has no maximum. Put that pattern into the formula, or use a lower order."
            )
        free = ~self.at_bound(best.theta)
        if free.any() and np.linalg.eigvalsh(best.hessian[free][:, free])[0] <= FLAT:
            raise FitError(
                f"The rows do not determine an autoregression of order {self.order}: too few of one series "
                "are neighbours. Use a lower order, or least squares with clustered errors."
            )
        return best, plain

    def _settled(self, found: Maximum, reml: bool) -> Maximum:
        """Put a parameter on its bound if nothing is lost there, and take it off if something is gained."""
        problem = self.problem
        for lag in np.flatnonzero(np.abs(found.theta) > _FAR_OUT).tolist():
            trial, side = found.theta.copy(), np.sign(found.theta[lag])
            if abs(trial[lag]) >= self.bound:
                trial[lag] = side * (self.bound + _FAR_OUT) / 2
                inside = problem.maximise(trial, reml)
                found = inside if inside.deviance < found.deviance - _SAME_DEVIANCE else found
            else:
                trial[lag] = side * self.bound
                if problem.deviance(trial, reml) < found.deviance + _SAME_DEVIANCE:
                    found = problem.maximise(trial, reml)
        return found

    def _starts(self) -> list[Floats]:
        """Return several, since one maximum can lie near the regression in levels, and one in changes."""
        from_residuals = list(self._residual_partials()) if self._window_count > self.order else []
        fixed = [np.append(first, np.zeros(self.order - 1)) for first in _FIXED_STARTS]
        if self._window_count >= max(_WINDOWS_PER_LAG * self.order, self.nobs / _WINDOWS_PER_LAG):
            # A search costs many evaluations, so a fixed start must first show some promise.
            deviance = GeneralisedLeastSquares(self._values, self.nobs, self.problem.known_sigma).deviance
            promising = deviance(from_residuals[0], reml=False) + _PROMISING + 2 * self.order
            fixed = [theta for theta in fixed if deviance(theta, reml=False) < promising]
        starts: list[Floats] = []
        for theta in from_residuals + fixed:
            if all(np.abs(theta - other).max() > _SAME_START for other in starts):
                starts.append(theta)
        return starts

    def _residual_partials(self) -> Floats:
        """Return theta from the windows of the residuals, for each of the assumed correlations."""
        order, width, windows = self.order, self._width, self._products[1]
        first_order = self._levels[-1] - _ASSUMED_CORRELATIONS[:, None] * self._levels[-2]
        weights = first_order[:, :, None] * first_order[:, None]
        grams = (weights.reshape(len(weights), -1) @ windows.reshape(-1, width * width)).reshape(
            -1, width, width
        )
        residual = np.linalg.inv(_with_ridge(grams))[:, -1]
        outer = residual[:, :, None] * residual[:, None]
        squares = (outer.reshape(len(outer), -1) @ windows.reshape(-1, width * width).T).reshape(
            weights.shape
        )
        squares = _with_ridge(self._levels @ squares @ self._levels.T)
        partials = np.empty((len(squares), order))
        for lag in range(1, order + 1):
            precision = np.linalg.inv(squares[:, -lag - 1 :, -lag - 1 :])
            partials[:, lag - 1] = -precision[:, 0, -1] / np.sqrt(
                np.abs(precision[:, 0, 0] * precision[:, -1, -1])
            )
        largest = math.tanh(self.bound - _BOUND_MARGIN)
        return np.asarray(np.arctanh(partials.clip(-largest, largest)))


def _with_ridge(matrices: Floats) -> Floats:
    diagonals = np.einsum("iaa->ia", matrices)
    diagonals += np.where(diagonals > 0, _RIDGE * diagonals, 1.0)
    return matrices
