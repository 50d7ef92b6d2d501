"""From a design to the maxima of its autoregressive likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.series import Keys, Series
from noisefit.design.series_gaps import Timeline
from noisefit.errors import DataError, FitError, NoisefitError
from noisefit.numerics import Floats
from noisefit.solvers.dependent.autoregression.dependence import Autoregression, SeriesEnds
from noisefit.solvers.dependent.autoregression.likelihood import SeriesLikelihood
from noisefit.solvers.dependent.autoregression.process import Process
from noisefit.solvers.dependent.autoregression.states import States
from noisefit.solvers.dependent.autoregression.stretches import Stretches
from noisefit.solvers.dependent.autoregression.sums import LaggedSums, lagged_sums
from noisefit.solvers.dependent.autoregression.whitened import weighted_table
from noisefit.solvers.dependent.gls import Maximum
from noisefit.solvers.least_squares.normal_equations import LeastSquares

# A Newton step takes time as the fifth power of the order, and is a fraction of a second at this one.
MAX_ORDER = 50
# The sums of a window of (order + 1) x (coefficients + 1) cells then take 50 MB a copy.
MAX_WINDOW_CELLS = 2500
_LEAST_DF = 2.0


@dataclass(frozen=True)
class SeriesProblem:
    """The likelihood of the least-squares residuals, which are measured in `unit`."""

    series: Series
    timeline: Timeline
    sums: LaggedSums
    likelihood: SeriesLikelihood
    unit: float

    @classmethod
    def of(
        cls, design: Design, start: LeastSquares, lags: int, order: str | None, group: str | None, dated: bool
    ) -> SeriesProblem:
        """Sum the rows of a design that is not yet in working coordinates."""
        nobs, location = design.tally.nobs, start.location
        _refuse_beyond_limits(design, start, lags)
        series = Series(design.in_basis(start.basis), order, group)
        timeline = Timeline.of(series, dated)
        known = design.layout.known_scale
        unit = known or start.variation.residual / math.sqrt(nobs)

        def columns(block: Block) -> Floats:
            table = weighted_table(block)
            table[-1] = (table[-1] - location @ table[:-1]) / unit
            return table

        sums = lagged_sums(series, timeline, lags, columns)
        if not sums.window_count and series.longest <= lags:
            raise DataError(
                f"correlation='ar({lags})' needs a series of more than {lags} rows, and the longest has "
                f"{series.longest}. Use a lower order, or a group with more rows in each level."
            )
        return cls(series, timeline, sums, SeriesLikelihood(sums, lags, nobs, known and 1.0), unit)

    def dependence(self, best: Maximum) -> Autoregression:
        theta = self.likelihood.bounded(best.theta)
        ends = None if self.timeline.order is None else self._ends(theta, best.coef)
        sigma, satterthwaite = best.sigma * self.unit, best.satterthwaite(least=_LEAST_DF)
        return Autoregression(theta, sigma, self.timeline, self.series.grouping, ends, satterthwaite)

    def _ends(self, theta: Floats, coef: Floats) -> SeriesEnds:
        order, count, endings = len(theta), self.series.count, self.sums.endings
        last = Keys.stack([ending.last for ending in endings])
        values, gaps, counts = Stretches.stack([ending.rows for ending in endings])
        values[:, -1] = (values[:, -1] - values[:, :-1] @ coef) * self.unit
        times, states = np.empty(count), States.zeros(count, order, values.shape[1])
        times[last.series] = last.times
        if counts.any():
            from noisefit.solvers.dependent.autoregression.kalman import run_filter

            run_filter(Process(theta), values, gaps, states, last.series[np.cumsum(gaps == 0) - 1])
        else:
            states.means[last.series] = values.reshape(count, order, -1)[:, ::-1]
        return SeriesEnds(times, states)


def _refuse_beyond_limits(design: Design, start: LeastSquares, lags: int) -> None:
    nobs, rank = design.tally.nobs, len(start.location)
    if design.layout.counted:
        raise NoisefitError(
            "counts has no meaning with correlation, since a series has one row for each time. If a row is "
            "the mean of several observations, give their number as weights."
        )
    if lags > MAX_ORDER:
        raise NoisefitError(
            f"correlation='ar({lags})' is beyond the limit of {MAX_ORDER} lags. Put a season into the "
            "formula, as with fourier(), or use cov='hac'."
        )
    if (lags + 1) * (rank + 1) > MAX_WINDOW_CELLS:
        raise NoisefitError(
            f"With correlation='ar({lags})' the limit is {MAX_WINDOW_CELLS // (lags + 1) - 1:,} "
            f"coefficients, and the model has {rank:,}. Use fewer, or clustered or hac errors."
        )
    if nobs <= rank + lags + 1:
        raise DataError(
            f"{nobs:,} rows cannot determine {rank:,} coefficients, a scale and an autoregression of order "
            f"{lags}. Use more rows, fewer terms or a lower order."
        )
    if not start.variation.residual:
        raise FitError(
            "The fit passes through every row, so no noise is left to correlate. Leave out correlation."
        )
