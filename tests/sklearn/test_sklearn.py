"""The estimators under scikit-learn's own checks, in its tools, and against its answers."""

import importlib
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats
from sklearn import discriminant_analysis, naive_bayes
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine, make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

import noisefit as nf
from noisefit.sklearn import LDA, QDA, GaussianNB, MultinomialNB, NoiseRegressor

WIDE = {"check_sample_weight_equivalence_on_dense_data": "its data has more columns than rows"}
PAIRS = [
    (LDA(), discriminant_analysis.LinearDiscriminantAnalysis("lsqr")),
    (QDA(), discriminant_analysis.QuadraticDiscriminantAnalysis(solver="eigen")),
    (GaussianNB(), naive_bayes.GaussianNB(var_smoothing=0)),
    (MultinomialNB(), naive_bayes.MultinomialNB()),
]


def counted(rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=rows)
    return random.poisson(random.uniform(1, 3, (3, 11))[y]), np.array([7, -2, 40])[y]


def line(rows=200):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 2))
    return X, 1 + X @ [2, -1] + stats.skewnorm.rvs(3, size=rows, random_state=random), random


@pytest.mark.parametrize(
    ("estimator", "excused"),
    [
        *((each, WIDE) for each in (LDA(), QDA(), NoiseRegressor(), NoiseRegressor("laplace"))),
        *((each, {}) for each in (LDA(shrinkage="auto"), QDA(shrinkage=0.1), GaussianNB(), MultinomialNB())),
    ],
    ids=repr,
)
def test_check_estimator(estimator, excused):
    results = check_estimator(estimator, expected_failed_checks=excused, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(excused)


@pytest.mark.parametrize("rows", [300, 40_000])
@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=lambda each: type(each).__name__)
def test_scikit_learn_agrees(ours, theirs, rows):
    X, y = counted(rows)
    theirs = clone(theirs).fit(X.astype(float), y)
    for form in X, np.asfortranarray(X, np.float32), pd.DataFrame(X).add_prefix("c"):
        fitted = clone(ours).fit(form, y)
        np.testing.assert_allclose(fitted.predict_proba(form), theirs.predict_proba(X), rtol=1e-9)
        np.testing.assert_array_equal(fitted.predict(form), theirs.predict(X))
    for name in "classes_", "means_", "priors_", "theta_", "var_", "feature_log_prob_", "class_count_":
        if hasattr(theirs, name):
            np.testing.assert_allclose(getattr(fitted, name), getattr(theirs, name), rtol=1e-10)


@pytest.mark.parametrize("rare", [[], ["b "]])
def test_text_labels_of_many_rows(rare):
    X, _ = counted(9000)
    y = np.array(["b", *rare, *["", "ab", "b"] * 3000])[:9000]
    classes, counts = np.unique(y, return_counts=True)
    fitted = MultinomialNB().fit(X, y)
    assert (fitted.classes_.tolist(), fitted.class_count_.tolist()) == (classes.tolist(), counts.tolist())


def test_lda_gives_the_log_odds_of_two_classes_despite_redundant_columns():
    X, y = make_classification(300, random_state=0)
    ours, theirs = LDA().fit(X, y), discriminant_analysis.LinearDiscriminantAnalysis("lsqr").fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-8)
    np.testing.assert_allclose(X @ ours.coef_[0] + ours.intercept_, theirs.decision_function(X), atol=1e-8)


@pytest.mark.parametrize("estimator", [LDA(), QDA(shrinkage="auto"), GaussianNB()], ids=repr)
def test_constant_pixels_are_no_obstacle(estimator):
    X, y = load_digits(return_X_y=True)
    assert estimator.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85
    assert "'x0'" in estimator.notes_[0]


@pytest.mark.parametrize("rows", [300, 40_000])
@pytest.mark.parametrize("estimator", [ours for ours, _ in PAIRS], ids=repr)
def test_weights_are_repeats(estimator, rows):
    X, y = counted(rows)
    weights = np.arange(rows) % 4
    want = clone(estimator).fit(X.repeat(weights, axis=0), y.repeat(weights)).predict_proba(X)
    np.testing.assert_allclose(clone(estimator).fit(X, y, weights).predict_proba(X), want, rtol=1e-9)
    if not isinstance(estimator, MultinomialNB):  # whose smoothing is counted in rows
        np.testing.assert_allclose(
            clone(estimator).fit(X, y, weights / 7e6).predict_proba(X), want, rtol=1e-9
        )


