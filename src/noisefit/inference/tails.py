"""Reference distributions for tests and intervals. Infinite degrees of freedom give their limits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from noisefit.errors import NoisefitError, quoted
from noisefit.numerics import Floats

LEVEL = 0.95  # of the intervals that are printed and drawn
LEVELS = (0.5, 0.95, 0.99)  # of the intervals that are judged
_EXACT_CRITICAL_VALUES = 2000  # each costs a search of about a microsecond


@dataclass(frozen=True, slots=True)
class TestResult:
    """`df` is a pair for an F statistic, a number for a chi-squared one, and None where there is none."""

    __test__ = False  # not a test case, whatever pytest makes of the name

    name: str
    statistic: float
    df: tuple[int, float] | int | None
    p_value: float

    def __repr__(self) -> str:
        degrees = f"{self.df[0]} and {round(self.df[1], 2)}" if isinstance(self.df, tuple) else self.df
        on = "" if degrees is None else f" on {degrees} degrees of freedom"
        return f"{self.name} = {self.statistic:.5g}{on}, p = {self.p_value:.4g}"


def chi_squared_test(statistic: float, df: int, name: str = "chi-squared") -> TestResult:
    from scipy.special import chdtrc

    return TestResult(name, float(statistic), df, float(chdtrc(df, statistic)))


def wald_test(chi_squared: float, restrictions: int, df: float) -> TestResult:
    """Return an F test if the variance is estimated on `df` degrees of freedom, else a chi-squared test."""
    from scipy.special import fdtrc

    if math.isinf(df):
        return chi_squared_test(chi_squared, restrictions)
    statistic = float(chi_squared) / restrictions
    return TestResult(
        "F",
        statistic,
        (restrictions, int(df) if df == int(df) else float(df)),
        float(fdtrc(restrictions, df, statistic)),
    )


def two_sided_p(statistics: Floats, df: float | Floats) -> Floats:
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(df, -np.abs(statistics)))


def critical_value(level: float, df: float) -> float:
    """Return how many standard errors an interval reaches to either side."""
    from scipy.special import stdtrit

    return -float(stdtrit(df, (1 - checked_level(level)) / 2))


def critical_values(level: float, df: Floats | float) -> Floats | float:
    """Return `critical_value` for each of many degrees of freedom."""
    from scipy.special import stdtrit

    if not isinstance(df, np.ndarray):
        return critical_value(level, df)
    tail = (1 - checked_level(level)) / 2
    if df.size <= _EXACT_CRITICAL_VALUES:
        return np.asarray(-stdtrit(df, tail))
    # The log of the critical value is so smooth in 1 / df that interpolation keeps seven digits.
    grid = np.linspace(1 / np.nanmax(df), 1 / np.nanmin(df), _EXACT_CRITICAL_VALUES)
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp(np.interp(1 / df, grid, np.log(-stdtrit(1 / grid, tail)))))


def checked_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise NoisefitError(f"level must lie between 0 and 1, such as 0.95; it is {quoted(level)}.")
    return float(level)


def checked_probs(probs: Any) -> Floats:
    try:
        values = np.atleast_1d(np.asarray(probs, dtype=float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not ((values > 0) & (values < 1)).all():
        raise NoisefitError(
            f"probs must be numbers between 0 and 1, such as [0.1, 0.5, 0.9], not {quoted(probs)}."
        )
    return values
