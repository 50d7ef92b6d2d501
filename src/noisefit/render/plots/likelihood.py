"""The loss and the log-likelihood along one coefficient."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisefit.inference.slices import LikelihoodSlice, ScaleCurve
from noisefit.render.page import number
from noisefit.render.plots.canvas import BLUE, COLOURS, GREY, Panel, figure, label, legend


def likelihood_figure(found: LikelihoodSlice) -> Figure:
    """Return the loss beside the log-likelihood, which is drawn at several scales if there is a scale."""

    def mark_estimate(axes: Axes) -> None:
        axes.axvline(found.estimate, color=GREY, linestyle="--", linewidth=1)
        axes.set_xlabel(f"coefficient of {label(found.term, 30)}")
        axes.locator_params(axis="x", nbins=4)

    def draw_loss(axes: Axes) -> None:
        axes.plot(found.values, found.loss, color=BLUE, linewidth=2)
        axes.set_ylabel(found.loss_name)
        mark_estimate(axes)

    def draw_likelihood(axes: Axes) -> None:
        keys = {}
        for curve, colour in zip(found.curves, COLOURS, strict=False):
            (keys[_curve_name(found, curve)],) = axes.plot(
                found.values, curve.drop, color=colour, linewidth=2
            )
            axes.plot(curve.peak, 0.0, "o", color=colour, markersize=5)
        axes.set_ylabel("log-likelihood less its peak")
        mark_estimate(axes)
        legend(axes, keys, loc="lower center")

    title = "The log-likelihood"
    if len(found.curves) > 1:
        shared = len({curve.peak for curve in found.curves}) == 1
        title += ": the same peak" if shared else ": the scale moves the peak"
    panels = [Panel("The loss", "", draw_loss), Panel(title, "", draw_likelihood)]
    return figure(panels, f"{found.term} = {number(found.estimate)}, with the other parameters held")


def _curve_name(found: LikelihoodSlice, curve: ScaleCurve) -> str:
    parts = []
    if len(found.curves) > 1:
        name = (
            f"{curve.factor:g} x scale"
            if found.scale is None
            else f"scale {number(curve.factor * found.scale)}"
        )
        parts.append(f"{name} (fitted)" if curve.factor == 1 else name)
    if math.isfinite(curve.highest):
        parts.append(f"peak {curve.highest:,.1f}")
    return ", ".join(parts)
