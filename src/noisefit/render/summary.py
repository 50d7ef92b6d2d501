"""The page that a fit prints."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Tally
from noisefit.design.model import Model
from noisefit.design.spec import Spec
from noisefit.design.support import Support
from noisefit.errors import listed, quoted
from noisefit.inference.fitted import EstimateTable, Fitted, Intervals
from noisefit.inference.tails import LEVEL
from noisefit.render.page import GAP, Grid, Heading, Page, number, probability

_TERMS_SHOWN = 80
_TERMS_SHOWN_OF_MANY = 70
_MISSING_COLUMNS_SHOWN = 3
_HUGE_STATISTIC = 1e6  # from here on it is written with an exponent
_MEAN_SCALES = {"power": "power scale a * |mean|^k", "relative": "relative scale sqrt(a^2 + (b * mean)^2)"}
_DIGITS = (4, 12)  # the fewest and the most that an estimate shows


class EstimateRow(NamedTuple):
    """A line of the table, and its lower bound, estimate and upper bound if 0 is a value to test."""

    cells: list[str]
    interval: tuple[float, float, float] = (math.nan, math.nan, math.nan)


def summary_page(fitted: Fitted, profiled: Intervals) -> Page:
    """Return the setting, the estimates, the figures of fit and any remarks."""
    columns = header(fitted)
    blanks = [""] * (len(columns) - 1)
    rows = [row.cells for row in coefficient_rows(fitted, profiled)]
    if len(rows) > _TERMS_SHOWN:
        rows[_TERMS_SHOWN_OF_MANY:] = [[f"and {len(rows) - _TERMS_SHOWN_OF_MANY:,} more in table()", *blanks]]
    if others := [row.cells for row in noise_rows(fitted, profiled)]:
        rows += [["", *blanks], *others]
    return [
        Heading(formula_text(fitted)),
        *setting_lines(fitted),
        Grid(columns, rows),
        *_goodness(fitted),
        *remarks(fitted, profiled),
    ]


def formula_text(fitted: Fitted) -> str:
    """Return the formula on one line."""
    spec = fitted.model.spec
    return spec.formula.replace(".", "X") if spec.packed else " ".join(spec.formula.split())


def setting_lines(fitted: Fitted) -> Iterator[str]:
    """Yield the options of the fit, what its coefficients mean, and the count of its rows."""
    tally = fitted.tally
    yield ", ".join(_options(fitted))
    if fitted.solution.family.meaning:
        yield _meaning(fitted)
    rows = f"{tally.nobs:,} rows"
    if fitted.model.spec.counts is not None:
        rows = f"{tally.nobs:,} observations in {tally.used:,} rows"
    rows += dropped_text(tally)
    if removed := tally.seen - tally.used - tally.dropped:
        rows += f"; {removed:,} left out for a weight or count of zero"
    yield rows


def _options(fitted: Fitted) -> Iterator[str]:
    spec, solution, covariance = fitted.model.spec, fitted.solution, fitted.covariance
    yield f"{solution.stated_family} noise" + (" (least squares)" if solution.root_sums_of_squares else "")
    if solution.dependence is not None:
        yield solution.dependence.describe()
    if _dependence_estimates(fitted):
        yield "by REML" if spec.reml else "by maximum likelihood"
    if spec.scale is not None:
        yield _scale_text(spec)
    for option in "weights", "counts", "trials", "event":
        if column := getattr(spec, option):
            yield f"{option} {column}"
    if spec.weight_exponent != 1:
        yield f"weights raised to the power {spec.weight_exponent:g}"
    if covariance.clusters:
        yield f"{covariance} errors on {solution.df:.0f} df"
    elif covariance.kind != "model":
        yield f"{covariance} errors"


def _scale_text(spec: Spec) -> str:
    if not isinstance(spec.scale, str):
        return f"known scale {spec.scale:g}"
    return _MEAN_SCALES.get(spec.scale, f"log(scale) {spec.scale.strip()}")


def _meaning(fitted: Fitted) -> str:
    family = fitted.solution.family
    text = f"The terms add up to {family.meaning}"
    if family.support is Support.BINARY:
        text += _success(fitted.model)
    if not family.link.multiplicative:
        return f"{text}."
    return f"{text}; exp(coefficient) is the {family.ratio}."


def _success(model: Model) -> str:
    name = model.response.label
    if model.spec.trials:
        return f" that a trial counts in {name}"
    if model.response.key in model.numberings:
        return f" that {name} is {quoted(model.classes[model.success])}"
    return f" that {name} is 1 (true)"


def dropped_text(tally: Tally) -> str:
    """Return what follows a count of rows, if some were dropped: how many, and for which columns."""
    if not tally.dropped:
        return ""
    commonest = sorted(tally.missing, key=lambda pair: -pair[1])
    causes = [f"{name} {rows:,}" for name, rows in commonest[:_MISSING_COLUMNS_SHOWN]]
    if len(commonest) > len(causes):
        causes.append(f"and {len(commonest) - len(causes):,} more")
    return f"; {tally.dropped:,} dropped for missing values" + (f" ({', '.join(causes)})" if causes else "")


def header(fitted: Fitted) -> list[str]:
    """Return the names of the table's columns."""
    normal = np.isinf(fitted.df_by_term).all() if fitted.terms else math.isinf(fitted.solution.df)
    df = ["df"] if _shows_df(fitted) else []
    return ["", "estimate", "se", *df, "z" if normal else "t", "p", "lower 95%", "upper 95%"]


def _shows_df(fitted: Fitted) -> bool:
    """Return whether the terms have degrees of freedom of their own."""
    return bool((fitted.df_by_term != fitted.solution.df).any())


