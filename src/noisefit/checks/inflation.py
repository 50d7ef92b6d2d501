"""How much more than among independent rows the checks' statistics vary under a true model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.checks.context import CheckContext, is_cut_off
from noisefit.checks.neighbours import LARGEST_CORRELATION, Serial, group_keys
from noisefit.checks.residuals import LARGEST_SIZE
from noisefit.numerics import Floats, Ints

# A large slant often runs to its limit on a few hundred rows. That fit is irregular, and further from the
# truth than theory allows for; in simulation this factor brings its false alarms down to the usual rate.
_CUT_OFF = 1.5
_SMOOTH_COLUMNS = 5  # a cubic and the mean take up about this many rows' worth of a series' correlation


class Inflation(NamedTuple):
    """Factors on the variance of a sum of residuals, and of a sum of their sizes or higher powers."""

    level: float = 1.0
    size: float = 1.0


@dataclass(frozen=True)
class Allowance:
    """The dependence that `cov` declares or that the check has found, so that no other test mistakes it."""

    context: CheckContext
    serial: Serial | None = None
    groups: tuple[str, ...] = ()  # columns whose rows are alike

    @cached_property
    def whole(self) -> Inflation:
        """The factors for a sum over all rows."""
        return self._with_estimation(1.0)

    @cached_property
    def sampled(self) -> Inflation:
        """The factors for a sum over the sample."""
        return self._with_estimation(self.sampled_share)

    @property
    def sampled_share(self) -> float:
        return float(self.context.rows.counts.sum() / self.context.nobs)

    def dependence(self, share: float) -> Inflation:
        """Return the factors that dependence alone gives a sum over this share of the rows.

        Normal scores that correlate by r have higher powers that correlate by at most r squared.
        """
        level = size = 1.0
        for codes, companions in self._groups:
            residuals = np.clip(self.context.rows.deviation, -LARGEST_SIZE, LARGEST_SIZE)
            correlation = self._within(codes, companions, residuals)
            level += companions * share / self.sampled_share * correlation
            size += companions * share / self.sampled_share * correlation**2
        if self.serial is not None:
            correlation = max(self.serial.correlation, 0.0)
            level += 2 * share * correlation / (1 - correlation)
            size += 2 * share * self.serial.correlation**2 / (1 - self.serial.correlation**2)
        return Inflation(level, size)

    def for_curve(self, curve: Floats, rest: Floats) -> float:
        """Return the factor for a curve in the sample's residuals, given the rest that it leaves of them.

        A missed curve makes neighbours alike too, so along a series only what it leaves counts as
        dependence. Among a few groups it would leave none. Either matters only as far as the curve itself
        is alike among those rows.
        """
        factor = 1.0
        for codes, companions in self._groups:
            factor += (
                companions
                * self._within(codes, companions, curve)
                * self._within(codes, companions, curve + rest)
            )
        if self.serial is not None and len(self._pairs[0]):
            of_rest, of_curve = (self._between_neighbours(values) for values in (rest, curve))
            of_rest += _SMOOTH_COLUMNS * (1 + of_rest) / len(rest)
            product = min(max(of_rest * of_curve, 0.0), LARGEST_CORRELATION)
            factor += 2 * product / (1 - product)
        return factor * self._shared(self.sampled_share)

    def _with_estimation(self, share: float) -> Inflation:
        level, size = self.dependence(share)
        irregular = _CUT_OFF if is_cut_off(self.context.solution) else 1.0
        return Inflation(level * self._shared(share), size * self._shared(share) * irregular)

    def _shared(self, share: float) -> float:
        """Return the factor for new rows, which all share the error of the estimates."""
        context = self.context
        return 1.0 if context.training else 1 + share * context.nobs / max(context.fitted.df_resid, 1)

    @cached_property
    def _groups(self) -> list[tuple[Ints, float]]:
        """For each grouping, the codes of the sample and how many companions an average row has in it."""
        rows = self.context.rows
        groups: list[tuple[Ints, float]] = []
        for name in self.groups:
            keys, labelled = group_keys(rows.block.columns[name])
            codes = np.unique(keys, return_inverse=True)[1]
            codes[~labelled] = len(codes) + np.arange(np.count_nonzero(~labelled))
            companions = np.square(np.bincount(codes, rows.counts)).sum() / rows.counts.sum() - 1
            if companions > 0:
                groups.append((codes, float(companions)))
        return groups

    def _within(self, codes: Ints, companions: float, values: Floats) -> float:
        """Return the correlation of two values of one group, or 0 if that is negative."""
        counts = self.context.rows.counts
        values = values - values @ counts / counts.sum()
        squares = np.square(values) @ counts
        if not squares:
            return 0.0
        products = np.square(np.bincount(codes, values * counts)).sum() / squares - 1
        return float(np.clip(products / companions, 0.0, 1.0))

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        assert self.serial is not None
        return self.serial.along.pairs(self.context.rows.block)

    def _between_neighbours(self, values: Floats) -> float:
        earlier, later = (values[rows] - values.mean() for rows in self._pairs)
        squares = (earlier @ earlier + later @ later) / 2
        return float(earlier @ later / squares) if squares else 0.0
