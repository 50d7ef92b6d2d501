"""Does the size of the residuals change with a variable, a factor or the fitted value, beyond the model?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from noisefit.checks.algebra import additions
from noisefit.checks.context import CheckContext
from noisefit.checks.groups import LARGEST_SIZE, GroupSums
from noisefit.checks.verdict import CLEAR, PREFERENCE, Judgement, Skipped, among, verdict_of
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix

MATERIAL = 1.25  # if half the rows are so much wider, their 95% interval misses 7.6% of them
_SMALLEST = 8
_REACH = 0.9  # of the ranks, which run from -1 to 1: so from the 5th to the 95th percentile


class Trend(NamedTuple):
    variable: Node | None  # None for the fitted value
    p_value: float
    strength: float  # the chi-squared statistic less its mean, per row
    ratio: float
    widest: str  # a level, or "low", "middling" or "high"
    narrowest: str
    factor: bool = False


@dataclass(frozen=True)
class ConstantScale(Judgement):
    """The effect is the ratio of the largest scale to the smallest."""

    trend: Trend
    answered: bool  # the standard errors allow for it


def judge(
    context: CheckContext, groups: Sequence[GroupSums], inflation: float, in_sample: float
) -> Judgement:
    trends = [*_along_variables(context, in_sample)]
    trends += [trend for sums in groups if (trend := _between_levels(context, sums, inflation))]
    if not trends:
        return Skipped.because("no variable")
    p_value = among(min(trend.p_value for trend in trends), len(trends))
    clear = [trend for trend in trends if among(trend.p_value, len(trends)) < CLEAR]
    material = [trend for trend in clear if trend.ratio >= MATERIAL]
    worst = max(
        material or clear or trends, key=lambda t: t.strength / (PREFERENCE if t.variable is None else 1)
    )
    # Laplace has robust errors by default, so there they are not the user's answer to anything.
    answered = context.fitted.covariance.kind != "model" and context.solution.noise.pinball is None
    verdict = verdict_of(p_value, bool(material) and not answered)
    return ConstantScale(verdict, p_value, worst.ratio, worst, answered)


def _along_variables(context: CheckContext, inflation: float) -> Iterator[Trend]:
    """A parabola in the ranks, which neither a variable's units nor its outliers can move."""
    rows = context.rows
    counts, total = rows.usable, rows.usable.sum()
    ranks = {node: _ranks(column, counts) for node, column in context.variables_and(rows.fitted()).items()}
    sizes = np.minimum(np.abs(rows.score), LARGEST_SIZE)
    mean = sizes @ counts / total
    x = rows.block.scale_x or Matrix.ones(rows.block.size, rows.block.x.compiled)
    pairs = (np.stack([rank, rank * rank]) for rank in ranks.values())
    found = additions(x, sizes - mean, pairs, counts, inflation=inflation)
    for (node, rank), added in zip(ranks.items(), found, strict=True):
        if not added.df:
            continue
        inner = np.flatnonzero((np.abs(rank) <= _REACH) & (counts > 0))
        if not len(inner) or np.ptp(rank[inner]) == 0:
            inner = np.flatnonzero(counts)
        curve, ends = added.curve[inner], added.curve[inner[[rank[inner].argmin(), rank[inner].argmax()]]]
        widest, narrowest = (_place(value, ends, np.ptp(curve)) for value in (curve.max(), curve.min()))
        ratio = _ratio(context, 1 + curve.max() / mean, 1 + curve.min() / mean)
        strength = (added.explained / added.variance - added.df) / total
        yield Trend(node, added.p_value, strength, ratio, widest, narrowest)


def _place(value: float, ends: Floats, reach: float) -> str:
    """A parabola that turns back only a little stands for a curve that levels off."""
    gaps = np.abs(ends - value)
    return ("low", "high")[gaps.argmin()] if gaps.min() <= reach / 4 else "middling"


def _ranks(column: Floats, counts: Floats) -> Floats:
    places = np.unique(column, return_inverse=True)[1]
    shares = np.bincount(places, counts) / counts.sum()
    return np.asarray((2 * np.cumsum(shares) - shares - 1)[places])


def _between_levels(context: CheckContext, sums: GroupSums, inflation: float) -> Trend | None:
    """Levene's test."""
    judged = np.flatnonzero(sums.counts >= _SMALLEST)
    if sums.grouping.factor is None or len(judged) < 2:
        return None
    counts, df = sums.counts[judged], len(judged) - 1
    means, total = sums.sizes[judged] / counts, counts.sum()
    mean = means @ counts / total
    variance = max((sums.squares[judged].sum() - means**2 @ counts) / (total - len(judged)), 1e-12)
    # A level's residuals share its estimated mean, so each level has one row fewer to go by.
    errors = variance * inflation / (counts - 1)
    statistic = float(((means - mean) ** 2 / errors).sum())
    # Among many levels the extremes are mostly luck, so each is drawn toward the mean by its error.
    between = max(statistic - df, 0.0) / (1 / errors).sum() * len(judged) / df
    shrunk = 1 + (means / mean - 1) * (between / (between + errors) if df > 1 else 1.0)
    widest, narrowest = (sums.grouping.labels[judged[at]] for at in (shrunk.argmax(), shrunk.argmin()))
    p_value = float(fdtrc(df, total - len(judged), statistic / df))
    ratio = _ratio(context, shrunk.max(), shrunk.min())
    strength = (statistic * inflation - df) / context.nobs
    return Trend(sums.grouping.factor, p_value, strength, ratio, widest, narrowest, True)


def _ratio(context: CheckContext, wide: float, narrow: float) -> float:
    """From spreads of quantile residuals to scales. A parabola may dip below zero, which no scale does."""
    return context.scores.width(wide) / context.scores.width(max(narrow, wide / 20))
