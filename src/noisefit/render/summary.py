"""The page that a fit prints."""

from __future__ import annotations

import math
from collections.abc import Iterator

from noisefit.design.blocks import Tally
from noisefit.design.spec import MEAN_SCALES
from noisefit.design.support import Support
from noisefit.errors import listed, quoted
from noisefit.inference.fitted import EstimateTable, Fitted, Intervals
from noisefit.inference.tails import LEVEL
from noisefit.render.page import Grid, Heading, Page, number, probability

_TERMS_SHOWN = 80


def summary_page(fitted: Fitted, profiled: Intervals) -> Page:
    page: list[Heading | Grid | str] = [Heading(formula_text(fitted)), *setting_lines(fitted)]
    rows = parameter_rows(fitted.coefficients(LEVEL, profiled), profiled)
    if len(rows) > _TERMS_SHOWN:
        rows[_TERMS_SHOWN - 10 :] = [[f"and {len(rows) - _TERMS_SHOWN + 10:,} more in table()", *[""] * 6]]
    if fitted.solution.root_sums_of_squares is None and (
        others := parameter_rows(fitted.noise_parameters(LEVEL, profiled), profiled)
    ):
        rows += [[""] * 7, *others]
    page.append(Grid(header(fitted), rows))
    return [*page, *_goodness(fitted), *remarks(fitted, profiled)]


def header(fitted: Fitted) -> list[str]:
    return [
        "",
        "estimate",
        "se",
        "z" if math.isinf(fitted.solution.df) else "t",
        "p",
        "lower 95%",
        "upper 95%",
    ]


def formula_text(fitted: Fitted) -> str:
    spec = fitted.model.spec
    return spec.formula.replace(".", "X") if spec.packed else " ".join(spec.formula.split())


def setting_lines(fitted: Fitted) -> Iterator[str]:
    spec, tally, solution = fitted.model.spec, fitted.tally, fitted.solution
    parts = [
        f"{solution.stated_family} noise" + (" (least squares)" if solution.root_sums_of_squares else "")
    ]
    if solution.dependence is not None:
        parts.append(solution.dependence.describe())
    if spec.scale in MEAN_SCALES:
        parts.append(f"{spec.scale} scale")
    elif spec.scale is not None:
        parts.append(
            f"log(scale) {spec.scale.strip()}"
            if isinstance(spec.scale, str)
            else f"known scale {spec.scale:g}"
        )
    parts += [
        f"{option} {column}"
        for option in ("weights", "counts", "trials", "event")
        if (column := getattr(spec, option))
    ]
    if spec.weight_exponent != 1:
        parts.append(f"weights raised to the power {spec.weight_exponent:g}")
    if not fitted.covariance.trusts_model:
        parts.append(
            f"{fitted.covariance} errors"
            + (f" on {solution.df:.0f} df" if fitted.covariance.clusters else "")
        )
    yield ", ".join(parts)
    if solution.family.meaning:
        yield _meaning(fitted)
    rows = (
        f"{tally.nobs:,} rows"
        if spec.counts is None
        else f"{tally.nobs:,} observations in {tally.used:,} rows"
    )
    rows += dropped_text(tally)
    if removed := tally.seen - tally.used - tally.dropped:
        rows += f"; {removed:,} left out for a weight or count of zero"
    yield rows


def _meaning(fitted: Fitted) -> str:
    family, model = fitted.solution.family, fitted.model
    text = f"The terms add up to {family.meaning}"
    if family.support is Support.BINARY:
        if model.spec.trials is not None:
            text += " of a success"
        elif model.response.key in model.numberings:
            text += f" that {model.response.label} is {quoted(model.classes[1])}"
        else:
            text += f" that {model.response.label} is 1 (true)"
    return (
        f"{text}; exp of a coefficient is its {family.ratio}." if family.link.multiplicative else f"{text}."
    )


def dropped_text(tally: Tally) -> str:
    """To follow a count of rows."""
    return f"; {tally.dropped:,} dropped for missing values" if tally.dropped else ""


def aliased_lines(fitted: Fitted) -> Iterator[str]:
    if fitted.aliased:
        yield f"Aliased, and left out because earlier terms determine them: {listed(fitted.aliased)}."


def parameter_rows(table: EstimateTable, profiled: Intervals) -> list[list[str]]:
    rows = []
    for term, value, se, statistic, p_value, lower, upper in zip(*table, strict=True):
        untested = math.isnan(statistic)
        test = (
            ["", ""]
            if untested
            else [f"{statistic:.2f}" if abs(statistic) < 1e6 else f"{statistic:.1e}", probability(p_value)]
        )
        # An estimate shows at least the digits that its error resolves.
        digits = (
            min(max(4, math.ceil(math.log10(abs(statistic))) + 2), 12) if 0 < abs(statistic) < math.inf else 4
        )
        shown = [number(each, digits) for each in (value, lower, upper)]
        rows.append([term + " *" * (term in profiled), shown[0], number(se), *test, *shown[1:]])
    return rows


def _goodness(fitted: Fitted) -> Iterator[str]:
    sigma, r2, adj_r2, test = fitted.sigma, fitted.r2, fitted.adj_r2, fitted.f_test
    if sigma is not None and r2 is not None and adj_r2 is not None:
        uncentred = "" if fitted.model.layout.has_intercept else "uncentred "
        line = (
            f"sigma {number(sigma)} on {fitted.df_resid:,} df   {uncentred}R2 {r2:.4f} (adjusted "
            f"{adj_r2:.4f})"
        )
        yield (
            line
            if test is None
            else f"{line}   {test.name} {number(test.statistic)} (p {probability(test.p_value)})"
        )
    yield f"log-likelihood {fitted.solution.loglik:.2f}   AIC {fitted.aic:.2f}   BIC {fitted.bic:.2f}"


def remarks(fitted: Fitted, profiled: Intervals) -> Iterator[str]:
    if profiled:
        yield (
            "* The interval allows for the uncertain slant, by profile likelihood. Trust it over se, z and "
            "p, which overstate the precision."
        )
    yield from aliased_lines(fitted)
    if censor := fitted.model.spec.censor:
        y = fitted.model.response.label
        limits = [
            f"{y} {sign} {bound if isinstance(bound, str) else format(bound, 'g')} ({count:,} rows)"
            for sign, bound, count in zip(("<=", ">="), censor, fitted.solution.censored[:2], strict=True)
            if bound is not None
        ]
        yield (
            f"Censored where {' or '.join(limits)}. Coefficients and predictions are of the uncensored "
            "quantity; observed=True predicts what is recorded."
        )
    if any(counts := fitted.solution.censored) and not censor:
        kinds = zip(counts, ("an upper bound", "a lower bound", "an interval"), strict=True)
        yield f"Censored: {', '.join(f'{count:,} known only by {kind}' for count, kind in kinds if count)}."
    yield from (f"Note: {note}" for note in fitted.notes)
