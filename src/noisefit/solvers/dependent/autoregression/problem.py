"""A design's rows as the likelihood of an autoregression, and as the states that its series end in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.model import Model
from noisefit.design.series import Keys, Series
from noisefit.design.series_gaps import Timeline
from noisefit.errors import DataError
from noisefit.numerics import Floats
from noisefit.solvers.dependent.autoregression.dependence import Autoregression, SeriesEnds
from noisefit.solvers.dependent.autoregression.likelihood import SeriesLikelihood
from noisefit.solvers.dependent.autoregression.process import Process
from noisefit.solvers.dependent.autoregression.states import States
from noisefit.solvers.dependent.autoregression.stretches import Stretches
from noisefit.solvers.dependent.autoregression.sums import LaggedSums, lagged_sums
from noisefit.solvers.dependent.autoregression.whitened import weighted_table
from noisefit.solvers.dependent.gls import Maximum
from noisefit.solvers.dependent.gls_solution import ScaledResiduals
from noisefit.sources.base import DATE_ROLES

# Near a unit root Satterthwaite's approximation falls towards 0, and its intervals would be far too wide.
_LEAST_DF = 2.0


@dataclass(frozen=True)
class SeriesProblem:
    """The likelihood of some residuals, which are measured in `unit`."""

    series: Series
    timeline: Timeline
    sums: LaggedSums
    likelihood: SeriesLikelihood
    unit: float

    @classmethod
    def of(cls, design: Design, model: Model, residuals: ScaledResiduals) -> SeriesProblem:
        """Sum the rows of a design in working coordinates."""
        spec, location, unit = model.spec, residuals.location, residuals.unit
        lags, series = spec.correlation, Series(design, spec.order, spec.group)
        timeline = Timeline.of(series, spec.order is not None and model.roles[spec.order] in DATE_ROLES)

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
        known = design.layout.known_scale
        likelihood = SeriesLikelihood(sums, lags, design.tally.nobs, None if known is None else known / unit)
        return cls(series, timeline, sums, likelihood, unit)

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
