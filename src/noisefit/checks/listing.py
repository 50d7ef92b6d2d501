"""The columns that the model leaves unused. No verdict rests on them, but advice may name one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from noisefit.checks.context import CheckContext
from noisefit.checks.neighbours import Serial
from noisefit.checks.verdict import FEWEST
from noisefit.errors import NoisefitError
from noisefit.numerics import Array
from noisefit.sources.base import Factor, Role

_MOST_COLUMNS = 50
_FEWEST_GROUPS = 5  # fewer are no ground for a random effect or for clustered errors


def listing_column(context: CheckContext, serial: Serial) -> str | None:
    """Return a column by whose groups the rows are listed, if neighbours are alike only within those."""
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
            best, least = name, deviance
    return best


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
