"""The distribution of the response over all rows together: as observed, and as the fit has it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import ABOVE, EXACT, Block
from noisefit.design.support import Support
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor
from noisefit.model.distribution import RowDistribution
from noisefit.numerics import Floats

_MOST_BARS = 30
_SHARE_SHOWN = 0.98  # of the rows; the largest counts share the last bar
_CURVE_POINTS = 200


class Frequencies(NamedTuple):
    """The share of rows in each range of counts. The last range is open above."""

    starts: Floats
    width: int
    observed: Floats
    expected: Floats


class Survival(NamedTuple):
    """The share of rows above each time: by Kaplan and Meier's estimate, and by the fit."""

    observed_times: Floats
    observed: Floats
    times: Floats
    expected: Floats


def frequencies(fitted: Fitted, block: Block) -> Frequencies | None:
    """Return them for a response of counts."""
    if fitted.solution.family.support is not Support.COUNT:
        return None
    largest = float(np.quantile(block.y, _SHARE_SHOWN, weights=block.counts, method="inverted_cdf")) + 1
    width = math.ceil(largest / _MOST_BARS)
    starts = np.arange(0.0, largest + width, width)
    rows = _distribution(fitted, block)
    observed = np.array([np.average(block.y >= start, weights=block.counts) for start in starts])
    chances = (np.exp(rows.log_sf(np.full(block.size, start - 1))) for start in starts)
    expected = np.array([np.average(each, weights=block.counts) for each in chances])
    return Frequencies(starts, width, -np.diff(observed, append=0.0), -np.diff(expected, append=0.0))


def survival(fitted: Fitted, block: Block, y: Floats) -> Survival | None:
    """Return the curves where some of the positive responses `y` are exact, and the rest lower bounds."""
    kinds = block.censored
    if fitted.solution.family.support is not Support.POSITIVE or kinds is None:
        return None
    if set(np.unique(kinds).tolist()) != {EXACT, ABOVE}:
        return None
    counts = block.counts_or_ones()
    distinct, places = np.unique(y, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, counts)[::-1])[::-1]
    events = np.bincount(places, np.where(kinds == EXACT, counts, 0.0))
    times = np.linspace(0.0, distinct[-1], _CURVE_POINTS)
    rows = _distribution(fitted, block)
    log_beyond = [np.zeros(block.size), *(rows.log_sf(np.full(block.size, time)) for time in times[1:])]
    # As in the estimate, each step is of the rows still at risk, whose terms may differ from the others'.
    lasting = [
        np.average(np.exp(after - before)[y > time], weights=counts[y > time])
        for time, before, after in zip(times, log_beyond, log_beyond[1:], strict=False)
    ]
    expected = np.cumprod(lasting)
    return Survival(
        np.r_[0.0, distinct], np.r_[1.0, np.cumprod(1 - events / at_risk)], times, np.r_[1.0, expected]
    )


def _distribution(fitted: Fitted, block: Block) -> RowDistribution:
    return Predictor(fitted.solution, fitted.tally.nobs).distribution(block)
