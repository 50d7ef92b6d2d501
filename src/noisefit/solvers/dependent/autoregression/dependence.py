"""A fitted autoregression: its forecasts, its draws, and its entry in a model file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.grouping import Grouping
from noisefit.design.model import Model
from noisefit.design.series import KeyReader, Series
from noisefit.design.series_gaps import Timeline, check_series, refuse_ties, whole_steps
from noisefit.design.series_steps import Clock
from noisefit.errors import DataError
from noisefit.model.dependence import Dependence, RowEffects
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.dependent.autoregression.process import Process
from noisefit.solvers.dependent.autoregression.states import States
from noisefit.solvers.dependent.autoregression.whitened import WhitenedSeries
from noisefit.solvers.dependent.gls_satterthwaite import Satterthwaite

_ANOTHER_DAY = 0.5  # more than any change of the clocks
_ERROR_SHARE = 1e-5  # of an error of theta, as the step of a finite difference


class SeriesEnds(NamedTuple):
    """Where each series ended. The columns of a state are the working terms and then the residual."""

    times: Floats
    states: States


class _Future(NamedTuple):
    """The rows of a block that lie after the end of their series."""

    rows: Ints
    series: Ints
    steps: Ints


@dataclass(frozen=True)
class Autoregression(Dependence):
    """Each row's noise, times the root of its weight, is a stationary autoregression along its series."""

    kind: ClassVar[str] = "autoregression"

    theta: Floats
    sigma: float  # of the innovations
    timeline: Timeline
    grouping: Grouping | None
    ends: SeriesEnds | None  # None without an order, since new rows then have no place in a series
    satterthwaite: Satterthwaite
    robust_df: float | None = None  # under a sandwich, which has its own degrees of freedom

    @cached_property
    def process(self) -> Process:
        return Process(self.theta)

    @property
    def estimates(self) -> Mapping[str, float]:
        return {f"ar{lag}": coef for lag, coef in enumerate(self.process.coef.tolist(), 1)}

    @property
    def _group(self) -> str | None:
        return None if self.grouping is None else self.grouping.name

    @property
    def _key_columns(self) -> list[str]:
        """The columns that give a row its place in a series."""
        return [name for name in (self.timeline.order, self._group) if name is not None]

    def _has_keys(self, block: Block) -> bool:
        return all(name in block.columns for name in self._key_columns)

    def describe(self) -> str:
        order, dated, clock = self.timeline
        step = f" in steps of {clock.describe()}" if dated or clock.describe() != "1" else ""
        within = "" if self.grouping is None else f", within each of {self.grouping.count:,} {self._group}"
        return f"AR({len(self.theta)}) along {order or 'the rows'}{step}{within}"

    def degrees_of_freedom(self, contrasts: Floats) -> Floats | None:
        if self.robust_df is not None:
            return None
        return self.satterthwaite.degrees_of_freedom(Matrix.of(contrasts))

    def _future(self, block: Block, population: bool) -> _Future:
        if population or self.ends is None or not self._has_keys(block):
            return _Future(*np.empty((3, 0), np.int64))
        keys = KeyReader(self.timeline.order, self.grouping)(block)
        last = self.ends.times[keys.series]
        steps = self.timeline.clock.steps(last, keys.times)
        if self.timeline.clock.unit == "month":  # A later day is not the last row, however near it is.
            steps[(steps == 0) & (keys.times >= last + _ANOTHER_DAY)] = np.nan
        rows = np.flatnonzero((keys.series >= 0) & (keys.times > last) & (steps != 0))
        between = rows[np.isnan(steps[rows])]
        if len(between):
            row = between[0]
            raise self.timeline.off_step(last[row], keys.times[row], int(keys.positions[row]))
        return _Future(rows, keys.series[rows], whole_steps(steps[rows]))

    def _forecast(self, process: Process, future: _Future, columns: slice) -> tuple[Floats, Floats]:
        """Return the forecasts of these columns of the state, and the variance of their error."""
        assert self.ends is not None
        means, covariances = self.ends.states
        distinct, which = np.unique(future.steps, return_inverse=True)
        weights, variances = (each[which] for each in process.forecast(distinct))
        forecasts = np.zeros((len(which), means[0, 0, columns].size))
        hidden = covariances.any()
        for lag in range(process.order):
            forecasts += weights[:, lag, None] * means[future.series, lag, columns]
            if hidden:
                variances += weights[:, lag] * np.einsum("ij,ij->i", covariances[future.series, lag], weights)
        return forecasts, variances

    def shift(self, block: Block, population: bool) -> Floats:
        shift, future = np.zeros(block.size), self._future(block, population)
        if len(future.rows):
            shift[future.rows] = self._forecast(self.process, future, slice(-1, None))[0][:, 0]
        return shift / _root_weights(block)

    def fitted_shift(self, block: Block) -> Floats:
        return np.zeros(block.size)

    def row_effects(self, block: Block, population: bool) -> RowEffects:
        future, root_weights = self._future(block, population), _root_weights(block)

        def at(process: Process, columns: slice) -> tuple[Floats, Floats]:
            forecasts = np.zeros((block.size, len(range(block.x.width + 1)[columns])))
            variances = np.full(block.size, process.variance)
            if len(future.rows):
                forecasts[future.rows], variances[future.rows] = self._forecast(process, future, columns)
            return forecasts.T / root_weights, variances / root_weights**2

        forecasts, noise = at(self.process, slice(None))
        shift = forecasts[-1]
        x = block.x.like((block.x.table() - forecasts[:-1]).T) if len(future.rows) else block.x
        # The estimate of theta is uncertain too: it moves the forecast, and the variance of its error.
        theta_errors = self.satterthwaite.theta_errors
        variance, noise_changes = np.zeros(block.size), np.zeros((len(theta_errors), block.size))
        for error, change in zip(theta_errors, noise_changes, strict=True):
            moved, moved_noise = at(Process(self.theta + _ERROR_SHARE * error), slice(-1, None))
            variance += ((moved[0] - shift) / (_ERROR_SHARE * self.sigma)) ** 2
            change[:] = (moved_noise - noise) / _ERROR_SHARE
        unexplained = np.maximum(noise - root_weights**-2.0, 0.0)
        if self.robust_df is not None:
            return RowEffects(shift, x, variance, unexplained, self.robust_df, self.robust_df)
        df = self.satterthwaite.degrees_of_freedom
        return RowEffects(
            shift, x, variance, unexplained, df(x, variance), df(x, variance + noise, noise_changes)
        )

    def whitened(self, design: Design) -> Design:
        series = Series(design, self.timeline.order, self._group)
        check_series(series, self.timeline.dated)
        return WhitenedSeries(series, self.timeline, self.process)

    def draw(self, rows: Block, rng: np.random.Generator, population: bool) -> Floats:
        """Rows after the end of a series continue it. The others are a new series for each group."""
        from noisefit.solvers.dependent.autoregression.kalman import run_filter

        timeline, order = self.timeline, self.process.order
        if not rows.size:
            return np.empty(0)
        if not self._has_keys(rows):
            names = " and ".join(map(repr, self._key_columns))
            raise DataError(f"To simulate a series, the rows need their {names}. Add what is missing.")
        grouping = None if self.grouping is None else Grouping.of(self.grouping.names, rows.columns)
        keys = KeyReader(timeline.order, grouping)(rows)
        future = self._future(rows, population)
        # The future of a series is a series of its own, which begins from the last state.
        series = 2 * keys.series.astype(np.int64)
        known, ahead = np.zeros((2, rows.size), np.int64)
        series[future.rows] += 1
        known[future.rows], ahead[future.rows] = future.series, future.steps
        keys = keys._replace(series=series)
        sorting = keys.sorting()
        keys = keys.take(sorting)
        starts = keys.starts()
        if timeline.order is None and np.count_nonzero(np.diff(series)) >= np.count_nonzero(starts):
            keys = keys._replace(times=np.arange(rows.size, dtype=float))
        refuse_ties(keys, timeline.order, self._group, timeline.dated)
        gaps, firsts = timeline.gaps(keys), sorting[starts]
        gaps[starts] = ahead[firsts]
        states = States.zeros(len(firsts), order, 1)
        if self.ends is not None:
            means, covariances = self.ends.states
            states = States(means[known[firsts], :, -1:] / self.sigma, covariances[known[firsts]])
        errors = rng.standard_normal((rows.size, 1))
        filtered = run_filter(self.process, errors, gaps, states, slots=np.cumsum(starts) - 1, inverse=True)
        drawn = np.empty(rows.size)
        drawn[sorting] = filtered.values[:, 0]
        return drawn * self.sigma / _root_weights(rows)

    def to_json(self) -> dict[str, Any]:
        ends = None
        if self.ends is not None:
            means, covariances = self.ends.states
            ends = {
                "times": self.ends.times,
                "means": means,
                "covariances": covariances if covariances.any() else None,
            }
        return {
            "theta": self.theta,
            "sigma": self.sigma,
            "dated": self.timeline.dated,
            "clock": self.timeline.clock._asdict(),
            "grouping": None if self.grouping is None else self.grouping.to_json(),
            "ends": ends,
            "satterthwaite": self.satterthwaite.to_json(),
            "robust_df": self.robust_df,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], model: Model) -> Self:
        order = model.spec.correlation
        satterthwaite = Satterthwaite.from_json(saved["satterthwaite"])
        grouping = None if saved["grouping"] is None else Grouping.from_json(saved["grouping"])
        ends, saved_ends = None, saved["ends"]
        if saved_ends is not None:
            count = 1 if grouping is None else grouping.count
            states = States.zeros(count, order, len(satterthwaite.inverse) + 1)
            states.means[:] = np.array(saved_ends["means"], dtype=float).reshape(states.means.shape)
            states.covariances[:] = saved_ends["covariances"] or 0.0
            ends = SeriesEnds(np.array(saved_ends["times"], dtype=float).reshape(count), states)
        return cls(
            np.array(saved["theta"], dtype=float).reshape(order),
            float(saved["sigma"]),
            Timeline(model.spec.order, bool(saved["dated"]), Clock(**saved["clock"])),
            grouping,
            ends,
            satterthwaite,
            None if saved["robust_df"] is None else float(saved["robust_df"]),
        )


def _root_weights(block: Block) -> Floats | float:
    """A new row of weight 0 has no bounded noise, and is forecast as one of weight 1."""
    return 1.0 if block.weights is None else np.sqrt(np.where(block.weights > 0, block.weights, 1.0))
