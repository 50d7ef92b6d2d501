"""The likelihood of a mixed model on some rows, its maxima, and the models that it refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.errors import FitError, listed, quoted
from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Maximum
from noisefit.solvers.dependent.gls_search import NoMaximumError
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns
from noisefit.solvers.dependent.random_effects.equations import MixedEquations
from noisefit.solvers.dependent.random_effects.one_grouping import OneGrouping
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters, lower_triangle
from noisefit.solvers.dependent.random_effects.start import centred_on, moment_estimates, standard_coordinates
from noisefit.solvers.dependent.random_effects.sums import sum_groups

_ZERO = 1e-5  # a theta below this is 0: such a variance is 1e-10 of what one level's rows can measure
_FAR = 2.5  # a maximum this far from its start gets coordinates of its own
_RESTARTS = 3
# Other starts are tried where a variance is small, or a standard error of theta is above a third.
_SMALL, _WEAK_CURVATURE = 0.5, 18.0
_NEAR_ZERO = 0.01
_RANKS_TRIED = 3
_CHEAP_CELLS = 200_000  # of the Cholesky factor; beyond them, further searches take seconds
_CANCELLED = 1e-5  # a residual sum of squares below this share of the total has lost too many digits
# Below these shares, it is rounding: as a difference of sums, and when summed from the rows.
_NO_RESIDUAL, _NO_RESIDUAL_IN_ROWS = 1e-10, 1e-22
_SAME_DEVIANCE = 1e-9  # for each observation
_LEVELLED_OFF = 1e-2  # the deviance's curvature as all of theta grows together
_RANK_TOLERANCE = 1e-10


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
        self._require_replicates()
        self._least_squares = _NO_RESIDUAL * self.sums.gram[-1, -1]
        self._engine: OneGrouping | MixedEquations
        if len(groupings) > 1:
            self._engine = MixedEquations(self.sums)
            return
        self._engine = OneGrouping(self.sums)
        self._least_squares = _NO_RESIDUAL_IN_ROWS * self.sums.gram[-1, -1]
        if (
            self._engine.within[-1, -1] < _CANCELLED * self.sums.gram[-1, -1]
            and groupings[0].grouping.count < self.nobs
        ):
            self._engine.sum_within_again(design, groupings[0], response)

    def problem(self, parameters: VarianceParameters) -> GeneralisedLeastSquares:
        """Return the likelihood as a function of these parameters."""
        whiten = partial(self._engine.whiten, parameters)
        return GeneralisedLeastSquares(whiten, self.nobs, 1.0 if self.sigma_is_known else None)

    def maximise(self, reml: bool) -> Maxima:
        """Return the maxima, with variances that are as good as 0 set to it, or raise FitError."""
        standard = standard_coordinates(self.groupings, self.sums)
        moments = moment_estimates(standard, self.sums, self.nobs, self.sigma_is_known)
        if moments.doubtful is not None:
            self._require_information(standard, *moments.doubtful)
        parameters, start = centred_on(standard, moments.covariances)
        for restarts_left in reversed(range(_RESTARTS + 1)):
            problem = self.problem(parameters)
            try:
                estimate, plain = problem.maxima([start], reml)
                if self._may_be_local(parameters, estimate, plain):
                    estimate, plain = problem.maxima(
                        [estimate.theta, *_other_starts(parameters, start)], reml
                    )
            except NoMaximumError as failure:
                theta = failure.theta
                self._require_residual_noise(problem, theta)
                if not restarts_left:
                    raise
            else:
                theta = estimate.theta
                self._require_residual_noise(problem, plain.theta)
                if not restarts_left or np.abs(np.abs(theta) - start).max() < _FAR:
                    break
            parameters, start = centred_on(
                parameters, [part @ part.T for part in parameters.triangles(theta)]
            )
        self._require_sigma_above_zero(estimate)
        theta[np.abs(theta) < _ZERO] = 0.0
        return Maxima(parameters, problem, estimate, plain)

    def _may_be_local(self, parameters: VarianceParameters, *maxima: Maximum) -> bool:
        """Few groups of unequal size can give one maximum at a variance of 0, and another inside."""
        if isinstance(self._engine, MixedEquations) and self._engine.pattern.cells > _CHEAP_CELLS:
            return False
        return any(
            np.abs(maximum.theta[parameters.diagonal]).min() < _SMALL
            or np.linalg.eigvalsh(maximum.hessian)[0] < _WEAK_CURVATURE
            for maximum in maxima
        )

    def _require_replicates(self) -> None:
        for columns, own in zip(self.groupings, self.sums.couplings, strict=False):
            name, levels = columns.grouping.name, columns.grouping.count
            if levels < 2:
                raise FitError(
                    f"The used rows hold a single level of {quoted(name)}, which cannot show a spread "
                    "between groups. Remove its random term."
                )
            for term, part in zip(columns.terms, columns.slices, strict=True):
                if self.sigma_is_known or levels * len(term.names) < self.nobs:
                    continue
                span = columns.span(part)
                ranks = np.linalg.matrix_rank(
                    span.T @ own.blocks @ span, rtol=_RANK_TOLERANCE, hermitian=True
                )
                if ranks.sum() >= self.nobs:
                    raise FitError(
                        f"The term {quoted(term.label)} has an effect for each of the {self.nobs:,} rows, "
                        "so it cannot be told from the residual noise. Use groups with more rows, or fewer "
                        "effects. If each row's variance is known, as in a meta-analysis, state "
                        "weights='1/variance' and scale=1."
                    )

    def _require_information(
        self, standard: VarianceParameters, changes: Sequence[Floats], of_variance: float
    ) -> None:
        """Refuse the model if the likelihood ignores this change of the covariances and of sigma^2."""
        step = 0.5 / max(map(len, changes))
        problem, deviances = self.problem(standard), []
        for size in (-step, 0.0, step):
            covariances = [(np.eye(len(part)) + size * part) / (1 + size * of_variance) for part in changes]
            theta = standard.theta_of(
                [np.linalg.cholesky(covariance).astype(float) for covariance in covariances]
            )
            deviances.append(problem.deviance(theta, reml=True))
        if max(deviances) - min(deviances) > _SAME_DEVIANCE * self.nobs:
            return
        largest = max(np.abs(part).max() for part in changes)
        labels = [
            self.groupings[term.grouping].terms[term.term].label
            for term, part in zip(standard.terms, changes, strict=True)
            if np.abs(part).max() > _ZERO * largest
        ]
        raise FitError(
            f"The rows cannot determine the variances of {listed(labels)}: other values fit exactly as well. "
            "This happens when a grouping is also a fixed factor, when two groupings have the same groups, "
            "or when a slope's column does not vary within groups. Remove the term or the slope."
        )

    def _require_residual_noise(self, problem: GeneralisedLeastSquares, theta: Floats) -> None:
        if self.sigma_is_known:
            return
        try:
            squares = problem.at(theta).squares
        except np.linalg.LinAlgError:
            squares = 0.0
        if squares < self._least_squares:
            raise no_residual_noise()

    def _require_sigma_above_zero(self, estimate: Maximum) -> None:
        """Where the effects can fit every row, the likelihood may level off as sigma falls to 0."""
        tiny = not self.sigma_is_known and estimate.regression.squares < _CANCELLED * self.sums.gram[-1, -1]
        if tiny and estimate.theta @ estimate.hessian @ estimate.theta < _LEVELLED_OFF:
            raise no_residual_noise()


def _other_starts(parameters: VarianceParameters, start: Floats) -> list[Floats]:
    """Return a start with all variances large, and one near each lower rank of the covariances."""
    rows = np.concatenate([lower_triangle(len(term.sizes))[0] for term in parameters.terms])
    singular = [np.where(rows < rank, start, _NEAR_ZERO) for rank in range(min(rows.max() + 1, _RANKS_TRIED))]
    return [np.where(parameters.diagonal, theta, 0.0) for theta in (start + _FAR, *singular)]


def no_residual_noise() -> FitError:
    """Return the error for a likelihood that rises without end as sigma falls."""
    return FitError(
        "The terms and the groups' effects leave next to no residual noise, so the likelihood has no "
        "maximum. If the response is constant within groups, fit one row for each group."
    )
