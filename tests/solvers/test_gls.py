"""Generalised least squares against the closed forms of a balanced one-way layout."""

import numpy as np
import pytest
from scipy import optimize, stats

from noisefit.numerics.matrix import Matrix
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Whitened
from noisefit.solvers.dependent.gls_profile import coefficient_interval, parameter_interval

GROUPS, SIZE = 6, 4
RNG = np.random.default_rng(0)
Y = RNG.normal(size=(GROUPS, SIZE)) + 2 * RNG.normal(size=(GROUPS, 1))
SAME_GROUP = np.kron(np.eye(GROUPS), np.ones((SIZE, SIZE)))


def whiten(theta):
    covariance = np.eye(Y.size) + np.sinh(theta[0]) ** 2 * SAME_GROUP
    columns = np.column_stack([np.ones(Y.size), Y.ravel()])
    return Whitened(columns.T @ np.linalg.solve(covariance, columns), np.linalg.slogdet(covariance)[1])


def deviance(mean, between, within):
    covariance = within**2 * np.eye(Y.size) + between**2 * SAME_GROUP
    return -2 * stats.multivariate_normal.logpdf(Y.ravel(), np.full(Y.size, mean), covariance)


@pytest.mark.parametrize("start", [0.0, 0.5, 6.0])
def test_reml_is_the_analysis_of_variance(start):
    best, plain = GeneralisedLeastSquares(whiten, Y.size).maxima([np.array([start])], reml=True)
    assert best.sigma**2 == pytest.approx(Y.var(axis=1, ddof=1).mean(), rel=1e-6)
    assert best.covariance[0, 0] == pytest.approx(Y.mean(axis=1).var(ddof=1) / GROUPS, rel=1e-6)
    assert best.satterthwaite().degrees_of_freedom(Matrix.of(np.eye(1))) == pytest.approx(
        GROUPS - 1, rel=1e-3
    )
    assert plain.covariance[0, 0] == pytest.approx(Y.mean(axis=1).var() / GROUPS, rel=1e-6)
    between = plain.sigma * np.sinh(plain.theta[0])
    assert plain.deviance == pytest.approx(deviance(Y.mean(), between, plain.sigma), rel=1e-10)


def test_the_deviance_has_risen_as_asked_at_each_bound():
    problem = GeneralisedLeastSquares(whiten, Y.size)
    best = problem.maximise(np.ones(1), reml=False)
    intervals = [
        coefficient_interval(problem, best, np.ones(1), 3.84),
        parameter_interval(problem, best, lambda t, sigma: sigma * abs(np.sinh(t[0])), 3.84, (0, np.inf)),
        parameter_interval(problem, best, lambda t, sigma: sigma, 3.84, (0, np.inf)),
    ]
    for at, (lower, upper) in enumerate(intervals):
        assert lower < upper
        for bound in (lower, upper):
            held = optimize.minimize(
                lambda free, at=at, bound=bound: deviance(*np.insert(free, at, bound)), [1, 1]
            )
            assert held.fun - best.deviance == pytest.approx(3.84, abs=1e-4)
