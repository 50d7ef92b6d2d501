"""`LogisticRegression`, and the regressor under a link, against scikit-learn's own."""

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.utils.estimator_checks import check_estimator

import noisefit as nf
from noisefit.sklearn import LogisticRegression, NoiseRegressor

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(300, 3)), RANDOM.uniform(0.5, 2, 300)
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}


def test_it_is_scikit_learns_without_a_penalty():
    y = np.where(X[:, 0] + np.random.default_rng(1).logistic(size=300) > 0, "yes", "no")
    ours, theirs = (
        each.fit(X, y, WEIGHTS)
        for each in (LogisticRegression(), linear_model.LogisticRegression(C=1e30, **EXACT))
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-7)
    np.testing.assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), rtol=1e-7)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("noise", "kind"), [("poisson", linear_model.PoissonRegressor), ("gamma", linear_model.GammaRegressor)]
)
def test_the_regressor_takes_a_link(noise, kind):
    y = 1 + np.random.default_rng(1).poisson(np.exp(X[:, 0]))
    ours, theirs = (each.fit(X, y, WEIGHTS) for each in (NoiseRegressor(noise), kind(alpha=0, **EXACT)))
    np.testing.assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], rtol=1e-6)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-6)


def test_scikit_learns_checks_fail_only_on_separated_classes():
    results = check_estimator(LogisticRegression(), on_fail=None, on_skip=None)
    errors = [result["exception"] for result in results if result["status"] == "failed"]
    causes = [error if isinstance(error, nf.FitError) else error.__cause__ for error in errors]
    assert [cause for cause in causes if "separation" not in str(cause)] == []
    assert len(errors) < len(results) / 2
