"""What `fit_classifier` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.classify.training import TrainedClassifier
from noisefit.design.spec import EVERYTHING
from noisefit.errors import DataError
from noisefit.numerics import Array, Floats, Ints
from noisefit.render.classifier import classifier_page
from noisefit.render.page import Page, Printable
from noisefit.results.base import Immutable, properties_of
from noisefit.results.classifier_file import trained_from_json, trained_to_json
from noisefit.results.classifier_score import ClassifierScore
from noisefit.results.storage import Path, write_model
from noisefit.sources.base import Level
from noisefit.sources.columns import is_instance

if TYPE_CHECKING:
    from noisefit.render.explanation import Explanation


class Classifier(Immutable, Printable):
    """Each class's fitted distribution, and Bayes' rule, as `fit_classifier` returns them.

    It prints as a summary, and never changes. Arrays with a row or a column for each class follow `classes`.
    """

    _trained: TrainedClassifier

    def __init__(self, trained: TrainedClassifier) -> None:
        vars(self)["_trained"] = trained

    def __reduce__(self) -> tuple[Any, ...]:
        return Classifier, (self._completed(),)

    @property
    def model(self) -> str:
        """The model that was fitted: "lda", "qda", "naive_bayes" or "multinomial"."""
        return self._trained.solution.model

    @property
    def classes(self) -> list[Level]:
        """The labels of the classes, sorted."""
        return list(self._trained.model.classes)

    @property
    def priors(self) -> Floats:
        """The probability of each class before a row's features are seen."""
        return self._trained.solution.rule.priors.copy()

    @property
    def features(self) -> list[str]:
        """The names of the numeric columns, in the order of `means`."""
        return list(self._trained.features.names)

    @property
    def means(self) -> Floats | None:
        """The means as classes x features, or None if no feature is Gaussian."""
        gaussians = self._trained.solution.rule.gaussians
        return None if gaussians is None else gaussians.class_means()

    @property
    def variances(self) -> Floats | None:
        """The variances as classes x features, or None if no feature is Gaussian. One left out has 0."""
        covariances = self.covariances
        gaussians = self._trained.solution.rule.gaussians
        if covariances is not None:
            return covariances.diagonal(0, 1, 2).copy()
        return None if gaussians is None else gaussians.covariances()

    @property
    def covariances(self) -> Floats | None:
        """The covariances of "lda" and "qda" as classes x features x features, or else None."""
        gaussians = self._trained.solution.rule.gaussians
        if gaussians is None or gaussians.independent:
            return None
        covariances = gaussians.covariances()
        return np.broadcast_to(covariances, (len(gaussians.means), *covariances.shape[1:]))

    @property
    def frequencies(self) -> dict[str, Floats]:
        """A mapping from each level, such as "g[a]", or counted column to its probability in every class."""
        return {name: shares.copy() for name, shares in self._trained.frequencies().items()}

    @property
    def shrinkage(self) -> Floats | None:
        """How far each covariance's correlations were moved toward zero, or None without shrinkage."""
        amounts = self._trained.solution.shrinkage
        return None if amounts is None else amounts.copy()

    @property
    def loglik(self) -> float:
        """The log-likelihood of the labels and the features together."""
        return self._trained.solution.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better, among models of the same rows and features."""
        return self._trained.solution.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, by which `model="auto"` chooses. Lower is better."""
        return self._trained.solution.bic

    @property
    def nobs(self) -> int:
        """The number of training rows used, each as often as its count says."""
        return self._trained.tally.nobs

    @property
    def n_dropped(self) -> int:
        """The number of training rows left out for a missing value."""
        return self._trained.tally.dropped

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks that the summary ends with, such as which columns were left out."""
        return self._trained.solution.notes

    def predict(self, data: Any) -> Array:
        """Return each row's most probable class.

        Args:
            data: Rows with the formula's features, in any form that `fit_classifier` takes.

        Returns:
            A label for each row. A row with a missing feature gets None, or NaN if the classes are numbers,
            except under naive Bayes, which does without that feature.

        Raises:
            DataError: A column is absent, a value is infinite, or a factor has a level that is new.
        """
        trained = self._trained
        return self._labels(trained.solution.rule.places(trained.design(data), trained.features))

    def predict_proba(self, data: Any) -> Floats:
        """Return the probability of each class in each row of `data`, as rows x classes.

        The data and the errors are those of `predict`. A row that it cannot classify holds NaN.
        """
        trained = self._trained
        return trained.solution.rule.probabilities(trained.design(data), trained.features)

    def predict_log_proba(self, data: Any) -> Floats:
        """Return the logs of `predict_proba`, exact even where a probability is too small for a float."""
        trained = self._trained
        return trained.solution.rule.probabilities(trained.design(data), trained.features, logs=True)

    def score(self, data: Any) -> ClassifierScore:
        """Measure how well the classes of some rows are predicted, best on rows that were not fitted.

        Args:
            data: Rows with the features, the response and the column of counts, if the fit had one.

        Returns:
            The `log_score`, the `accuracy` and a labelled `confusion` matrix. Rows without a label, and
            those that `predict` cannot classify, are left out and counted in `n_dropped`.

        Raises:
            DataError: As for `predict`; or a class is new, or no row can be scored.

        Example:
            >>> import noisefit as nf
            >>> training = {"size": ["small"] * 3 + ["large"] * 3, "mass": [1, 2, 3, 7, 8, 9]}
            >>> classifier = nf.fit_classifier("size ~ mass", training)
            >>> held_out = {"size": ["small", "large", "large", "large"], "mass": [2, 4, 6, 9]}
            >>> classifier.score(held_out).accuracy
            0.75
        """
        trained = self._trained
        design = trained.design(data, EVERYTHING)
        agreement = trained.solution.rule.agreement(design, trained.features, log_probability=True)
        if not design.tally.used:
            raise DataError("No row can be scored: there are none, or each has a missing value or no count.")
        return ClassifierScore(
            self.classes, agreement, design.tally, is_instance(data, "pandas", "DataFrame")
        )

    def confusion(self, data: Any = None) -> Ints:
        """Return how many rows of each true class (down) get each prediction (across).

        Args:
            data: Rows as for `score`, which gives the same matrix with labels. By default, the training rows.

        Raises:
            DataError: As for `predict`; or a large training table was changed before this was first asked.
        """
        trained = self._trained
        if data is not None:
            design = trained.design(data, EVERYTHING)
            return trained.solution.rule.agreement(design, trained.features).confusion.astype(np.int64)
        confusion = self._completed().confusion
        if confusion is None:
            raise DataError("The training rows were changed after the fit. Pass the original ones as data.")
        return confusion.astype(np.int64)

    def explain(self) -> Explanation:
        """Return the derivation from the classes' distributions to the estimates and the decision."""
        from noisefit.render.classifier_explanation import explain_classifier

        return explain_classifier(self._trained)

    def report(self, path: Path) -> None:
        """Write one HTML file to `path` that needs nothing else. It shows no row of the data."""
        from noisefit.render.classifier_report import classifier_report

        classifier_report(self._completed()).write(path)

    def to_dict(self) -> dict[str, Any]:
        """Return every property and the confusion matrix as plain numbers, text, lists and dicts."""
        confusion = None if self._completed().confusion is None else self.confusion().tolist()
        return properties_of(self, Classifier) | {"confusion": confusion}

    def save(self, path: Path) -> None:
        """Write the classifier to `path` as JSON, without any of its rows. `nf.load` reads it."""
        write_model(path, "classifier", trained_to_json(self._completed()))

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> Classifier:
        return cls(trained_from_json(document))

    def _completed(self) -> TrainedClassifier:
        if self._trained.retrain is not None:
            vars(self)["_trained"] = self._trained.completed()
        return self._trained

    def _labels(self, places: Ints) -> Array:
        classes: list[Any] = self.classes
        kinds = set(map(type, classes))
        numeric = kinds <= {int, float}
        if places.min(initial=0) < 0:
            classes.append(np.nan if numeric else None)
        return np.array(classes, dtype=None if numeric or kinds == {bool} else object)[places]

    def _page(self) -> Page:
        return classifier_page(self._completed())
