"""The panels of a comparison: the ranking, and the Gaussian fit beside the winner."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisefit.checks.pictures import Evidence, has_residuals
from noisefit.inference.fitted import Fitted
from noisefit.render.comparison import noise_text, scale_text
from noisefit.render.plots.canvas import BLUE, COLOURS, GREY, PALE, RED, Panel, figure, label, legend
from noisefit.render.plots.data import scene_panel
from noisefit.render.plots.residuals import quantile_panel
from noisefit.render.summary import formula_text
from noisefit.selection.effects import largest_first
from noisefit.selection.ranking import Ranking

_BASELINE = "Least squares"
_RANKS_SHOWN = 12
_TERMS_SHOWN = 10


def comparison_figure(ranking: Ranking, best: Evidence | None, baseline: Evidence | None) -> Figure:
    scenes, quantiles = paired_panels(best, baseline)
    return figure([ranking_panel(ranking), *scenes, *shift_panels(ranking), *quantiles])


def paired_panels(best: Evidence | None, baseline: Evidence | None) -> tuple[list[Panel], list[Panel]]:
    """The fits with their bands, and their Q-Q plots. The Gaussian fit comes first."""
    named = [(name, each) for name, each in ((_BASELINE, baseline), ("Winner", best)) if each]
    alike = [each.scene for _, each in named]
    scenes = [scene_panel(each.scene, _titled(name, each.examination.fitted), alike) for name, each in named]
    judged = [(name, each.examination) for name, each in named if has_residuals(each.examination)]
    return scenes, [quantile_panel(each, f"{name}: Q-Q plot") for name, each in judged]


def _titled(name: str, fitted: Fitted) -> str:
    changing = ", changing scale" * (fitted.solution.scale.constant is None)
    return name if name == _BASELINE else f"{name}: {noise_text(fitted)}{changing}"


def ranking_panel(ranking: Ranking) -> Panel:
    entries, name = ranking.entries[:_RANKS_SHOWN], ranking.criterion.upper()
    differences = ranking.differences[: len(entries)]
    formulas = [formula_text(entry.fitted) for entry in entries]
    hues = dict(zip(dict.fromkeys(formulas), cycle(COLOURS[::-1]), strict=False))
    several = len({formula_text(entry.fitted) for entry in ranking.entries}) > 1
    names, colours = [], []
    for fitted, formula in zip((entry.fitted for entry in entries), formulas, strict=True):
        scale = fitted.model.spec.scale
        names.append(
            label(noise_text(fitted), 18) + f", {label(scale_text(scale), 18)}" * (scale is not None)
        )
        colours.append(RED if fitted is ranking.baseline and not several else hues[formula])

    def draw(axes: Axes) -> None:
        longest = max(differences[np.isfinite(differences)].max(), 10.0)
        # The winner gets a stub, so that its colour shows.
        bars = axes.barh(range(len(entries)), np.clip(differences, longest / 70, longest), 0.7, color=colours)
        texts = ["best", *(f"{each:,.{int(each < 100)}f}" for each in differences[1:])]
        axes.bar_label(bars, texts, padding=3, fontsize=8.5)[0].set(color=BLUE, fontweight="bold")
        axes.set_yticks(range(len(entries)), names, fontsize=8.5)
        keys = {label(formula, 30): bars[formulas.index(formula)] for formula in list(hues)[: len(COLOURS)]}
        headroom = (len(keys) + 1) * len(entries) / 11 * several
        axes.set(xlabel=f"{name} behind the best", xlim=(0, 1.25 * longest))
        axes.set_ylim(len(entries) - 0.4, -0.6 - headroom)
        axes.locator_params(axis="x", nbins=3)
        if several:
            legend(axes, keys, loc="upper right")

    caption = (
        "Shorter is better. A gap under 2 is no evidence, and one over 10 is strong. A formula after a "
        "noise is that of its scale."
    )
    caption += " Least squares is red." * (RED in colours and not several)
    more = f": {len(entries)} of {len(ranking.entries)}" * (len(entries) < len(ranking.entries))
    return Panel(f"The ranking{more}", caption, draw)


def shift_panels(ranking: Ranking) -> Iterator[Panel]:
    """One, unless there is nothing to set side by side."""
    moved = largest_first(ranking.changes)[:_TERMS_SHOWN]

    def draw(axes: Axes) -> None:
        keys = {}
        axes.axvline(0, color=PALE, linewidth=1)
        for at, shift in enumerate(moved):
            for name, effect, step, colour in (
                ("least squares", shift.before, -0.14, GREY),
                ("winner", shift.after, 0.14, BLUE),
            ):
                lower, value, upper = map(shift.in_errors, (effect.lower, effect.estimate, effect.upper))
                (keys[name],) = axes.plot([lower, upper], [at + step] * 2, color=colour, linewidth=2)
                axes.plot(value, at + step, "o", color=colour, markersize=5)
        axes.set_yticks(range(len(moved)), [label(shift.term, 20) for shift in moved])
        axes.set(
            xlabel="shift, in least squares' standard errors",
            ylim=(len(moved) - 0.5, -0.6 - 0.25 * len(moved)),
        )
        legend(axes, keys)

    if moved:
        caption = "Each effect on the mean with its 95% interval, measured from its least-squares value."
        yield Panel("How the effects move", caption + " Those that move most come first.", draw)
