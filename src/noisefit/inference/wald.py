"""Wald tests of restrictions on the coefficients, under the fit's own covariance."""

from __future__ import annotations

import math

import numpy as np

from noisefit.errors import FormulaError
from noisefit.inference.delta import degrees_of_freedom
from noisefit.inference.standard_errors import beyond_rounding, is_unidentified
from noisefit.inference.tails import TestResult, wald_test
from noisefit.numerics import Floats
from noisefit.numerics.bordered import MANY_LEVELS
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.solution import Solution

_DEPENDENT = 1e-12


def test_equations(solution: Solution, equations: Floats) -> TestResult:
    """Return the test of a row (c, d) for each c'coef + d = 0. Those that follow from others count once."""
    basis = solution.basis
    scaled = equations[:, :-1] * basis.unit
    sizes = np.abs(scaled).max(axis=1)
    scaled /= sizes[:, None]
    gaps = (equations[:, :-1] @ solution.location.coef + equations[:, -1]) / sizes
    independent = _consistent_rows(equations)
    rows = scaled[independent] @ basis.mix(np.eye(len(basis.unit)))
    directions, triangle = np.linalg.qr(rows.T)
    return test_directions(solution, directions.T, np.linalg.solve(triangle.T, gaps[independent]))


def test_parameters(solution: Solution, equations: Floats) -> TestResult:
    """Return the same test for equations in all the parameters, in the order of their blocks."""
    independent = _consistent_rows(equations)
    estimates = np.concatenate([block.estimates for block in solution.parameters])
    multipliers, constants = equations[independent, :-1], equations[independent, -1]
    involved = multipliers.any(axis=0)
    rows = multipliers @ solution.parameters.jacobian()
    sizes = np.abs(rows).max(axis=1)
    with np.errstate(all="ignore"):
        rows = rows / sizes[:, None]
        gaps = (multipliers[:, involved] @ estimates[involved] + constants) / sizes
        covariance = rows @ np.nan_to_num(solution.covariance) @ rows.T
    undefined = is_unidentified(solution, Matrix.of(rows[:, : solution.rank])).any()
    return wald_test(math.nan if undefined else _distance(covariance, gaps, 1.0), len(gaps), solution.df)


def _consistent_rows(equations: Floats) -> list[int]:
    # Dependence is judged on the equations as typed: collinear data must not make two of them look alike.
    independent = _independent_rows(equations[:, :-1])
    if len(_independent_rows(equations)) > len(independent):
        raise FormulaError("The hypotheses contradict each other: no coefficients satisfy them all.")
    return independent


def test_directions(solution: Solution, directions: Floats, gaps: Floats) -> TestResult:
    """Return the test that orthonormal combinations of the working coefficients are `gaps` away by chance."""
    rank = solution.rank
    covariance = directions @ solution.covariance[:rank, :rank] @ directions.T
    df = solution.df
    if solution.dependence is not None:
        df = _denominator_df(solution, directions, covariance)
    elif solution.term_df is not None:
        df = float(degrees_of_freedom(solution, directions).min())
    undefined = is_unidentified(solution, Matrix.of(directions)).any()
    return wald_test(
        math.nan if undefined else _distance(covariance, gaps, solution.location.unit), len(gaps), df
    )


def _denominator_df(solution: Solution, directions: Floats, covariance: Floats) -> float:
    """Match the mean of the sum of independent squared t statistics (Fai and Cornelius, 1996)."""
    if not np.isfinite(covariance).all():
        return solution.df
    each = solution.degrees_of_freedom(np.linalg.eigh(covariance)[1].T @ directions)
    if np.allclose(each, each[0]) or each.min() <= 2:
        return float(each.min())
    mean = float(np.mean(1 / (1 - 2 / each)))
    return 2 * mean / (mean - 1)


def _distance(covariance: Floats, gaps: Floats, spread: float) -> float:
    """Return the squared distance in standard errors, or NaN where the covariance is singular."""
    if not (np.isfinite(covariance).all() and (covariance.diagonal() > 0).all()):
        return math.nan
    errors = np.sqrt(covariance.diagonal())
    covariance, gaps = covariance / errors / errors[:, None], gaps / errors
    with np.errstate(all="ignore"):
        if len(gaps) > MANY_LEVELS:
            from scipy.linalg import lapack, solve_triangular

            root, failed = lapack.dpotrf(covariance.T, clean=False)
            if failed:
                return math.nan
            # The estimate of the condition number is seldom out by a factor of ten.
            if lapack.dpocon(root, np.linalg.norm(covariance, 1))[0] > 100 * _DEPENDENT:
                return float(np.sum(solve_triangular(root, gaps / spread, "T", check_finite=False) ** 2))
        variances, axes = np.linalg.eigh(covariance)
        if variances[0] > _DEPENDENT * variances[-1]:
            return float(np.sum((gaps @ axes / spread) ** 2 / variances))
    return math.nan


def test_all_slopes(solution: Solution, has_intercept: bool, classical: bool) -> TestResult | None:
    """Return the overall test of a least-squares fit, or None where there is no slope."""
    rank = solution.rank
    if solution.root_sums_of_squares is None or rank == has_intercept:
        return None
    if not classical:
        # A basis is triangular, so the slopes vanish in working coordinates when they do as terms.
        slopes, statistic = slice(int(has_intercept), rank), math.nan
        if (
            solution.unidentified_directions is None
            or (beyond_rounding(solution.unidentified_directions).diagonal()[slopes] <= 0).all()
        ):
            statistic = _distance(
                solution.covariance[slopes, slopes], solution.location.working[slopes], solution.location.unit
            )
        return wald_test(statistic, rank - has_intercept, solution.df)
    with np.errstate(all="ignore"):
        ratio = np.float64(solution.root_sums_of_squares.explained) / solution.location.unit
        return wald_test(float(ratio**2), rank - has_intercept, solution.df)


def _independent_rows(rows: Floats) -> list[int]:
    """Return the places of the rows that do not follow from earlier ones."""
    sizes = np.abs(rows).max(axis=0)
    rest = rows / np.where(sizes > 0, sizes, 1.0)
    rest /= np.abs(rest).max(axis=1, keepdims=True)
    independent = []
    for at, row in enumerate(rest):
        pivot = np.abs(row).argmax()
        if abs(row[pivot]) > _DEPENDENT:
            independent.append(at)
            affected = at + 1 + np.flatnonzero(rest[at + 1 :, pivot])
            rest[affected] -= np.outer(rest[affected, pivot] / row[pivot], row)
    return independent
