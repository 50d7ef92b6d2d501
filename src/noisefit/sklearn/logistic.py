"""Binomial noise as a scikit-learn classifier."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite

from noisefit.errors import DataError, listed
from noisefit.numerics import Array, Floats
from noisefit.sklearn.inputs import read_classes, read_matrix, read_target, read_weights
from noisefit.sklearn.regressor import NoiseRegressor


class LogisticRegression(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression of two classes by maximum likelihood, without a penalty.

    fit_intercept: whether to add a constant term.
    cov: the covariance behind the errors of `fit_`, as in `nf.fit`.

    After `fit`, `coef_` and `intercept_` give the log odds of `classes_[1]`, and `fit_` is the whole `Fit`.
    Classes that the columns separate have no finite estimate, which is a `FitError`.

    >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("nnynyy"))
    >>> model.predict_proba([[1]]).round(3).tolist()
    [[0.333, 0.667]]
    """

    def __init__(self, *, fit_intercept: bool = True, cov: str | None = None) -> None:
        self.fit_intercept = fit_intercept
        self.cov = cov

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the two classes of `y`, and return this estimator. A weight multiplies a log-likelihood."""
        self.__dict__.pop("fit_", None)
        matrix = read_matrix(self, X, True)
        classes, places = read_classes(read_target(self, matrix, y))
        if len(classes) != 2:
            found = "one class" if len(classes) == 1 else f"{len(classes):,} classes"
            raise DataError(
                f"Only binary classification is supported. The target has {found}: "
                f"{listed(classes.tolist())}. For more than two, use LDA or QDA."
            )
        regressor = NoiseRegressor("binomial", fit_intercept=self.fit_intercept, cov=self.cov)
        regressor.fit(X, places, read_weights(matrix, sample_weight))
        self.classes_, self.fit_ = classes, regressor.fit_
        self.coef_, self.intercept_ = regressor.coef_[None], np.array([regressor.intercept_])
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return each row's log odds of `classes_[1]`."""
        matrix = read_matrix(self, X, False)
        log_odds = np.asarray(matrix @ self.coef_[0] + self.intercept_)
        if not np.isfinite(log_odds.sum()):
            assert_all_finite(matrix, input_name="X")
        return log_odds

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logs of `predict_proba`, exact even where a probability is too small for a float."""
        return np.asarray(log_expit(np.outer(self.decision_function(X), [-1, 1])))

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities as rows x classes, in the order of `classes_`."""
        return np.asarray(expit(np.outer(self.decision_function(X), [-1, 1])))

    def predict(self, X: Any) -> Array:
        """Return the more probable class of each row of `X`."""
        second = self.decision_function(X) > 0
        return np.asarray(self.classes_[second.astype(int)])

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
