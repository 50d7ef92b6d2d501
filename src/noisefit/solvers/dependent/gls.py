"""Generalised least squares, for Gaussian noise of covariance sigma^2 V(theta).

A dependence supplies the Gram matrix of the whitened rows and the log-determinant of V. The coefficients
and sigma have closed forms given theta, so only theta is searched, and no row is touched.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from noisefit.numerics import EPSILON, Floats
from noisefit.solvers.dependent.gls_satterthwaite import Satterthwaite
from noisefit.solvers.dependent.gls_search import FLAT, NoMaximumError, Quadratic, differences, minimise

# The steps of finite differences, which balance truncation against rounding for parameters of order one.
_VALUE_STEP = 1e-4
_SLOPE_STEP = 1e-5
_SAME_DEVIANCE, _DEVIANCE_ROUNDING = 1e-7, 1e-13  # absolute and relative differences that mean nothing
_SAME_CURVATURE = 2e-3  # second differences are dear, and serve again within this distance


class Whitened(NamedTuple):
    """[X y]' V^-1 [X y] and log|V| at one theta. Derivatives that are left out are found by differences."""

    gram: Floats  # m x m, with y last
    log_det: float
    gram_slopes: Floats | None = None  # k x m x m
    log_det_slopes: Floats | None = None
    gram_curvatures: Floats | None = None  # k x k x m x m
    log_det_curvatures: Floats | None = None
    rounding: float = EPSILON  # the relative error of the slopes, which sets the step of their differences

    @classmethod
    def of_cells(cls, cells: Floats, slopes: Floats, curvatures: Floats) -> Whitened:
        """Return it from arrays whose last axis holds the cells of the Gram matrix, and then log|V|."""
        count, width = len(slopes), math.isqrt(len(cells) - 1)
        return cls(
            cells[:-1].reshape(width, width),
            float(cells[-1]),
            slopes[:, :-1].reshape(count, width, width),
            slopes[:, -1],
            curvatures[..., :-1].reshape(count, count, width, width),
            curvatures[..., -1],
        )

    def cells(self) -> Floats:
        """Return the cells of the Gram matrix, and then log|V|."""
        return np.concatenate((self.gram.ravel(), (self.log_det,)))

    def moved(self, step: Floats) -> Whitened:
        """Return the same a tiny step further, by Taylor's formula."""
        gram, log_det, gram_slopes, log_det_slopes, gram_curvatures, log_det_curvatures, _ = self
        assert gram_slopes is not None and log_det_slopes is not None
        assert gram_curvatures is not None and log_det_curvatures is not None
        count = len(step)
        gram_change = (step @ gram_curvatures.reshape(count, count * gram.size)).reshape(gram_slopes.shape)
        log_det_change = step @ log_det_curvatures
        return Whitened(
            gram + (step @ (gram_slopes + gram_change / 2).reshape(count, gram.size)).reshape(gram.shape),
            log_det + float(step @ (log_det_slopes + log_det_change / 2)),
            gram_slopes + gram_change,
            log_det_slopes + log_det_change,
            gram_curvatures,
            log_det_curvatures,
        )


class Regression:
    """The best coefficients at one theta. LinAlgError means that the Gram matrix is singular there."""

    def __init__(self, whitened: Whitened, exact_fit_allowed: bool) -> None:
        self.whitened = whitened
        gram = whitened.gram
        root = inverse_root(gram[:-1, :-1])
        self.inverse = root.T @ root
        self.log_information = -2 * float(np.log(root.diagonal()).sum())
        self.coef = self.inverse @ gram[-1, :-1]
        self.squares = float(gram[-1, -1] - self.coef @ gram[-1, :-1])
        if not (self.squares > 0 or exact_fit_allowed):
            raise np.linalg.LinAlgError

    @cached_property
    def squares_derivatives(self) -> tuple[Floats, Floats]:
        """The gradient and Hessian of the residual sum of squares, as the coefficients follow theta."""
        slopes, curvatures = self.whitened.gram_slopes, self.whitened.gram_curvatures
        assert slopes is not None and curvatures is not None
        residual = np.concatenate((-self.coef, (1.0,)))
        pulls = slopes @ residual
        on_coef = pulls[:, :-1]
        return pulls @ residual, curvatures @ residual @ residual - 2 * (on_coef @ self.inverse @ on_coef.T)

    def log_det_derivatives(self) -> tuple[Floats, Floats]:
        """Return the gradient and Hessian of log|V|."""
        slopes, curvatures = self.whitened.log_det_slopes, self.whitened.log_det_curvatures
        assert slopes is not None and curvatures is not None
        return slopes, curvatures

    def log_information_derivatives(self) -> tuple[Floats, Floats]:
        """Return the gradient and Hessian of log|X' V^-1 X|, the term that REML adds."""
        slopes, curvatures = self.whitened.gram_slopes, self.whitened.gram_curvatures
        assert slopes is not None and curvatures is not None
        relative = slopes[:, :-1, :-1] @ self.inverse
        direct = np.einsum("ijab,ab->ij", curvatures[:, :, :-1, :-1], self.inverse)
        return np.einsum("iaa->i", relative), direct - np.einsum("iab,jba->ij", relative, relative)


