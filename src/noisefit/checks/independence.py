"""Are neighbours along an order alike? Of large data, runs of neighbours from all along it are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noisefit.checks.context import SAMPLE_ROWS, CheckContext
from noisefit.checks.groups import LARGEST_SIZE
from noisefit.checks.residuals import Rows
from noisefit.checks.verdict import Judgement, Skipped, verdict_of
from noisefit.formula.evaluate import Learnt, Values
from noisefit.numerics import Floats
from noisefit.numerics.hashing import mix_bits, uniform_hash
from noisefit.solvers.covariance.clusters import number_clusters

MATERIAL = 0.1  # at this correlation the error of a mean or a trend is understated by a tenth
_RUNS = 16
_FEWEST = 8
_ERRORS = 3.0  # times the usual squared error of the estimates


@dataclass(frozen=True)
class Independence(Judgement):
    """The effect is the correlation of each residual with the next."""

    order: str
    lags: int  # for a Newey-West covariance
    answered: bool  # the standard errors allow for it


class Serial(NamedTuple):
    correlation: float
    expected: float  # under independence
    pairs: int
    clustered: bool = False  # most neighbours share a cluster


@dataclass(frozen=True)
class Neighbours:
    """Rows are keyed by a complex number, which sorts by the order and then by a draw that breaks ties."""

    order: str | None  # None for the order of the rows
    bounds: np.ndarray  # where the runs begin and end, in turn; empty for all rows
    clusters: tuple[str, ...]

    @classmethod
    def of(cls, context: CheckContext, order: str | None) -> Neighbours:
        everything = cls(order, np.empty(0, complex), context.fitted.covariance.clusters)
        keys = np.sort(everything._keys(context.rows))
        keys = keys[~np.isnan(keys)]
        used = context.design.tally.used
        if used <= 2 * SAMPLE_ROWS or len(keys) < 4 * _RUNS:
            return everything
        begins = np.arange(_RUNS) * (len(keys) // _RUNS)
        length = max(len(keys) * SAMPLE_ROWS // used // _RUNS, 1)
        return replace(everything, bounds=keys[np.column_stack([begins, begins + length]).ravel()])

    def _keys(self, rows: Rows) -> np.ndarray:
        block = rows.block
        positions = block.positions()
        if self.order is None:
            return positions.astype(complex)
        column = Values(block.columns, block.size, positions.__getitem__, Learnt()).column(self.order)
        return np.asarray(column + 1j * uniform_hash(mix_bits(mix_bits(positions))))

    def summarise(self, rows: Rows) -> list[np.ndarray]:
        keys = self._keys(rows)
        chosen = ~np.isnan(keys) & (rows.usable > 0)
        if len(self.bounds):
            chosen &= np.searchsorted(self.bounds, keys, "right") % 2 == 1
        ways = (number_clusters(rows.block.columns[name][chosen]) for name in self.clusters)
        clusters = (labels[codes] for codes, labels in ways)
        return [np.stack([keys[chosen], rows.score[chosen], rows.leverage[chosen], *clusters])]

    def serial(self, pieces: list[np.ndarray]) -> Serial:
        keys, scores, leverages, *clusters = np.concatenate(pieces, axis=1)
        keys, first = np.unique(keys, return_index=True)  # a counted row is one step of the series
        if len(keys) < _FEWEST:
            return Serial(0.0, 0.0, 0)
        series: Floats = np.clip(scores.real[first], -LARGEST_SIZE, LARGEST_SIZE)
        series -= series.mean()
        runs = np.searchsorted(self.bounds, keys, "right")
        adjacent = runs[1:] == runs[:-1]
        pairs, variance = int(adjacent.sum()), np.mean(series * series)
        if not (pairs and variance):
            return Serial(0.0, 0.0, 0)
        products = (series[1:] * series[:-1])[adjacent]
        # Fitting makes neighbours unlike, by at most their leverage.
        leverage = np.minimum(leverages.real[first], 0.5)
        expected = -float(np.mean(leverage / (1 - leverage)))
        clustered = any(np.mean(np.diff(labels[first])[adjacent] == 0) >= 0.5 for labels in clusters)
        return Serial(float(np.clip(products.mean() / variance, -0.99, 0.99)), expected, pairs, clustered)


def judge(context: CheckContext, order: str, serial: Serial) -> Judgement:
    if not serial.pairs:
        return Skipped.because("few rows")
    correlation = serial.correlation
    # In new rows the error of the estimates makes neighbours alike, by about their leverage.
    low, high = (serial.expected, 0.0) if context.training else (0.0, -_ERRORS * serial.expected)
    excess = max(correlation - high, low - correlation, 0.0)
    p_value = float(2 * ndtr(-excess * math.sqrt(serial.pairs)))
    # Andrews' (1991) bandwidth for a first-order autoregression.
    lags = 1.1447 * (4 * correlation**2 / (1 - correlation**2) ** 2 * context.nobs) ** (1 / 3)
    answered = context.fitted.covariance.kind == "hac" or serial.clustered
    verdict = verdict_of(p_value, abs(correlation) >= MATERIAL and not answered)
    return Independence(
        verdict, p_value, correlation, order, min(math.ceil(lags), context.nobs // 4, 1000), answered
    )
