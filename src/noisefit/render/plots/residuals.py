"""The panels that set the residuals against the noise."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from noisefit.checks import pictures
from noisefit.checks.calibration import CalibrationTable
from noisefit.checks.coverage import Cell
from noisefit.checks.examine import Examination
from noisefit.checks.wording import percent
from noisefit.design.support import Support
from noisefit.model.family import Family
from noisefit.noise import Noise
from noisefit.render.plots.canvas import (
    BARS,
    BLUE,
    GREY,
    INK,
    PALE,
    RED,
    Panel,
    label,
    legend,
    points,
    sentences,
)

_VISIBLE_SHARE = 0.00005  # a smaller one would print as 0.00%


def residual_name(family: Family) -> str:
    """Return what the noise's z is called on an axis."""
    return "residual of log(y) / scale" if family.support is Support.POSITIVE else "residual / scale"


def density_panel(family: Family, noise: Noise, examination: Examination | None = None) -> Panel:
    """Return the density of the family's `noise`, over a histogram of the residuals if there are rows."""
    z, own, gaussian = pictures.density_curves(noise)
    bars = None if examination is None else pictures.residual_bars(examination, z[0], z[-1])

    def draw(axes: Axes) -> None:
        keys: dict[str, Any] = {}
        if bars:
            keys["residuals"] = axes.stairs(bars.heights, bars.edges, fill=True, color=BARS)
        (keys[label(family.name, 20)],) = axes.plot(z, own, color=BLUE, linewidth=2, zorder=3)
        if not noise.quadratic:
            (keys["as wide a Gaussian"],) = axes.plot(z, gaussian, "--", color=GREY, linewidth=1.2)
        axes.set(xlabel=residual_name(family), ylabel="density", ylim=(0, None))
        legend(axes, keys)

    if examination is None or bars is None:
        return Panel("The assumed noise", f"The density of {family} noise.", draw)
    caption = sentences(
        f"The bars should follow the curve, which is the density of {family} noise.",
        (bars.beyond >= _VISIBLE_SHARE, f"{percent(bars.beyond)} of rows lie beyond the picture."),
        *_how_residuals_are_made(examination),
    )
    return Panel("Residuals against the noise", caption, draw)


def quantile_panel(examination: Examination, title: str = "Q-Q plot") -> Panel:
    """Return the ordered quantile residuals against their expected values."""
    quantiles = pictures.quantiles(examination)
    caption = sentences(
        "Quantile residuals are standard normal if the model is true, whatever its noise. Then all points "
        "stay within the envelope at least 95% of the time. Steep ends mean heavier tails; a bow means skew.",
        (quantiles.thinned, "The points are a grid through all rows, up to a residual of 4."),
    )
    return Panel(title, caption, partial(_draw_quantiles, quantiles, "quantile residual"))


def effect_quantile_panel(term: str, quantiles: pictures.Quantiles) -> Panel:
    """Return the same for the standardised effects of one random term."""
    caption = "Random effects are taken to be Gaussian. If they are, the points stay within the envelope."
    return Panel(f"Q-Q plot of {term}", caption, partial(_draw_quantiles, quantiles, "standardised effect"))


def _draw_quantiles(quantiles: pictures.Quantiles, y_name: str, axes: Axes) -> None:
    expected, observed, lower, upper, _ = quantiles
    # The envelope bends only near its ends, so a few points between them draw it.
    outline = np.unique(np.r_[0:25, -25:0, np.linspace(0, len(expected) - 1, 60)].astype(int) % len(expected))
    axes.fill_between(expected[outline], lower[outline], upper[outline], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=BLUE, linewidth=1.2)
    outside = (observed < lower) | (observed > upper)
    for rows, colour in (~outside, INK), (outside, RED):
        points(axes, expected[rows], observed[rows], colour, min(len(expected), 400), alpha=0.8)
    axes.set(xlabel="expected under the model", ylabel=y_name)


