"""Where no scale is estimated, do the rows vary as much as the model says?"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtr, chdtrc, ndtr

from noisefit.checks.advice import FREE_SCALE, NO_ADVICE, Advice, advise, change, random_intercept
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.listing import naming_column
from noisefit.checks.residuals import ResidualRows
from noisefit.checks.verdict import FEW_ROWS, MATERIAL_VARIANCE, Case, Judgement, verdict_of
from noisefit.design.support import Support
from noisefit.model.distribution import CountDistribution
from noisefit.numerics import Floats


@dataclass(frozen=True)
class Dispersion(Judgement):
    """The effect is the variance of the rows over the variance that the model gives them."""

    answered: bool = False  # the standard errors allow for it
    row_labels: str | None = None  # a column that names each row

    def describe(self, case: Case) -> tuple[str, Advice]:
        fitted = case.fitted
        family = fitted.solution.family
        source = "the known scale" if family.support.continuous else f"{family} noise"
        message = f"variance is {self.effect:.3g} times what {source} allows"
        if self.verdict == "ok":
            return f"The {message}, which is within chance.", NO_ADVICE
        message = f"{'Overdispersion' if self.effect > 1 else 'Underdispersion'}: the {message}."
        if self.answered:
            return self._with_allowance(message, case), NO_ADVICE
        return self._unless_harmless(message, self._advice(case))

    def _advice(self, case: Case) -> Advice:
        spec, family = case.fitted.model.spec, case.fitted.solution.family
        if family.support is Support.COUNT and self.effect > 1:
            other = change(noise="negative_binomial")
            return advise("Try ", other, ". For the standard errors alone, ", change(cov="HC1"), " will do.")
        if not family.support.continuous:
            return advise("Try ", change(cov="HC1"), ", whose errors allow for it.")
        gaussian = family.is_gaussian
        if self.effect < 1 or spec.dependent or spec.censored or not gaussian:
            return FREE_SCALE
        if self.row_labels is None:
            return FREE_SCALE.followed_by(
                " Or number the rows in a column, and add a random intercept (1 | row) for what each adds to "
                "its known error."
            )
        intercept = random_intercept(spec, self.row_labels)
        return advise(
            "Try ",
            intercept,
            ", a random intercept for what each row adds to its known error. Or leave out ",
            "the known scale, so that it is estimated.",
        )


class DispersionCheck(Assumption):
    """Sums each row's second orthogonal polynomial, which is the score test for more variance.

    For Gaussian noise that is the chi-squared test, and for Poisson counts that of Dean and Lawless (1989).
    """

    name = "dispersion"
    fewest = 1

    def __init__(self, context: CheckContext) -> None:
        self.solution, self.training = context.solution, context.training

    @classmethod
    def applies(cls, context: CheckContext) -> bool:
        solution = context.solution
        # The shape of a count family sets its variance, as a scale does.
        estimated = solution.scale.names if solution.family.support.continuous else solution.free_shape
        return not (estimated or context.two_outcomes or context.one_quantile)

    def summarise(self, rows: ResidualRows) -> Floats:
        """Return the sum, its variance and third moment, and its slope by the excess of variance."""
        kept = np.maximum(1 - rows.leverage, 0.0) if self.training else np.ones(rows.block.size)
        distribution = self.solution.distribution(rows.block)
        if not isinstance(distribution, CountDistribution):
            excess = np.square(rows.raw if self.training else rows.score) - kept
            return np.asarray(np.array([excess, 2 * kept, 8 * kept, kept]) @ rows.usable)
        # The variance of each count family is mean + curvature * mean^2, and its other moments follow.
        mean, variance = (np.maximum(each, 1e-9) for each in (distribution.mean(), distribution.variance()))
        curvature = (variance / mean - 1) / mean
        skewness = (1 + 2 * curvature * mean) / np.sqrt(variance)
        expected = kept if self.training else 1 + rows.leverage
        excess = np.square(rows.z) - skewness * rows.z - 1 + (1 - expected) * (1 + curvature)
        spread = 2 * np.maximum(1 + curvature, 0.0) * kept
        third = spread * (4 + 2 / variance + 20 * curvature)
        # A count that is nearly always 0 says little, and its rare large terms would swamp the rest.
        weight = variance / (1 + variance)
        moments = [excess * weight, spread * weight**2, third * weight**3, kept * weight]
        return np.asarray(np.array(moments) @ rows.usable)

    def judge(self, context: CheckContext, summary: Floats, allowance: Allowance) -> Judgement:
        total, variance, third, slope = summary.tolist()
        if not variance > 0:
            return FEW_ROWS
        # The sum is referred to the chi-squared distribution that has its skewness.
        df = 8 * variance**3 / max(third, 1e-3 * variance) ** 2
        standard = total / math.sqrt(variance * allowance.whole.size)
        statistic = max(df + standard * math.sqrt(2 * df), 0.0)
        lower = chdtr(df, statistic)
        if not context.solution.family.support.continuous:  # A sum of counts can fall short of its floor.
            lower = max(lower, ndtr(standard))
        p_value = min(2 * float(min(lower, chdtrc(df, statistic))), 1.0)
        ratio = max(1 + total / slope, 0.0)
        answered = (
            not context.fitted.covariance.trusts_model and not context.solution.family.support.continuous
        )
        verdict = verdict_of(p_value, not answered and not 1 / MATERIAL_VARIANCE < ratio < MATERIAL_VARIANCE)
        named = verdict != "ok" and ratio > 1 and context.solution.family.support.continuous
        return Dispersion(verdict, p_value, ratio, answered, naming_column(context) if named else None)
