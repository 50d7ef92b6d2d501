"""The page that a check prints, and its verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from noisefit.checks.examine import Examination
from noisefit.checks.independence import Independence
from noisefit.checks.verdict import TWO_OUTCOMES, Verdict
from noisefit.checks.wording import joined
from noisefit.render.findings import Finding
from noisefit.render.page import Grid, Heading, Page, probability
from noisefit.render.spelling import option_name

_LITTLE_POWER = 100  # rows
_NO_ASSUMPTION = "collinearity"  # it cannot fail, so a verdict loses nothing without it


class Conclusion(NamedTuple):
    """The verdict on a whole check."""

    tone: Verdict
    headline: str  # a sentence that starts in lower case
    lines: list[str]


def check_page(examination: Examination, found: Mapping[str, Finding]) -> Page:
    """Return the table of verdicts, what was found or why it was skipped, and the conclusion."""
    rows = [
        [name, each.verdict, "" if math.isnan(each.p_value) else probability(each.p_value)]
        for name, each in found.items()
    ]
    solution = examination.fitted.solution
    which = "rows" if examination.training else "new rows"
    heading = f"Check of {solution.family} noise on {examination.nobs:,} {which}"
    if solution.dependence is not None:
        heading += f", allowing for {solution.dependence.describe()}"
    notes = [
        f"{name}: {found[name].message}"
        for name in _repairs(examination)
        if found[name].verdict not in ("ok", "skipped")
    ]
    reasons: dict[str, list[str]] = {}
    for name, each in found.items():
        if each.verdict == "skipped":
            reasons.setdefault(each.message, []).append(name)
    notes += [f"{', '.join(names)} skipped: {reason}" for reason, names in reasons.items()]
    if notes:
        notes.append("")
    return [
        Heading(heading),
        Grid(["", "verdict", "p"], rows, left=(0, 1)),
        *notes,
        *verdict_lines(examination, found),
    ]


def verdict_lines(examination: Examination, found: Mapping[str, Finding]) -> list[str]:
    """Return the conclusion as the last lines of a page."""
    tone, headline, lines = verdict_of(examination, found)
    return [f"Verdict: {'none. ' if tone == 'skipped' else ''}{headline}", *lines]


def verdict_of(examination: Examination, found: Mapping[str, Finding]) -> Conclusion:
    """Return what fails and what to try first, or else what was not tested."""
    order = _repairs(examination)
    failed, unclear, minor, skipped = (
        [name for name in order if found[name].verdict == verdict]
        for verdict in ("fail", "unclear", "minor", "skipped")
    )
    if failed:
        steps = [f"Next: {found[failed[0]].suggestion}"]
        # A wrong dispersion spoils every standard error, whatever else is repaired first.
        if "dispersion" in failed and found["dispersion"].options != found[failed[0]].options:
            steps.append(f"And for the dispersion: {found['dispersion'].suggestion}")
        return Conclusion("fail", f"the model fails on {joined(failed)}.", steps)
    if set(found) <= {*skipped, _NO_ASSUMPTION}:
        return Conclusion("skipped", found["linearity"].message, [])
    untested = [
        name for name in skipped if name != _NO_ASSUMPTION and found[name].message != TWO_OUTCOMES.reason
    ]
    headline = f"nothing fails, but {joined(untested)} could not be tested." if untested else "nothing fails."
    if unclear:
        headline += f" It is unclear whether {joined(unclear)} {'holds' if len(unclear) == 1 else 'hold'}."
    if minor:
        headline += f" What shows in {joined(minor)} is minor."
    if examination.nobs < _LITTLE_POWER:
        headline += f" With {examination.nobs} rows only a gross fault can show."
    needless = [name for name in skipped if name not in untested]
    if needless:
        headline += f" Not needed here: {joined(needless)}."
    return Conclusion("unclear" if unclear else "ok", headline, _untested_dependence(examination))


def _untested_dependence(examination: Examination) -> list[str]:
    """Return a line on what was left out, where independence was tested only unasked."""
    found, fitted = examination.judgements["independence"], examination.fitted
    if not isinstance(found, Independence) or found.asked:
        return []
    groups = "other groups" if fitted.model.spec.dependent or fitted.covariance.clusters else "groups"
    return [
        f"Not tested: independence within {groups}, or along any other order than {found.tested}. "
        f"Name those with {option_name('group')} and {option_name('order')}."
    ]


def _repairs(examination: Examination) -> list[str]:
    """Return the names in the order to repair them in. What distorts all else comes first."""

    def urgency(name: str) -> int:
        found = examination.judgements[name]
        if found.distorts_others:
            return -1 if name == "outliers" else 0
        return 1 if name == "linearity" or (isinstance(found, Independence) and found.is_strong) else 2

    return sorted(examination.judgements, key=urgency)
