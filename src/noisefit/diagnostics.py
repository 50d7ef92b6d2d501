"""The classical tests of a regression. `Fit.check` says whether what they detect matters.

Each takes a fit, and `data` if that was loaded from a file. They use the residuals over each row's scale: for
weighted least squares the residuals times the roots of the weights, for counts Pearson's, and for a positive
noise the scores. Their p-values assume least squares. A test that has no meaning raises a NoisefitError.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from noisefit.checks.algebra import ALIASED
from noisefit.checks.collinearity import centred_moments
from noisefit.design.blocks import Block, Design
from noisefit.design.support import Support
from noisefit.errors import NoisefitError
from noisefit.inference.standardised import centred_residuals, precisions, standardised
from noisefit.inference.tails import TestResult, chi_squared_test, wald_test
from noisefit.numerics import EPSILON, Floats
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import about_means, whitening
from noisefit.numerics.threads import add
from noisefit.results.fit import Fit, record_of, training_rows
from noisefit.results.named import Named
from noisefit.solvers.solution import Solution

__all__ = ["breusch_pagan", "durbin_watson", "reset", "shapiro_wilk", "vif"]

_SHAPIRO_ROWS = 5000  # Royston's approximation holds up to here


def breusch_pagan(fit: Fit, *, data: Any = None) -> TestResult:
    """Return Koenker's studentized test that the variance does not change with the model's terms."""
    design, solution = _residual_rows(fit, data)
    if not solution.family.support.continuous:
        raise NoisefitError(
            f"The Breusch-Pagan test is for a continuous response, not for {solution.family} noise. Use "
            "fit.check(), which tests the dispersion."
        )

    def columns(block: Block) -> tuple[Matrix, Floats | None]:
        return block.x.with_column(None).with_column(centred_residuals(solution, block) ** 2), block.counts

    gram = _gram(design, columns)
    centred = about_means(gram, -2)
    varying = np.flatnonzero(centred.diagonal()[:-2] > ALIASED * gram.diagonal()[:-2])
    df, explained = _explained(centred, varying)
    if not df:
        raise NoisefitError("The Breusch-Pagan test needs a term beside the intercept. Add one.")
    total = centred[-1, -1]
    return chi_squared_test(fit.nobs * explained / total if total > ALIASED * gram[-1, -1] else 0.0, df, "BP")


def reset(fit: Fit, *, data: Any = None) -> TestResult:
    """Return Ramsey's F test that the squares and cubes of the fitted values add nothing."""
    design, solution = _residual_rows(fit, data)
    reach = (
        design.fold(lambda block: np.abs(block.x.times(solution.location.working)).max(initial=0.0), max)
        or 1.0
    )

    def columns(block: Block) -> tuple[Matrix, Floats | None]:
        x, fitted = block.x, block.x.times(solution.location.working) / reach
        residuals = centred_residuals(solution, block) * standardised(solution, block).scale
        for column in fitted**2, fitted**3, residuals / solution.location.unit:
            x = x.with_column(column)
        return x, precisions(solution, block)

    gram, rank = _gram(design, columns), solution.rank
    left = gram[rank:, rank:] - gram[rank:, :rank] @ np.linalg.solve(gram[:rank, :rank], gram[:rank, rank:])
    df, explained = _explained(left, np.flatnonzero(left.diagonal()[:2] > ALIASED * gram.diagonal()[rank:-1]))
    if not 0 < df < fit.df_resid:
        raise NoisefitError(
            "RESET cannot be done: the powers of the fitted values add no column to this model, or leave "
            "no degree of freedom. It needs a numeric term and a few more rows than coefficients."
        )
    variance = max(left[-1, -1] - explained, EPSILON * explained) / (fit.df_resid - df)
    return wald_test(explained / variance, df, fit.df_resid - df)


