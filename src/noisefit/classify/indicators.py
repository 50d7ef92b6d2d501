"""An indicator for every level of every factor, with the two products that naive Bayes needs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints


class Indicators(NamedTuple):
    places: Ints  # factors x rows: the indicator that is set, or `width` for a missing value
    width: int
    compiled: bool

    def times(self, coef: Floats) -> Floats:
        """Return classes x rows: the sum of each class's coefficients at the row's levels."""
        if self.compiled:
            from noisefit.classify import kernels

            return kernels.indicator_times(self.places, coef)
        padded = np.zeros((len(coef), self.width + 1))
        padded[:, :-1] = coef
        sums: Floats = padded.take(self.places[0], axis=1)
        for places in self.places[1:]:
            sums += padded.take(places, axis=1)
        return sums

    def group_sums(self, codes: Ints, groups: int, weights: Floats | None) -> Floats:
        """Return groups x indicators: the weighted number of rows with each level."""
        cells, starts = groups * (self.width + 1), codes * (self.width + 1)
        if self.compiled:
            from noisefit.classify import kernels

            sums = np.zeros(cells)
            each = np.ones(len(codes)) if weights is None else weights.copy()
            kernels.indicator_sums(self.places, starts, each, sums)
        else:
            repeated = None if weights is None else np.tile(weights, len(self.places))
            sums = np.bincount((self.places + starts).ravel(), repeated, cells).astype(float)
        return sums.reshape(groups, -1)[:, :-1]
