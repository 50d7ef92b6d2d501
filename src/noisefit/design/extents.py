"""The range and the mean of each numeric predictor over the used rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from noisefit.design.model import Model
from noisefit.design.screen import Used
from noisefit.design.variables import predictor_variables

_GLANCED_ROWS = 16  # Most columns show a third value within so many.


class Extent(NamedTuple):
    low: float
    high: float
    mean: float
    nobs: float
    only_ends: bool  # no value lies between the two

    @property
    def is_two_valued(self) -> bool:
        return self.only_ends and self.low < self.high

    def joined(self, other: Extent) -> Extent:
        """Return the extent of the rows of both."""
        ends, count = {*self[:2], *other[:2]}, self.nobs + other.nobs
        mean = self.mean + (other.mean - self.mean) * (other.nobs / count)
        only_ends = self.only_ends and other.only_ends and len(ends) <= 2
        return Extent(min(ends), max(ends), mean, count, only_ends)


Extents: TypeAlias = Mapping[str, Extent]


def numeric_predictors(model: Model) -> list[str]:
    """Return the columns that the terms read as numbers."""
    return [name for name, variable in predictor_variables(model).items() if variable.factor is None]


def extents_of(used: Used, names: Sequence[str]) -> Extents:
    """Return the extents of these columns in some rows, or none if there is no row."""
    if not used.values.size:
        return {}
    count = float(used.values.size if used.counts is None else used.counts.sum())
    extents = {}
    for name in names:
        column = np.ascontiguousarray(used.values.column(name), dtype=float)
        low, high = float(column.min()), float(column.max())
        total = column.sum() if used.counts is None else column @ used.counts
        parts = column[:_GLANCED_ROWS], column
        only_ends = all(((part == low) | (part == high)).all() for part in parts)
        extents[name] = Extent(low, high, float(total) / count, count, only_ends)
    return extents


def joined_extents(left: Extents, right: Extents) -> Extents:
    """Return the extents of the rows of both."""
    if not (left and right):
        return left or right
    return {name: extent.joined(right[name]) for name, extent in left.items()}
