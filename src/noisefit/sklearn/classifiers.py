"""The classifiers as scikit-learn estimators."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from noisefit.classify.arrays import ArrayDesign
from noisefit.classify.densities import Gaussians
from noisefit.classify.options import DEFAULT_SMOOTHING, Priors, read_options
from noisefit.classify.solution import ClassifierSolution, solve_classifier
from noisefit.numerics import Array, Floats
from noisefit.sklearn.inputs import as_counts, read_classes, read_matrix, read_target, read_weights


class _Estimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    _model: ClassVar[str]
    _solution: ClassifierSolution
    priors: Priors

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classes `y` to the rows of `X`, and return this estimator.

        A row's `sample_weight` multiplies its log-likelihood, so a whole one repeats the row.
        """
        self.__dict__.pop("_solution", None)
        options = read_options(self._model, self.priors, **self._options())
        X = read_matrix(self, X, True, self._model == "multinomial")
        y, weights = read_target(self, X, y), read_weights(X, sample_weight)
        if weights is not None and not weights.all():
            (kept,) = weights.nonzero()
            X, y, weights = X[kept], y[kept], weights[kept]
        if self._model != "multinomial":  # Its weighted counts stand beside the smoothing as they are.
            weights, _ = as_counts(weights)
        classes, labels = read_classes(y)
        design = self._design(X, labels=labels, classes=classes.tolist(), counts=weights)
        self._solution = solve_classifier(design, design.features, options)
        self.classes_ = classes
        self.class_count_ = self._solution.sizes
        self.priors_ = self._solution.rule.priors
        self.notes_ = self._solution.notes
        return self

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row of `X`."""
        design = self._new_design(X)
        return np.asarray(self.classes_[self._solution.rule.places(design, design.features)])

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities as rows x classes, in the order of `classes_`."""
        design = self._new_design(X)
        return self._solution.rule.probabilities(design, design.features)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logs of `predict_proba`, exact even where a probability is too small for a float."""
        design = self._new_design(X)
        return self._solution.rule.probabilities(design, design.features, logs=True)

    def _options(self) -> dict[str, Any]:
        return {}

    def _new_design(self, X: Any) -> ArrayDesign:
        return self._design(read_matrix(self, X, False, self._model == "multinomial"))

    def _design(self, X: Any, **known: Any) -> ArrayDesign:
        names = vars(self).get("feature_names_in_")
        return ArrayDesign(X, **known, names=names, allow_nan=self._model == "naive_bayes")

    def __sklearn_is_fitted__(self) -> bool:
        return "_solution" in vars(self)


class _GaussianEstimator(_Estimator):
    @property
    def _density(self) -> Gaussians:
        assert self._solution.rule.gaussians is not None
        return self._solution.rule.gaussians

    @property
    def means_(self) -> Floats:
        """The means, as classes x features."""
        return self._density.class_means()


class _Discriminant(_GaussianEstimator):
    def __init__(self, *, priors: Priors = None, shrinkage: float | str | None = None) -> None:
        self.priors = priors
        self.shrinkage = shrinkage

    def _options(self) -> dict[str, Any]:
        return {"shrinkage": self.shrinkage}

    def decision_function(self, X: Any) -> Floats:
        """Return the log probabilities or, for two classes, the log odds of the second."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs


class LDA(_Discriminant):
    """Gaussian classes that share a covariance. The options are those of `fit_classifier`."""

    _model = "lda"

    @property
    def covariance_(self) -> Floats:
        """The covariance that the classes share, as features x features."""
        return np.asarray(self._density.covariances()[0])

    @property
    def coef_(self) -> Floats:
        """The slopes of `decision_function`, as classes x features; one row for two classes."""
        return _against_first(self._density.linear()[0])

    @property
    def intercept_(self) -> Floats:
        """The intercepts of `decision_function`, one for each row of `coef_`."""
        return _against_first(self._density.linear()[1] + np.log(self.priors_))

    def decision_function(self, X: Any) -> Floats:
        """Return `X @ coef_.T + intercept_`, which is for two classes the log odds of the second."""
        logs = super().decision_function(X)
        if logs.ndim == 1:
            return logs
        # The log probabilities keep the differences exact, and the first class gives each row its level.
        level = read_matrix(self, X, False) @ self.coef_[0] + self.intercept_[0]
        return np.asarray(logs - logs[:, :1] + level[:, None])


class QDA(_Discriminant):
    """Gaussian classes with a covariance each. The options are those of `fit_classifier`."""

    _model = "qda"

    @property
    def covariance_(self) -> Floats:
        """The covariances, as classes x features x features."""
        return self._density.covariances()


class GaussianNB(_GaussianEstimator):
    """Columns that are independent Gaussians within each class. A NaN is left out of its row's product."""

    _model = "naive_bayes"

    def __init__(self, *, priors: Priors = None) -> None:
        self.priors = priors

    @property
    def theta_(self) -> Floats:
        """The means, as classes x features."""
        return self.means_

    @property
    def var_(self) -> Floats:
        """The variances, as classes x features."""
        return self._density.covariances()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class MultinomialNB(_Estimator):
    """Columns of counts, dense or sparse. `smoothing` is added to each column's count in each class."""

    _model = "multinomial"

    def __init__(self, *, priors: Priors = None, smoothing: float = DEFAULT_SMOOTHING) -> None:
        self.priors = priors
        self.smoothing = smoothing

    def _options(self) -> dict[str, Any]:
        return {"smoothing": self.smoothing}

    @property
    def feature_log_prob_(self) -> Floats:
        """The log of each column's share of the counts, as classes x features."""
        assert self._solution.rule.multinomial is not None
        with np.errstate(divide="ignore"):
            return np.log(self._solution.rule.multinomial.probabilities)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.classifier_tags.poor_score = True  # The checks use Gaussian blobs.
        return tags


def _against_first(values: Floats) -> Floats:
    """For two classes, scikit-learn gives one row: that of the log odds."""
    return values[1:] - values[:1] if len(values) == 2 else values
