"""Adjusted means with their intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisefit.render.plots.canvas import COLOURS, Panel, figure, label, legend, name_ticks
from noisefit.sources.raw import level_text

_MOST_LEVELS = 30


def means_figure(columns: Mapping[str, Sequence[Any]], title: str, level: float) -> Figure:
    """Return the first factor along the axis, and a colour for each combination of the others."""
    names = list(columns)
    factors = names[: names.index("estimate")]
    texts = [[level_text(value) for value in columns[name]] for name in factors] or [["all rows"]]
    levels = list(dict.fromkeys(texts[0]))
    series = [", ".join(row[1:]) for row in list(zip(*texts, strict=True))[:: len(levels)]]
    figures = np.array([columns[name] for name in ("estimate", "lower", "upper")], float)
    shown = figures.reshape(3, len(series), len(levels))[:, : len(COLOURS), :_MOST_LEVELS]

    def draw(axes: Axes) -> None:
        keys, places = {}, np.arange(shown.shape[2])
        for at, (estimate, lower, upper) in enumerate(zip(*shown, strict=True)):
            x = places + 0.1 * (at - (shown.shape[1] - 1) / 2)
            axes.vlines(x, lower, upper, color=COLOURS[at], linewidth=1.8)
            style = "o-" if len(series) > 1 else "o"
            (keys[label(series[at], 24)],) = axes.plot(x, estimate, style, color=COLOURS[at], linewidth=0.8)
        name_ticks(axes, levels[:_MOST_LEVELS])
        axes.set_xlim(-0.5, len(places) - 0.5)
        part = f" ({shown[0].size} of {figures.shape[1]:,} means)" if shown.size < figures.size else ""
        axes.set_xlabel(label(factors[0] if factors else "") + part)
        axes.set_ylabel(f"estimate and {100 * level:g}% interval")
        if len(series) > 1:
            legend(axes, keys, label(", ".join(factors[1:]), 24))

    return figure([Panel(title, "", draw)])