def coefficient_rows(fitted: Fitted, profiled: Intervals) -> list[EstimateRow]:
    """Return a row for each coefficient of the location."""
    df = [_df_text(each) for each in fitted.df_by_term.tolist()] if _shows_df(fitted) else None
    return _rows(fitted.coefficients(LEVEL, profiled), profiled, df)


def noise_rows(fitted: Fitted, profiled: Intervals) -> list[EstimateRow]:
    """Return the rows of the dependence, the scale and the shapes. Least squares has its sigma below."""
    if fitted.solution.root_sums_of_squares is not None:
        return []
    table, blanks = fitted.noise_parameters(LEVEL, profiled), [""] * (len(header(fitted)) - 2)
    dependence = [
        EstimateRow([name, number(value), *blanks]) for name, value in _dependence_estimates(fitted).items()
    ]
    if fitted.sigma is not None:
        table = table._replace(term=["sigma"] * len(table.term))
    return dependence + _rows(table, profiled, [""] * len(table.term) if _shows_df(fitted) else None)


def _dependence_estimates(fitted: Fitted) -> dict[str, float]:
    dependence = fitted.solution.dependence
    return {} if dependence is None else dict(dependence.estimates)


def _df_text(df: float) -> str:
    return f"{df:.1f}" if df < 100 else f"{df:.0f}"


def _rows(table: EstimateTable, profiled: Intervals, df: list[str] | None) -> list[EstimateRow]:
    rows = []
    for at, (term, value, se, statistic, p_value, lower, upper) in enumerate(zip(*table, strict=True)):
        digits = _resolved_digits(statistic)
        cells = [f"{term} *" if term in profiled else term, number(value, digits), number(se)]
        if df is not None:
            cells.append(df[at])
        bounds = [number(lower, digits), number(upper, digits)]
        if math.isnan(statistic):
            rows.append(EstimateRow([*cells, "", "", *bounds]))
        else:
            shown = f"{statistic:.2f}" if abs(statistic) < _HUGE_STATISTIC else f"{statistic:.1e}"
            rows.append(EstimateRow([*cells, shown, probability(p_value), *bounds], (lower, value, upper)))
    return rows


def _resolved_digits(statistic: float) -> int:
    """Return how many digits an estimate needs to show all that its error resolves."""
    fewest, most = _DIGITS
    if not 0 < abs(statistic) < math.inf:
        return fewest
    return min(max(fewest, math.ceil(math.log10(abs(statistic))) + 2), most)


def r2_name(fitted: Fitted) -> str:
    """Return what R2 is called, which without an intercept is measured from zero."""
    return "R2" if fitted.model.layout.has_intercept else "uncentred R2"


def _goodness(fitted: Fitted) -> Iterator[str]:
    sigma, r2, adj_r2, test = fitted.sigma, fitted.r2, fitted.adj_r2, fitted.f_test
    if sigma is not None and r2 is not None and adj_r2 is not None:
        figures = [
            f"sigma {number(sigma)} on {fitted.df_resid:,} df",
            f"{r2_name(fitted)} {r2:.4f} (adjusted {adj_r2:.4f})",
        ]
        if fitted.r2_within is not None:
            figures.append(f"within R2 {fitted.r2_within:.4f}")
        if test is not None:
            figures.append(f"{test.name} {number(test.statistic)} (p {probability(test.p_value)})")
        yield GAP.join(figures)
    yield GAP.join(f"{name} {value}" for name, value in likelihood_figures(fitted))


def likelihood_figures(fitted: Fitted) -> list[tuple[str, str]]:
    """Return the log-likelihood and the criteria, each after its name."""
    figures = {"log-likelihood": fitted.solution.loglik, "AIC": fitted.aic, "BIC": fitted.bic}
    return [(name, f"{value:.2f}") for name, value in figures.items()]


def remarks(fitted: Fitted, profiled: Intervals) -> Iterator[str]:
    """Yield what a reader of the table must know beside it."""
    if _dependence_estimates(fitted):
        if fitted.model.spec.reml:
            yield "The log-likelihood, AIC and BIC are by maximum likelihood, so they compare across fits."
        first = next(iter(_dependence_estimates(fitted)))
        yield f"In Python, profile_interval({first!r}) gives an interval."
    if profiled:
        yield (
            "* The interval allows for the uncertain slant, by profile likelihood. Trust it over se, the "
            "statistic and p, which overstate the precision."
        )
    yield from aliased_lines(fitted)
    yield from _censoring(fitted)
    yield from (f"Note: {note}" for note in fitted.notes)


def aliased_lines(fitted: Fitted) -> Iterator[str]:
    """Yield a line that names the aliased terms, if there are any."""
    if fitted.aliased:
        cause = (
            "the absorbed effects or earlier terms" if fitted.model.spec.mean.absorbed else "earlier terms"
        )
        yield f"Aliased, and left out because {cause} determine them: {listed(fitted.aliased)}."


def _censoring(fitted: Fitted) -> Iterator[str]:
    censor, counts = fitted.model.spec.censor, fitted.solution.censored
    if censor:
        y = fitted.model.response.label
        limits = [
            f"{y} {sign} {bound if isinstance(bound, str) else format(bound, 'g')} ({count:,} rows)"
            for sign, bound, count in zip(("<=", ">="), censor, (counts.below, counts.above), strict=True)
            if bound is not None
        ]
        yield (
            f"Censored where {' or '.join(limits)}. Coefficients and predictions are of the uncensored "
            "quantity; observed=True predicts what is recorded."
        )
    elif any(counts):
        kinds = zip(counts, ("an upper bound", "a lower bound", "an interval"), strict=True)
        known = ", ".join(f"{count:,} known only by {kind}" for count, kind in kinds if count)
        yield f"Censored: {known}."
