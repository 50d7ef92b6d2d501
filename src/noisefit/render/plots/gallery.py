"""Which panels a fit gets."""

from __future__ import annotations

from collections.abc import Iterator

from matplotlib.figure import Figure

from noisefit.checks.pictures import Evidence, has_residuals
from noisefit.inference.fitted import Fitted, Intervals
from noisefit.inference.tails import LEVEL
from noisefit.render.plots import fit, residuals
from noisefit.render.plots.canvas import Panel, figure
from noisefit.render.summary import formula_text


def fit_figure(fitted: Fitted, profiled: Intervals, evidence: Evidence | None) -> Figure:
    panels = list(fit_panels(fitted, evidence))
    if fitted.terms:
        panels.insert(evidence is not None, fit.coefficient_panel(fitted.coefficients(LEVEL, profiled)))
    return figure(panels, f"{formula_text(fitted)}, {fitted.solution.noise} noise")


def fit_panels(fitted: Fitted, evidence: Evidence | None) -> Iterator[Panel]:
    noise = fitted.solution.noise
    if evidence is None:
        yield from [] if noise.working else [residuals.density_panel(noise)]
    else:
        examination, scene, influence = evidence
        yield fit.scene_panel(scene)
        if has_residuals(examination):
            yield residuals.density_panel(noise, examination)
            yield residuals.quantile_panel(examination)
            yield residuals.residual_panel(examination)
            yield residuals.spread_panel(examination)
        elif noise.working and examination.sample is not None:
            yield residuals.residual_panel(examination)
        if examination.cells:
            yield residuals.coverage_panel(examination)
        if influence and len(influence["row"]):
            yield fit.influence_panel(influence, noise.quadratic and not fitted.model.layout.censored)
    yield fit.loss_panel(noise)
