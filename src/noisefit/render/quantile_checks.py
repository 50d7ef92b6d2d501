"""The checks of several quantiles' fits, on one page."""

from __future__ import annotations

from collections.abc import Mapping

from noisefit.render.findings import Finding
from noisefit.render.page import Grid, Heading, Page


def quantile_checks_page(findings: Mapping[float, Mapping[str, Finding]]) -> Page:
    """Return a verdict for each check at each quantile, and the message of those that fail."""
    judged = [
        name for found in findings.values() for name, each in found.items() if each.verdict != "skipped"
    ]
    names = list(dict.fromkeys(judged))
    rows = [
        [f"{probability:g}", *(found[name].verdict if name in found else "" for name in names)]
        for probability, found in findings.items()
    ]
    failures = [
        f"{name} at {probability:g}: {finding.message} {finding.suggestion}".strip()
        for probability, found in findings.items()
        for name, finding in found.items()
        if finding.verdict == "fail"
    ]
    grid = Grid(["quantile", *names], rows, range(len(names) + 1))
    return [Heading("Check of each quantile"), grid, *(failures or ["Nothing fails."])]
