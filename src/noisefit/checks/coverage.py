"""Do the intervals hold the share of rows that they claim: overall, by fitted value, and in each level?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from noisefit.checks.groups import LEVELS, SMALLEST, GroupSums
from noisefit.checks.verdict import CLEAR, Judgement, Skipped, among, verdict_of
from noisefit.numerics import Floats

# The harmless range of the share that each interval misses. The 99% one may miss nothing.
_HARMLESS = np.array([[0.45, 0.025, -0.01], [0.55, 0.075, 0.0175]])
_NOMINAL = 1 - np.array(LEVELS)


class Cell(NamedTuple):
    """One interval in one group. For a working noise `level` is its quantile, and inside means below."""

    by: str  # "all", "fitted", or "factor"
    factor: str
    group: str
    rows: float
    level: float
    inside: float  # shares of the rows
    below: float
    above: float
    p_value: float  # of this cell alone
    severity: float  # the error over the largest harmless one


@dataclass(frozen=True)
class Coverage(Judgement):
    """The effect is the share inside less the stated level, in the worst cell."""

    cells: tuple[Cell, ...]
    worst: Cell

    def overall(self, level: float) -> Cell:
        return next(cell for cell in self.cells if cell.by == "all" and cell.level == level)


def severity(missed: Floats) -> Floats:
    """Of the shares that the intervals at `LEVELS` miss. From 1 on, the error is material."""
    low, high = _HARMLESS - _NOMINAL
    return np.asarray(np.maximum((missed - _NOMINAL) / low, (missed - _NOMINAL) / high))


def judge(groups: Sequence[GroupSums], tau: float | None, inflation: float) -> Judgement:
    """With `tau`, the only claim is that this share of the rows lies below the fit."""
    cells = [cell for sums in groups for cell in cells_of(sums, tau, inflation)]
    if not cells:
        return Skipped.because("few rows")
    # All rows together get half of the chance of a false alarm, however many groups there are.
    overall = sum(cell.by == "all" for cell in cells)
    shares = 1 + (len(cells) > overall)
    p_values = [
        among(c.p_value, shares * (overall if c.by == "all" else len(cells) - overall)) for c in cells
    ]
    clear = [cell for cell, p_value in zip(cells, p_values, strict=True) if p_value < CLEAR]
    worst = max(clear, key=_harm) if clear else cells[int(np.argmin(p_values))]
    verdict = verdict_of(min(p_values), worst.severity >= 1)
    return Coverage(verdict, min(p_values), worst.inside - worst.level, tuple(cells), worst)


def _harm(cell: Cell) -> tuple[bool, bool, float]:
    """Among material errors, an interval that is too narrow is the worse."""
    return cell.severity >= 1, cell.inside < cell.level, cell.severity


def cells_of(sums: GroupSums, tau: float | None, inflation: float) -> list[Cell]:
    kind, labels, factor = sums.grouping
    judged = np.flatnonzero(sums.counts >= (1 if kind == "all" else SMALLEST))
    counts = sums.counts[judged, None]
    if tau is None:
        levels = np.array(LEVELS)
        below, above = sums.misses()[judged].transpose(1, 0, 2) / counts
        severities = severity(below + above)
    else:
        levels = np.array([tau])
        # A row on the fit may count for either side.
        higher, pinned = sums.bands[judged, 1].sum(axis=1, keepdims=True), sums.pinned[judged, None]
        counts = counts + pinned
        above = np.clip(1 - tau, higher / counts, (higher + pinned) / counts)
        below = np.zeros_like(above)
        severities = np.abs(1 - above - tau) / min(0.05, tau / 2, (1 - tau) / 2)
    trials, missed = counts / inflation, np.minimum(below + above, 1.0)
    at_least = betainc(np.maximum(missed * trials, 1e-300), (1 - missed) * trials + 1, 1 - levels)
    at_most = betainc(np.maximum((1 - missed) * trials, 1e-300), missed * trials + 1, levels)
    p_values = np.minimum(2 * np.minimum(at_least, at_most), 1.0)
    figures = np.stack(
        np.broadcast_arrays(counts, levels, 1 - missed, below, above, p_values, severities), -1
    )
    name = "" if factor is None else factor.label
    return [
        Cell(kind, name, labels[group], *numbers)
        for group, of_group in zip(judged.tolist(), figures.tolist(), strict=True)
        for numbers in of_group
    ]
