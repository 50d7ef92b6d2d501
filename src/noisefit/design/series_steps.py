"""The step of a series, and how many steps lie between two of its times. Dates are days since 1970."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from noisefit.numerics import Flags, Floats, Ints
from noisefit.sources.days import SECONDS_A_DAY

_DAYS_PER_MONTH = 365.2425 / 12
# Times such as 1990.083 are rounded, so a gap may miss a multiple of the step by this share of a step.
_ROUNDING = 0.02
# Gaps below this multiple of the smallest one are single steps, and their mean is the step.
_SINGLE_STEP = 1.25
# Dates with a time zone arrive in UTC, where a change to summer time makes a day an hour shorter.
_SUMMER_TIME = 1.001 / 24
# The first Friday or the last working day of a month wanders by up to so many days.
_MONTH_SLACK = 7.0
_SHORTEST_MONTH = 25.0
# Added to a time in UTC, one of these gives the local date in any time zone.
_ZONES = (0.0, 14 / 24, -12 / 24)
_FIRST_MONDAY = 4
_UNITS = {"week": 7 * SECONDS_A_DAY, "day": SECONDS_A_DAY, "hour": 3600, "minute": 60, "second": 1}


class Spacing(NamedTuple):
    """A summary of the gaps between neighbouring times. Its last fields mean something only for dates."""

    smallest: float = math.inf
    largest: float = -math.inf
    single_total: float = 0.0  # of the gaps that are about as small as the smallest
    single_count: int = 0
    divisor: int = 0  # the greatest common one of the gaps, rounded
    whole: bool = True  # every gap is a whole number
    same_day: bool = True  # neighbours share their day of the month, as far as both months have it
    weekends: tuple[bool, ...] = (False,) * len(_ZONES)  # for each zone, whether a time lies in a weekend
    coded_dates: bool = True  # every time reads as a date in the form 202401 or 20240131

    @classmethod
    def of(cls, earlier: Floats, later: Floats) -> Spacing:
        if not len(later):
            return cls()
        gaps = later - earlier
        smallest, largest = float(gaps.min()), float(gaps.max())
        if smallest <= 0:
            return cls(smallest, largest)
        distinct = gaps[:1] if smallest == largest else gaps
        single = gaps if largest < _SINGLE_STEP * smallest else gaps[gaps < _SINGLE_STEP * smallest]
        rounded = np.rint(np.minimum(distinct, 2.0**62))
        return cls(
            smallest,
            largest,
            float(single.sum()),
            len(single),
            1 if round(smallest) == 1 else int(np.gcd.reduce(rounded.astype(np.int64))),
            bool((rounded == distinct).all()),
            smallest >= _SHORTEST_MONTH and _share_their_day(earlier, later),
            _weekends(earlier, later, smallest),
            _are_coded_dates(earlier) and _are_coded_dates(later),
        )

    def merged(self, other: Spacing) -> Spacing:
        smallest = min(self.smallest, other.smallest)
        single = [part for part in (self, other) if part.smallest < _SINGLE_STEP * smallest]
        return Spacing(
            smallest,
            max(self.largest, other.largest),
            sum(part.single_total for part in single),
            sum(part.single_count for part in single),
            math.gcd(self.divisor, other.divisor),
            self.whole and other.whole,
            self.same_day and other.same_day,
            tuple(map(bool.__or__, self.weekends, other.weekends)),
            self.coded_dates and other.coded_dates,
        )


def _share_their_day(earlier: Floats, later: Floats) -> bool:
    def day_of_month(days: Floats) -> tuple[Ints, Flags]:
        dates = np.rint(days.clip(-1e9, 1e9)).astype(np.int64).view("datetime64[D]")
        months = dates.astype("datetime64[M]")
        return (dates - months).astype(int), (dates + 1).astype("datetime64[M]") != months

    (first, first_ends_month), (second, second_ends_month) = day_of_month(earlier), day_of_month(later)
    cut_short = np.where(first < second, first_ends_month, second_ends_month)
    return bool(((first == second) | cut_short).all())


def _weekends(earlier: Floats, later: Floats, smallest: float) -> tuple[bool, ...]:
    def seen(times: Floats, zone: float) -> bool:
        return bool(((times + (zone - _FIRST_MONDAY)) % 7 >= 5).any())

    if smallest < 1 - _SUMMER_TIME:
        return (True,) * len(_ZONES)
    # A week of rows settles it for most series, which saves the look at all of them.
    return tuple(seen(later[:7], zone) or seen(later, zone) or seen(earlier, zone) for zone in _ZONES)


def _are_coded_dates(times: Floats) -> bool:
    if not 180_001 <= times[0] <= 22_001_231:
        return False
    months = times if times[0] < 1e6 else times // 100
    valid = (months > 180_000) & (months < 220_100) & (months % 100 >= 1) & (months % 100 <= 12)
    return bool((valid & (times % 100 >= 1) & (times % 100 <= 31)).all())


class Clock(NamedTuple):
    """Counts the steps between times. One step is `size` of the unit."""

    unit: Literal["number", "day", "weekday", "month"] = "number"
    size: float = 1.0
    slack: float = 0.0  # by how many steps a gap may miss a whole number of them
    zone: float = 0.0  # for weekdays, what turns a time into its local date

    @classmethod
    def of(cls, spacing: Spacing, dated: bool) -> Clock:
        """Return the clock whose step is the smallest gap, which must be above 0."""
        smallest = spacing.smallest
        mean = spacing.single_total / spacing.single_count if spacing.single_count else smallest
        if not dated:
            return cls("number", smallest) if spacing.whole else cls("number", mean, _ROUNDING)
        days = round(smallest)
        if days < 1 or abs(smallest - days) > _SUMMER_TIME:
            return cls("day", mean, _ROUNDING)
        months = round(smallest / _DAYS_PER_MONTH)
        monthly = smallest >= _SHORTEST_MONTH and abs(smallest - months * _DAYS_PER_MONTH) <= _MONTH_SLACK
        if monthly and (spacing.same_day or spacing.divisor != days):
            return cls("month", months, _MONTH_SLACK / (months * _DAYS_PER_MONTH))
        if days == 1 and spacing.largest > 2 and not all(spacing.weekends):
            return cls("weekday", 1.0, 0.0, _ZONES[spacing.weekends.index(False)])
        return cls("day", days, _SUMMER_TIME / days)

    def steps(self, earlier: Floats, later: Floats) -> Floats:
        """Return the number of steps between each pair of times, or NaN where it is not whole."""
        if self.unit == "weekday":
            return self._weekdays(later) - self._weekdays(earlier)
        exact = (later - earlier) / (self.size * _DAYS_PER_MONTH if self.unit == "month" else self.size)
        steps = np.rint(exact)
        steps[np.abs(exact - steps) > self.slack] = np.nan
        return steps

    def _weekdays(self, times: Floats) -> Floats:
        weeks, days = np.divmod(np.floor(times + self.zone) - _FIRST_MONDAY, 7)
        return np.where(days < 5, 5 * weeks + days, np.nan)

    def describe(self) -> str:
        """Return the step in words, such as "3 months"."""
        size, unit = self.size, str(self.unit)
        if unit == "number":
            return f"{size:.6g}"
        if unit == "month" and size % 12 == 0:
            size, unit = size / 12, "year"
        elif unit == "day":
            seconds = float(f"{size * SECONDS_A_DAY:.6g}")
            unit = next((name for name, length in _UNITS.items() if seconds % length == 0), "second")
            size = seconds / _UNITS[unit]
        return f"{size:g} {unit}" if size == 1 else f"{size:g} {unit}s"


def time_text(time: float, dated: bool) -> str:
    """Return a time as its user would write it."""
    if not dated:
        return f"{time:.15g}"
    moment = np.datetime64(round(time * SECONDS_A_DAY * 1000), "ms")
    return str(np.datetime_as_string(moment, unit="auto")).replace("T", " ")
