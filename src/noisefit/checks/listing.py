"""The columns that may explain the order of the rows. They can excuse an alarm, and advice names them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from noisefit.checks.context import CheckContext
from noisefit.checks.neighbours import Serial, is_regular
from noisefit.checks.verdict import FEWEST
from noisefit.errors import NoisefitError
from noisefit.formula.syntax import columns_of
from noisefit.numerics import Array
from noisefit.sources.base import Factor, Role

_MOST_COLUMNS = 50
_FEWEST_GROUPS = 5  # fewer are no ground for a random effect or for clustered errors


class Listing(NamedTuple):
    """A column by whose groups the rows are listed."""

    column: str
    serial: bool  # within a group, neighbours are more alike than other rows


def listing_of(context: CheckContext, serial: Serial) -> Listing | None:
    """Return an unused column by whose groups the rows are listed, if neighbours are alike within those."""
    best, least = None, np.inf
    for name, labels in _unused_labels(context):
        inside = serial.positions < len(labels)
        labels, residuals = labels[serial.positions[inside]], serial.residuals[inside]
        changes = labels[1:] != labels[:-1]
        groups = np.count_nonzero(changes) + 1
        if not _FEWEST_GROUPS <= groups <= len(labels) / 2 or groups > len(np.unique(labels)):
            continue
        # Half the mean square of a step is 1 less the correlation of its two rows.
        steps = np.square(np.diff(residuals)) / 2
        within, across = steps[~changes].mean(), steps[changes].mean()
        deviance = np.log(within) * np.count_nonzero(~changes) + np.log(across) * (groups - 1)
        if 1 - across < (1 - within) / 2 and deviance < least:
            codes = np.cumsum(np.append(False, changes))
            centred = residuals - (np.bincount(codes, residuals) / np.bincount(codes))[codes]
            correlation = 1 - within * (len(labels) - groups) / (centred @ centred)
            best, least = Listing(name, bool(correlation > 2 / np.sqrt(len(labels) - groups))), deviance
    return best


def is_sorted_in_groups(context: CheckContext, serial: Serial) -> bool:
    """Return whether the response only rises, or only falls, within the runs of some column's labels.

    A yes-or-no response has too few steps for this to show without the column.
    """
    if context.solution.family.support.continuous or context.dataset is None:
        return False
    own = (
        column.codes for column in context.dataset.rows.first().columns.values() if isinstance(column, Factor)
    )
    for labels in chain(own, (labels for _, labels in _unused_labels(context))):
        labels = labels[serial.positions[serial.positions < len(labels)]]
        within = labels[1:] == labels[:-1]
        steps = serial.response_steps[: len(within)][within]
        if 2 * within.sum() > len(within) and abs(steps.sum()) == np.abs(steps).sum() > 1:
            return True
    return False


def counting_column(context: CheckContext) -> str | None:
    """Return a column of the model that rises along the rows in regular steps, as a year does."""
    block = context.sample
    for name in columns_of(context.variables):
        column = block.columns[name]
        if not isinstance(column, Factor):
            times = np.asarray(column, dtype=float)
            if (times == np.round(times)).all() and is_regular(times[:-1], times[1:], dated=False):
                steps = np.diff(times) / np.diff(block.positions())
                if np.median(steps) == steps.min():
                    return name
    return None


def naming_column(context: CheckContext) -> str | None:
    """Return a column that has another label in every row, as one of studies has in a meta-analysis."""
    for name, labels in _unused_labels(context):
        if len(np.unique(labels)) == len(labels) >= min(context.nobs, FEWEST):
            return name
    return None


def _unused_labels(context: CheckContext) -> Iterator[tuple[str, Array]]:
    """Yield the leading rows of each unused column of text or whole numbers that has no gap."""
    dataset = context.dataset
    if dataset is None:
        return
    names = [name for name in dataset.source.names if name and name not in dataset.roles][:_MOST_COLUMNS]
    try:
        columns = dataset.source.select(dict.fromkeys(names, Role.EITHER)).first().columns if names else {}
    except NoisefitError:  # A stream may not be read again, and an unused column may be unreadable.
        return
    for name, column in columns.items():
        if isinstance(column, Factor):
            if column.codes.min(initial=0) >= 0:
                yield name, column.codes
        elif column.ndim == 1 and (column == np.round(column.astype(float))).all():
            yield name, column