def calibration_panel(table: CalibrationTable) -> Panel:
    """Return the observed share of successes against the predicted one, in bins."""

    def draw(axes: Axes) -> None:
        ends = min(table.lower.min(), table.predicted.min()), max(table.upper.max(), table.predicted.max())
        axes.plot(ends, ends, "--", color=INK, linewidth=1)
        off = (table.predicted < table.lower) | (table.predicted > table.upper)
        for bins, colour in (~off, BLUE), (off, RED):
            axes.vlines(table.predicted[bins], table.lower[bins], table.upper[bins], color=colour, alpha=0.6)
            axes.plot(table.predicted[bins], table.observed[bins], "o", color=colour, markersize=5)
        axes.set(xlabel="predicted probability", ylabel="observed share")

    caption = (
        "Rows are binned by their predicted probability. Each dot should lie on the dashes to within its "
        "line, the 95% interval of the bin's share. A bend means a missed curve or the wrong link."
    )
    return Panel("Calibration", caption, draw)


def autocorrelation_panel(correlogram: pictures.Correlogram, decorrelated: bool) -> Panel:
    """Return the residuals' correlation at each lag, in the band of chance."""
    along, lags, values, margins = correlogram

    def draw(axes: Axes) -> None:
        edges, reach = np.r_[lags - 0.5, lags[-1] + 0.5], np.nan_to_num(margins, posinf=1.0)
        axes.stairs(reach, edges, baseline=-reach, fill=True, color=PALE)
        axes.bar(lags, values, 0.4, color=[RED if far else BLUE for far in np.abs(values) > margins])
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.use_sticky_edges = False
        axes.set(xlabel=f"lag along {label(along, 30)}", ylabel="correlation of residuals")
        axes.locator_params(axis="x", integer=True)

    caption = sentences(
        "If the rows are independent, about one bar in twenty leaves the band.",
        (decorrelated, "The fitted dependence has been taken out, so a long bar is what it misses."),
    )
    return Panel("Autocorrelation that is left" if decorrelated else "Autocorrelation", caption, draw)


def residual_panel(examination: Examination) -> Panel:
    """Return the residuals along the fitted values, with their trend."""
    one_quantile = examination.fitted.solution.family.target_quantile is not None
    caption = sentences(
        f"The line joins the {'fitted quantile' if one_quantile else 'means'} of neighbouring rows, and "
        "should stay near zero. A bend is a curve that the formula misses.",
        *_how_residuals_are_made(examination),
    )
    y_name = "residual / scale" if one_quantile else "quantile residual"
    return _trend_panel("Residuals", caption, pictures.residual_trend(examination), y_name, 0.0)


def spread_panel(examination: Examination) -> Panel:
    """Return the sizes of the residuals along the fitted values, with their trend."""
    caption = (
        "The line joins the mean sizes of neighbouring residuals, and should stay on the dashes to within "
        "its bars. A slope is a change of scale that the model misses."
    )
    trend = pictures.spread_trend(examination)
    return _trend_panel("Spread", caption, trend, "size of quantile residual", pictures.EXPECTED_SIZE)


def _trend_panel(what: str, caption: str, trend: pictures.Trend, y_name: str, expected: float) -> Panel:
    def draw(axes: Axes) -> None:
        points(axes, trend.x, trend.values, GREY)
        axes.axhline(expected, color=INK, linestyle="--", linewidth=1)
        axes.errorbar(
            trend.bin_x, trend.bin_values, trend.margins, fmt="o-", color=BLUE, markersize=4, zorder=3
        )
        axes.set(xlabel=trend.x_name, ylabel=y_name)

    return Panel(f"{what} by {trend.x_name}", caption, draw)


def group_label(cell: Cell) -> str:
    """Return the name of the rows that a coverage figure is about."""
    if cell.by == "all":
        return "all rows"
    return f"fitted {cell.group}" if cell.by == "fitted" else f"{cell.factor} = {cell.group}"


def coverage_panel(examination: Examination) -> Panel:
    """Return each group's share of rows inside an interval, or below a fitted quantile."""
    level = pictures.telling_level(examination)
    one_quantile = examination.fitted.solution.family.target_quantile is not None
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
        axes.set_xlabel("rows below the fit" if one_quantile else f"rows inside the {level:.0%} interval")

    caption = (
        "Each dot should be near the dashes. Its bar is the range of chance for a group of that size, which "
        "one dot in twenty leaves."
    )
    return Panel("Coverage by group", caption, draw)


def _how_residuals_are_made(examination: Examination) -> list[tuple[bool, str]]:
    model, solution = examination.fitted.model, examination.fitted.solution
    return [
        (model.layout.censored, "A censored row is drawn at random from the range that it may lie in."),
        (not solution.family.support.continuous, "A whole number is spread at random over its step."),
        (solution.dependence is not None, "The fitted dependence has been taken out of the residuals."),
    ]
