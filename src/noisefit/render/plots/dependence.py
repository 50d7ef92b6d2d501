"""The panels of dependent rows: a forecast, and the effects of groups."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from noisefit.design.spec import Spec
from noisefit.errors import listed
from noisefit.inference.effect_ranks import RankedEffects
from noisefit.inference.forecast import Forecast
from noisefit.render.plots.canvas import BLUE, GREY, INK, Panel, along_x, label, legend, points, sentences
from noisefit.sources.raw import level_text

_LEVELS_NAMED = 24


def forecast_panel(forecast: Forecast, spec: Spec) -> Panel:
    """Return the end of one series, and what follows it."""

    def draw(axes: Axes) -> None:
        past, future = (along_x(axes, each, forecast.dated) for each in (forecast.past_times, forecast.times))
        axes.plot(past, forecast.past_values, ".-", color=INK, linewidth=0.8, markersize=4)
        keys: dict[str, Any] = {
            "fitted mean": axes.plot(past, forecast.past_means, "--", color=GREY, linewidth=1.2)[0],
            "forecast": axes.plot(future, forecast.centre, color=BLUE, linewidth=2)[0],
            "95% interval": axes.fill_between(future, *forecast.bounds, color=BLUE, alpha=0.18, linewidth=0),
        }
        axes.set(xlabel=label(spec.order or ""), ylabel=label(spec.response.label, 32))
        legend(axes, keys)

    caption = sentences(
        "The forecast starts from the last residuals and widens as it falls back to the fitted mean.",
        (bool(forecast.held), f"It holds {listed(forecast.held)} as in the last row."),
    )
    which = "" if forecast.series is None else f": {spec.group} = {level_text(forecast.series)}"
    held = ", other columns held" if forecast.held else ""
    return Panel(f"The forecast{which}{held}", caption, draw)


def effects_panel(effects: RankedEffects) -> Panel:
    """Return the effects of a grouping's levels on one term, in rising order."""
    named = effects.level_count <= _LEVELS_NAMED

    def draw(axes: Axes) -> None:
        lower, upper = effects.estimate - effects.margin, effects.estimate + effects.margin
        axes.hlines(effects.ranks, lower, upper, color=BLUE, alpha=0.45, linewidth=1.5 if named else 0.7)
        points(axes, effects.estimate, effects.ranks, BLUE, alpha=1.0, markersize=4 if named else 2.5)
        if effects.estimate[0] <= 0 <= effects.estimate[-1]:
            axes.axvline(0, color=GREY, linewidth=0.8)
        if named:
            axes.set_yticks(
                effects.ranks, [label(level_text(each), 16) for each in effects.levels], fontsize=7
            )
        axes.set_xlabel(f"effect on {label(effects.term, 30)}")
        axes.set_ylabel(label(effects.grouping, 24) + ("" if named else ", by rank"))

    caption = sentences(
        "Each dot is the effect of one level.",
        (bool(np.isfinite(effects.margin).any()), "Its line is the 95% interval."),
        (
            len(effects.ranks) < effects.level_count,
            f"Shown are {len(effects.ranks)} of {effects.level_count:,} levels.",
        ),
        "group_effects() has the table.",
    )
    return Panel(f"Effects of {effects.grouping}: {effects.term}", caption, draw)
