"""What `fit_classifier` returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.classify.training import Trained
from noisefit.design.spec import EVERYTHING
from noisefit.errors import DataError
from noisefit.numerics import Array, Floats, Ints
from noisefit.render.classifier import classifier_page
from noisefit.render.page import Page, Printable
from noisefit.results.classifier_file import trained_from_json, trained_to_json
from noisefit.results.storage import Path, write_model
from noisefit.sources.base import Level

if TYPE_CHECKING:
    from noisefit.render.explanation import Explanation


class Classifier(Printable):
    """Each class's fitted distribution, and Bayes' rule. It never changes.

    Arrays with a row or a column for each class follow `classes`.
    """

    _trained: Trained

    def __init__(self, trained: Trained) -> None:
        vars(self)["_trained"] = trained

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A classifier cannot be changed, so {name} cannot be set.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A classifier cannot be changed, so {name} cannot be deleted.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Classifier, (self._completed(),)

    @property
    def model(self) -> str:
        """One of "lda", "qda", "naive_bayes" and "multinomial"."""
        return self._trained.estimate.model

    @property
    def classes(self) -> list[Level]:
        """Sorted."""
        return list(self._trained.model.classes)

    @property
    def priors(self) -> Floats:
        return self._trained.estimate.rule.priors.copy()

    @property
    def features(self) -> list[str]:
        """The numeric columns, in the order of `means`."""
        return list(self._trained.reading.features.names)

    @property
    def means(self) -> Floats | None:
        """Classes x features, if they are Gaussian."""
        gaussians = self._trained.estimate.rule.gaussians
        return None if gaussians is None else gaussians.class_means()

    @property
    def variances(self) -> Floats | None:
        """Classes x features, if they are Gaussian; 0 for one that is left out."""
        covariances = self.covariances
        gaussians = self._trained.estimate.rule.gaussians
        if covariances is not None:
            return covariances.diagonal(0, 1, 2).copy()
        return None if gaussians is None else gaussians.covariances()

    @property
    def covariances(self) -> Floats | None:
        """Classes x features x features, for "lda" and "qda"."""
        gaussians = self._trained.estimate.rule.gaussians
        if gaussians is None or gaussians.independent:
            return None
        covariances = gaussians.covariances()
        return np.broadcast_to(covariances, (len(gaussians.means), *covariances.shape[1:]))

    @property
    def frequencies(self) -> dict[str, Floats]:
        """For each level, as "g[a]", or each counted column: its probability in every class."""
        return {name: shares.copy() for name, shares in self._trained.frequencies().items()}

    @property
    def shrinkage(self) -> Floats | None:
        """How far each covariance's correlations were moved toward zero."""
        amounts = self._trained.estimate.shrinkage
        return None if amounts is None else amounts.copy()

    @property
    def loglik(self) -> float:
        """Of the labels and the features together."""
        return self._trained.estimate.loglik

    @property
    def aic(self) -> float:
        return self._trained.estimate.aic

    @property
    def bic(self) -> float:
        return self._trained.estimate.bic

    @property
    def nobs(self) -> int:
        return self._trained.tally.nobs

    @property
    def n_dropped(self) -> int:
        return self._trained.tally.dropped

    @property
    def notes(self) -> tuple[str, ...]:
        return self._trained.estimate.notes

    def predict(self, data: Any) -> Array:
        """Each row's most probable class. Where an input is missing: None, or NaN if classes are numbers."""
        return self._labels(self._trained.estimate.rule.places(self._trained.examples(data)))

    def predict_proba(self, data: Any) -> Floats:
        """Rows x classes. A missing input gives NaN, except in naive Bayes, which does without it."""
        return self._trained.estimate.rule.probabilities(self._trained.examples(data))

    def predict_log_proba(self, data: Any) -> Floats:
        """The logs of `predict_proba`, exact even where a probability is too small for a float."""
        return self._trained.estimate.rule.probabilities(self._trained.examples(data), logs=True)

    def confusion(self, data: Any = None) -> Ints:
        """How many rows of each class (down) get each prediction (across); by default, training rows."""
        trained = self._trained
        if data is None:
            if (confusion := self._completed().confusion) is None:
                raise DataError(
                    "The training rows were changed after the fit. Pass the original ones as data."
                )
            return confusion.astype(np.int64)
        return trained.estimate.rule.confusion(trained.examples(data, EVERYTHING)).astype(np.int64)

    def explain(self) -> Explanation:
        """The steps from the classes' distributions to the estimates and the decision, with its numbers."""
        from noisefit.render.classifier_explanation import explain_classifier

        return explain_classifier(self._trained)

    def report(self, path: Path) -> None:
        """Write one HTML file that needs nothing else. It shows estimates, and no row of the data."""
        from noisefit.render.classifier_report import classifier_report

        classifier_report(self._completed()).write(path)

    def to_dict(self) -> dict[str, Any]:
        """Every property above and the confusion matrix, as plain numbers, text, lists and dicts."""

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            return value.tolist() if isinstance(value, np.ndarray) else value

        names = [name for name, member in vars(Classifier).items() if isinstance(member, property)]
        members = {name: plain(getattr(self, name)) for name in names}
        return members | {
            "confusion": None if self._completed().confusion is None else plain(self.confusion())
        }

    def save(self, path: Path) -> None:
        """Write the classifier as JSON, without any of its rows. `nf.load` reads it."""
        write_model(path, "classifier", trained_to_json(self._completed()))

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> Classifier:
        return cls(trained_from_json(document))

    def _completed(self) -> Trained:
        if self._trained.again is not None:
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
