"""The panels of a fit: the data with its bands, the coefficients, the loss and influence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from noisefit.checks.pictures import loss_curves
from noisefit.inference.bands import Scene, vertical_range
from noisefit.inference.fitted import EstimateTable
from noisefit.noise import Noise
from noisefit.numerics import Array
from noisefit.model.location_scale import Additive
from noisefit.render.derivations.rows import loss_name
from noisefit.render.page import number
from noisefit.render.plots.canvas import BLUE, COLOURS, GREY, INK, RED, Panel, label, legend, points

_MARKERS = "osD"  # of the most influential rows
_TERMS_SHOWN = 12


def scene_panel(scene: Scene, title: str = "The data and the fit", alike: Sequence[Scene] = ()) -> Panel:
    """It gets the same vertical range as the scenes that are `alike`."""
    several = scene.kind == "curves" and len(scene.bands) > 1
    predicts = any((band.prediction[1] > band.prediction[0]).any() for band in scene.bands)
    confident = any((band.confidence[1] > band.confidence[0]).any() for band in scene.bands)
    bottom, top = vertical_range(alike or [scene])
    wild = (scene.y < bottom) | (scene.y > top)

    def draw(axes: Axes) -> None:
        keys: dict[str, Any] = {}
        for at, band in enumerate(scene.bands):
            colour = COLOURS[at] if several else BLUE
            outer = axes.fill_between(band.x, *band.prediction, color=colour, alpha=0.13, linewidth=0)
            axes.fill_between(band.x, *band.confidence, color=colour, alpha=0.33, linewidth=0)
            (line,) = axes.plot(band.x, band.centre, color=colour, linewidth=1.7, zorder=3)
            keys[label(band.name, 24) if several else scene.centre_name] = line
            if predicts and not several:
                keys["95% of rows"] = outer
        for at in range(len(scene.bands) if several else 1):
            rows = (scene.band_of == at) | (not several)
            for side, marker in (0, "o"), (-1, "v"), (1, "^"):
                shown = rows & (scene.censored == side) & ~(scene.outside & (not several))
                colour = COLOURS[at] if several else GREY if side else INK
                points(axes, scene.x[shown], scene.y[shown], colour, len(scene.x), marker=marker)
        if not several:
            points(axes, scene.x[scene.outside], scene.y[scene.outside], RED, len(scene.x), alpha=0.9)
        if wild.any():
            edge = np.clip(scene.y[wild], bottom, top)
            axes.plot(scene.x[wild], edge, "x", color=RED, markersize=5, clip_on=False, in_layout=False)
        axes.set_ylim(bottom, top)
        if scene.kind == "groups":
            names = [label(band.name, 16) for band in scene.bands]
            tilt: dict[str, Any] = (
                {"rotation": 35, "ha": "right"} if len(names) * max(map(len, names)) > 44 else {}
            )
            axes.set_xticks(range(len(names)), names, **tilt)
        axes.set(xlabel=label(scene.x_name), ylabel=label(scene.y_name, 32))
        legend(axes, keys, label(scene.factors, 24) if several else None)

    caption = [
        f"The line is the fitted {scene.centre_name}"
        + ", and the dark band its 95% interval" * confident
        + ".",
        "The light band should hold 95% of rows" * predicts
        + " of median weight" * (predicts and scene.weighted),
        "Red rows lie outside their own interval." * (predicts and not several),
        "Crosses are rows beyond the edge." * bool(wild.any()),
        "Triangles are censored rows, at their bounds." * bool(scene.censored.any()),
        f"Shown are {len(scene.x):,} rows from all over the data." * scene.sampled,
    ]
    return Panel(title, " ".join(f"{each.removesuffix('.')}." for each in caption if each), draw)


def coefficient_panel(table: EstimateTable) -> Panel:
    terms = table.term[:_TERMS_SHOWN]

    def draw(axes: Axes) -> None:
        axes.axvline(0, color=GREY, linewidth=0.8)
        for at in range(len(terms)):
            lower, value, upper = table.lower[at], table.estimate[at], table.upper[at]
            reach = max(abs(each) for each in (value, lower, upper) if np.isfinite(each)) or 1.0
            colour = BLUE if lower > 0 or upper < 0 else GREY
            axes.plot(np.clip([lower / reach, upper / reach], -1, 1), [at, at], color=colour, linewidth=2)
            axes.plot(value / reach, at, "o", color=colour, markersize=5)
            axes.text(1.1, at, number(value), va="center", fontsize=8.5)
        axes.set_yticks(range(len(terms)), [label(term, 20) for term in terms])
        axes.set(xlim=(-1.05, 1.65), ylim=(len(terms) - 0.3, -0.7), xticks=[0])
        axes.set_xlabel("95% intervals, each on its own scale")

    more = f": {len(terms)} of {len(table.term):,}" * (len(terms) < len(table.term))
    return Panel(f"Coefficients{more}", "An interval that reaches across zero is grey.", draw)


def loss_panel(noise: Noise) -> Panel:
    def draw(axes: Axes) -> None:
        z, own, gaussian = loss_curves(noise)
        keys = {label(noise.name, 20): axes.plot(z, own, color=BLUE, linewidth=2, zorder=3)[0]}
        finite = own[np.isfinite(own)]
        if not noise.quadratic:
            keys["squared error"] = axes.plot(z, gaussian, "--", color=GREY, linewidth=1.2)[0]
        top = min(finite.max(), 3 * gaussian.max())
        axes.set(xlabel="residual / scale", ylabel="loss", ylim=(finite.min() - 0.03 * top, 1.25 * top))
        legend(axes, keys)

    caption = f"What a residual costs: {loss_name(Additive(noise))}. The slope is how hard a row pulls on the fit."
    return Panel("The implied loss", caption, draw)


def influence_panel(measures: Mapping[str, Array], least_squares: bool) -> Panel:
    """The rows come in falling order of Cook's distance."""
    leverage, residuals = measures["leverage"], measures["studentized"]
    names = [f"row {int(position) + 1:,}" for position in measures["row"][: len(_MARKERS)]]

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.8)
        points(axes, leverage[len(names) :], residuals[len(names) :])
        keys = {
            name: axes.plot(leverage[at], residuals[at], _MARKERS[at], color=RED, markersize=5.5)[0]
            for at, name in enumerate(names)
        }
        bottom, top = axes.get_ylim()
        axes.set(xlabel="leverage", xlim=(0, 1.08 * leverage.max() or 1.0))
        axes.set(ylabel="studentized residual", ylim=(bottom, top + 0.15 * (top - bottom)))
        axes.locator_params(axis="x", nbins=5)
        legend(axes, keys, loc="upper center", ncols=len(keys), columnspacing=0.8, handletextpad=0.1)

    distances = ", ".join(f"{value:.2g}" for value in measures["cooks_distance"][: len(names)])
    caption = (
        f"Rows far from zero and far to the right move the fit most. The red ones, counted from 1, have the "
        f"largest Cook's distances: {distances}."
    )
    caption += " These are least squares' measures, so only a guide for this fit." * (not least_squares)
    return Panel("Influence", caption, draw)
