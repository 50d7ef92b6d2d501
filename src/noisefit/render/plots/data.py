"""The panels that set the responses themselves beside the fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from noisefit.design.blocks import ABOVE, BELOW, EXACT, INSIDE
from noisefit.inference.bands import Scene, vertical_range
from noisefit.inference.marginals import Frequencies, Survival
from noisefit.numerics import Floats
from noisefit.render.plots.canvas import (
    BARS,
    BLUE,
    COLOURS,
    GREY,
    INK,
    RED,
    Panel,
    along_x,
    label,
    legend,
    name_ticks,
    points,
    sentences,
)

_MARKERS = {EXACT: "o", BELOW: "v", ABOVE: "^"}


def scene_panel(scene: Scene, title: str = "The data and the fit", alike: Sequence[Scene] = ()) -> Panel:
    """Return the rows with the fit's bands. It shares its vertical range with the scenes that are `alike`."""
    several = scene.kind == "curves" and len(scene.bands) > 1
    predicts = any((band.prediction[1] > band.prediction[0]).any() for band in scene.bands)
    confident = any((band.confidence[1] > band.confidence[0]).any() for band in scene.bands)
    bottom, top = vertical_range(alike or [scene])
    wild = (scene.y < bottom) | (scene.y > top)

    def draw(axes: Axes) -> None:
        keys = _draw_bands(axes, scene, several, predicts)
        x = along_x(axes, scene.x, scene.dated)
        _draw_rows(axes, scene, x, several)
        if wild.any():
            edge = np.clip(scene.y[wild], bottom, top)
            axes.plot(x[wild], edge, "x", color=RED, markersize=5, clip_on=False, in_layout=False)
        if scene.kind == "groups":
            name_ticks(axes, [band.name for band in scene.bands])
        axes.set(xlabel=label(scene.x_name), ylabel=label(scene.y_name, 32), ylim=(bottom, top))
        legend(axes, keys, label(scene.factors, 24) if several else None)

    interval = ", and the dark band its 95% interval" if confident else ""
    typical = f" of median {scene.typical}" if scene.typical else ""
    caption = sentences(
        f"The line is the fitted {scene.centre_name}{interval}.",
        (predicts, f"The light band should hold 95% of rows{typical}."),
        (scene.population, "Neither knows a row's group or its neighbours."),
        (bool(scene.tracks), "Thin lines are the fitted means of single groups."),
        (bool(scene.shares), "Squares are the observed shares among neighbouring rows."),
        (predicts and not several, "Red rows lie outside their own interval."),
        (bool(wild.any()), "Crosses are rows beyond the edge."),
        (
            bool(np.isin(scene.censored, (BELOW, ABOVE)).any()),
            "Triangles are censored rows, at their bounds.",
        ),
        (bool((scene.censored == INSIDE).any()), "Strokes are rows known only by an interval."),
        (scene.sampled, f"Shown are {len(scene.x):,} rows from all over the data."),
    )
    return Panel(title, caption, draw)


def _draw_bands(axes: Axes, scene: Scene, several: bool, predicts: bool) -> dict[str, Any]:
    """Draw the fit, and return the keys for its legend."""
    keys: dict[str, Any] = {}
    for at, band in enumerate(scene.bands):
        colour, x = COLOURS[at] if several else BLUE, along_x(axes, band.x, scene.dated)
        outer = axes.fill_between(x, *band.prediction, color=colour, alpha=0.13, linewidth=0)
        axes.fill_between(x, *band.confidence, color=colour, alpha=0.33, linewidth=0)
        (line,) = axes.plot(x, band.centre, color=colour, linewidth=1.7, zorder=3)
        keys[label(band.name, 24) if several else scene.centre_name] = line
        if predicts and not several:
            keys["95% of rows"] = outer
    for x, means in scene.tracks:
        x = along_x(axes, x, scene.dated)
        (keys["single groups"],) = axes.plot(x, means, color=GREY, linewidth=0.6, alpha=0.6)
    for at, (x, shares) in enumerate(scene.shares):
        colour = COLOURS[at] if several else RED
        (squares,) = axes.plot(
            along_x(axes, x, scene.dated), shares, "s", color=colour, markersize=5, zorder=4
        )
        if not several:
            keys["observed share"] = squares
    return keys


def _draw_rows(axes: Axes, scene: Scene, x: Floats, several: bool) -> None:
    """Draw each band's rows in its colour, or with one band those outside their interval in red."""
    for at in range(len(scene.bands) if several else 1):
        rows = scene.band_of == at if several else ~scene.outside
        for kind, marker in _MARKERS.items():
            shown = rows & (scene.censored == kind)
            plain = INK if kind == EXACT else GREY
            points(axes, x[shown], scene.y[shown], COLOURS[at] if several else plain, len(x), marker=marker)
        inside = rows & (scene.censored == INSIDE)
        if inside.any():
            look: dict[str, Any] = {
                "color": COLOURS[at] if several else INK,
                "alpha": 0.5,
                "linewidth": 1.2,
                "rasterized": True,
            }
            axes.vlines(x[inside], scene.y[inside], scene.y_end[inside], **look)
    if not several:
        points(axes, x[scene.outside], scene.y[scene.outside], RED, len(x), alpha=0.9)


def frequency_panel(counts: Frequencies, y_name: str) -> Panel:
    """Return how often each count occurs, beside how often the fit expects it."""

    def draw(axes: Axes) -> None:
        middles = counts.starts + (counts.width - 1) / 2
        keys: dict[str, Any] = {
            "observed": axes.bar(middles, counts.observed, 0.85 * counts.width, color=BARS)
        }
        (keys["expected"],) = axes.plot(middles, counts.expected, "o-", color=BLUE, markersize=3.5)
        axes.set(xlabel=label(y_name), ylabel="share of rows")
        axes.locator_params(axis="x", integer=True)
        legend(axes, keys)

    caption = (
        "The bars should follow the dots. A tall bar at 0 means too many zeros, and bars that spread wider "
        f"mean overdispersion. The last one holds all counts from {counts.starts[-1]:,.0f} on."
    )
    return Panel("Counts against the fit", caption, draw)


def survival_panel(curves: Survival, y_name: str) -> Panel:
    """Return the Kaplan-Meier estimate beside what the fit expects of it."""

    def draw(axes: Axes) -> None:
        keys = {
            "Kaplan-Meier": axes.step(curves.observed_times, curves.observed, where="post", color=INK)[0],
            "the fit": axes.plot(curves.times, curves.expected, color=BLUE, linewidth=2)[0],
        }
        axes.set(xlabel=label(y_name), ylabel="share of rows beyond it", ylim=(0, 1.03))
        legend(axes, keys)

    caption = (
        "The steps are the observed survival, which assumes no distribution. They should follow the curve, "
        "which is what the fit expects of the rows that are at risk at each time."
    )
    return Panel("Survival", caption, draw)
