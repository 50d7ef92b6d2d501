"""The last rows of one series of an autoregression, and its forecast."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import Prepared
from noisefit.design.model import variables_of
from noisefit.design.series import KeyReader
from noisefit.design.series_steps import Clock
from noisefit.formula.syntax import columns_of
from noisefit.inference.fitted import Fitted
from noisefit.inference.grids import encode_columns
from noisefit.inference.prediction import Predictor
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Floats
from noisefit.solvers.dependent.autoregression.dependence import Autoregression
from noisefit.sources.base import Level

_PAST_ROWS = 120
_FEWEST_STEPS = 4
_PAST_ROWS_PER_STEP = 5
_LAST_COMMON_DAY = 27  # counted from 0: every month has it


class Forecast(NamedTuple):
    series: Level | None  # the group that is shown, if there are groups
    dated: bool
    past_times: Floats
    past_values: Floats
    past_means: Floats
    times: Floats
    centre: Floats
    bounds: Floats  # 2 x steps
    held: list[str]  # the columns that stay at their last values


def forecast(fitted: Fitted, prepared: Prepared) -> Forecast | None:
    """Return the forecast of the series that ends last, or None unless the rows reach its end."""
    model, dependence = fitted.model, fitted.solution.dependence
    order = model.spec.order
    if not isinstance(dependence, Autoregression) or dependence.ends is None or order is None:
        return None
    series, read_keys = int(dependence.ends.times.argmax()), KeyReader(order, dependence.grouping)

    def latest(block: Block) -> Block:
        keys = read_keys(block)
        (rows,) = np.nonzero(keys.series == series)
        return block.take(np.sort(rows[np.argsort(keys.times[rows])[-_PAST_ROWS:]]))

    names = columns_of([*variables_of(model.spec), *model.offsets])
    design = prepared.dataset.design(model, names)
    past = design.fold(latest, lambda earlier, later: latest(Block.stack([earlier, later])))
    past = past.take(np.argsort(read_keys(past).times))
    past_times = read_keys(past).times
    if not past.size or past_times[-1] != dependence.ends.times[series]:
        return None

    steps = max(past.size // _PAST_ROWS_PER_STEP, _FEWEST_STEPS)
    times = _next_times(dependence.timeline.clock, float(past_times[-1]), steps)
    last = past.take(np.full(steps, past.size - 1))
    future = replace(encode_columns(model, {**last.columns, order: times}, steps), weights=last.weights)
    predictor = Predictor(fitted.solution, fitted.tally.nobs)
    centre, _, *bounds = predictor.prediction(LEVEL)(future)
    return Forecast(
        series=None if dependence.grouping is None else dependence.grouping.labels()[series],
        dated=dependence.timeline.dated,
        past_times=past_times,
        past_values=past.y if past.offset is None else past.y + past.offset,
        past_means=predictor.centre(past),
        times=times,
        centre=centre,
        bounds=np.array(bounds),
        held=[name for name in names if name not in (order, model.spec.group)],
    )


def _next_times(clock: Clock, last: float, count: int) -> Floats:
    """Return the times of so many steps after `last`."""
    steps = np.arange(1, count + 1)
    if clock.unit in ("number", "day"):
        return last + clock.size * steps
    day = np.datetime64(int(np.floor(last + clock.zone)), "D")
    if clock.unit == "weekday":
        later = np.busday_offset(day, steps)
    else:
        month = day.astype("datetime64[M]")
        into_month = min(day - month, np.timedelta64(_LAST_COMMON_DAY, "D"))
        later = (month + steps * int(clock.size)).astype("datetime64[D]") + into_month
    return np.asarray(last + (later - day).astype(float))
