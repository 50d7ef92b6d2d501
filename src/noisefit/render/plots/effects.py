"""Average effects with their intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisefit.errors import NoisefitError
from noisefit.inference.effects import SLOPE
from noisefit.render.plots.canvas import BLUE, GREY, Panel, figure, label
from noisefit.sources.raw import level_text

_MOST_PANELS, _MOST_ROWS = 12, 20


def effects_figure(columns: Mapping[str, Sequence[Any]]) -> Figure:
    """Return a panel for each variable, since slopes in different units cannot share an axis."""
    names = list(columns)
    if not {"variable", "contrast", "estimate", "lower", "upper"} <= set(names) or not columns["variable"]:
        raise NoisefitError("plot() needs at least one row of effects(), with all its columns.")
    by = names[names.index("contrast") + 1 : names.index("estimate")]
    rows_of: dict[str, list[int]] = {}
    for row, variable in enumerate(columns["variable"]):
        rows_of.setdefault(variable, []).append(row)
    panels = [
        Panel(variable, "", partial(_draw, columns, by, rows))
        for variable, rows in list(rows_of.items())[:_MOST_PANELS]
    ]
    shown = f": the first {_MOST_PANELS} of {len(rows_of):,} variables" if len(rows_of) > _MOST_PANELS else ""
    return figure(panels, f"Average effects, with intervals{shown}")


def _draw(columns: Mapping[str, Sequence[Any]], by: Sequence[str], rows: Sequence[int], axes: Axes) -> None:
    shown, is_slope = rows[:_MOST_ROWS], columns["contrast"][rows[0]] == SLOPE
    estimate, lower, upper = (
        np.array([columns[name][row] for row in shown], float) for name in ("estimate", "lower", "upper")
    )
    places = np.arange(len(shown))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(places, lower, upper, color=BLUE, linewidth=1.8)
    axes.plot(estimate, places, "o", color=BLUE)
    ticks = []
    for row in shown:
        groups = [f"{name} {level_text(columns[name][row])}" for name in by]
        ticks.append(label(", ".join(groups if is_slope and by else [columns["contrast"][row], *groups]), 30))
    axes.set_yticks(places, ticks)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    meaning = "change in the mean per unit" if is_slope else "difference in the mean"
    axes.set_xlabel(
        meaning + (f" (the first {_MOST_ROWS} of {len(rows):,})" if len(rows) > _MOST_ROWS else "")
    )
