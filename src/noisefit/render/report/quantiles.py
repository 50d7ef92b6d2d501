"""The report on the fits of several quantiles."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from noisefit.checks.pictures import Evidence
from noisefit.inference.fitted import EstimateTable, Fitted
from noisefit.inference.tails import LEVEL
from noisefit.render.findings import findings
from noisefit.render.page import Page, without_headings
from noisefit.render.plots.canvas import BLUE, GREY, Panel, label
from noisefit.render.quantile_checks import quantile_checks_page
from noisefit.render.report.document import Report, Section, Verdict
from noisefit.render.summary import formula_text

_TERMS_DRAWN = 12


def quantiles_report(fits: Sequence[Fitted], summary: Page, evidence: Sequence[Evidence | None]) -> Report:
    """Return the report, given the page that the fits print. Without evidence it has no checks."""
    probs = [float(fitted.solution.family.pinball or 0.0) for fitted in fits]
    found = {p: findings(each.examination) for p, each in zip(probs, evidence, strict=True) if each}
    failed = [f"{p:g}" for p, own in found.items() if any(each.verdict == "fail" for each in own.values())]
    if not found:
        verdict = Verdict(
            "skipped", "The fits have not been checked.", ["For a verdict, use report(path, data)."]
        )
    elif failed:
        verdict = Verdict("fail", f"A check fails at {', '.join(failed)}.")
    else:
        verdict = Verdict("ok", "No check fails at any quantile.")
    _, setting, *estimates = summary
    checks = quantile_checks_page(found) if found else []
    tables = [fitted.coefficients(LEVEL, {}) for fitted in fits]
    panels = [
        Panel(
            term,
            "The coefficient at each quantile, with its 95% interval.",
            partial(_draw, probs, tables, at),
        )
        for at, term in enumerate(fits[0].terms[:_TERMS_DRAWN])
    ]
    sections = [
        Section("Checks", without_headings(checks)),
        Section("Estimates", without_headings(estimates)),
        Section("Pictures", panels),
    ]
    return Report(formula_text(fits[0]), str(setting), verdict, sections)


def _draw(probs: Sequence[float], tables: Sequence[EstimateTable], at: int, axes: Axes) -> None:
    points = sorted((p, t.estimate[at], t.lower[at], t.upper[at]) for p, t in zip(probs, tables, strict=True))
    x, estimate, lower, upper = np.array(points).T
    axes.vlines(x, lower, upper, color=GREY)
    axes.plot(x, estimate, "o-", color=BLUE)
    axes.set_xlim(0, 1)
    axes.set_xlabel("quantile")
    axes.set_ylabel(label(tables[0].term[at]))
