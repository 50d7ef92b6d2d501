"""Which panels a fit gets."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from matplotlib.figure import Figure

from noisefit.checks import pictures
from noisefit.checks.examine import Examination
from noisefit.checks.independence import Independence
from noisefit.checks.pictures import Evidence
from noisefit.inference.bands import Scene, is_yes_or_no
from noisefit.inference.effect_ranks import ranked_effects
from noisefit.inference.fitted import Fitted, Intervals
from noisefit.inference.tails import LEVEL
from noisefit.model.family import ContinuousFamily
from noisefit.render.plots import data, dependence, fit, residuals
from noisefit.render.plots.canvas import Panel, figure
from noisefit.render.summary import formula_text

_EFFECT_PANELS = 2  # of each kind


def fit_figure(fitted: Fitted, profiled: Intervals, evidence: Evidence | None) -> Figure:
    """Return the fit's panels, with its coefficients after the picture of the data."""
    panels = list(fit_panels(fitted, evidence))
    if fitted.terms:
        panels.insert(
            0 if evidence is None else 1, fit.coefficient_panel(fitted.coefficients(LEVEL, profiled))
        )
    title = f"{formula_text(fitted)}, {fitted.solution.family} noise"
    if fitted.solution.dependence is not None:
        title += f", {fitted.solution.dependence.describe()}"
    return figure(panels, title)


def fit_panels(fitted: Fitted, evidence: Evidence | None) -> Iterator[Panel]:
    """Yield the panels that suit the fit. Without evidence they are those that need no rows."""
    solution, family = fitted.solution, fitted.solution.family
    if evidence is not None:
        yield from _response_panels(evidence.examination, evidence.scene)
    yield from map(dependence.effects_panel, islice(ranked_effects(fitted), _EFFECT_PANELS))
    if evidence is not None:
        yield from _residual_panels(evidence.examination)
        if evidence.influence and len(evidence.influence["row"]):
            yield fit.influence_panel(evidence.influence, solution.root_sums_of_squares is not None)
    elif isinstance(family, ContinuousFamily) and family.target_quantile is None:
        yield residuals.density_panel(family, family.noise_at(solution.scale.constant or 1.0))
    if solution.dependence is None:  # The loss of dependent rows is no sum over single residuals.
        yield fit.loss_panel(fitted)


def _response_panels(examination: Examination, scene: Scene) -> Iterator[Panel]:
    fitted, calibration = examination.fitted, pictures.calibration(examination)
    # Outcomes of 0 or 1 against their probability are two lines of dots, which calibration shows better.
    if calibration is None or scene.kind != "fitted" or not is_yes_or_no(fitted):
        yield data.scene_panel(scene)
    if calibration is not None:
        yield residuals.calibration_panel(calibration)
    if scene.frequencies is not None:
        yield data.frequency_panel(scene.frequencies, scene.y_name)
    if scene.survival is not None:
        yield data.survival_panel(scene.survival, scene.y_name)
    if scene.forecast is not None:
        yield dependence.forecast_panel(scene.forecast, fitted.model.spec)


def _residual_panels(examination: Examination) -> Iterator[Panel]:
    fitted, family = examination.fitted, examination.fitted.solution.family
    if pictures.has_residuals(examination):
        if family.support.continuous:
            yield residuals.density_panel(family, examination.noise, examination)
        if is_yes_or_no(fitted):  # Such a response has no shape or spread of its own to get wrong.
            yield residuals.residual_panel(examination)
        else:
            yield residuals.quantile_panel(examination)
            yield residuals.residual_panel(examination)
            yield residuals.spread_panel(examination)
    elif family.target_quantile is not None and examination.sample is not None:
        yield residuals.residual_panel(examination)
    correlogram = pictures.autocorrelations(examination)
    if correlogram is not None and _independence_is_in_question(examination):
        yield residuals.autocorrelation_panel(correlogram, fitted.solution.dependence is not None)
    for term, quantiles in islice(pictures.effect_quantiles(examination).items(), _EFFECT_PANELS):
        yield residuals.effect_quantile_panel(term, quantiles)
    if examination.cells:
        yield residuals.coverage_panel(examination)


def _independence_is_in_question(examination: Examination) -> bool:
    found, spec = examination.judgements["independence"], examination.fitted.model.spec
    asked = isinstance(found, Independence) and found.asked and not spec.dependent
    return bool(spec.correlation or spec.order or asked) or found.verdict != "ok"
