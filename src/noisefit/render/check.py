"""The page that a check prints, and its verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping

from noisefit.checks.drift import Drift
from noisefit.checks.examine import Examination
from noisefit.checks.outliers import Outliers
from noisefit.checks.shape import Shape
from noisefit.render.findings import Finding, joined, ties_advice
from noisefit.render.page import Grid, Heading, Page, probability

# A wrong mean distorts the scale, and a wrong scale the shape, so that is the order to repair them in.
_REPAIRS = ("linearity", "constant_scale", "shape", "outliers", "independence", "coverage", "collinearity")
_LITTLE_POWER = 100  # rows


def check_page(examination: Examination, found: Mapping[str, Finding]) -> Page:
    rows = [
        [name, each.verdict, "" if math.isnan(each.p_value) else probability(each.p_value)]
        for name, each in found.items()
    ]
    which = "" if examination.training else "new "
    page: list[Heading | Grid | str] = [
        Heading(f"Check of {examination.fitted.solution.noise} noise on {examination.nobs:,} {which}rows"),
        Grid(["", "verdict", "p"], rows, left=(0, 1)),
    ]
    outliers = examination.judgements["outliers"]
    caused = outliers.caused if isinstance(outliers, Outliers) else ()
    noted = [n for n in _repairs(examination) if found[n].verdict in ("fail", "minor") or n in caused]
    page += [f"{name}: {found[name].message}" for name in noted]
    return [*page, *[""] * bool(noted), *verdict_lines(examination, found)]


def _repairs(examination: Examination) -> list[str]:
    """Gross outliers distort all else, and so do new rows whose mean has moved."""
    outliers, coverage = examination.judgements["outliers"], examination.judgements["coverage"]
    first = None
    if isinstance(outliers, Outliers) and outliers.gross:
        first = "outliers"
    elif isinstance(coverage, Drift) and coverage.departure.kind != "width":
        first = "coverage"
    return sorted(_REPAIRS, key=lambda name: name != first)


def verdict_lines(examination: Examination, found: Mapping[str, Finding]) -> list[str]:
    failed, minor = (
        [n for n in _repairs(examination) if found[n].verdict == verdict] for verdict in ("fail", "minor")
    )
    shape = examination.judgements["shape"]
    if "shape" in failed and isinstance(shape, Shape) and ties_advice(shape.ties, examination):
        failed.sort(key="shape".__ne__)  # ties also show as a curve and as a changing scale
    if failed:
        return [f"Verdict: the model fails on {joined(failed)}.", f"Next: {found[failed[0]].suggestion}"]
    if found["coverage"].verdict == "skipped":
        return [f"Verdict: none. {found['coverage'].message}"]
    harmless = f" What shows in {joined(minor)} is minor." if minor else ""
    weak = f" But {examination.nobs} rows can show only a gross fault." * (examination.nobs < _LITTLE_POWER)
    return [f"Verdict: nothing fails.{harmless}{weak}"]
