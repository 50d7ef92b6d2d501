"""Special functions that SciPy lacks, or computes too slowly for a pass over many rows."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from noisefit.numerics import Floats

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
TABULATED = 1024  # whole numbers up to this are looked up, and beyond it asymptotic series are exact
SERIES_BELOW = 1e-3  # for a smaller product a * x, the derivatives of `damped_log` cancel


def damped_log(a: float, x: Floats) -> Floats:
    """Return log1p(a x) / a, which is x at a = 0."""
    return np.log1p(a * x) * (1 / a) if a else x


def plain_damped_log_slopes(a: float, value: Any, bounded: Any) -> tuple[Any, Any]:
    """Return the same as `damped_log_slopes` where `a` is not small. It is elementwise, so it compiles."""
    slope = (bounded - value) * (1 / a)
    return slope, (bounded * bounded + 2 * slope) * (-1 / a)


def damped_log_slopes(a: float, x: Floats, value: Floats, bounded: Floats) -> tuple[Floats, Floats]:
    """Return two derivatives of `damped_log` by a, given its `value` and `bounded` = x / (1 + a x)."""
    if not a:
        square = x * x
        return -0.5 * square, 2 / 3 * square * x
    slope, bend = plain_damped_log_slopes(a, value, bounded)
    if a < SERIES_BELOW:
        small = x < SERIES_BELOW / a
        near = x[small]
        series = polyder([(-1) ** k / (k + 1) for k in range(6)])
        slope[small] = near * near * polyval(a * near, series)
        bend[small] = near * near * near * polyval(a * near, polyder(series))
    return slope, bend


@cache
def _log_factorials() -> Floats:
    return np.array([math.lgamma(k + 1) for k in range(TABULATED + 1)])


def log_factorial(whole: Floats) -> Floats:
    """Return log(k!) of whole numbers from 0."""
    logs = _log_factorials().take(whole.astype(np.intp), mode="clip")
    if whole.max(initial=0) > TABULATED:
        large = whole > TABULATED
        k = whole[large]
        logs[large] = (k + 0.5) * np.log(k) - k + LOG_ROOT_TWO_PI + (1 / 12 - 1 / (360 * k * k)) / k
    return logs


def log_rising_product(a: float, whole: Floats) -> Floats:
    """Return as three rows the sum of log1p(a j) over j < k, for each whole k, and two derivatives by a.

    Unlike a difference of log gammas, this keeps its digits as `a` goes to 0.
    """
    largest = whole.max(initial=0)
    j = np.arange(min(largest, TABULATED))
    bounded = j / (1 + a * j)
    table = np.zeros((3, len(j) + 1))
    np.cumsum([np.log1p(a * j), bounded, -bounded * bounded], axis=1, out=table[:, 1:])
    sums = table.take(whole.astype(np.intp), axis=1, mode="clip")
    if largest > TABULATED:
        large = whole > TABULATED
        sums[:, large] += _midpoint_sums(a, whole[large] - 0.5)
        sums[:, large] -= _midpoint_sums(a, np.array([TABULATED - 0.5]))
    return sums


def _midpoint_sums(a: float, x: Floats) -> Floats:
    """The integral of log1p(a t) up to x with Euler and Maclaurin's correction, and its derivatives by a."""
    grown, value = 1 + a * x, damped_log(a, x)
    slope, bend = damped_log_slopes(a, x, value, x / grown)
    return np.array(
        [
            grown * value - x - a / grown / 24,
            x * value + grown * slope - 1 / grown**2 / 24,
            2 * x * slope + grown * bend + x / grown**3 / 12,
        ]
    )


def stirling_remainder(k: Floats | float) -> tuple[Any, Any, Any]:
    """Return log(gamma(k)) less Stirling's formula, and two derivatives by log(k), all without cancelling."""
    from scipy.special import digamma, gammaln, zeta

    t = 1 / np.maximum(k, 20.0)
    terms = {1: t / 12, 3: -(t**3) / 360, 5: t**5 / 1260, 7: -(t**7) / 1680, 9: t**9 / 1188}
    series = [sum((-power) ** order * term for power, term in terms.items()) for order in range(3)]
    value = gammaln(k) - (k - 0.5) * np.log(k) + k - LOG_ROOT_TWO_PI
    slope = k * (digamma(k) - np.log(k)) + 0.5
    bend = slope - 0.5 + k * (k * zeta(2, k) - 1)
    far = np.greater_equal(k, 20.0)
    return np.where(far, series[0], value), np.where(far, series[1], slope), np.where(far, series[2], bend)
