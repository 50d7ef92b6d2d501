"""The values that the response takes: their range, their grid and their ties."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats

FEW_VALUES = 7  # a response with no more is a rating or a class, not a rounded measurement
HEAP = 0.05  # of the rows: so many at the smallest or the largest value are more than a tail
_RESOLUTION = 2.0**-36  # of the range: values that differ by less do so by rounding
_GRID_SLACK = 0.01  # steps
_FEWEST_TIES = 3  # rows; a pair is often a repeated record
_NEIGHBOURS = 8  # values; the first gap exceeds the span of so many next ones in about one sample in 256


class Heap(NamedTuple):
    """The rows that tie at the response's smallest or largest value."""

    value: float
    side: int  # -1 for the smallest value, 1 for the largest
    share: float
    detached: bool  # the other values keep away from it, as they would not from a limit


class ResponseValues(NamedTuple):
    """A summary of the exactly observed responses of a sample, in their own units."""

    distinct: int = 0
    smallest: float = math.nan
    largest: float = math.nan
    step: float = 0.0  # of the grid that they lie on, or 0
    whole: bool = False  # every value is a whole number
    heap: Heap | None = None
    topped: bool = False  # the largest value holds more rows than a tail would

    @classmethod
    def of(cls, response: Floats, counts: Floats | None) -> ResponseValues:
        if not len(response):
            return cls()
        unit = (np.ptp(response) or 1.0) * _RESOLUTION
        rounded = np.round((response - response.min()) / unit)
        _, first, places = np.unique(rounded, return_index=True, return_inverse=True)
        values, rows = response[first], np.bincount(places, counts).astype(float)
        values[np.abs(values) < unit] = 0.0
        step = float(np.diff(values).min(initial=np.inf))
        steps = np.diff(values) / step
        on_grid = 1 < len(values) <= rows.sum() / 2 and np.abs(steps - np.round(steps)).max() < _GRID_SLACK
        whole = bool(
            unit < _GRID_SLACK and step > 1 / 2 and np.abs(values - np.round(values)).max() < 16 * unit
        )
        smallest, largest = (float(f"{value:.12g}") for value in values[[0, -1]])
        topped = bool(rows[-1] >= max(HEAP * rows.sum(), 2 * _FEWEST_TIES))
        return cls(
            len(values),
            smallest,
            largest,
            step if on_grid else 0.0,
            whole,
            _heap(values, rows),
            topped,
        )

    @property
    def positive(self) -> bool:
        return self.smallest > 0

    @property
    def rating_like(self) -> bool:
        """Whether they are a few values that do not tail off from 0, as small counts would."""
        return self.distinct <= FEW_VALUES and (self.smallest != 0 or self.topped)

    @property
    def counts_like(self) -> bool:
        """Whether they are whole numbers from 0 that repeat, as counts do."""
        return self.whole and self.smallest >= 0 and (self.step > 0 or self.smallest == 0)


def _heap(values: Floats, rows: Floats) -> Heap | None:
    """Return the heap at an end that is detached, or else that holds the most frequent value."""
    heaps = []
    for side in -1, 1:
        inward, counts = values[::-side], rows[::-side]
        if counts[0] < _FEWEST_TIES or len(values) < 2:
            continue
        reach = max(_NEIGHBOURS, len(values) // 10) + 1
        detached = len(values) > reach and abs(inward[1] - inward[0]) > abs(inward[reach] - inward[1])
        if detached or counts[0] == counts.max():
            heaps.append(
                Heap(float(f"{inward[0]:.10g}"), side, float(counts[0] / counts.sum()), bool(detached))
            )
    return max(heaps, key=lambda heap: (heap.detached, heap.share), default=None)
