"""How many steps each row of a series lies after the one before, and the errors where that is undefined."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.design.series import Keys, Series
from noisefit.design.series_steps import Clock, time_text
from noisefit.errors import DataError, quoted, row_label
from noisefit.numerics import Floats, Ints

_LONGEST_GAP = 2.0**53  # a float64 counts no further


class Timeline(NamedTuple):
    """The order column of one or more series, and its step."""

    order: str | None
    dated: bool
    clock: Clock

    @classmethod
    def of(cls, series: Series, dated: bool) -> Timeline:
        """Return the timeline whose step is the smallest gap within a series. Ties raise a DataError."""
        check_series(series, dated)
        spacing = series.spacing
        if series.order is None or not spacing.single_count:
            return cls(series.order, dated, Clock())
        if spacing.coded_dates and spacing.whole and spacing.largest > spacing.smallest and not dated:
            raise DataError(
                f"Column {quoted(series.order)} looks like dates written as numbers, such as 202401, whose "
                "differences are no spans of time. Turn it into dates, or into a count of steps from 0."
            )
        return cls(series.order, dated, Clock.of(spacing, dated))

    def gaps(self, keys: Keys) -> Ints:
        """Return each sorted row's steps since the row before, or 0 where a series or these rows begin."""
        gaps = np.zeros(len(keys.times))
        gaps[1:] = self.clock.steps(keys.times[:-1], keys.times[1:])
        starts = keys.starts()
        wrong = ~((gaps >= 1) | starts)
        if wrong.any():
            row = int(wrong.argmax())
            raise self.off_step(keys.times[row - 1], keys.times[row], int(keys.positions[row]))
        gaps[starts] = 0
        return whole_steps(gaps)

    def off_step(self, earlier: float, later: float, position: int) -> DataError:
        """Return the error for a row whose time is no whole number of steps after an earlier one."""
        return DataError(
            f"In {row_label(position)}, {quoted(self.order)} is {time_text(later, self.dated)}, which is not "
            f"a whole number of steps after {time_text(earlier, self.dated)}. The step is the smallest gap "
            f"of the fitted rows, {self.clock.describe()}. Round the times to a regular step, or give the "
            "order as a count of steps; cov='hac' needs no regular step."
        )


def whole_steps(steps: Floats) -> Ints:
    return np.minimum(steps, _LONGEST_GAP).astype(np.int64)


def check_series(series: Series, dated: bool) -> None:
    """Raise a DataError if two rows of a series have one time, or if their times cannot be told."""
    tally = series.design.tally
    if series.order is None and series.rearranged and tally.used < tally.seen:
        raise DataError(
            f"The rows of the groups in {quoted(series.group)} are mixed and some are left out, so the gaps "
            "in each series cannot be told. State order=, or list each group's rows together."
        )
    if series.spacing.smallest != 0:
        return
    last: list[Keys] = []
    for _, own in series.blocks():
        keys = Keys.stack([*last, own])
        refuse_ties(keys, series.order, series.group, dated)
        last = [keys.take(slice(-1, None))]


def refuse_ties(keys: Keys, order: str | None, group: str | None, dated: bool) -> None:
    """Raise a DataError that names the first two sorted rows of one series with the same time."""
    tied = np.flatnonzero((keys.times[1:] == keys.times[:-1]) & ~keys.starts()[1:])
    if not len(tied):
        return
    first, second = keys.positions[tied[0] : tied[0] + 2].tolist()
    within, remedy = "", "If the data holds several series, name the column that tells them apart as group="
    if group is not None:
        within, remedy = f" within one level of {quoted(group)}", "Choose a group= that tells them apart"
    raise DataError(
        f"{quoted(order)} is {time_text(keys.times[tied[0]], dated)} in both {row_label(first)} and "
        f"{row_label(second)}{within}, and a series has one row for each time. {remedy}, or average "
        "such rows."
    )
