"""The panels of a comparison: the ranking, and the Gaussian fit beside the winner."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisefit.checks.pictures import Evidence, calibration, has_residuals
from noisefit.inference.fitted import Fitted
from noisefit.render.comparison import noise_text, scale_text
from noisefit.render.page import shortened
from noisefit.render.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    PALE,
    RED,
    Panel,
    figure,
    label,
    legend,
    sentences,
)
from noisefit.render.plots.data import scene_panel
from noisefit.render.plots.residuals import calibration_panel, quantile_panel
from noisefit.render.summary import formula_text
from noisefit.selection.effects import largest_first
from noisefit.selection.evidence import CLEAR_LEAD
from noisefit.selection.ranking import Entry, Ranking

_RANKS_SHOWN = 12
_TERMS_SHOWN = 10
_NOISE_LENGTH, _SCALE_LENGTH = 32, 18  # characters
_FORMULA_COLOURS = COLOURS[::-1]


def comparison_figure(ranking: Ranking, best: Evidence | None, baseline: Evidence | None) -> Figure:
    """Return the ranking, and where there are rows the winner beside least squares."""
    scenes, diagnostics = paired_panels(best, baseline)
    return figure([ranking_panel(ranking), *scenes, *shift_panels(ranking), *diagnostics])


def paired_panels(best: Evidence | None, baseline: Evidence | None) -> tuple[list[Panel], list[Panel]]:
    """Return the fits with their bands, and their Q-Q plots or calibration. Least squares comes first."""
    alike = [evidence.scene for evidence in (baseline, best) if evidence]
    scenes, diagnostics = [], []
    # With censored rows, the Gaussian fit is not least squares.
    censored = baseline is not None and baseline.examination.fitted.model.layout.censored
    for name, evidence in ("Gaussian" if censored else "Least squares", baseline), ("Winner", best):
        if evidence is None:
            continue
        examination, fitted = evidence.examination, evidence.examination.fitted
        title = name if evidence is baseline else f"{name}: {_candidate_name(fitted)}"
        scenes.append(scene_panel(evidence.scene, title, alike))
        if (table := calibration(examination)) is not None:
            diagnostics.append(calibration_panel(table)._replace(title=f"{name}: calibration"))
        elif has_residuals(examination):
            diagnostics.append(quantile_panel(examination, f"{name}: Q-Q plot"))
    return scenes, diagnostics


def _candidate_name(fitted: Fitted) -> str:
    scale, noise = fitted.model.spec.scale, shortened(noise_text(fitted), _NOISE_LENGTH)
    return noise if scale is None else f"{noise}, {shortened(scale_text(scale), _SCALE_LENGTH)}"


def ranking_panel(ranking: Ranking) -> Panel:
    """Return a bar for each of the best candidates, and for least squares wherever it stands."""
    entries, several = _shown_entries(ranking), ranking.several_formulas
    differences = np.array([ranking.behind(entry) for entry in entries])
    formulas = [formula_text(entry.fitted) for entry in entries]
    hues = dict(zip(dict.fromkeys(formulas), cycle(_FORMULA_COLOURS), strict=False))
    colours = [
        RED if entry.fitted is ranking.baseline and not several else hues[formula]
        for entry, formula in zip(entries, formulas, strict=True)
    ]

    def draw(axes: Axes) -> None:
        longest = max(differences[np.isfinite(differences)].max(), CLEAR_LEAD)
        # The winner gets a stub, so that its colour shows.
        bars = axes.barh(range(len(entries)), np.clip(differences, longest / 70, longest), 0.7, color=colours)
        texts = ["best", *(f"{each:.1f}" if each < 100 else f"{each:,.0f}" for each in differences[1:])]
        axes.bar_label(bars, texts, padding=3, fontsize=8.5)[0].set(color=BLUE, fontweight="bold")
        names = [label(_candidate_name(entry.fitted), 50) for entry in entries]
        axes.set_yticks(range(len(entries)), names, fontsize=8.5)
        axes.set(xlabel=f"{ranking.criterion.upper()} behind the best", xlim=(0, 1.25 * longest))
        axes.locator_params(axis="x", nbins=3)
        headroom = 0.0
        if several:
            keys = {
                label(each, 30): bars[formulas.index(each)] for each in list(hues)[: len(_FORMULA_COLOURS)]
            }
            legend(axes, keys, loc="upper right")
            headroom = (len(keys) + 1) * len(entries) / 11
        axes.set_ylim(len(entries) - 0.4, -0.6 - headroom)

    caption = sentences(
        f"Shorter is better. A gap under 2 is no evidence, and one over {CLEAR_LEAD:g} is strong. A formula "
        "after a noise is that of its scale.",
        (RED in colours and not several, "Least squares is red."),
    )
    more = f": {len(entries)} of {len(ranking.entries)}" if len(entries) < len(ranking.entries) else ""
    return Panel(f"The ranking{more}", caption, draw)


def _shown_entries(ranking: Ranking) -> list[Entry]:
    first, rest = ranking.entries[:_RANKS_SHOWN], ranking.entries[_RANKS_SHOWN:]
    baseline = [entry for entry in rest if entry.fitted is ranking.baseline]
    return [*first[: _RANKS_SHOWN - len(baseline)], *baseline]


def shift_panels(ranking: Ranking) -> Iterator[Panel]:
    """Yield one panel of how the effects on the mean move, unless there is nothing to set side by side."""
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
