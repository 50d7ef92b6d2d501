"""The steps from a fit's noise to its loss, and the numbers that it arrived at."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from noisefit.design.model import Model
from noisefit.design.support import Support
from noisefit.errors import quoted
from noisefit.inference import losses, standard_errors
from noisefit.inference.fitted import Fitted
from noisefit.model.parameters import ScaleFormula
from noisefit.numerics import Floats
from noisefit.render.derivations.rows import Derivation
from noisefit.render.derivations.shifted import VARIANCES
from noisefit.render.explain import derivation_of
from noisefit.render.explanation import Explanation, Item, Math, Step, Verbatim
from noisefit.render.page import Grid, number

_TERMS_SHOWN = 12
_DIGITS = 6


def explain_fit(fitted: Fitted) -> Explanation:
    """Return the general steps for the fit's model, and then its own numbers."""
    solution = fitted.solution
    derivation = derivation_of(solution.family, solution.free_shape, fitted.model.spec)
    equations = [*_response(fitted.model), *_estimates(fitted, derivation), f"n = {fitted.tally.nobs}"]
    own = Step("This fit", [*map(Verbatim, equations), *_minimum(fitted)])
    return Explanation(derivation.title(), [*derivation.steps(), own])


def _response(model: Model) -> Iterator[str]:
    """Yield what each symbol for the data stands for."""
    spec = model.spec
    if spec.mean.interval:
        low, high = spec.mean.interval
        yield from (f"low_i = {low.text}", f"high_i = {high.text}", "y_i = low_i")
    elif model.response.key in model.numberings:
        yield f"y_i = 1 if {model.response.label} == {quoted(model.classes[model.success])} else 0"
    else:
        yield f"y_i = {model.response.label}"
    if spec.support is Support.BINARY:
        yield f"t_i = {spec.trials or 1}"
    if spec.event:
        yield f"d_i = {spec.event}"
    if spec.censor:
        lower, upper = spec.censor
        yield f"lower_i = {'-inf' if lower is None else lower}"
        yield f"upper_i = {'inf' if upper is None else upper}"
    if spec.weights:
        power = "" if spec.weight_exponent == 1 else f"^{spec.weight_exponent:g}"
        yield f"w_i = {spec.weights}{power}"
    if spec.counts:
        yield f"m_i = {spec.counts}"


def _estimates(fitted: Fitted, derivation: Derivation) -> Iterator[str]:
    solution, model, scale = fitted.solution, fitted.model, fitted.solution.scale
    added = [_linear(fitted.terms, solution.location.coef, fitted.se, fitted.has_intercept)]
    added += [offset.text for offset in model.offsets]
    added += [f"effect({':'.join(columns)})" for columns in model.spec.mean.absorbed]
    yield f"{derivation.predictor} = {' + '.join(added)}"
    values = dict(solution.dependence.estimates) if solution.dependence else {}
    if isinstance(scale, ScaleFormula):
        se = standard_errors.scale_errors(solution)
        log_scale = _linear(fitted.scale_terms, scale.estimates, se, model.layout.scale_has_intercept)
        yield f"s_i = {derivation.over_weight(f'exp({log_scale})')}"
    elif scale.constant is None:
        values.update(zip(map(derivation.scale_symbol, fitted.scale_terms), scale.estimates, strict=True))
    elif solution.family.support.continuous:
        values["s"] = scale.constant
    yield from (f"{name} = {value:.{_DIGITS}g}" for name, value in values.items())


def _linear(terms: Sequence[str], values: Floats, se: Floats, intercept: bool) -> str:
    # Terms far from zero cancel, so all get the digits that the best determined one resolves, and some more.
    ratios = [
        abs(value) / error for value, error in zip(values.tolist(), se.tolist(), strict=True) if error > 0
    ]
    digits = min(_DIGITS + int(math.log10(min(max([100.0, *ratios]), 1e20))) - 2, 15)
    text = ""
    for at, (term, value) in enumerate(zip(terms[:_TERMS_SHOWN], values, strict=False)):
        if at == 0:
            text = f"{value:.{digits}g}" if intercept else f"{value:.{digits}g} * {term}"
        else:
            text += f" {'-' if value < 0 else '+'} {abs(value):.{digits}g} * {term}"
    if len(terms) > _TERMS_SHOWN:
        text += f" + ({len(terms) - _TERMS_SHOWN:,} more terms)"
    return text or "0"


def _minimum(fitted: Fitted) -> Iterator[Item]:
    solution = fitted.solution
    if solution.passes_through_every_row:
        yield (
            "The fit passes through every row. The loss is 0, and the likelihood grows without limit as s "
            "shrinks."
        )
        return
    if fitted.model.layout.known_scale:
        yield "The scale was stated, and not estimated."
    least = f"{-solution.loglik:.2f}"
    if parts := losses.parts(fitted):
        yield "At these values the losses, the log scales and the constants add up to the minimum."
        yield Math(f"-log(L) = {' + '.join(f'{part:.2f}' for part in parts)} = {least}".replace("+ -", "- "))
    elif fitted.model.spec.reml and solution.dependence and solution.dependence.estimates:
        yield "These values minimise R. The log-likelihood, AIC and BIC take the minimum of -log(L) itself:"
        yield Math(f"-log(L) = {least}")
    else:
        yield "At these values,"
        yield Math(f"-log(L) = {least}")
    if solution.scale.constant and (squares := losses.residual_squares(fitted)):
        yield Math(f"RSS = {squares:.{_DIGITS}g}")
        yield (
            "The variance moves the height of the minimum, and not its place. The last row has the best one."
        )
        rows = []
        for variance in (*VARIANCES, squares / fitted.tally.nobs):
            line = losses.at_variance(fitted, squares, solution.scale.constant, variance)
            formula = f"{line.slope:.{_DIGITS}g} * RSS + {line.offset:.2f}".replace("+ -", "- ")
            rows.append([f"{variance:.{_DIGITS}g}", formula, number(line.least, _DIGITS), "the same"])
        yield Grid(["variance", "-log(L)", "its minimum", "coefficients"], rows, left=(1, 3))
