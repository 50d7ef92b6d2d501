"""The panels of a fit's own numbers: the coefficients, the loss and influence."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from noisefit.checks.pictures import loss_curves
from noisefit.design.support import Support
from noisefit.inference.fitted import EstimateTable, Fitted
from noisefit.inference.losses import example_costs
from noisefit.model.location_scale import LocationScale
from noisefit.numerics import Array
from noisefit.render.derivations.rows import loss_name
from noisefit.render.page import number
from noisefit.render.plots.canvas import BLUE, COLOURS, GREY, RED, Panel, label, legend, points, sentences
from noisefit.render.plots.residuals import residual_name

_MARKERS = "osD"  # of the most influential rows
_TERMS_SHOWN = 12
_CHANCE_LOCATIONS = np.linspace(-4.0, 4.0, 201)
_MEAN_LOCATIONS = np.linspace(-3.0, 2.2, 201)


def coefficient_panel(table: EstimateTable) -> Panel:
    """Return the first coefficients with their intervals."""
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

    more = f": {len(terms)} of {len(table.term):,}" if len(terms) < len(table.term) else ""
    return Panel(f"Coefficients{more}", "An interval that reaches across zero is grey.", draw)


def loss_panel(fitted: Fitted) -> Panel:
    """Return the loss along the residual, or along the mean where the family has no added noise."""
    family = fitted.solution.family
    return _residual_loss_panel(family) if isinstance(family, LocationScale) else _mean_loss_panel(fitted)


def _mean_loss_panel(fitted: Fitted) -> Panel:
    family = fitted.solution.family
    binary = family.support is Support.BINARY
    locations = _CHANCE_LOCATIONS if binary else _MEAN_LOCATIONS
    costs = example_costs(family, locations, fitted.solution.scale.constant)

    def draw(axes: Axes) -> None:
        keys = {}
        for (y, cost), colour in zip(costs.by_response.items(), COLOURS, strict=False):
            (keys[f"y = {y:g}"],) = axes.plot(costs.means, cost - cost.min(), color=colour, linewidth=2)
        top = min(np.median(cost - cost.min()) for cost in costs.by_response.values())
        axes.set(xlabel="fitted probability" if binary else "fitted mean", ylabel="loss above its least")
        axes.set_ylim(-0.15 * top, 6 * top)
        legend(axes, keys, loc="upper center")

    caption = f"What a row with the response y costs, by what the fit expects of it: {loss_name(family)}."
    return Panel("The implied loss", caption, draw)


def _residual_loss_panel(family: LocationScale) -> Panel:
    noise = family.noise

    def draw(axes: Axes) -> None:
        z, own, gaussian = loss_curves(noise)
        keys = {label(family.name, 20): axes.plot(z, own, color=BLUE, linewidth=2, zorder=3)[0]}
        finite = own[np.isfinite(own)]
        if not noise.quadratic:
            keys["squared error"] = axes.plot(z, gaussian, "--", color=GREY, linewidth=1.2)[0]
        top = min(finite.max(), 3 * gaussian.max())
        axes.set(xlabel=residual_name(family), ylabel="loss", ylim=(finite.min() - 0.03 * top, 1.25 * top))
        legend(axes, keys)

    caption = f"What a residual costs: {loss_name(family)}. The slope is how hard a row pulls on the fit."
    return Panel("The implied loss", caption, draw)


def influence_panel(measures: Mapping[str, Array], least_squares: bool) -> Panel:
    """Return residuals against leverage, for rows that come in falling order of Cook's distance."""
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
    guide = "The measures are exact for least squares, and only a guide for this fit."
    return Panel("Influence", sentences(caption, (not least_squares, guide)), draw)
