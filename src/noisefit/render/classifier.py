"""The pages that a classifier and its score print."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from noisefit.checks.wording import percent
from noisefit.classify.rule import Agreement, recall_and_precision
from noisefit.classify.training import TrainedClassifier
from noisefit.design.blocks import Tally
from noisefit.errors import listed, quoted
from noisefit.numerics import Floats
from noisefit.render.page import Grid, Heading, Page, number
from noisefit.sources.base import Level, Role
from noisefit.sources.days import date_text
from noisefit.sources.raw import level_text

TITLES = {
    "lda": "linear discriminant analysis (Gaussian classes, one covariance)",
    "qda": "quadratic discriminant analysis (Gaussian classes, a covariance for each)",
    "naive_bayes": "naive Bayes (columns independent within each class)",
    "multinomial": "multinomial naive Bayes (columns of counts)",
}
_CLASSES_SHOWN, _ROWS_SHOWN = 10, 60
RARELY_FOUND = 0.2  # A class whose recall is lower is as good as lost, whatever the accuracy.
MOSTLY_FOUND = 0.5  # A class whose recall is lower is missed more often than it is found.


def classifier_page(trained: TrainedClassifier) -> Page:
    solution = trained.solution
    return [
        Heading(formula_text(trained)),
        *setting(trained),
        parameter_grid(trained),
        f"log-likelihood {solution.loglik:.2f}, AIC {solution.aic:.2f}, "
        f"BIC {solution.bic:.2f}, {solution.parameters:,} parameters",
        *ranking_grids(trained),
        *confusion_lines(trained),
        *([] if trained.confusion is None else missed_classes(trained.model.classes, trained.confusion)),
        *(f"Note: {note}" for note in solution.notes),
    ]


def formula_text(trained: TrainedClassifier) -> str:
    return " ".join(trained.model.spec.formula.split())


def setting(trained: TrainedClassifier) -> Iterator[str]:
    solution, tally, counts = trained.solution, trained.tally, trained.model.spec.counts
    parts = [TITLES[solution.model]]
    if solution.stated_priors:
        parts.append("stated priors")
    if counts:
        parts.append(f"counts {counts}")
    if solution.smoothing is not None:
        parts.append(f"smoothing {solution.smoothing:g}")
    if solution.shrinkage is not None:
        ends = dict.fromkeys(f"{end:.3g}" for end in (solution.shrinkage.min(), solution.shrinkage.max()))
        parts.append(f"shrinkage {' to '.join(ends)}")
    yield ", ".join(parts)
    yield _rows_and_classes(tally, len(solution.sizes))


def _rows_and_classes(tally: Tally, classes: int) -> str:
    dropped = f"; {tally.dropped:,} dropped for a missing value" if tally.dropped else ""
    hidden = f"; the first {_CLASSES_SHOWN} are shown" if classes > _CLASSES_SHOWN else ""
    return f"{tally.nobs:,} rows{dropped}; {classes:,} classes{hidden}"


def class_labels(classes: Sequence[Level]) -> list[str]:
    """Return the labels of the classes that are shown."""
    return [level_text(level) for level in classes[:_CLASSES_SHOWN]]


def is_date(trained: TrainedClassifier, feature: str) -> bool:
    """Return whether the feature is a column of dates, which the model holds as days since 1970."""
    return trained.model.roles.get(feature) is Role.DATE


def parameter_grid(trained: TrainedClassifier) -> Grid:
    solution, labels = trained.solution, class_labels(trained.model.classes)
    shown = slice(len(labels))

    def lines(prefix: str, values: Mapping[str, Floats], member: str) -> Iterator[list[str]]:
        for name in list(values)[:_ROWS_SHOWN]:
            text = date_text if member == "means" and is_date(trained, name) else number
            yield [f"{prefix} {name}", *map(text, values[name][shown].tolist())]
        if len(values) > _ROWS_SHOWN:
            yield [f"and {len(values) - _ROWS_SHOWN:,} more in {member}", *[""] * len(labels)]

    rows = [
        ["rows", *(f"{size:,.0f}" for size in solution.sizes[shown])],
        ["prior", *map(number, solution.rule.priors[shown].tolist())],
    ]
    gaussians = solution.rule.gaussians
    if gaussians is not None:
        means = dict(zip(trained.features.names, gaussians.class_means().T, strict=True))
        rows += lines("mean", means, "means")
    return Grid(["", *labels], [*rows, *lines("share", trained.frequencies(), "frequencies")])


def ranking_grids(trained: TrainedClassifier) -> list[Grid]:
    ranking = trained.solution.ranking
    if len(ranking) < 2:
        return []
    rows = [
        [model, f"{loglik:.2f}", f"{parameters:,}", f"{bic - ranking[0].bic:.2f}"]
        for model, loglik, parameters, bic in ranking
    ]
    return [Grid(["chosen by BIC", "log-likelihood", "parameters", "BIC above best"], rows)]


def confusion_lines(trained: TrainedClassifier) -> list[Grid | str]:
    confusion = trained.confusion
    if confusion is None:
        return ["There is no confusion matrix: the training rows were changed after the fit."]
    total = confusion.sum()
    wrong = total - np.trace(confusion)
    return [
        _confusion_grid(trained.model.classes, confusion),
        f"{wrong:,.0f} of the {total:,.0f} training rows are misclassified ({wrong / total:.1%}). "
        "New rows usually fare worse.",
    ]


def score_page(classes: Sequence[Level], agreement: Agreement, tally: Tally) -> Page:
    confusion = agreement.confusion
    accuracy, log_score = np.trace(confusion) / tally.nobs, agreement.log_probability / tally.nobs
    return [
        Heading(f"accuracy {percent(accuracy)}, log score {number(log_score)} (higher is better)"),
        _rows_and_classes(tally, len(classes)),
        _confusion_grid(classes, confusion),
        recall_grid(classes, confusion),
        *missed_classes(classes, confusion),
    ]


def recall_grid(classes: Sequence[Level], confusion: Floats) -> Grid:
    rows = [
        [name, *("" if np.isnan(share) else percent(share) for share in shares)]
        for name, *shares in zip(class_labels(classes), *recall_and_precision(confusion), strict=False)
    ]
    return Grid(["class", "recall", "precision"], rows)


def missed_classes(classes: Sequence[Level], confusion: Floats) -> list[str]:
    """Return sentences on the classes that are missed more often than found, if there are any."""
    recall, sizes = recall_and_precision(confusion)[0], confusion.sum(axis=1)
    worst, *others = np.argsort(recall, kind="stable").tolist()
    if not recall[worst] < MOSTLY_FOUND:
        return []
    sentences = [
        f"Class {quoted(classes[worst])} is found in {confusion[worst, worst]:,.0f} of its "
        f"{sizes[worst]:,.0f} rows ({percent(recall[worst])})."
    ]
    also = [classes[k] for k in others if recall[k] < MOSTLY_FOUND]
    if also:
        sentences.append(f"Also missed more often than found: {listed(also)}.")
    return sentences


def _confusion_grid(classes: Sequence[Level], confusion: Floats) -> Grid:
    labels = class_labels(classes)
    rows = [
        [label, *(f"{count:,.0f}" for count in confusion[at, : len(labels)])]
        for at, label in enumerate(labels)
    ]
    return Grid(["true \\ predicted", *labels], rows)
