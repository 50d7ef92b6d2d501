"""Do the residuals curve along a variable or the fitted value? The second is Ramsey's RESET."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noisefit.checks.algebra import additions
from noisefit.checks.context import CheckContext
from noisefit.checks.verdict import CLEAR, PREFERENCE, Judgement, Skipped, among, verdict_of
from noisefit.formula.syntax import Node

MATERIAL = 0.125  # standard deviations of the noise; where a parabola is worst it is off by over twice that
_LARGEST = 6.0  # one wild row must not drown a curve


@dataclass(frozen=True)
class Linearity(Judgement):
    """The effect is the root mean square of the missed curve, in standard deviations of the noise."""

    variable: Node | None  # None for the fitted value


def judge(context: CheckContext, inflation: float) -> Judgement:
    rows = context.rows
    if context.solution.noise.working and context.tied:
        return Skipped.because("tied")
    columns = context.variables_and(rows.location)
    pairs = (np.stack([square := column * column, square * column]) for column in columns.values())
    pull = context.solution.location.unit / rows.scale
    target = rows.raw if context.solution.noise.working else np.clip(rows.raw, -_LARGEST, _LARGEST)
    found = additions(rows.block.x, target, pairs, rows.counts, pull, inflation)
    tests = [
        (node, added.p_value, max(added.explained / added.variance - added.df, 0.0))
        for node, added in zip(columns, found, strict=True)
        if added.df
    ]
    if not tests:
        return Skipped.because("no variable")
    p_value = among(min(test[1] for test in tests), len(tests))
    clear = [test for test in tests if among(test[1], len(tests)) < CLEAR] or tests
    variable, _, _ = max(clear, key=lambda test: test[2] / (PREFERENCE if test[0] is None else 1))
    effect = math.sqrt(max(test[2] for test in clear) / rows.counts.sum())
    return Linearity(verdict_of(p_value, effect >= MATERIAL), p_value, effect, variable)
