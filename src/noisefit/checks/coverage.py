"""Do the intervals hold the share of rows that they claim: overall, by fitted value, and in each level?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from noisefit.checks.advice import CURVE, FREE_SCALE, NO_ADVICE, REFIT, Advice, advise, change
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.drift import Departure, gravest_departure
from noisefit.checks.groups import SMALLEST, FactorLevels, FittedBins
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import BANDS, LEVELS, ResidualRows, misses
from noisefit.checks.verdict import (
    CLEAR,
    FEW_ROWS,
    Case,
    Judgement,
    sidak_adjust,
    verdict_of,
)
from noisefit.checks.wording import joined, percent
from noisefit.numerics import Floats

# The harmless range of the share that each interval misses. The 99% one may miss nothing.
_HARMLESS = np.array([[0.45, 0.025, -0.01], [0.55, 0.075, 0.0175]])
_NOMINAL = 1 - np.array(LEVELS)
_HARMLESS_QUANTILE = 0.05  # by which the share below a fitted quantile may be off
_BINS = 5


class Cell(NamedTuple):
    """One interval in one group. For a fitted quantile `level` is its share, and inside means below."""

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


def group_name(cell: Cell) -> str:
    """Return the cell's rows as a sentence names them."""
    if cell.by == "all":
        return "rows"
    return f"rows fitted {cell.group}" if cell.by == "fitted" else f"rows with {cell.factor} = {cell.group}"


@dataclass(frozen=True)
class Coverage(Judgement):
    """The effect is the share inside less the stated level, in the worst cell."""

    cells: tuple[Cell, ...]
    worst: Cell
    departure: Departure | None = None  # of new rows that clearly differ from the fitted ones

    @property
    def distorts_others(self) -> bool:
        return self.departure is not None and self.departure.kind != "width"

    def overall(self, level: float) -> Cell:
        return next(cell for cell in self.cells if cell.by == "all" and cell.level == level)

    def describe(self, case: Case) -> tuple[str, Advice]:
        worst = self.worst
        if case.fitted.solution.family.target_quantile is not None:
            cell = self.cells[0] if self.verdict == "ok" else worst
            message = (
                f"{percent(cell.inside)} of {group_name(cell)} lie below the fitted {cell.level:g} quantile."
            )
            if self.verdict == "ok":
                return message, NO_ADVICE
            return self._unless_harmless(message, CURVE)
        if self.verdict == "ok":
            shares = joined([percent(self.overall(level).inside) for level in LEVELS])
            return (
                f"The 50%, 95% and 99% intervals hold {shares} of rows, and no group is clearly off.",
                NO_ADVICE,
            )
        if self.departure is not None:
            cell = self.overall(0.95)
            message = (
                f"The predictions are off: {self.departure.describe()}. {percent(cell.below)} of rows fall "
                f"below the 95% interval and {percent(cell.above)} above it."
            )
            return self._unless_harmless(message, REFIT)
        rows = "" if worst.by == "all" else f"Among {group_name(worst)}, the "
        message = (
            f"{rows or 'The '}{worst.level:.0%} interval holds {percent(worst.inside)} where it should hold "
            f"{worst.level:.0%}."
        )
        if worst.by != "all":
            message += f" Of all rows it holds {percent(self.overall(worst.level).inside)}."
        return self._unless_harmless(message, _advice(case))


def _advice(case: Case) -> Advice:
    fitted = case.fitted
    if not case.training:
        return REFIT
    if remedy := case.remedy(
        "support", "linearity", "dispersion", "zeros", "constant_scale", "shape", "outliers"
    ):
        return remedy
    if fitted.model.layout.known_scale is not None:
        return FREE_SCALE
    if case.rivals or fitted.model.spec.dependent:
        return advise("For intervals, fit quantiles, which assume no shape.")
    return advise("Try ", change(noise="auto"), ", which chooses a noise and a scale, or fit quantiles.")


def severity(missed: Floats) -> Floats:
    """Return how far the shares that the intervals at `LEVELS` miss are off. From 1 on, that is material."""
    low, high = _HARMLESS - _NOMINAL
    return np.asarray(np.maximum((missed - _NOMINAL) / low, (missed - _NOMINAL) / high))


