"""The page that a classifier prints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from noisefit.classify.training import Trained
from noisefit.numerics import Floats
from noisefit.render.page import Grid, Heading, Page, number
from noisefit.sources.columns import level_text

TITLES = {
    "lda": "linear discriminant analysis (Gaussian classes, one covariance)",
    "qda": "quadratic discriminant analysis (Gaussian classes, a covariance for each)",
    "naive_bayes": "naive Bayes (columns independent within each class)",
    "multinomial": "multinomial naive Bayes (columns of counts)",
}
_CLASSES_SHOWN, _ROWS_SHOWN = 10, 60


def classifier_page(trained: Trained) -> Page:
    estimate = trained.estimate
    return [
        Heading(formula_text(trained)),
        *setting(trained),
        parameter_grid(trained),
        f"log-likelihood {estimate.loglik:.2f}, AIC {estimate.aic:.2f}, "
        f"BIC {estimate.bic:.2f}, {estimate.parameters:,} parameters",
        *ranking_grids(trained),
        *confusion_lines(trained),
        *(f"Note: {note}" for note in estimate.notes),
    ]


def formula_text(trained: Trained) -> str:
    return " ".join(trained.model.spec.formula.split())


def setting(trained: Trained) -> Iterator[str]:
    estimate, tally, counts = trained.estimate, trained.tally, trained.model.spec.counts
    parts = [TITLES[estimate.model]]
    parts += ["stated priors"] * estimate.stated_priors + [f"counts {counts}"] * bool(counts)
    if estimate.smoothing is not None:
        parts.append(f"smoothing {estimate.smoothing:g}")
    if estimate.shrinkage is not None:
        ends = dict.fromkeys(f"{end:.3g}" for end in (estimate.shrinkage.min(), estimate.shrinkage.max()))
        parts.append(f"shrinkage {' to '.join(ends)}")
    yield ", ".join(parts)
    dropped = f"; {tally.dropped:,} dropped for a missing value" if tally.dropped else ""
    classes = len(estimate.sizes)
    hidden = f"; the first {_CLASSES_SHOWN} are shown" if classes > _CLASSES_SHOWN else ""
    yield f"{tally.nobs:,} rows{dropped}; {classes:,} classes{hidden}"


def class_labels(trained: Trained) -> list[str]:
    return [level_text(level) for level in trained.model.classes[:_CLASSES_SHOWN]]


def parameter_grid(trained: Trained) -> Grid:
    estimate, labels = trained.estimate, class_labels(trained)
    shown = slice(len(labels))

    def lines(prefix: str, values: Mapping[str, Floats], member: str) -> Iterator[list[str]]:
        for name in list(values)[:_ROWS_SHOWN]:
            yield [f"{prefix} {name}", *map(number, values[name][shown].tolist())]
        if len(values) > _ROWS_SHOWN:
            yield [f"and {len(values) - _ROWS_SHOWN:,} more in {member}", *[""] * len(labels)]

    rows = [
        ["rows", *(f"{size:,.0f}" for size in estimate.sizes[shown])],
        ["prior", *map(number, estimate.rule.priors[shown].tolist())],
    ]
    if (gaussians := estimate.rule.gaussians) is not None:
        means = dict(zip(trained.reading.features.names, gaussians.class_means().T, strict=True))
        rows += lines("mean", means, "means")
    return Grid(["", *labels], [*rows, *lines("share", trained.frequencies(), "frequencies")])


def ranking_grids(trained: Trained) -> list[Grid]:
    ranking = trained.estimate.ranking
    if len(ranking) < 2:
        return []
    rows = [
        [model, f"{loglik:.2f}", f"{parameters:,}", f"{bic - ranking[0].bic:.2f}"]
        for model, loglik, parameters, bic in ranking
    ]
    return [Grid(["chosen by BIC", "log-likelihood", "parameters", "BIC above best"], rows)]


def confusion_lines(trained: Trained) -> list[Grid | str]:
    labels, confusion = class_labels(trained), trained.confusion
    if confusion is None:
        return ["There is no confusion matrix: the training rows were changed after the fit."]
    rows = [
        [label, *(f"{count:,.0f}" for count in confusion[at, : len(labels)])]
        for at, label in enumerate(labels)
    ]
    total = confusion.sum()
    wrong = total - np.trace(confusion)
    return [
        Grid(["true \\ predicted", *labels], rows),
        f"{wrong:,.0f} of the {total:,.0f} training rows are misclassified ({wrong / total:.1%}). "
        "New rows usually fare worse.",
    ]
