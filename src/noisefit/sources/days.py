"""Dates and durations as a model holds them: as days, which for a date count from 1970-01-01."""

from __future__ import annotations

import math

import numpy as np

from noisefit.numerics import Array, Floats

SECONDS_A_DAY = 86_400
MILLISECONDS_A_DAY = 1000 * SECONDS_A_DAY
MICROSECONDS_A_DAY = 1e6 * SECONDS_A_DAY
YEAR = r"(?:1[89]|2[01])[0-9]{2}"  # the pattern of a number that is likely to be a year


def as_days(values: Array) -> Floats:
    """Return NumPy's durations or dates in days."""
    since_epoch = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
    days: Floats = since_epoch / np.timedelta64(1, "D")
    return days


def date_text(days: float) -> str:
    """Return the date, without the time of day, as in 2010-01-31."""
    return str(np.datetime64(math.floor(days), "D"))


def moment_text(moment: object) -> str:
    """Return a date or a time as a label, without the time of day if that is midnight."""
    return str(moment).removesuffix(" 00:00:00")
