"""A classifier's HTML report, drawn from its estimates alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from noisefit.classify.training import Trained
from noisefit.numerics import Floats
from noisefit.render import classifier as summary
from noisefit.render.classifier_explanation import explain_classifier
from noisefit.render.page import Grid
from noisefit.render.plots.canvas import COLOURS, INK, Panel, label
from noisefit.render.report.document import Figures, Item, Report, Section, Verdict

_COLUMNS_DRAWN, _LEVELS_DRAWN = 4, 8


def classifier_report(trained: Trained) -> Report:
    estimate = trained.estimate
    figures = {"log-likelihood": estimate.loglik, "AIC": estimate.aic, "BIC": estimate.bic}
    goodness = Figures([(name, f"{value:,.1f}") for name, value in figures.items()])
    return Report(
        summary.formula_text(trained),
        "; ".join(summary.setting(trained)),
        _verdict(trained),
        [
            Section("Estimates", [summary.parameter_grid(trained), goodness]),
            Section("Choice of model", summary.ranking_grids(trained)),
            Section("The training rows", list(_errors(trained))),
            Section("What tells the classes apart", [*_densities(trained), *_shares(trained)]),
            Section("Derivation", [explain_classifier(trained)]),
        ],
    )


def _verdict(trained: Trained) -> Verdict:
    confusion, notes = trained.confusion, trained.estimate.notes
    if confusion is None:
        return Verdict(
            "skipped", "The training rows were changed after the fit, so they are not judged.", notes
        )
    right, guessed = np.trace(confusion) / confusion.sum(), confusion.sum(axis=1).max() / confusion.sum()
    return Verdict(
        "ok" if right > guessed else "minor",
        f"{right:.1%} of the training rows get their own class.",
        [f"Always naming the largest class would get {guessed:.1%}.", *notes],
    )


def _errors(trained: Trained) -> Iterator[Item]:
    confusion, labels = trained.confusion, summary.class_labels(trained)
    if confusion is None:
        return
    yield from summary.confusion_lines(trained)
    rows = [
        [
            name,
            *(
                f"{confusion[k, k] / total:.1%}" if total else ""
                for total in (confusion[k].sum(), confusion[:, k].sum())
            ),
        ]
        for k, name in enumerate(labels)
    ]
    yield Grid(["class", "found (recall)", "right when named (precision)"], rows)


def _drawn(trained: Trained) -> list[str]:
    return [label(name, 24) for name in summary.class_labels(trained)[: len(COLOURS)]]


def _densities(trained: Trained) -> Iterator[Panel]:
    gaussians, names = trained.estimate.rule.gaussians, trained.reading.features.names
    if gaussians is None:
        return
    classes = _drawn(trained)
    means = gaussians.class_means()[: len(classes)]
    spreads = np.broadcast_to(gaussians.spreads()[: len(classes)], means.shape)
    (used,) = gaussians.used.nonzero()
    apart = (np.ptp(means, axis=0)[used] + np.ptp(spreads, axis=0)[used]) / spreads.max(axis=0)[used]
    for at in used[np.argsort(-apart, kind="stable")[:_COLUMNS_DRAWN]].tolist():

        def draw(axes: Axes, at: int = at) -> None:
            z = np.linspace(-3.5, 3.5, 71)
            heights = spreads[:, at].min() / spreads[:, at]
            curves = [
                axes.plot(mean + spread * z, height * np.exp(-z * z / 2), color=colour)[0]
                for mean, spread, height, colour in zip(
                    means[:, at], spreads[:, at], heights, COLOURS, strict=False
                )
            ]
            axes.set(xlabel=label(names[at]), ylabel="density", yticks=[])
            axes.legend(curves, classes)

        yield Panel(
            names[at], "Each class's fitted density. The less they overlap, the more the column tells.", draw
        )


def _shares(trained: Trained) -> Iterator[Panel]:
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
        axes.set_yticks(places, [label(names[at], 24) for at in chosen])
        axes.set(xlabel="probability within the class", ylim=(-0.5, len(chosen) - 0.5))
        axes.legend(dots, classes)

    yield Panel(
        "The largest differences in shares", "The further apart the dots, the more that value tells.", draw
    )
