"""The likelihood of a mixed model on some rows, and the search for its highest maxima."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats
from noisefit.numerics.threads import serial_blas
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Maximum
from noisefit.solvers.dependent.gls_search import NoMaximumError
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns
from noisefit.solvers.dependent.random_effects.equations import MixedEquations
from noisefit.solvers.dependent.random_effects.moments import moment_estimates
from noisefit.solvers.dependent.random_effects.one_grouping import OneGrouping
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters
from noisefit.solvers.dependent.random_effects.refusals import (
    no_residual_noise,
    require_information,
    require_replicates,
)
from noisefit.solvers.dependent.random_effects.start import (
    centred_on,
    other_starts,
    standard_coordinates,
)
from noisefit.solvers.dependent.random_effects.sums import sum_groups

_FAR = 2.5  # a correlated term whose maximum is this far from its start gets new coordinates
_RESTARTS = 3
_POOR_SIGMA = 0.2  # below this share of the total variance, a moment estimate of sigma^2 is unreliable
# Other starts are tried where a variance is small, where a standard error of theta is above a third, and
# where some level has a hundredth of the average information and cannot see the variance that was found.
_SMALL, _WEAK_CURVATURE, _UNEQUAL = 0.5, 18.0, 100.0
_CHEAP_CELLS = 200_000  # of the Cholesky factor; beyond them, further searches take seconds
_THREADED_CELLS = 4_000_000  # a smaller factor gains less from BLAS's threads than it waits for them
_CANCELLED = 1e-3  # a residual sum of squares below this share of the total is summed again, if it can be
# Such a sum is rounding below these shares of the sums that gave it, and of the response's own squares.
_ROUNDING_OF_SUMS, _ROUNDING_OF_ROWS = 1e-10, 1e-22
_LOST_DIGITS = 1e-7  # a search that fails below this share of the total has failed for rounding
_LEVELLED_OFF = 1e-2  # the deviance's curvature as all of theta grows together


class Maxima(NamedTuple):
    """The end of the search."""

    parameters: VarianceParameters
    problem: GeneralisedLeastSquares
    estimate: Maximum  # by REML, unless it was declined
    plain: Maximum  # of the likelihood itself


class MixedLikelihood:
    """Sums the rows of a design in working coordinates. A known sigma is the unit of `response`."""

    def __init__(
        self,
        design: Design,
        groupings: Sequence[GroupedColumns],
        response: Callable[[Block], Floats],
        sigma_is_known: bool,
    ) -> None:
        self.groupings, self.sigma_is_known = groupings, sigma_is_known
        self.sums = sum_groups(design, groupings, response)
        self.nobs = design.tally.nobs
        require_replicates(groupings, self.sums, self.nobs, sigma_is_known)
        self._total = summed = float(self.sums.gram[-1, -1])
        self._engine: OneGrouping | MixedEquations
        self._cells = 0
        if len(groupings) > 1:
            self._engine = MixedEquations(self.sums)
            self._cells = self._engine.pattern.cells
        else:
            self._engine = OneGrouping(self.sums)
            if self._engine.within[-1, -1] < _CANCELLED * self._total:
                self._engine.sum_within_again(design, groupings[0], response)
                summed = self._engine.within[-1, -1]
        self._rounding = max(_ROUNDING_OF_SUMS * summed, _ROUNDING_OF_ROWS * self._total)

    def problem(self, parameters: VarianceParameters) -> GeneralisedLeastSquares:
        """Return the likelihood as a function of these parameters."""
        whiten = partial(self._engine.whiten, parameters)
        return GeneralisedLeastSquares(whiten, self.nobs, 1.0 if self.sigma_is_known else None)

    def threads(self) -> AbstractContextManager[None]:
        """Return the context in which this likelihood is quickest to evaluate."""
        return serial_blas() if self._cells < _THREADED_CELLS else nullcontext()

    def maximise(self, reml: bool) -> Maxima:
        """Return the maxima, or raise FitError with the cause."""
        parameters, start = self._start()
        restarts_left = _RESTARTS
        while True:
            problem = self.problem(parameters)
            try:
                estimate, plain = self._highest(parameters, problem, start, reml)
            except NoMaximumError as failure:
                theta = failure.theta
                least = self._rounding if restarts_left else _LOST_DIGITS * self._total
                if self._squares(problem, theta) < least:
                    raise no_residual_noise() from None
                if not restarts_left:
                    raise
            else:
                theta = estimate.theta
                self._require_residual_noise(estimate)
                self._require_residual_noise(plain)
                near = np.abs(np.abs(theta) - start).max() < _FAR
                if near or parameters.diagonal.all() or not restarts_left:
                    return Maxima(parameters, problem, estimate, plain)
            covariances = [triangle @ triangle.T for triangle in parameters.triangles(theta)]
            parameters, start = centred_on(parameters, covariances)
            restarts_left -= 1

    def _start(self) -> tuple[VarianceParameters, Floats]:
        standard = standard_coordinates(self.groupings, self.sums)
        moments = moment_estimates(standard, self.sums, self.nobs, self.sigma_is_known)
        if moments.doubtful is not None:
            require_information(self.problem(standard), standard, *moments.doubtful)
        parameters, start = centred_on(standard, [each / moments.variance for each in moments.covariances])
        if self.sigma_is_known or moments.variance > _POOR_SIGMA * self._total / self.nobs:
            return parameters, start
        variance = max(self._squares(self.problem(parameters), start), self._rounding) / self.nobs
        return centred_on(standard, [each / variance for each in moments.covariances])

    def _highest(
        self, parameters: VarianceParameters, problem: GeneralisedLeastSquares, start: Floats, reml: bool
    ) -> tuple[Maximum, Maximum]:
        """Groups of unequal size can give one maximum at or near a variance of 0, and another far from it."""
        maxima = problem.maxima([start], reml)
        if self._cells > _CHEAP_CELLS:
            return maxima
        imbalance = self._imbalance()
        for maximum in maxima:
            least = np.abs(maximum.theta[parameters.diagonal]).min()
            unseen = imbalance > max(_UNEQUAL, math.sinh(least) ** 2)
            if least < _SMALL or unseen or np.linalg.eigvalsh(maximum.hessian)[0] < _WEAK_CURVATURE:
                return problem.maxima([maxima[0].theta, *other_starts(parameters, start, imbalance)], reml)
        return maxima

    def _imbalance(self) -> float:
        """Return how many times the information of the weakest level the average level has."""
        ratios = [1.0]
        for columns, own in zip(self.groupings, self.sums.own_couplings, strict=True):
            first = columns.intercept or 0
            sizes = own.blocks[:, first, first]
            ratios.append(sizes.sum() / len(sizes) / sizes[sizes > 0].min())
        return max(ratios)

    def _squares(self, problem: GeneralisedLeastSquares, theta: Floats) -> float:
        """Return the residual sum of squares that an estimated sigma rests on."""
        if self.sigma_is_known:
            return math.inf
        try:
            return problem.at(theta).squares
        except np.linalg.LinAlgError:
            return 0.0

    def _require_residual_noise(self, maximum: Maximum) -> None:
        """As sigma falls to 0, the likelihood rises until rounding stops it, or else it levels off."""
        squares = maximum.regression.squares
        if self.sigma_is_known or squares > _CANCELLED * self._total:
            return
        if squares < self._rounding or maximum.theta @ maximum.hessian @ maximum.theta < _LEVELLED_OFF:
            raise no_residual_noise()