class CoverageCheck(Assumption):
    """For a fitted quantile, the only claim is that its share of the rows lies below it."""

    name = "coverage"
    needs_spread = True
    needs_distribution = False

    def __init__(self, context: CheckContext) -> None:
        self.bins, self.factors = FittedBins.of(context, _BINS), FactorLevels.each(context)
        self.tau = context.solution.family.target_quantile

    def summarise(self, rows: ResidualRows) -> tuple[Floats, ...]:
        """Return for each group its rows in each of the `BANDS`, and then those that lie on the fit."""
        bands = rows.bands if rows.usable is rows.counts else np.where(rows.usable > 0, rows.bands, BANDS)
        width = BANDS + 1

        def table(groups: FittedBins | FactorLevels) -> Floats:
            rows_in = np.bincount(
                groups.codes(rows) * width + bands, rows.block.counts, len(groups.labels) * width
            )
            return rows_in.reshape(-1, width).astype(float)

        return table(self.bins), *map(table, self.factors)

    def cells(self, tables: Sequence[Floats], inflation: float = 1.0) -> list[Cell]:
        """Return the figures of all rows, and then those of each group that is large enough."""
        by_fitted, *by_factor = tables
        cells = self._cells("all", "", [""], by_fitted.sum(axis=0, keepdims=True), inflation)
        if len(self.bins.edges):
            cells += self._cells("fitted", "", self.bins.labels, by_fitted, inflation)
        for levels, table in zip(self.factors, by_factor, strict=True):
            cells += self._cells("factor", levels.factor.label, levels.labels, table, inflation)
        return cells

    def judge(self, context: CheckContext, summary: Sequence[Floats], allowance: Allowance) -> Judgement:
        cells = self.cells(summary, allowance.whole.size if self.tau is None else allowance.whole.level)
        if not cells:
            return FEW_ROWS
        # All rows together get half of the chance of a false alarm, however many groups there are.
        overall = sum(cell.by == "all" for cell in cells)
        halves = 2 if len(cells) > overall else 1
        p_values = [
            sidak_adjust(cell.p_value, halves * (overall if cell.by == "all" else len(cells) - overall))
            for cell in cells
        ]
        clear = [cell for cell, p_value in zip(cells, p_values, strict=True) if p_value < CLEAR]
        worst = max(clear, key=_harm) if clear else cells[int(np.argmin(p_values))]
        verdict = verdict_of(min(p_values), worst.severity >= 1)
        found = Coverage(verdict, min(p_values), worst.inside - worst.level, tuple(cells), worst)
        departure = (
            None if context.training or self.tau is not None else gravest_departure(context, allowance)
        )
        if departure is None or (clear and not departure.material):
            return found
        p_value = min(departure.p_value, found.p_value)
        return replace(
            found, verdict=verdict_of(p_value, departure.material), p_value=p_value, departure=departure
        )

    def _cells(
        self, by: str, factor: str, labels: Sequence[str], table: Floats, inflation: float
    ) -> list[Cell]:
        judged = np.flatnonzero(table[:, :BANDS].sum(axis=1) >= (1 if by == "all" else SMALLEST))
        bands, pinned, tau = table[judged, :BANDS], table[judged, BANDS:], self.tau
        counts = bands.sum(axis=1, keepdims=True)
        if not len(judged):
            return []
        if tau is None:
            levels = np.array(LEVELS)
            below, above = misses(bands).transpose(1, 0, 2) / counts
            severities = severity(below + above)
        else:
            levels = np.array([tau])
            # A row on the fit may count for either side.
            higher, counts = bands[:, BANDS // 2 :].sum(axis=1, keepdims=True), counts + pinned
            above = np.clip(1 - tau, higher / counts, (higher + pinned) / counts)
            below = np.zeros_like(above)
            severities = np.abs(1 - above - tau) / min(_HARMLESS_QUANTILE, tau / 2, (1 - tau) / 2)
        trials, missed = counts / inflation, np.minimum(below + above, 1.0)
        at_least = betainc(np.maximum(missed * trials, 1e-300), (1 - missed) * trials + 1, 1 - levels)
        at_most = betainc(np.maximum((1 - missed) * trials, 1e-300), missed * trials + 1, levels)
        p_values = np.minimum(2 * np.minimum(at_least, at_most), 1.0)
        figures = np.stack(
            np.broadcast_arrays(counts, levels, 1 - missed, below, above, p_values, severities), -1
        )
        return [
            Cell(by, factor, labels[group], *numbers)
            for group, of_group in zip(judged.tolist(), figures.tolist(), strict=True)
            for numbers in of_group
        ]


def _harm(cell: Cell) -> tuple[bool, bool, float]:
    """Return a key to rank cells by. Among material errors, an interval that is too narrow is the worse."""
    return cell.severity >= 1, cell.inside < cell.level, cell.severity