@pytest.mark.parametrize("rows", [100, 30_000])
def test_sparse_counts_stay_sparse(rows):
    random = np.random.default_rng(0)
    X = sparse.random_array((rows, 20_000), density=5e-4, format="csr", rng=random)
    y, weights = random.choice(["a", "b", "c"], rows), random.random(rows)
    want = naive_bayes.MultinomialNB(alpha=0.5).fit(X, y, weights).predict_proba(X)
    for form in X, X.tocsc():
        np.testing.assert_allclose(
            MultinomialNB(smoothing=0.5).fit(form, y, weights).predict_proba(form), want
        )
    tracemalloc.start()
    MultinomialNB().fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    for value, message in (-1, "Negative"), (np.nan, "NaN"):
        X.data[X.indptr[90]] = value
        with pytest.raises(nf.DataError, match=message) as caught:
            MultinomialNB().fit(X, y)
        assert "row 91" in str(caught.value) and f"'x{X.indices[X.indptr[90]]}'" in str(caught.value)


@pytest.mark.parametrize(
    "noise", ["gaussian", "laplace", "quantile(0.8)", "huber", "student_t(df=4)", "skew_normal"]
)
def test_regression_weights_multiply_the_log_likelihood(noise):
    X, y, _ = line()
    counts = np.arange(200) % 4
    want = nf.fit_arrays(X.repeat(counts, axis=0), y.repeat(counts), noise=noise)
    for weights, nobs in (counts, 300), (counts / 7e6, 150):
        fitted = NoiseRegressor(noise).fit(X, y, weights)
        np.testing.assert_allclose(fitted.predict(X), want.predict(X), atol=1e-5)
        np.testing.assert_allclose(X @ fitted.coef_ + fitted.intercept_, fitted.predict(X), atol=1e-12)
        assert fitted.fit_.nobs == nobs
        assert fitted.fit_.loglik / nobs == pytest.approx(want.loglik / 300)
        assert "x1" in str(fitted.fit_)


def test_fractional_weights_reach_the_maximum_on_many_rows():
    X, y, random = line(80_000)
    weights = random.exponential(size=len(y)) ** 3
    fitted = NoiseRegressor("logistic").fit(X, y, weights)

    def loss(theta):
        z = (y - theta[0] - X @ theta[1:3]) / theta[3]
        return np.average(z + 2 * np.logaddexp(0, -z) + np.log(theta[3]), weights=weights)

    best = [fitted.intercept_, *fitted.coef_, fitted.fit_.scale]
    assert np.abs(optimize.approx_fprime(best, loss)).max() < 1e-5
    assert fitted.fit_.loglik == pytest.approx(-len(y) * loss(best))


def test_a_noise_without_a_mean_predicts_its_median():
    X, y, _ = line()
    fitted = NoiseRegressor("student_t(df=1)").fit(X, y)
    np.testing.assert_allclose(fitted.predict(X), fitted.fit_.coef["Intercept"] + X @ fitted.coef_)


def test_pipelines_in_a_parallel_grid_search():
    from joblib.externals.loky import get_reusable_executor

    X, y = load_wine(return_X_y=True, as_frame=True)
    grids = [
        (LDA(), "shrinkage", [None, "auto"]),
        (QDA(), "shrinkage", [None, 0.5]),
        (GaussianNB(), "priors", [None, "equal"]),
        (MultinomialNB(), "smoothing", [0.1, 1]),
        (NoiseRegressor(), "noise", ["gaussian", "huber", nf.Laplace()]),
    ]
    for estimator, option, values in grids:
        pipeline = make_pipeline(MinMaxScaler(clip=True), estimator)
        grid, order = {f"{pipeline.steps[1][0]}__{option}": values}, np.argsort(np.arange(len(y)) % 3)
        searches = [GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs, error_score="raise") for jobs in (1, 2)]
        scores = [each.fit(X.iloc[order], y.iloc[order]).cv_results_["mean_test_score"] for each in searches]
        np.testing.assert_allclose(*scores)
        assert scores[0].min() > 0.8
    get_reusable_executor().shutdown()


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "noisefit.sklearn")
    with pytest.raises(ImportError, match=r'pip install "\.\[sklearn\]"'):
        importlib.import_module("noisefit.sklearn")


def test_the_decision_function_of_lda_is_linear():
    X, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 3
    model = LDA().fit(X + y[:, None], y)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-12)
