"""The steps from a fit's noise to its loss, and the numbers that it arrived at."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from noisefit.inference import losses, standard_errors
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats
from noisefit.render.explain import VARIANCES, Derivation
from noisefit.render.explanation import Explanation, Item, Math, Step, Verbatim
from noisefit.render.page import Grid, number

_TERMS_SHOWN = 12
_DIGITS = 6


def explain_fit(fitted: Fitted) -> Explanation:
    solution, model = fitted.solution, fitted.model
    derivation = Derivation(solution.noise, solution.free_shape, model.layout, bool(model.offsets))
    own = Step("This fit", [*_equations(fitted, derivation), *_minimum(fitted)])
    return Explanation(derivation.title(), [*derivation.steps(), own])


def _equations(fitted: Fitted, derivation: Derivation) -> Iterator[Item]:
    solution, spec, layout = fitted.solution, fitted.model.spec, fitted.model.layout
    yield Verbatim(f"y_i = {fitted.model.response.label}")
    location = _linear(fitted.terms, solution.location.coef, fitted.se, layout.has_intercept)
    yield Verbatim(" + ".join([f"mu_i = {location}", *(offset.text for offset in fitted.model.offsets)]))
    if spec.weights:
        yield Verbatim(f"w_i = {spec.weights}" + f"^{spec.weight_exponent:g}" * (spec.weight_exponent != 1))
    if spec.counts:
        yield Verbatim(f"m_i = {spec.counts}")
    if solution.scale.constant is None:
        se = standard_errors.scale_errors(solution)
        log_scale = _linear(fitted.scale_terms, solution.scale.estimates, se, layout.scale_has_intercept)
        yield Verbatim("s_i = " + derivation.over_weight(f"exp({log_scale})"))
    else:
        yield Verbatim(f"s = {solution.scale.constant:.{_DIGITS}g}")
    if spec.censor:
        for name, bound, default in zip(("lower_i", "upper_i"), spec.censor, ("-inf", "inf"), strict=True):
            yield Verbatim(f"{name} = {default if bound is None else bound}")
    yield Verbatim(f"n = {fitted.tally.nobs}")


def _linear(terms: Sequence[str], values: Floats, se: Floats, intercept: bool) -> str:
    # Terms far from zero cancel, so all get the digits that the best determined one resolves, and some more.
    ratios = [
        abs(value) / error for value, error in zip(values.tolist(), se.tolist(), strict=True) if error > 0
    ]
    digits = min(_DIGITS + int(math.log10(min(max([100.0, *ratios]), 1e20))) - 2, 15)
    text = ""
    for at, (term, value) in enumerate(zip(terms[:_TERMS_SHOWN], values, strict=False)):
        sign = (" - " if value < 0 else " + ") if at else "-" * bool(value < 0)
        text += f"{sign}{abs(value):.{digits}g}" + ("" if intercept and not at else f" * {term}")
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
    else:
        yield "At these values, the minimum is"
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