def inverse_root(matrix: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor, or raise LinAlgError."""
    # LAPACK is called directly because NumPy's wrappers cost more than the arithmetic of a small fit.
    if not len(matrix):
        return matrix
    factor, failed = dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError
    root: Floats = dtrtri(factor, lower=True)[0]
    return root


@dataclass(frozen=True, slots=True)
class Maximum:
    """A maximum of the likelihood or of the restricted likelihood, in the units of the Gram matrix."""

    theta: Floats
    regression: Regression
    sigma: float
    deviance: float  # -2 times the log-likelihood that was maximised, with its constants
    hessian: Floats  # of the deviance by theta, as the coefficients and sigma follow
    sigma_df: float  # the divisor of sigma^2; infinite where sigma is known

    @property
    def coef(self) -> Floats:
        return self.regression.coef

    @property
    def covariance(self) -> Floats:
        """sigma^2 (X' V^-1 X)^-1."""
        return self.sigma**2 * self.regression.inverse

    @property
    def loglik(self) -> float:
        return -self.deviance / 2

    def errors(self) -> tuple[Floats, Floats]:
        """Return the independent errors of the estimates: a row for each, of theta and of log(sigma^2).

        The variance of any function of the two is the sum of the squares of its changes along these.
        Directions in which the likelihood is flat are left out.
        """
        curvatures, axes = np.linalg.eigh(self.hessian)
        curved = curvatures > FLAT
        of_theta = axes.T[curved] * np.sqrt(2 / curvatures[curved])[:, None]
        if math.isinf(self.sigma_df):
            return of_theta, np.zeros(len(of_theta))
        following = of_theta @ self.regression.squares_derivatives[0] / self.regression.squares
        return (
            np.concatenate((of_theta, np.zeros((1, len(self.theta))))),
            np.concatenate((following, (math.sqrt(2 / self.sigma_df),))),
        )

    def satterthwaite(self, least: float = 0.0, most: float = math.inf) -> Satterthwaite:
        """Return what gives the degrees of freedom of any contrast, held between `least` and `most`."""
        of_theta, of_log_variance = self.errors()
        inverse, slopes = self.regression.inverse, self.regression.whitened.gram_slopes
        assert slopes is not None
        changes = of_log_variance[:, None, None] * inverse
        changes -= inverse @ np.einsum("ei,iab->eab", of_theta, slopes[:, :-1, :-1]) @ inverse
        return Satterthwaite(inverse, changes, of_theta, of_log_variance, least, most)


def _rounding(maximum: Maximum) -> float:
    return _SAME_DEVIANCE + _DEVIANCE_ROUNDING * abs(maximum.deviance)


class GeneralisedLeastSquares:
    """The likelihood of one model on one set of rows.

    `whiten` takes unbounded parameters of order one, and raises LinAlgError where it has no answer. For
    accuracy its X is in working coordinates, and its y is the least-squares residual in a unit near sigma.
    """

    def __init__(
        self, whiten: Callable[[Floats], Whitened], nobs: int, known_sigma: float | None = None
    ) -> None:
        self.whiten = whiten
        self.nobs = nobs
        self.known_sigma = known_sigma
        self._last: tuple[bytes, Regression] | None = None
        self._differenced: tuple[Floats, Whitened] | None = None

    def maxima(self, starts: Sequence[Floats], reml: bool) -> tuple[Maximum, Maximum]:
        """Return the maximum that gives the estimates, and that of the plain likelihood.

        Each is the best that the starts lead to. NoMaximumError means that none converged.
        """
        best = self._best_from(starts, reml)
        if not reml:
            return best, best
        others = starts if len(starts) > 1 else []
        return best, self._best_from([best.theta, *others], reml=False)

    def _best_from(self, starts: Sequence[Floats], reml: bool) -> Maximum:
        best, failures = None, []
        for start in starts:
            try:
                found = self.maximise(start, reml)
            except NoMaximumError as failure:
                failures.append(failure)
                continue
            # Of two ways to one maximum the first counts, so that rounding cannot choose between them.
            if best is None or found.deviance < best.deviance - _rounding(best):
                best = found
        if best is None:
            raise failures[0]
        for stopped in failures:
            if self.deviance(stopped.theta, reml) < best.deviance - _rounding(best):
                raise stopped
        return best

    def maximise(self, start: Floats, reml: bool) -> Maximum:
        """Return the local maximum that `start` leads to, or raise NoMaximumError."""
        expanded: list[tuple[Regression, Quadratic]] = []

        def expand(theta: Floats) -> Quadratic:
            regression = self.expanded(theta)
            expanded[:] = [(regression, self._quadratic(regression, reml))]
            return expanded[0][1]

        try:
            with np.errstate(all="ignore"):
                theta, step = minimise(lambda theta: self.deviance(theta, reml), expand, start)
                regression = self._regression(expanded[0][0].whitened.moved(step))
        except np.linalg.LinAlgError:
            raise NoMaximumError(start) from None
        theta = theta + step
        self._last = theta.tobytes(), regression
        df = self._sigma_df(regression, reml)
        sigma = self.known_sigma or math.sqrt(regression.squares / df)
        deviance, hessian = self._deviance(regression, reml), expanded[0][1].hessian
        return Maximum(theta, regression, sigma, deviance, hessian, math.inf if self.known_sigma else df)

    def deviance(self, theta: Floats, reml: bool) -> float:
        """Return -2 times the log-likelihood at the best coefficients and sigma; infinity where undefined."""
        try:
            return self._deviance(self.at(theta), reml)
        except np.linalg.LinAlgError:
            return math.inf

    def at(self, theta: Floats) -> Regression:
        """Return the regression at `theta`. The last one is remembered."""
        last = self._last
        if last is None or last[0] != theta.tobytes():
            last = self._last = theta.tobytes(), self._regression(self.whiten(theta))
        return last[1]

    def expanded(self, theta: Floats) -> Regression:
        """Return the regression at `theta`, with all first and second derivatives."""
        regression = self.at(theta)
        known = regression.whitened
        if known.gram_slopes is None:
            regression.whitened = self._differences_of_values(theta, known)
        elif known.gram_curvatures is None:
            near = self._differenced
            if near is None or np.abs(theta - near[0]).max(initial=0.0) > _SAME_CURVATURE:
                near = self._differenced = theta, self._differences_of_slopes(theta, known)
            regression.whitened = known._replace(
                gram_curvatures=near[1].gram_curvatures, log_det_curvatures=near[1].log_det_curvatures
            )
        return regression

    def _differences_of_values(self, theta: Floats, centre: Whitened) -> Whitened:
        cells = centre.cells()
        slopes, curvatures = differences(lambda at: self.whiten(at).cells(), theta, cells, _VALUE_STEP)
        return Whitened.of_cells(cells, slopes, curvatures)

    def _differences_of_slopes(self, theta: Floats, centre: Whitened) -> Whitened:
        step = max(_SLOPE_STEP, math.sqrt(centre.rounding))
        ahead = [self.whiten(theta + move) for move in step * np.eye(len(theta))]
        of_gram = np.array([whitened.gram_slopes for whitened in ahead]) - centre.gram_slopes
        of_log_det = np.array([whitened.log_det_slopes for whitened in ahead]) - centre.log_det_slopes
        return centre._replace(
            gram_curvatures=(of_gram + of_gram.swapaxes(0, 1)) / (2 * step),
            log_det_curvatures=(of_log_det + of_log_det.T) / (2 * step),
        )

    def _regression(self, whitened: Whitened) -> Regression:
        return Regression(whitened, exact_fit_allowed=self.known_sigma is not None)

    def _sigma_df(self, regression: Regression, reml: bool) -> int:
        return self.nobs - len(regression.coef) if reml else self.nobs

    def _deviance(self, regression: Regression, reml: bool) -> float:
        df = self._sigma_df(regression, reml)
        if self.known_sigma is None:
            misfit = df * (1 + math.log(2 * math.pi * regression.squares / df))
        else:
            variance = self.known_sigma**2
            misfit = regression.squares / variance + df * math.log(2 * math.pi * variance)
        return misfit + regression.whitened.log_det + (regression.log_information if reml else 0.0)

    def _quadratic(self, regression: Regression, reml: bool) -> Quadratic:
        slopes, curvatures = regression.squares_derivatives
        if self.known_sigma is None:
            precision = self._sigma_df(regression, reml) / regression.squares
            curvatures = curvatures - slopes[:, None] * (slopes / regression.squares)
        else:
            precision = self.known_sigma**-2
        log_det_slopes, log_det_curvatures = regression.log_det_derivatives()
        gradient, hessian = precision * slopes + log_det_slopes, precision * curvatures + log_det_curvatures
        if reml:
            slopes, curvatures = regression.log_information_derivatives()
            gradient, hessian = gradient + slopes, hessian + curvatures
        return Quadratic(self._deviance(regression, reml), gradient, hessian)
