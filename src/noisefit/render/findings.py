"""The checks in words: what was found, how much it matters, and what to try."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from noisefit.checks.examine import Examination
from noisefit.checks.outliers import Outliers
from noisefit.checks.verdict import Case, Judgement, Verdict
from noisefit.render.spelling import spelt


class Finding(NamedTuple):
    """The outcome of one check.

    Attributes:
        verdict: "fail" needs clear evidence and a material effect. "minor" is clear but harmless, "unclear"
            would matter but is not sure, and the others are "ok" and "skipped".
        p_value: The evidence, corrected for the check's own number of tests. NaN where there is no test.
        effect: The size of the fault, in the check's own units.
        message: What was found, or why nothing was judged.
        suggestion: What to try. It is empty where there is nothing to do.
        options: The arguments of `fit` that follow the suggestion, to replace the fit's own. They may hold
            "formula", and "missing" is for `read`. It is empty where it takes a person to follow it.
    """

    verdict: Verdict
    p_value: float
    effect: float
    message: str
    suggestion: str
    options: Mapping[str, Any]


def findings(examination: Examination) -> dict[str, Finding]:
    """Return each check's finding, by name."""
    case = examination.case
    worded = {name: _finding(found, case) for name, found in examination.judgements.items()}
    outliers = examination.judgements["outliers"]
    if isinstance(outliers, Outliers):
        rows, remedy = "the outlier" if outliers.count == 1 else "the outliers", worded["outliers"]
        for name in outliers.caused:
            if name == "coverage":  # The intervals are off, whatever the cause.
                message = f"{worded[name].message} That is the doing of {rows}."
                worded[name] = worded[name]._replace(
                    message=message, suggestion=remedy.suggestion, options=remedy.options
                )
            else:
                message = f"It would fail with {rows}, but does not without."
                worded[name] = Finding("skipped", math.nan, math.nan, message, "", {})
    return worded


def _finding(found: Judgement, case: Case) -> Finding:
    message, advice = found.describe(case)
    if found.verdict == "unclear":
        message = f"{message} {found.doubt}"
    return Finding(
        found.verdict,
        float(found.p_value),
        float(found.effect),
        message,
        spelt(advice),
        advice.options(case.fitted.model.spec),
    )
