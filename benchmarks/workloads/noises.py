"""Smooth noises and scale models. An answer is a log-likelihood, and ours must be at least the peer's."""

import warnings
from contextlib import redirect_stdout
from functools import partial

import numpy as np
from harness import Race, Workload
from scipy.integrate import quad

import noisefit as nf


def at_least(ours, theirs):
    return ours >= theirs() - 1e-8 * abs(ours)


def simulate(rows, columns, draw):
    """Correlated columns away from zero."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1)) + 1
    return X, 1 + X @ random.normal(size=columns) + draw(random, X)


def ondil_fit(X, y, distribution, scale_terms="intercept"):
    """A peer's answer is a function that gives its log-likelihood, so that this is not timed."""
    from ondil import distributions
    from ondil.estimators import OnlineDistributionalRegression

    family = getattr(distributions, distribution)()
    equation = {0: "all", 1: scale_terms} | dict.fromkeys(range(2, family.n_params), "intercept")
    with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
        model = OnlineDistributionalRegression(family, equation).fit(X, y)

    def loglik():
        """ondil 0.4.8's skew-t density does not integrate to 1, so each is divided by its area."""
        parameters = model.predict_distribution_parameters(X)
        first = parameters[:1]
        area = quad(lambda z: family.pdf(np.array([first[0, 0] + z]), first)[0], -np.inf, np.inf)[0]
        return family.logpdf(y, parameters).sum() - len(y) * np.log(area)

    return loglik


def student_t(rows, columns):
    from statsmodels.miscmodels.tmodel import TLinearModel

    X, y = simulate(rows, columns, lambda random, X: random.standard_t(4, len(X)))
    with_ones = np.c_[np.ones(rows), X]

    def statsmodels():
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            result = TLinearModel(y, with_ones).fit(method="bfgs", disp=False, skip_hessian=True)
        return lambda: result.llf

    peers = {"statsmodels": statsmodels, "ondil": lambda: ondil_fit(X, y, "StudentT")}
    return Race(lambda: loglik(nf.fit_arrays(X, y, noise="student_t")), peers, at_least)


def other(rows, noise, distribution, draw, scale=None):
    X, y = simulate(rows, 10, draw)
    peers = {"ondil": lambda: ondil_fit(X, y, distribution, "all" if scale else "intercept")}
    return Race(lambda: loglik(nf.fit_arrays(X, y, noise=noise, scale=scale)), peers, at_least)


def loglik(fit):
    assert np.isfinite(np.asarray(fit.se)).all()
    return fit.loglik


def growing(random, X):
    return np.exp(0.3 * X[:, 0] - 0.2 * X[:, 1]) * random.normal(size=len(X))


def skewed(random, X):
    return nf.SkewT(alpha=3, df=5).draw(random, len(X))


def logistic(random, X):
    return random.logistic(size=len(X))


WORKLOADS = [
    Workload("Student-t, 100k x 10", 20, partial(student_t, 100_000, 10)),
    Workload("Student-t, 10k x 10", 2, partial(student_t, 10_000, 10)),
    Workload("Student-t, 100 x 3", 2, partial(student_t, 100, 3)),
    Workload(
        "Gaussian with a scale model, 1M x 10",
        15,
        partial(other, 10**6, "gaussian", "Normal", growing, "~ ."),
    ),
    Workload(
        "Gaussian with a scale model, 10k x 10",
        2,
        partial(other, 10**4, "gaussian", "Normal", growing, "~ ."),
    ),
    Workload("skew-t, 100k x 10", 5, partial(other, 100_000, "skew_t", "SkewT", skewed)),
    Workload("skew-t, 10k x 10", 2, partial(other, 10_000, "skew_t", "SkewT", skewed)),
    Workload("logistic, 100k x 10", 2, partial(other, 100_000, "logistic", "Logistic", logistic)),
]
