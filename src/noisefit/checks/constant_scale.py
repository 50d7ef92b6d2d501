"""Does the size of the residuals change with a variable, a factor or the fitted value, beyond the model?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, ndtri

from noisefit.checks.advice import NO_ADVICE, Advice, Change
from noisefit.checks.algebra import additions, centred_ranks
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.groups import FactorLevels
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import LARGEST_SIZE, ResidualRows
from noisefit.checks.scale_advice import scale_advice, scale_remedies
from noisefit.checks.verdict import (
    CLEAR,
    FEWEST,
    NO_VARIABLE,
    Case,
    Judgement,
    claim,
    sidak_adjust,
    verdict_of,
)
from noisefit.checks.wording import variable_name
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats

MATERIAL = 1.25  # if half the rows are so much wider, their 95% interval misses 7.6% of them
_REACH = 0.9  # of the ranks, which run from -1 to 1: so from the 5th to the 95th percentile
_LARGEST_RATIO = 20.0  # a parabola may dip below zero, which no scale does


class ScaleTrend(NamedTuple):
    variable: Node | None  # None for the fitted value
    p_value: float
    strength: float  # the chi-squared statistic less its mean, per row
    ratio: float
    widest: str  # a level, or "low", "middling" or "high"
    narrowest: str
    factor: bool = False


@dataclass(frozen=True)
class ScaleChange(Judgement):
    """The effect is the ratio of the largest scale to the smallest."""

    trend: ScaleTrend
    answered: bool  # the standard errors allow for it
    remedies: tuple[Change, ...]  # the best first

    def describe(self, case: Case) -> tuple[str, Advice]:
        fitted, trend = case.fitted, self.trend
        stated = fitted.solution.scale.constant is None or not fitted.solution.family.support.continuous
        if self.verdict == "ok":
            return f"No sign that the scale changes{' beyond the model' if stated else ''}.", NO_ADVICE
        name = variable_name(trend.variable)
        if trend.factor:
            where = f"for {name} = {trend.widest} as for {trend.narrowest}"
        elif trend.widest == trend.narrowest:
            where = f"at some values of {name} as at others"
        else:
            where = f"where {name} is {trend.widest} as where it is {trend.narrowest}"
        ratio = f"{trend.ratio:.2f}" if trend.ratio < 10 else "ten or more"
        message = f"{'Beyond the model, the' if stated else 'The'} scale is {ratio} times as large {where}."
        advice = scale_advice(case, self.remedies, trend.widest == "high", trend.factor)
        if self.answered:
            return self._with_allowance(message, case), advice if self.remedies else NO_ADVICE
        return self._unless_harmless(message, advice)


class ConstantScaleCheck(Assumption):
    name = "constant_scale"
    needs_spread = True

    def __init__(self, context: CheckContext) -> None:
        self.factors = FactorLevels.each(context)

    def summarise(self, rows: ResidualRows) -> tuple[Floats, ...]:
        """Return for each factor its levels' rows, and the sums of their residuals' sizes and squares."""
        if not self.factors:
            return ()
        sizes = np.minimum(rows.sizes, LARGEST_SIZE)
        columns = rows.usable, rows.usable * sizes, rows.usable * sizes * sizes
        coded = ((levels.codes(rows), len(levels.labels)) for levels in self.factors)
        return tuple(
            np.array([np.bincount(codes, each, count) for each in columns], float) for codes, count in coded
        )

    def judge(self, context: CheckContext, summary: Sequence[Floats], allowance: Allowance) -> Judgement:
        trends = list(_along_variables(context, allowance.sampled.size))
        for levels, sums in zip(self.factors, summary, strict=True):
            if trend := _between_levels(context, levels, sums, allowance.whole.size):
                trends.append(trend)
        if not trends:
            return NO_VARIABLE
        p_value = sidak_adjust(min(trend.p_value for trend in trends), len(trends))
        clear = [trend for trend in trends if sidak_adjust(trend.p_value, len(trends)) <= max(CLEAR, p_value)]
        material = [trend for trend in clear if trend.ratio >= MATERIAL]
        worst = max(material or clear, key=lambda trend: claim(trend.strength, trend.variable))
        # Laplace has robust errors by default, so there they are not the user's answer to anything.
        answered = not context.fitted.covariance.trusts_model and context.solution.family.pinball is None
        verdict = verdict_of(p_value, bool(material) and not answered)
        remedies: tuple[Change, ...] = ()
        if verdict != "ok" and material:
            variables = [worst, *sorted(material, key=lambda trend: -trend.strength)]
            remedies = scale_remedies(context, [trend.variable for trend in variables])
        return ScaleChange(verdict, p_value, worst.ratio, worst, answered, remedies)


def _along_variables(context: CheckContext, inflation: float) -> Iterator[ScaleTrend]:
    """Yield a parabola in the ranks of each variable, which neither its units nor its outliers can move.

    As in Fligner and Killeen's test, the evidence is from the ranks of the residuals' sizes too. So it holds
    under any shape, and a few wide rows do not drown the many narrow ones.
    """
    rows = context.rows
    counts, total = rows.usable, rows.usable.sum()
    ranks = {
        node: centred_ranks(column, counts) for node, column in context.variables_and(rows.fitted).items()
    }
    sizes = np.minimum(rows.sizes, LARGEST_SIZE)
    mean = sizes @ counts / total
    shares = (centred_ranks(np.round(rows.sizes, 6), counts) + 1) / 2
    scores = ndtri((1 + (shares * total + 0.5) / (total + 1)) / 2)
    x = rows.block.scale_x or rows.block.x.ones_like()
    pairs = (np.stack([rank, rank * rank]) for rank in ranks.values())
    found = additions(x, scores - scores @ counts / total, pairs, counts, robust=False, beside=sizes - mean)
    for (node, rank), added in zip(ranks.items(), found, strict=True):
        if not added.df:
            continue
        inner = np.flatnonzero((np.abs(rank) <= _REACH) & (counts > 0))
        if not len(inner) or np.ptp(rank[inner]) == 0:
            inner = np.flatnonzero(counts)
        curve, ends = added.curve[inner], added.curve[inner[[rank[inner].argmin(), rank[inner].argmax()]]]
        widest, narrowest = (_place(value, ends, np.ptp(curve)) for value in (curve.max(), curve.min()))
        ratio = _ratio(context, 1 + curve.max() / mean, 1 + curve.min() / mean)
        yield ScaleTrend(node, added.p_value(inflation), added.strength / total, ratio, widest, narrowest)


def _place(value: float, ends: Floats, reach: float) -> str:
    """Return where a parabola has this value. One that turns back a little counts as levelling off."""
    gaps = np.abs(ends - value)
    return ("low", "high")[gaps.argmin()] if gaps.min() <= reach / 4 else "middling"


def _between_levels(
    context: CheckContext, levels: FactorLevels, sums: Floats, inflation: float
) -> ScaleTrend | None:
    """Return Levene's test, or None if fewer than two levels have rows enough."""
    judged = np.flatnonzero(sums[0] >= FEWEST)
    if len(judged) < 2:
        return None
    (counts, sizes, squares), df = sums[:, judged], len(judged) - 1
    means, total = sizes / counts, counts.sum()
    mean = means @ counts / total
    variance = max((squares.sum() - means**2 @ counts) / (total - len(judged)), 1e-12)
    # A level's residuals share its estimated mean, so each level has one row fewer to go by.
    errors = variance * inflation / (counts - 1)
    statistic = float(((means - mean) ** 2 / errors).sum())
    # Among many levels the extremes are mostly luck, so each is drawn toward the mean by its error.
    between = max(statistic - df, 0.0) / (1 / errors).sum() * len(judged) / df
    shrunk = 1 + (means / mean - 1) * (between / (between + errors) if df > 1 else 1.0)
    widest, narrowest = (levels.labels[judged[at]] for at in (shrunk.argmax(), shrunk.argmin()))
    p_value = float(fdtrc(df, total - len(judged), statistic / df))
    ratio = _ratio(context, shrunk.max(), shrunk.min())
    strength = (statistic * inflation - df) / context.nobs
    return ScaleTrend(levels.factor, p_value, strength, ratio, widest, narrowest, True)


def _ratio(context: CheckContext, wide: float, narrow: float) -> float:
    """Return the ratio of two scales, from the spreads of their quantile residuals."""
    return context.scores.width(wide) / context.scores.width(max(narrow, wide / _LARGEST_RATIO))
