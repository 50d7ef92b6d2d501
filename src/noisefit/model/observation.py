"""How a row was observed: exactly, beyond a bound or inside an interval. It is the same for any family."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import ABOVE, BELOW, EXACT, INSIDE, Block
from noisefit.model.distribution import RowDistribution
from noisefit.model.family import ContinuousFamily, Family, Predictors
from noisefit.noise.derivatives import Derivatives, pairs
from noisefit.numerics import Floats, Ints

_NARROW = 1e-5  # in scales; two tails cancel over less, and the density times the width is as exact


class Observation(NamedTuple):
    """Each row's response lies above `lower` and up to `upper`, or is exactly that value where they meet."""

    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, block: Block) -> Observation:
        """Return the ends in the coordinates of `block.y`."""
        if block.censored is None:
            return cls(block.y, block.y)
        upper = block.y if block.width is None else block.y + block.width
        return cls(
            np.where(block.censored == BELOW, -np.inf, block.y),
            np.where(block.censored == ABOVE, np.inf, upper),
        )

    def log_prob(self, distribution: RowDistribution) -> Floats:
        """Return the log density of an exact row, and the log probability of any other."""
        exact = self.lower == self.upper
        if exact.all():
            return distribution.log_prob(self.upper)
        with np.errstate(all="ignore"):
            below, above = distribution.log_cdf(self.upper), distribution.log_sf(self.lower)
            # The smaller of the two tails that hold the interval loses the fewest digits.
            outside = np.where(
                below < above, distribution.log_cdf(self.lower), distribution.log_sf(self.upper)
            )
            tail = np.minimum(below, above)
            inside = tail + np.log(-np.expm1(np.where(np.isneginf(tail), -np.inf, outside - tail)))
            return np.where(exact, distribution.log_prob(self.upper), inside)


def row_log_likelihoods(family: Family, block: Block, predictors: Predictors) -> Floats:
    """Return the log-likelihood of one observation of each row, as the response was recorded."""
    logs = Observation.of(block).log_prob(family.distribution(predictors))
    return logs if block.log_jacobian is None else logs + block.log_jacobian


def row_derivatives(
    family: Family, block: Block, predictors: Predictors, free: Sequence[str] = ()
) -> Derivatives:
    """Return the same, with its derivatives by the family's predictors and its `free` shapes."""
    if block.censored is None:
        found = family.derivatives(block.y, predictors, free)
    else:
        assert isinstance(family, ContinuousFamily)
        names = [*family.linear_predictors, *free]
        found = Derivatives(
            np.empty(block.size),
            {name: np.empty(block.size) for name in names},
            {pair: np.empty(block.size) for pair in pairs(names)},
        )
        for rows, part in _by_kind(family, block, predictors, free):
            found.value[rows] = part.value
            for name, term in found.first.items():
                term[rows] = part.first[name]
            for pair, term in found.second.items():
                term[rows] = part.second[pair]
    return found if block.log_jacobian is None else found._replace(value=found.value + block.log_jacobian)


def _by_kind(
    family: ContinuousFamily, block: Block, predictors: Predictors, free: Sequence[str]
) -> Iterator[tuple[Ints, Derivatives]]:
    y, kinds = block.y, block.censored
    if len(rows := np.flatnonzero(kinds == EXACT)):
        yield rows, family.derivatives(y[rows], predictors.take(rows), free)
    for side in BELOW, ABOVE:
        if len(rows := np.flatnonzero(kinds == side)):
            yield rows, family.tail_derivatives(y[rows], predictors.take(rows), side, free)
    if block.width is None:
        return
    narrow, high = block.width < _NARROW * predictors.scale, y > predictors.location
    if len(rows := np.flatnonzero((kinds == INSIDE) & narrow)):
        middle = family.derivatives(y[rows] + block.width[rows] / 2, predictors.take(rows), free)
        yield rows, middle._replace(value=middle.value + np.log(block.width[rows]))
    for side, chosen in (BELOW, ~high), (ABOVE, high):
        if len(rows := np.flatnonzero((kinds == INSIDE) & ~narrow & chosen)):
            ends, own = (y[rows], y[rows] + block.width[rows])[::side], predictors.take(rows)
            yield rows, _difference(*(family.tail_derivatives(end, own, side, free) for end in ends))


def _difference(whole: Derivatives, part: Derivatives) -> Derivatives:
    """Return the log of one probability less a smaller one, with its derivatives, from their logs."""
    odds = 1 / np.expm1(whole.value - part.value)  # the part over the difference
    gaps = {name: np.where(odds > 0, slope - part.first[name], 0.0) for name, slope in whole.first.items()}
    first = {name: slope + odds * gaps[name] for name, slope in whole.first.items()}
    second = {
        (one, other): bend
        + np.where(odds > 0, odds * (bend - part.second[one, other]), 0.0)
        - odds * (1 + odds) * gaps[one] * gaps[other]
        for (one, other), bend in whole.second.items()
    }
    return Derivatives(whole.value - np.log1p(odds), first, second)
