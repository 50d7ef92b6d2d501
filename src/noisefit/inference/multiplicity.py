"""P-values and critical values that hold for a whole family of pairwise comparisons."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from noisefit.inference.tails import critical_values, two_sided_p
from noisefit.numerics import Floats

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")
_WIDEST_RANGE = 56.0  # The chance of a wider range of standard normals underflows.
_NODES = 400  # of each trapezoid rule; its integrands are smooth and die out, so that gives nine digits
_NORMAL_FROM_DF = 1e8
_EXACT_DFS = 32  # Among more, critical values are interpolated in 1 / df.
_STATISTICS_AT_ONCE = 1024


def adjusted(method: str, statistics: Floats, df: Floats, means: int, level: float) -> tuple[Floats, Floats]:
    """Return the p-values of a family of t statistics, and how many errors their intervals reach.

    The statistics compare so many means. Holm's method has no intervals, and takes Bonferroni's.
    """
    p_values, tests = two_sided_p(statistics, df), len(statistics)
    if method == "none" or tests <= 1:
        return p_values, np.asarray(critical_values(level, df))
    if method == "tukey":
        ranges = math.sqrt(2) * np.abs(statistics)
        return range_tail(ranges, means, df), _range_quantiles(level, means, df) / math.sqrt(2)
    reach = np.asarray(critical_values(1 - (1 - level) / tests, df))
    if method == "bonferroni":
        return np.minimum(tests * p_values, 1.0), reach
    order = p_values.argsort()
    p_values[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1))
    return np.minimum(p_values, 1.0), reach


def range_tail(ranges: Floats, means: int, df: Floats) -> Floats:
    """Return the chance that the studentized range of so many means exceeds each of `ranges`.

    SciPy's `studentized_range` takes milliseconds for each value, and loses the digits of a small tail.
    """
    from scipy.special import gammaln

    log_tail, tails = _normal_range(means), np.empty(len(ranges))
    for first in range(0, len(ranges), _STATISTICS_AT_ONCE):
        rows = slice(first, first + _STATISTICS_AT_ONCE)
        q, half = np.minimum(ranges[rows, None], 1e150), np.minimum(df[rows, None], _NORMAL_FROM_DF) / 2
        # The integral runs over the log of the estimated scale, around the peak of the integrand.
        peak, width = -0.5 * np.log1p(q**2 / (4 * half)), 0.5 / np.sqrt(half)
        begin, end = peak - 9 * width - 12 / half, peak + np.minimum(12 * width, 4.0)
        log_scale = begin + (end - begin) * np.linspace(0.0, 1.0, _NODES)
        log_density = half * (2 * log_scale - np.expm1(2 * log_scale))
        log_density += math.log(2) + half * (np.log(half) - 1) - gammaln(half)
        heights = np.exp(log_density + log_tail(np.minimum(q * np.exp(log_scale), _WIDEST_RANGE)))
        tails[rows] = heights.sum(axis=1) * (end - begin)[:, 0] / (_NODES - 1)
    known_scale = np.exp(log_tail(np.minimum(ranges, _WIDEST_RANGE)))
    return np.minimum(np.where(df >= _NORMAL_FROM_DF, known_scale, tails), 1.0)


@lru_cache(maxsize=8)
def _normal_range(means: int) -> Callable[[Floats], Floats]:
    """Return the log of the chance that so many standard normals span more than a width."""
    from scipy.interpolate import CubicSpline
    from scipy.special import log_ndtr, logsumexp

    widths = _WIDEST_RANGE * np.linspace(0.0, 1.0, _NODES + 200) ** 2
    largest = widths[:, None] / 2 + np.linspace(-9.0, 9.0, _NODES)
    log_below = log_ndtr(largest)
    log_share = np.minimum(log_ndtr(largest - widths[:, None]) - log_below, 0.0)
    with np.errstate(divide="ignore"):
        # Given the largest value, this is the chance that another lies more than the width below it.
        log_wider = np.log(-np.expm1((means - 1) * np.log1p(-np.exp(log_share))))
    log_wider = np.where(log_share < -40, log_share + math.log(means - 1), log_wider)
    log_step = math.log(means * (largest[0, 1] - largest[0, 0]) / math.sqrt(2 * math.pi))
    logs = log_step + logsumexp((means - 1) * log_below - largest**2 / 2 + log_wider, axis=1)
    spline: Callable[[Floats], Floats] = CubicSpline(widths, logs)
    return spline


def _range_quantiles(level: float, means: int, df: Floats) -> Floats:
    from scipy.interpolate import CubicSpline
    from scipy.optimize import brentq

    def log_quantile(own_df: float) -> float:
        def excess(log_range: float) -> float:
            return float(range_tail(np.exp([log_range]), means, np.array([own_df]))[0]) - (1 - level)

        return float(brentq(excess, -40.0, 80.0))

    distinct, which = np.unique(df.round(6), return_inverse=True)
    if len(distinct) <= _EXACT_DFS:
        return np.asarray(np.exp([log_quantile(each) for each in distinct])[which])
    inverses = np.linspace(1 / min(distinct[-1], _NORMAL_FROM_DF), 1 / distinct[0], _EXACT_DFS)
    return np.asarray(np.exp(CubicSpline(inverses, [log_quantile(1 / each) for each in inverses])(1 / df)))
