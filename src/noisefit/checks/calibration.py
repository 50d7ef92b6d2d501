"""Do successes happen as often as predicted, at each fitted probability (Hosmer and Lemeshow, 1980)?"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, chdtrc

from noisefit.checks.advice import CURVE, NO_ADVICE, REFIT, Advice
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.groups import FittedBins
from noisefit.checks.inflation import Allowance
from noisefit.checks.linearity import MATERIAL
from noisefit.checks.residuals import ResidualRows
from noisefit.checks.verdict import Case, Judgement, verdict_of
from noisefit.checks.wording import percent
from noisefit.design.support import Support
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Floats

_BINS = 10
_LEAST_VARIANCE = 3.0  # of the successes in a bin; with less they are far from normal, so bins are joined
_FITTED = 2  # degrees of freedom that fitting takes from the bins


class CalibrationTable(NamedTuple):
    """The columns have a row for each bin of the fitted probability."""

    trials: Floats
    predicted: Floats
    observed: Floats
    lower: Floats  # Jeffreys' 95% interval for the observed share
    upper: Floats


@dataclass(frozen=True)
class Miscalibration(Judgement):
    """The effect is the observed share of successes less the predicted one, in the worst bin."""

    predicted: float
    table: CalibrationTable

    def describe(self, case: Case) -> tuple[str, Advice]:
        if self.verdict == "ok":
            return "Successes happen about as often as predicted, at every probability.", NO_ADVICE
        message = (
            f"Where the fit predicts {percent(self.predicted)} successes, there are "
            f"{percent(self.predicted + self.effect)}."
        )
        advice = CURVE if case.training else REFIT
        return self._unless_harmless(message, (case.remedy("linearity") if case.training else None) or advice)


class CalibrationCheck(Assumption):
    name = "calibration"

    def __init__(self, context: CheckContext) -> None:
        self.bins, self.link = FittedBins.of(context, _BINS, by_trials=True), context.solution.family.link

    @classmethod
    def applies(cls, context: CheckContext) -> bool:
        return context.solution.family.support is Support.BINARY

    def summarise(self, rows: ResidualRows) -> Floats:
        """Return for each bin its trials, its successes, and their mean and variance under the model."""
        block, codes, chances = rows.block, self.bins.codes(rows), self.link.inverse(rows.location)
        trials = rows.counts if block.trials is None else rows.counts * block.trials
        columns = trials, rows.counts * block.y, trials * chances, trials * chances * (1 - chances)
        return np.array(
            [np.bincount(codes, column, len(self.bins.labels)) for column in columns], dtype=float
        )

    def judge(self, context: CheckContext, summary: Floats, allowance: Allowance) -> Judgement:
        summary = summary[:, summary[0] > 0]
        trials, successes, expected, _ = summary
        ends = (
            betaincinv(successes + 0.5, trials - successes + 0.5, (1 + side * LEVEL) / 2) for side in (-1, 1)
        )
        table = CalibrationTable(trials, expected / trials, successes / trials, *ends)
        trials, successes, expected, variances = _joined(summary)
        terms = np.square(successes - expected) / np.maximum(variances, _LEAST_VARIANCE)
        if not context.two_outcomes:  # Overdispersion is another fault, with its own check.
            terms /= max(np.average(np.square(context.rows.z), weights=context.rows.counts), 1.0)
        df = max(len(terms) - _FITTED, 1) if context.training else len(terms)
        p_value = float(chdtrc(df, terms.sum() / allowance.whole.level))
        bias = math.sqrt(max(terms.sum() - df, 0.0) / context.nobs) * context.sensitivity
        worst = terms.argmax()
        gap, predicted = (successes - expected)[worst] / trials[worst], expected[worst] / trials[worst]
        return Miscalibration(
            verdict_of(p_value, bias >= MATERIAL), p_value, float(gap), float(predicted), table
        )


def _joined(summary: Floats) -> Floats:
    """Return the sums of neighbouring bins, each joined with the next until it has enough variance."""
    begins, gathered = [0], 0.0
    for at, variance in enumerate(summary[3].tolist()):
        if gathered >= _LEAST_VARIANCE and summary[3, at:].sum() >= _LEAST_VARIANCE:
            begins.append(at)
            gathered = 0.0
        gathered += variance
    return np.add.reduceat(summary, begins, axis=1)
