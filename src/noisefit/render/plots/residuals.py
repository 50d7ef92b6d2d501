"""The panels that set the residuals against the noise."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from noisefit.checks import pictures
from noisefit.checks.coverage import Cell
from noisefit.checks.examine import Examination
from noisefit.noise import Noise
from noisefit.render.page import percent
from noisefit.render.plots.canvas import BLUE, GREY, INK, PALE, RED, Panel, label, legend, points


def density_panel(noise: Noise, examination: Examination | None = None) -> Panel:
    z, own, gaussian = pictures.density_curves(noise)
    bars = examination and pictures.residual_bars(examination, z[0], z[-1])

    def draw(axes: Axes) -> None:
        keys: dict[str, Any] = {}
        if bars:
            keys["residuals"] = axes.stairs(bars.heights, bars.edges, fill=True, color="#c3cbd4")
        (keys[label(noise.name, 20)],) = axes.plot(z, own, color=BLUE, linewidth=2, zorder=3)
        if not noise.quadratic:
            (keys["as wide a Gaussian"],) = axes.plot(z, gaussian, "--", color=GREY, linewidth=1.2)
        axes.set(xlabel="residual / scale", ylabel="density", ylim=(0, None))
        legend(axes, keys)

    if not bars:
        return Panel("The assumed noise", f"The density of {noise} noise.", draw)
    caption = f"The bars should follow the curve, which is the density of {noise} noise."
    caption += f" {percent(bars.beyond)} of rows lie beyond the picture." * (bars.beyond >= 0.00005)
    return Panel("Residuals against the noise", caption + _censored(examination), draw)


def quantile_panel(examination: Examination, title: str = "Q-Q plot") -> Panel:
    expected, observed, lower, upper, thinned = pictures.quantiles(examination)

    def draw(axes: Axes) -> None:
        outline = np.unique(
            np.r_[0:25, -25:0, np.linspace(0, len(expected) - 1, 60)].astype(int) % len(expected)
        )
        axes.fill_between(
            expected[outline], lower[outline], upper[outline], color=BLUE, alpha=0.15, linewidth=0
        )
        axes.plot(expected[[0, -1]], expected[[0, -1]], color=BLUE, linewidth=1.2)
        outside = (observed < lower) | (observed > upper)
        for rows, colour in (~outside, INK), (outside, RED):
            points(axes, expected[rows], observed[rows], colour, min(len(expected), 400), alpha=0.8)
        axes.set(xlabel="expected under the model", ylabel="quantile residual")

    caption = (
        "Quantile residuals are standard normal if the model is true, whatever its noise. Then all points "
        "stay within the envelope at least 95% of the time. Steep ends mean heavier tails; a bow means "
        "skew."
    )
    caption += " The points are a grid through all rows, up to a residual of 4." * thinned
    return Panel(title, caption, draw)


def residual_panel(examination: Examination) -> Panel:
    working = examination.fitted.solution.noise.working
    caption = (
        f"The line joins the {'fitted quantile' if working else 'means'} of neighbouring rows, and should "
        "stay near zero. A bend is a curve that the formula misses."
    )
    y_name = "residual / scale" if working else "quantile residual"
    trend = pictures.residual_trend(examination)
    return _trend_panel("Residuals by fitted value", caption + _censored(examination), trend, y_name, 0.0)


def spread_panel(examination: Examination) -> Panel:
    caption = (
        "The line joins the mean sizes of neighbouring residuals, and should stay on the dashes to within "
        "its bars. A slope is a change of scale that the model misses."
    )
    trend = pictures.spread_trend(examination)
    return _trend_panel(
        "Spread by fitted value", caption, trend, "size of quantile residual", pictures.EXPECTED_SIZE
    )


def _trend_panel(title: str, caption: str, trend: pictures.Trend, y_name: str, expected: float) -> Panel:
    def draw(axes: Axes) -> None:
        points(axes, trend.x, trend.values, GREY)
        axes.axhline(expected, color=INK, linestyle="--", linewidth=1)
        axes.errorbar(
            trend.bin_x, trend.bin_values, trend.margins, fmt="o-", color=BLUE, markersize=4, zorder=3
        )
        axes.set(xlabel=trend.x_name, ylabel=y_name)

    return Panel(title.replace("fitted value", trend.x_name), caption, draw)


def group_label(cell: Cell) -> str:
    if cell.by == "all":
        return "all rows"
    return f"fitted {cell.group}" if cell.by == "fitted" else f"{cell.factor} = {cell.group}"


def coverage_panel(examination: Examination) -> Panel:
    level, working = pictures.telling_level(examination), examination.fitted.solution.noise.working
    cells = [cell for group in pictures.shown_groups(examination) for cell in group if cell.level == level]

    def draw(axes: Axes) -> None:
        for at, cell in enumerate(cells):
            low, high = pictures.chance_range(cell)
            axes.barh(at, high - low, min(0.55, len(cells) / 10), low, color=PALE)
            within = low - 0.5 / cell.rows <= cell.inside <= high + 0.5 / cell.rows
            axes.plot(cell.inside, at, "o", color=BLUE if within else RED, zorder=3)
        axes.axvline(level, color=INK, linestyle="--", linewidth=1)
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(cells)), [label(group_label(cell), 26) for cell in cells], fontsize=8.5)
        axes.xaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 3):g}%")
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        axes.set_ylim(len(cells) - 0.4, -0.6)
        axes.set_xlabel("rows below the fit" if working else f"rows inside the {level:.0%} interval")

    caption = (
        "Each dot should be near the dashes. Its bar is the range of chance for a group of that size, which "
        "one dot in twenty leaves."
    )
    return Panel("Coverage by group", caption, draw)


def _censored(examination: Examination | None) -> str:
    censored = examination is not None and examination.fitted.model.layout.censored
    return " A censored row is drawn at random from beyond its bound." * censored
