"""Are as many counts 0 as the model says? This is the score test of van den Broek (1995)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammainc, gammaincc, ndtr

from noisefit.checks.advice import NO_ADVICE, Advice, advise, change
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.verdict import Case, Judgement, verdict_of
from noisefit.checks.wording import percent
from noisefit.design.support import Support
from noisefit.inference.standardised import scale_unit
from noisefit.model.families.negative_binomial import NegativeBinomial
from noisefit.model.family import LOCATION, Predictors
from noisefit.model.observation import row_derivatives

MATERIAL = 0.025  # of the rows: as many as a 95% interval may miss on one side
_LEAST_VARIANCE = 0.05  # of that without estimation; where less is left, second-order effects would show
_BEYOND_CHANCE = 2.0  # standard deviations of the number of zeros
_THETAS = np.geomspace(0.02, 100.0, 40).tolist()
_ROWS = 4096  # are enough to choose among those


@dataclass(frozen=True)
class Zeros(Judgement):
    """The effect is the share of rows that are 0, less the share that the model expects."""

    expected: float
    answered: bool  # the standard errors allow for it
    inflated: bool  # there are more than any overdispersion of these counts explains

    @property
    def distorts_others(self) -> bool:
        return self.inflated

    def describe(self, case: Case) -> tuple[str, Advice]:
        fitted = case.fitted
        message = (
            f"{percent(self.expected + self.effect)} of counts are 0, where {fitted.solution.family} noise "
            f"expects {percent(self.expected)}."
        )
        if self.verdict == "ok":
            return message, NO_ADVICE
        message = f"Too {'many' if self.effect > 0 else 'few'} zeros: {message}"
        if self.answered:
            return self._with_allowance(message, case), NO_ADVICE
        if self.effect > 0 and not self.inflated:
            advice = advise(
                "Try ", change(noise="negative_binomial"), ", whose wider spread gives more zeros."
            )
            return self._unless_harmless(message, advice)
        advice = advise(
            "Try ",
            change(cov="HC1"),
            ": the coefficients still describe the mean, and those errors stay sound. To describe the zeros, "
            f"fit I({fitted.model.response.text} > 0) with binomial noise as well.",
        )
        return self._unless_harmless(message, advice)


class ZerosCheck(Assumption):
    name = "zeros"

    @classmethod
    def applies(cls, context: CheckContext) -> bool:
        return context.solution.family.support is Support.COUNT

    def judge(self, context: CheckContext, summary: object, allowance: Allowance) -> Judgement:
        solution, rows = context.solution, context.rows
        block, counts, predictors = rows.block, rows.counts, solution.predictors(rows.block)
        free = [name for name in solution.free_shape if name not in solution.at_boundary]
        at_zero = row_derivatives(solution.family, replace(block, y=np.zeros(block.size)), predictors, free)
        chances = np.exp(at_zero.value)
        expected, variance = chances @ counts, (chances * (1 - chances)) @ counts
        excess = float(counts[block.y == 0].sum() - expected)
        if context.training:
            # The estimates follow the zeros, and so take this much from the variance of their number.
            by_location = block.x.t_times(chances * at_zero.first[LOCATION] * counts) * scale_unit(solution)
            absorbed = by_location @ context.inverse @ by_location
            observed = row_derivatives(solution.family, block, predictors, free).first
            for name in free:
                information = np.square(observed[name]) @ counts / allowance.sampled_share
                absorbed += ((chances * at_zero.first[name]) @ counts) ** 2 / information
            variance = max(variance - absorbed, _LEAST_VARIANCE * variance)
        # A Poisson count of this variance stands in, since a few expected zeros are far from normal.
        variance = max(variance * allowance.sampled.level, 1e-300)
        at_least = gammainc(max(variance + excess, 1e-300), variance)
        at_most = gammaincc(max(variance + excess + 1, 1e-300), variance)
        # Unlike that count, the excess has no floor, so its tail is taken to be no shorter than the normal.
        tail = max(min(at_least, at_most), ndtr(-abs(excess) / math.sqrt(variance)))
        p_value, effect = min(2 * float(tail), 1.0), excess / counts.sum()
        answered = not context.fitted.covariance.trusts_model
        verdict = verdict_of(p_value, abs(effect) >= MATERIAL and not answered)
        inflated = (
            verdict != "ok" and effect > 0 and (bool(solution.free_shape) or _beyond_overdispersion(context))
        )
        return Zeros(
            verdict, p_value, float(effect), float(expected / counts.sum()), answered, bool(inflated)
        )


def _beyond_overdispersion(context: CheckContext) -> bool:
    """Return whether the likeliest negative binomial with the fitted means still has too few zeros."""
    rows = context.rows
    chosen = slice(None, None, rows.block.size // _ROWS + 1)
    y, counts, predictors = rows.block.y[chosen], rows.counts[chosen], Predictors(rows.location[chosen])
    candidates = [NegativeBinomial(theta).distribution(predictors) for theta in _THETAS]
    likeliest = max(candidates, key=lambda candidate: candidate.log_prob(y) @ counts)
    chances = np.exp(likeliest.log_prob(np.zeros(len(y))))
    excess = ((y == 0) - chances) @ counts
    return bool(
        excess > max(MATERIAL * counts.sum(), _BEYOND_CHANCE * np.sqrt((chances * (1 - chances)) @ counts))
    )
