"""A classifier's HTML report, drawn from its estimates alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from noisefit.checks.wording import percent
from noisefit.classify.rule import recall_and_precision
from noisefit.classify.training import TrainedClassifier
from noisefit.numerics import Floats
from noisefit.render import classifier as summary
from noisefit.render.classifier_explanation import explain_classifier
from noisefit.render.plots.canvas import COLOURS, INK, Panel, along_x, label
from noisefit.render.report.document import Figures, Item, Report, Section, Verdict

_COLUMNS_DRAWN, _LEVELS_DRAWN = 4, 8
_LABEL_LENGTH = 24  # Longer labels would leave a panel no room.
_TICK_GAPS = 4  # With no more gaps than this, labels of ten characters stay apart.
_SMALL_PRIOR = 0.5  # Against the largest prior, one below this share moves the boundaries noticeably.


def classifier_report(trained: TrainedClassifier) -> Report:
    solution = trained.solution
    figures = {"log-likelihood": solution.loglik, "AIC": solution.aic, "BIC": solution.bic}
    goodness = Figures([(name, f"{value:,.1f}") for name, value in figures.items()])
    return Report(
        summary.formula_text(trained),
        "; ".join(summary.setting(trained)),
        _verdict(trained),
        [
            Section("Estimates", [summary.parameter_grid(trained), goodness]),
            Section("Choice of model", summary.ranking_grids(trained)),
            Section("The training rows", _errors(trained)),
            Section("What tells the classes apart", [*_densities(trained), *_shares(trained)]),
            Section("Derivation", [explain_classifier(trained)]),
        ],
    )


def _verdict(trained: TrainedClassifier) -> Verdict:
    confusion, notes = trained.confusion, trained.solution.notes
    if confusion is None:
        return Verdict(
            "skipped", "The training rows were changed after the fit, so they are not judged.", notes
        )
    accuracy = np.trace(confusion) / confusion.sum()
    largest_share = confusion.sum(axis=1).max() / confusion.sum()
    overall = f"{percent(accuracy)} of the training rows get their own class."
    baseline = f"Always naming the largest class would get {percent(largest_share)}."
    missed = summary.missed_classes(trained.model.classes, confusion)
    if not missed:
        # With stated priors, errors in a large class may have been accepted for the sake of a small one.
        useful = accuracy > largest_share or trained.solution.stated_priors
        return Verdict("ok" if useful else "minor", overall, [baseline, *notes])
    recall, priors = recall_and_precision(confusion)[0], trained.solution.rule.priors
    details = [*missed[1:], f"{overall} {baseline}"]
    if priors[recall.argmin()] < _SMALL_PRIOR * priors.max():
        details.append(
            "Its small prior counts against it. With priors='equal' it is found more often, at the cost of "
            "more errors in the other classes."
        )
    return Verdict("fail" if recall.min() < summary.RARELY_FOUND else "minor", missed[0], [*details, *notes])


def _errors(trained: TrainedClassifier) -> list[Item]:
    if trained.confusion is None:
        return []
    return [
        *summary.confusion_lines(trained),
        summary.recall_grid(trained.model.classes, trained.confusion),
        "Recall is the share of a class's rows that are found, and precision the share of its predictions "
        "that are right.",
    ]


def _drawn(trained: TrainedClassifier) -> list[str]:
    """Return the labels of the classes that are drawn, one for each colour."""
    return [
        label(name, _LABEL_LENGTH) for name in summary.class_labels(trained.model.classes[: len(COLOURS)])
    ]


def _legend(axes: Axes, marks: list[Line2D], classes: list[str]) -> None:
    """Put the legend above the panel, where it hides nothing."""
    columns = 3 if max(map(len, classes)) <= _LABEL_LENGTH // 2 else 2
    figure = axes.get_figure()
    assert figure is not None
    figure.legend(marks, classes, loc="outside upper center", ncols=columns, frameon=False)


def _space_ticks(axes: Axes) -> None:
    """Thin out the ticks of the horizontal axis, whose labels may be long numbers."""
    axes.locator_params(axis="x", nbins=_TICK_GAPS, min_n_ticks=3)


def _densities(trained: TrainedClassifier) -> Iterator[Panel]:
    gaussians, names = trained.solution.rule.gaussians, trained.features.names
    if gaussians is None:
        return
    classes = _drawn(trained)
    means = gaussians.class_means()[: len(classes)]
    spreads = np.broadcast_to(gaussians.spreads()[: len(classes)], means.shape)
    (used,) = gaussians.used.nonzero()
    apart = (np.ptp(means, axis=0)[used] + np.ptp(spreads, axis=0)[used]) / spreads.max(axis=0)[used]
    for at in used[np.argsort(-apart, kind="stable")[:_COLUMNS_DRAWN]].tolist():

        def draw(axes: Axes, at: int = at) -> None:
            z, dated = np.linspace(-3.5, 3.5, 71), summary.is_date(trained, names[at])
            centres = along_x(axes, means[:, at], dated, most_ticks=_TICK_GAPS + 2)
            heights = spreads[:, at].min() / spreads[:, at]
            curves = [
                axes.plot(centre + spread * z, height * np.exp(-z * z / 2), color=colour)[0]
                for centre, spread, height, colour in zip(
                    centres, spreads[:, at], heights, COLOURS, strict=False
                )
            ]
            axes.set(xlabel=label(names[at]), ylabel="density", yticks=[])
            if not dated:
                _space_ticks(axes)
            _legend(axes, curves, classes)

        yield Panel(
            names[at], "Each class's fitted density. The less they overlap, the more the column tells.", draw
        )


def _shares(trained: TrainedClassifier) -> Iterator[Panel]:
    frequencies, classes = trained.frequencies(), _drawn(trained)
    if not frequencies:
        return
    shares: Floats = np.array(list(frequencies.values()))[:, : len(classes)]
    chosen = np.argsort(-np.ptp(shares, axis=1), kind="stable")[:_LEVELS_DRAWN][::-1]
    names = list(frequencies)

    def draw(axes: Axes) -> None:
        places = np.arange(len(chosen))
        axes.hlines(places, shares[chosen].min(axis=1), shares[chosen].max(axis=1), color=INK, linewidth=0.6)
        dots = [
            axes.plot(own, places, "o", color=colour)[0]
            for own, colour in zip(shares[chosen].T, COLOURS, strict=False)
        ]
        axes.set_yticks(places, [label(names[at], _LABEL_LENGTH) for at in chosen])
        axes.set(xlabel="probability within the class", ylim=(-0.5, len(chosen) - 0.5))
        _space_ticks(axes)
        _legend(axes, dots, classes)

    yield Panel(
        "The largest differences in shares", "The further apart the dots, the more that value tells.", draw
    )
