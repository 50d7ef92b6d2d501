"""The report on one fit."""

from __future__ import annotations

import math
from collections.abc import Iterator

from noisefit.checks.examine import Examination
from noisefit.checks.pictures import Evidence, shown_groups
from noisefit.inference.fitted import Fitted, Intervals
from noisefit.inference.tails import LEVEL
from noisefit.render import summary
from noisefit.render.check import verdict_lines
from noisefit.render.explain_fit import explain_fit
from noisefit.render.findings import findings
from noisefit.render.page import Grid, number, percent, probability
from noisefit.render.plots.gallery import fit_panels
from noisefit.render.plots.residuals import group_label
from noisefit.render.report.document import ROWS_SHOWN, Figures, Item, Remark, Report, Section, Table, Verdict

_LAST_ROWS = 5
_GRAVITY = ("fail", "minor", "ok", "skipped")
_UNCHECKED = Verdict(
    "skipped",
    "The noise assumption has not been checked.",
    ["A loaded fit holds no rows. For the verdict and the pictures of the data, use report(path, data)."],
)


def fit_report(fitted: Fitted, profiled: Intervals, evidence: Evidence | None) -> Report:
    setting = list(summary.setting_lines(fitted))
    if evidence and not evidence.examination.training:
        setting.append(f"checked and drawn on {evidence.examination.nobs:,} other rows")
    verdict = verdict_of(evidence.examination) if evidence else _UNCHECKED
    sections = list(fit_sections(fitted, profiled, evidence))
    return Report(summary.formula_text(fitted), " · ".join(setting), verdict, sections)


def verdict_of(examination: Examination) -> Verdict:
    found = findings(examination)
    first, *rest = verdict_lines(examination, found)
    verdicts = {finding.verdict for finding in found.values()}
    judged = "skipped" if found["coverage"].verdict == "skipped" else "ok"
    headline = first.replace("Verdict: none", "No verdict").replace("nothing fails", "no check fails")
    headline = headline.removeprefix("Verdict: ").replace("_", " ")
    return Verdict("fail" if "fail" in verdicts else judged, headline[0].upper() + headline[1:], rest)


def fit_sections(fitted: Fitted, profiled: Intervals, evidence: Evidence | None) -> Iterator[Section]:
    if evidence:
        remarks = [
            Remark(found.verdict, name.replace("_", " ").capitalize(), found.message, found.suggestion)
            for name, found in findings(evidence.examination).items()
        ]
        yield Section("Checks", sorted(remarks, key=lambda remark: _GRAVITY.index(remark.tone)))
    yield Section("Estimates", list(_estimates(fitted, profiled)))
    yield Section("Pictures", list(fit_panels(fitted, evidence)))
    if evidence and evidence.examination.cells:
        yield Section("Coverage", list(_coverage(evidence.examination)))
    yield Section("Why this loss", [explain_fit(fitted)])


def _estimates(fitted: Fitted, profiled: Intervals) -> Iterator[Item]:
    tables = [fitted.coefficients(LEVEL, profiled)]
    if fitted.solution.root_sums_of_squares is None:
        tables.append(fitted.noise_parameters(LEVEL, profiled))
    rows, intervals = [], []
    for table in tables:
        shown = list(zip(summary.parameter_rows(table, profiled), zip(*table, strict=True), strict=True))
        # The last rows stay, because the shapes are there.
        del shown[ROWS_SHOWN // 2 - _LAST_ROWS : -_LAST_ROWS]
        for cells, (term, value, *_, lower, upper) in shown:
            is_coefficient = table is tables[0] or term.startswith("scale:")
            rows.append(cells)
            intervals.append((lower, value if is_coefficient else math.nan, upper))
    if rows:
        yield Table(Grid(summary.header(fitted), rows), intervals)
    if hidden := sum(len(table.term) for table in tables) - len(rows):
        yield f"{hidden:,} more are in table(include_noise=True)."
    yield Figures(list(_figures(fitted)))
    yield from summary.remarks(fitted, profiled)


def _figures(fitted: Fitted) -> Iterator[tuple[str, str]]:
    if fitted.sigma is not None:
        uncentred = "" if fitted.model.layout.has_intercept else "uncentred "
        yield f"sigma, on {fitted.df_resid:,} df", number(fitted.sigma)
        yield f"{uncentred}R²", f"{fitted.r2:.4f}"
        yield "adjusted", f"{fitted.adj_r2:.4f}"
        if test := fitted.f_test:
            yield f"{test.name}, p {probability(test.p_value)}", number(test.statistic)
    yield "log-likelihood", f"{fitted.solution.loglik:.2f}"
    yield "AIC", f"{fitted.aic:.2f}"
    yield "BIC", f"{fitted.bic:.2f}"


def _coverage(examination: Examination) -> Iterator[Item]:
    groups = shown_groups(examination)
    if examination.fitted.solution.noise.working:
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