def shapiro_wilk(fit: Fit, *, data: Any = None) -> TestResult:
    """Return the test that the residuals are Gaussian, on a repeatable sample of 5,000 if there are more."""
    from scipy.stats import shapiro

    design, solution = _residual_rows(fit, data)
    if solution.family.support is not Support.REAL and not solution.family.quadratic:
        raise NoisefitError(
            f"The Shapiro-Wilk test is for Gaussian residuals, and {solution.family} noise gives others. Use "
            "fit.check(), which tests their shape."
        )
    if fit.nobs < 3:
        raise NoisefitError(f"The Shapiro-Wilk test needs at least 3 rows, and the fit has {fit.nobs}.")
    block = design.sample(_SHAPIRO_ROWS).block
    z = centred_residuals(solution, block)
    ends = np.cumsum(block.counts_or_ones())
    size = int(min(ends[-1], _SHAPIRO_ROWS))
    statistic, p_value = shapiro(z[np.searchsorted(ends, (np.arange(size) + 0.5) * (ends[-1] / size))])
    return TestResult("W", float(statistic), None, float(p_value))


def durbin_watson(fit: Fit, *, data: Any = None) -> float:
    """Return the statistic in the rows' order: near 2 for independent noise, near 0 for alike neighbours."""
    design, solution = _residual_rows(fit, data)

    def summarise(block: Block) -> _SuccessiveSums:
        z = centred_residuals(solution, block)
        steps, squares = np.square(np.diff(z)).sum(), z @ block.times_counts(z)
        return _SuccessiveSums(float(steps), float(squares), [*z[:1], *z[-1:]])

    sums = design.fold(summarise, _SuccessiveSums.followed_by)
    return float(sums.steps / sums.squares)


class _SuccessiveSums(NamedTuple):
    """The squares of some consecutive residuals, and of the steps between them."""

    steps: float
    squares: float
    ends: list[float]  # the first and the last residual; empty without rows

    def followed_by(self, other: _SuccessiveSums) -> _SuccessiveSums:
        across = (self.ends[1] - other.ends[0]) ** 2 if self.ends and other.ends else 0.0
        ends = self.ends + other.ends
        steps = self.steps + across + other.steps
        return _SuccessiveSums(steps, self.squares + other.squares, ends[:1] + ends[-1:])


def vif(fit: Fit, *, data: Any = None) -> Named:
    """Return the variance inflation factor of each column but the intercept, uncentred if there is none."""
    design, solution = _working_rows(fit, data)
    gram = _gram(design, lambda block: (block.x, precisions(solution, block)))
    centred, inverse = centred_moments(gram, np.linalg.inv(gram).astype(float), solution.basis)
    first = int(design.layout.has_intercept)
    return Named(record_of(fit).terms[first:], (centred.diagonal() * inverse.diagonal())[first:])


def _working_rows(fit: Fit, data: Any) -> tuple[Design, Solution]:
    if not isinstance(fit, Fit):
        raise NoisefitError(f"The diagnostics take what nf.fit returns, not a {type(fit).__name__}.")
    solution = record_of(fit).solution
    if solution.dependence is not None:
        raise NoisefitError(
            f"These tests are for independent rows, and this fit has {solution.dependence.describe()}. "
            "Use fit.check(), which tests the decorrelated residuals."
        )
    return solution.working(training_rows(fit, data).design), solution


def _residual_rows(fit: Fit, data: Any) -> tuple[Design, Solution]:
    design, solution = _working_rows(fit, data)
    if solution.passes_through_every_row:
        raise NoisefitError("The fit passes through every row, so there are no residuals to test.")
    if design.layout.censored:
        raise NoisefitError("A censored row has no residual, so this test does not apply. Use fit.check().")
    return design, solution


def _gram(design: Design, columns: Callable[[Block], tuple[Matrix, Floats | None]]) -> Floats:
    return np.asarray(design.fold(lambda block: Matrix.gram(*columns(block)), add))


def _explained(gram: Floats, columns: Any) -> tuple[int, float]:
    """Return the rank of these columns, and the sum of squares of the last column that they explain."""
    sizes = np.sqrt(gram.diagonal()[columns])
    axes = whitening(gram[np.ix_(columns, columns)] / sizes / sizes[:, None], ALIASED)
    along = (gram[-1, columns] / sizes) @ axes
    return len(along), float(along @ along)
