"""The report on one fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from noisefit.checks.examine import Examination
from noisefit.checks.pictures import Evidence, shown_groups
from noisefit.checks.wording import percent
from noisefit.inference.fitted import Fitted, Intervals
from noisefit.inference.tails import LEVEL
from noisefit.render import check, summary
from noisefit.render.answers import mean_effects_page
from noisefit.render.explain_fit import explain_fit
from noisefit.render.findings import findings
from noisefit.render.page import Grid, number, probability, without_headings
from noisefit.render.plots.gallery import fit_panels
from noisefit.render.plots.residuals import group_label
from noisefit.render.report.document import (
    ROWS_SHOWN,
    Figures,
    Item,
    Remark,
    Report,
    Section,
    Table,
    Verdict,
    wrapping,
)

_LAST_ROWS = 5
_GRAVITY = ("fail", "unclear", "minor", "ok", "skipped")
_UNCHECKED = Verdict(
    "skipped",
    "The noise assumption has not been checked.",
    ["A loaded fit holds no rows. For the verdict and the pictures of the data, use report(path, data)."],
)


def fit_report(fitted: Fitted, profiled: Intervals, evidence: Evidence | None) -> Report:
    """Return the report, which without evidence has no checks and no pictures of the data."""
    setting = list(summary.setting_lines(fitted))
    if evidence and not evidence.examination.training:
        setting.append(f"checked and drawn on {evidence.examination.nobs:,} other rows")
    verdict = verdict_of(evidence.examination) if evidence else _UNCHECKED
    sections = list(fit_sections(fitted, profiled, evidence))
    return Report(
        summary.formula_text(fitted),
        " · ".join(line.removesuffix(".") for line in setting),
        verdict,
        sections,
    )


def verdict_of(examination: Examination, subject: str = "") -> Verdict:
    """Return the check's conclusion as a banner. A `subject` says whose it is."""
    tone, headline, lines = check.verdict_of(examination, findings(examination))
    for name in examination.judgements:
        headline = headline.replace(name, name.replace("_", " "))
    if tone == "skipped":
        headline = f"no verdict. {headline}"
    headline = f"{subject}: {headline}" if subject else headline[0].upper() + headline[1:]
    return Verdict(tone, headline, lines)


def fit_sections(fitted: Fitted, profiled: Intervals, evidence: Evidence | None) -> Iterator[Section]:
    """Yield the checks, estimates, pictures, coverage and derivation of a fit."""
    if evidence:
        remarks = [
            Remark(found.verdict, name.replace("_", " ").capitalize(), found.message, found.suggestion)
            for name, found in findings(evidence.examination).items()
        ]
        yield Section("Checks", sorted(remarks, key=lambda remark: _GRAVITY.index(remark.tone)))
    yield Section("Estimates", list(_estimates(fitted, profiled)))
    if fitted.solution.family.link.multiplicative:
        yield Section(f"{fitted.solution.family.ratio.capitalize()}s", list(_ratios(fitted, profiled)))
    if fitted.scale_moves_mean:
        effects = without_headings(mean_effects_page(fitted))
        yield Section("Average effects on the mean", list(map(wrapping, effects)))
    yield Section("Pictures", list(fit_panels(fitted, evidence)))
    if evidence and evidence.examination.cells:
        yield Section("Coverage", list(_coverage(evidence.examination)))
    yield Section("Why this loss", [explain_fit(fitted)])


def _estimates(fitted: Fitted, profiled: Intervals) -> Iterator[Item]:
    rows, hidden = [], 0
    for part in summary.coefficient_rows(fitted, profiled), summary.noise_rows(fitted, profiled):
        # The last rows stay, because the shapes are there.
        left_out = slice(ROWS_SHOWN // 2 - _LAST_ROWS, -_LAST_ROWS)
        hidden += len(part[left_out])
        del part[left_out]
        rows += part
    if rows:
        grid = Grid(summary.header(fitted), [row.cells for row in rows])
        yield Table(grid, [row.interval for row in rows], wraps=True)
    if hidden:
        yield f"{hidden:,} more are in table(include_noise=True)."
    yield Figures([*_least_squares_figures(fitted), *summary.likelihood_figures(fitted)])
    yield from summary.remarks(fitted, profiled)


def _ratios(fitted: Fitted, profiled: Intervals) -> Iterator[Item]:
    """Yield the exponentials of the slopes, which a reader of the page cannot ask the fit for."""
    table = fitted.coefficients(LEVEL, profiled)
    with np.errstate(over="ignore"):
        ratios = np.exp([table.estimate, table.lower, table.upper]).T
    rows = [[term, *map(number, own)] for term, own in zip(table.term, ratios, strict=True)]
    slopes = rows[1:] if fitted.has_intercept else rows
    if slopes:
        yield "Each is the exponential of a coefficient: the factor for a rise of 1 in its term."
        yield Grid(["", fitted.solution.family.ratio, "lower 95%", "upper 95%"], slopes)


def _least_squares_figures(fitted: Fitted) -> Iterator[tuple[str, str]]:
    if fitted.sigma is None or fitted.r2 is None:
        return
    yield f"sigma, on {fitted.df_resid:,} df", number(fitted.sigma)
    yield summary.r2_name(fitted), f"{fitted.r2:.4f}"
    yield "adjusted", f"{fitted.adj_r2:.4f}"
    if fitted.r2_within is not None:
        yield "within R2", f"{fitted.r2_within:.4f}"
    if test := fitted.f_test:
        yield f"{test.name}, p {probability(test.p_value)}", number(test.statistic)


def _coverage(examination: Examination) -> Iterator[Item]:
    groups = shown_groups(examination)
    if examination.fitted.solution.family.target_quantile is not None:
        yield f"The share of rows below the fit, which should be {groups[0][0].level:g} in every group."
        header = ["below the fit"]
    else:
        yield "The share of rows inside each prediction interval, overall and by group."
        header = [f"in {cell.level:.0%}" for cell in groups[0]]
    rows = [
        [group_label(cells[0]), f"{cells[0].rows:,.0f}", *(percent(cell.inside) for cell in cells)]
        for cells in groups
    ]
    yield Table(Grid(["group", "rows", *header], rows), marked=0)
    if sum(map(len, groups)) < len(examination.cells):
        yield "Of the factors' levels, these are the furthest off. check().coverage_table() has them all."
