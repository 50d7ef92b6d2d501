"""The checks in words: what was found, how much it matters, and what to try."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from noisefit.checks.collinearity import Collinearity
from noisefit.checks.constant_scale import ConstantScale
from noisefit.checks.context import FEW_VALUES, Ties
from noisefit.checks.coverage import Cell, Coverage
from noisefit.checks.drift import Drift
from noisefit.checks.examine import Examination
from noisefit.checks.groups import LEVELS
from noisefit.checks.independence import Independence
from noisefit.checks.linearity import Linearity
from noisefit.checks.outliers import MATERIAL_WIDENING, Outliers
from noisefit.checks.shape import Shape
from noisefit.checks.verdict import Skipped, Verdict
from noisefit.errors import listed, row_label
from noisefit.formula.syntax import Node
from noisefit.render.page import percent

_PILE = 0.05  # of the rows, at the response's smallest or largest value
_HARMLESS = "That is detectable but harmless."
_FREE_SCALE = "Leave out the known scale, so that it is estimated."
_REFIT = "If the training rows pass the check, these differ from them: fit again with both."
_SKIPPED = {
    "exact": "The fit passes through every row, so there is no noise to judge.",
    "few rows": "Too few rows to judge.",
    "working": "This noise estimates one quantile and makes no claim here.",
    "tied": "Too many rows lie exactly on the fitted quantile to judge.",
    "no variable": "The model has no variable along which this could show.",
    "one term": "There are no terms to compare.",
    "no order": "Not judged: name the column that orders the rows as order=.",
    "other rows": "This concerns the training rows.",
}


class Finding(NamedTuple):
    """`fail` needs clear evidence and a material effect; `minor` is clear but harmless."""

    verdict: Verdict
    p_value: float
    effect: float
    message: str
    suggestion: str  # empty where there is nothing to do


def findings(examination: Examination) -> dict[str, Finding]:
    worded = {
        name: Finding(
            found.verdict, float(found.p_value), float(found.effect), *_WORDS[type(found)](found, examination)
        )
        for name, found in examination.judgements.items()
    }
    outliers = examination.judgements["outliers"]
    if isinstance(outliers, Outliers):
        rows = "the outlier" if outliers.count == 1 else "the outliers"
        for name in outliers.caused:
            if name == "coverage":  # the intervals are off, whatever the cause
                message = f"{worded[name].message} That is the doing of {rows}."
                worded[name] = worded[name]._replace(
                    message=message, suggestion=worded["outliers"].suggestion
                )
            else:
                message = f"Not judged: it would fail with {rows}, but does not without."
                worded[name] = Finding("skipped", math.nan, math.nan, message, "")
    return worded


def group_name(cell: Cell) -> str:
    if cell.by == "all":
        return "rows"
    return f"rows fitted {cell.group}" if cell.by == "fitted" else f"rows with {cell.factor} = {cell.group}"


def joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _name(variable: Node | None) -> str:
    return "the fitted value" if variable is None else variable.label


def _shape(found: Shape, examination: Examination) -> tuple[str, str]:
    noise = examination.fitted.solution.noise
    if found.verdict == "ok":
        return f"The residuals are consistent with {noise} noise.", ""
    faults, effects = [], []
    if found.skew:
        faults.append(f"lean further to the {'right' if found.skew > 0 else 'left'}")
        effects.append(
            f"{percent(found.below[1])} of rows fall below the 95% interval and {percent(found.above[1])} "
            "above it, not 2.5% each"
        )
    if found.tails or not found.skew:
        faults += [f"have {'heavier' if found.tails > 0 else 'lighter'} tails"] * bool(found.tails)
        half, usual, wide = (low + high for low, high in zip(found.below, found.above, strict=True))
        effects.append(
            f"the 99% interval misses {percent(wide)} of rows, the 95% interval {percent(usual)} and the 50% "
            f"interval {percent(half)}"
        )
    fault = f"{' and '.join(faults)} than" if faults else "differ in shape from"
    message = f"The residuals {fault} {noise} noise: {'; '.join(effects)}."
    if found.verdict == "minor":
        return f"{message} {_HARMLESS}", ""
    if tied := ties_advice(found.ties, examination):
        return f"{message} {tied[0]}", tied[1]
    return message, _other_noise(found, examination)


def ties_advice(ties: Ties, examination: Examination) -> tuple[str, str] | None:
    """Where the response repeats itself so much that no other noise or term would help."""
    fitted = examination.fitted
    censored = fitted.model.spec.censor is not None
    if ties.side and ties.share >= _PILE and ties.distinct > 3 and not censored:
        value = f"{0.0 if abs(ties.value) < 1e-9 * fitted.solution.location.unit else ties.value:.10g}"
        bounds = f"({value}, None)" if ties.side < 0 else f"(None, {value})"
        return (
            f"{percent(ties.share)} of rows lie at exactly {value}.",
            f"If {value} is a limit of what can be recorded, try censor={bounds}.",
        )
    if 0 < ties.distinct <= FEW_VALUES:
        return (
            f"The {'uncensored ' * censored}response takes only {ties.distinct} values.",
            "No continuous noise suits so few values. If they are classes, use fit_classifier; "
            "for the coefficients alone, use least squares with cov='HC3'.",
        )
    return None


def _other_noise(found: Shape, examination: Examination) -> str:
    solution = examination.fitted.solution
    if examination.fitted.model.layout.known_scale is not None:
        return _FREE_SCALE
    if found.skew:
        other = "skew_t" if found.tails > 0 or "df" in solution.free_shape else "skew_normal"
    else:
        other = "student_t" if found.tails > 0 else "gaussian"
    tried = other == solution.noise.name and len(solution.free_shape) == len(solution.noise.parameters)
    if tried or other in examination.rivals or not (found.skew or found.tails):
        return "Try a transformed response, or fit_quantiles, which assumes no shape."
    return f"Try noise='{other}'{'' if examination.rivals else ', or let compare rank the noises'}."


def _constant_scale(found: ConstantScale, examination: Examination) -> tuple[str, str]:
    fitted, trend = examination.fitted, found.trend
    stated = fitted.model.spec.log_scale
    if found.verdict == "ok":
        return f"No sign that the scale changes{' beyond its formula' if stated else ''}.", ""
    name = _name(trend.variable)
    if trend.factor:
        where = f"for {name} = {trend.widest} as for {trend.narrowest}"
    else:
        where = f"where {name} is {trend.widest} as where it is {trend.narrowest}"
    message = (
        f"{'Beyond its formula, the' if stated else 'The'} scale is {trend.ratio:.2f} times as large {where}."
    )
    if found.answered:
        message += f" The {fitted.covariance} errors allow for that, but prediction intervals do not."
    elif found.verdict == "minor":
        return f"{message} {_HARMLESS}", ""
    smooth = " with a smooth noise such as 'logistic'" * (fitted.solution.noise.pinball is not None)
    if trend.variable is None:
        shape = examination.judgements["shape"]
        plain = fitted.model.response.kind == "name" and fitted.model.spec.censor is None
        logs = plain and trend.widest == "high" and isinstance(shape, Shape) and shape.ties.positive
        advice = (
            "Try a scale formula with interactions"
            if examination.rivals
            else "Let compare choose a scale formula"
        )
        other = f", or try log({fitted.model.response.text}) as the response" * logs
        return message, f"{advice}{smooth}{other}."
    terms = [":".join(node.text for node in term) for term in stated.terms] if stated else []
    bends = trend.variable.text in terms or "middling" in (trend.widest, trend.narrowest)
    if bends and not trend.factor:
        terms = [term for term in terms if term != trend.variable.text]
        terms.append(f"bs({trend.variable.text}, df=4)")
    else:
        terms.append(trend.variable.text)
    formula = f"~ {' + '.join(dict.fromkeys(terms))}"
    errors = "" if fitted.covariance.kind != "model" else " For the standard errors alone, cov='HC1' will do."
    return message, f"Try scale={formula!r}{smooth}.{errors}"


def _linearity(found: Linearity, examination: Examination) -> tuple[str, str]:
    if found.verdict == "ok":
        return "No sign of a missed curve.", ""
    message = (
        f"The residuals curve along {_name(found.variable)}: the fit is typically off by {found.effect:.2f} "
        "standard deviations of the noise."
    )
    if found.verdict == "minor":
        return f"{message} {_HARMLESS}", ""
    if found.variable is None:
        return message, "Try an interaction, or a transformed response such as its log."
    text = found.variable.text
    if (found.variable,) not in examination.fitted.model.spec.mean.terms:
        return message, f"Give {text} more freedom, as in bs({text}, df=8)."
    return message, f"Try bs({text}, df=5) or poly({text}, 3) in place of {text}."


def _outliers(found: Outliers, examination: Examination) -> tuple[str, str]:
    if found.verdict == "ok":
        return "No row is further out than the noise allows.", ""
    one = found.count == 1
    first = row_label(found.positions[0])
    message = f"{found.count:,} row{' is' if one else 's are'} further out than the noise allows"
    message += f": {first}." if one else f", above all {first}."
    if examination.training:
        s = "s" * one
        errors = float(f"{found.effect:.2g}")  # so that hundreds show without an exponent
        message += f" {'It' if one else 'They'} move{s} a coefficient by up to {errors:g} standard errors"
        if found.widening >= MATERIAL_WIDENING:
            message += f" and widen{s} the scale by " + (
                f"{found.widening:.0%}" if found.widening < 9 else "a factor of ten or more"
            )
        message += "."
    advice = f"Look at {'that row' if one else 'those rows'} for a mistake."
    if found.verdict == "fail" and "df" not in examination.fitted.solution.free_shape:
        advice += " If there is none, try noise='student_t', which gives far rows little weight."
    return message, advice


def _collinearity(found: Collinearity, examination: Examination) -> tuple[str, str]:
    if found.verdict == "ok":
        return f"The largest variance inflation factor is {found.effect:.3g}, for {found.term}.", ""
    if found.aliased:
        return f"Earlier terms determine {listed(found.aliased)}.", "Take the aliased terms out."
    return (
        f"Other terms nearly determine {found.term}, which makes its standard error "
        f"{math.sqrt(found.effect):,.1f} times as large. Predictions are not harmed.",
        "To read single coefficients, centre the variables of powers and interactions, or drop a term.",
    )


def _coverage(found: Coverage, examination: Examination) -> tuple[str, str]:
    fitted, worst = examination.fitted, found.worst
    if fitted.solution.noise.working:
        cell = found.cells[0] if found.verdict == "ok" else worst
        message = (
            f"{percent(cell.inside)} of {group_name(cell)} lie below the fitted {cell.level:g} quantile."
        )
        return message, "Try a curve or an interaction in the formula." * (found.verdict == "fail")
    if found.verdict == "ok":
        shares = joined([percent(found.overall(level).inside) for level in LEVELS])
        return f"The 50%, 95% and 99% intervals hold {shares} of rows, and no group is clearly off.", ""
    message = f"The {worst.level:.0%} interval misses {percent(1 - worst.inside)} of {group_name(worst)}"
    if worst.by != "all":
        message += f", and {percent(1 - found.overall(worst.level).inside)} of all rows"
    if found.verdict == "minor":
        return f"{message}. {_HARMLESS}", ""
    if fitted.model.layout.known_scale is not None:
        return f"{message}.", _FREE_SCALE
    if not examination.training:
        return f"{message}.", _REFIT
    if examination.rivals:
        return f"{message}.", "Try fit_quantiles, which assumes no shape."
    return f"{message}.", "Let compare choose a noise and a scale formula, or use fit_quantiles."


def _drift(found: Drift, examination: Examination) -> tuple[str, str]:
    kind, variable, _, size = found.departure
    if kind == "width":
        fault = f"the noise is {size:.2f} times as wide as was fitted"
    else:
        amount = f"{abs(size):.2f}" if abs(size) < 10 else "ten or more"
        fault = f"too {'low' if size > 0 else 'high'} by {amount} standard deviations of the noise"
    if kind == "tilt":
        where = "where that is one standard deviation above its mean"
        fault = f"they tilt along {_name(variable)}, and {where} they are {fault}"
    cell = found.overall(0.95)
    message = (
        f"The predictions are off: {fault}. {percent(cell.below)} of rows fall below the 95% interval and "
        f"{percent(cell.above)} above it."
    )
    return (f"{message} {_HARMLESS}", "") if found.verdict == "minor" else (message, _REFIT)


def _independence(found: Independence, examination: Examination) -> tuple[str, str]:
    message = f"Neighbours along {found.order} correlate by {found.effect:.2f}"
    if found.verdict == "ok":
        return f"{message}, which is within chance.", ""
    if found.answered:
        return f"{message}. The {examination.fitted.covariance} errors are meant to allow for that.", ""
    if found.verdict == "minor":
        return f"{message}. {_HARMLESS}", ""
    factor = math.sqrt((1 + abs(found.effect)) / (1 - abs(found.effect)))
    return (
        f"{message}, so standard errors may be off by a factor of {factor:.2g}.",
        f"Sort the rows by {found.order} and use cov='hac({found.lags})'; "
        "or, if many rows share each value, cluster by it.",
    )


_WORDS: Mapping[type, Callable[[Any, Examination], tuple[str, str]]] = {
    Skipped: lambda found, _: (_SKIPPED[found.reason], ""),
    Shape: _shape,
    ConstantScale: _constant_scale,
    Linearity: _linearity,
    Outliers: _outliers,
    Collinearity: _collinearity,
    Coverage: _coverage,
    Drift: _drift,
    Independence: _independence,
}
