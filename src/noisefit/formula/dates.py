"""Dates in formulas. A date column reaches a formula as days since 1970-01-01."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from noisefit.numerics import Floats
from noisefit.sources.days import MILLISECONDS_A_DAY

CALENDAR_FACTORS = ("month", "weekday", "hour")
CALENDAR = ("year", *CALENDAR_FACTORS)
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

_EPOCH = datetime(1970, 1, 1)
_YEAR_FIRST = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def days_of(text: object) -> float | None:
    """Return the days since 1970 of a date such as "2010-01-31" or "2010-01-31 14:30", or else None."""
    if not isinstance(text, str) or not _YEAR_FIRST.match(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    # A column's times are read by their own clock, so a zone here would have nothing to refer to.
    return None if moment.tzinfo else (moment - _EPOCH) / timedelta(days=1)


def milliseconds_of(days: Any) -> Any:
    """Return whole milliseconds. A fraction of a day is inexact, and 14:00 may be held as just before it."""
    return np.rint(days * MILLISECONDS_A_DAY)


def calendar_part(part: str, days: Floats) -> Floats:
    """Return each date's year, month from 1, hour from 0, or place in `WEEKDAYS`."""
    milliseconds: Floats = milliseconds_of(days)
    if part == "hour":
        return np.floor(milliseconds / (MILLISECONDS_A_DAY / 24)) % 24
    whole_days = np.floor(milliseconds / MILLISECONDS_A_DAY)
    if part == "weekday":
        return np.asarray((whole_days + _EPOCH.weekday()) % 7)
    months = whole_days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.where(np.isnan(days), np.nan, _EPOCH.year + months // 12 if part == "year" else months % 12 + 1)
