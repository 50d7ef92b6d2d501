"""Quantile residuals: standard normal for every family, if the model is true (Dunn and Smyth, 1996)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from noisefit.checks.scores import FARTHEST, NormalScores, normal_scores
from noisefit.design.blocks import Block
from noisefit.design.support import Support
from noisefit.inference.standardised import Standardised, leverages, standardised
from noisefit.inference.tails import LEVELS as LEVELS
from noisefit.model.distribution import CountDistribution
from noisefit.model.family import ContinuousFamily
from noisefit.model.observation import Observation
from noisefit.numerics import Array, Flags, Floats
from noisefit.numerics.hashing import mix_bits, uniform_hash
from noisefit.solvers.solution import Solution

BANDS = 2 * (len(LEVELS) + 1)  # a row lies to one of two sides, and misses none to all of the intervals
LARGEST_SIZE = 3.0  # a residual counts for no more, so that a few outliers do not pass for another fault
# Decorrelated rows carry their fitted value and their response in `Block.columns`, under these names.
FITTED, RESPONSE = "(fitted value)", "(response)"

_REACHES = ndtri(0.5 + np.array(LEVELS) / 2)
_ON_FIT = 1e-7  # in units of the scale
_PINNED = 0.99  # the leverage from which a residual says nothing of the noise
_LARGEST_DEVIATION = 6.0  # one wild row must not drown a curve
_FAR_TAIL = 1e-9  # a smaller upper tail has lost its digits in 1 less the distribution function
_ROUNDING_VARIANCE = 1 / 12  # of a value that is spread evenly over one step


@dataclass(frozen=True)
class ResidualRows:
    """The residuals of one block."""

    block: Block  # in working coordinates
    counts: Floats
    usable: Floats  # the counts, but 0 where the fit had to pass through the row
    location: Floats  # these three are as in `Standardised`
    scale: Floats | float
    z: Floats
    raw: Floats  # the quantile residual; for a fitted quantile, the standardised side of the fit
    score: Floats  # the same, allowing for what estimation did to this row
    deviation: Floats  # the residual of mean 0 and variance 1 that best shows a wrong location
    least_size: Floats | None  # where residuals are drawn, the smallest size that the observation allows
    leverage: Floats
    fitted: Floats  # on the link's scale, with the offset, less the basis's shift

    @cached_property
    def sizes(self) -> Floats:
        return np.abs(self.score)

    @cached_property
    def bands(self) -> Array:
        """Each row's place among the `BANDS`: those below the fit first, by the intervals that they miss."""
        bands = (self.score > 0).view(np.uint8) * np.uint8(BANDS // 2)
        for reach in _REACHES:
            bands += self.sizes > reach
        return bands


class _Scores(NamedTuple):
    """The fields of `ResidualRows` that depend on the kind of response."""

    z: Floats
    raw: Floats
    score: Floats
    deviation: Floats
    least_size: Floats | None = None


def on_fit(z: Floats) -> Flags:
    return np.abs(z) < _ON_FIT


def misses(bands: Floats) -> Floats:
    """Turn the rows in each of the `BANDS`, along the last axis, into the misses by side and by level."""
    by_side = bands.reshape(*bands.shape[:-1], 2, -1)
    return np.cumsum(by_side[..., :0:-1], axis=-1)[..., ::-1]


def response_of(solution: Solution, block: Block) -> Floats:
    """Return a working block's responses in their own units. A censored row has its bound."""
    support = solution.family.support
    if not support.continuous:
        return block.y_per_trial()
    y: Floats = np.asarray(block.columns.get(RESPONSE, block.y))
    y = y + (solution.basis.y_shift if block.offset is None else block.offset + solution.basis.y_shift)
    return np.exp(y) if support is Support.POSITIVE else y


@dataclass(frozen=True)
class ResidualMaker(ABC):
    """Turns a block into its residuals. It holds no data, so it can travel to a cluster."""

    solution: Solution
    inverse: Floats  # x' inverse x, times the row's precision, is its leverage
    training: bool
    copies: int  # the most random draws that stand for one counted row

    coarsest_scale: ClassVar[float] = math.inf  # a wider noise, on the link's scale, excuses no wider bias

    def __call__(self, block: Block) -> ResidualRows:
        block, draws = self._with_draws(block)
        counts = block.counts_or_ones()
        location, scale, z = own = standardised(self.solution, block)
        leverage = leverages(self.solution, block, scale, self.inverse)
        scored, pinned = self._scored(block, own, leverage, draws), self._pinned(z, leverage)
        usable = counts
        if pinned.any():
            usable = np.where(pinned, 0.0, counts)
            for values in scored.raw, scored.score, scored.deviation, scored.least_size:
                if values is not None:
                    values[pinned] = 0.0
        fitted = np.asarray(block.columns.get(FITTED, location))
        if block.offset is not None and self.solution.family.support.continuous:
            fitted = fitted + block.offset
        return ResidualRows(block, counts, usable, location, scale, *scored, leverage, fitted)

    @abstractmethod
    def _scored(self, block: Block, own: Standardised, leverage: Floats, draws: Floats | None) -> _Scores:
        """Return the residuals. `draws` holds a uniform number for each row, if `_drawn` names any."""

    def _drawn(self, block: Block) -> Flags | None:
        """Return which rows are known only to lie in a range, or None if there are no such rows."""
        return None

    def _pinned(self, z: Floats, leverage: Floats) -> Flags:
        return (leverage > _PINNED) & self.training

    def _with_draws(self, block: Block) -> tuple[Block, Floats | None]:
        """Return a repeatable draw for each row. A counted row is split, so that it rests on several."""
        drawn = self._drawn(block)
        if drawn is None:
            return block, None
        # Mixing makes these differ from the draws that chose the sample.
        draws = uniform_hash(mix_bits(block.positions()))
        if block.counts is None:
            return block, draws
        copies = np.where(drawn, np.clip(block.counts, 1, self.copies), 1).astype(np.intp)
        rows = np.repeat(np.arange(block.size), copies)
        turns = np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]
        split = replace(block.take(rows), counts=(block.counts / copies)[rows])
        return split, (turns + draws[rows]) / copies[rows]


@dataclass(frozen=True)
class QuantileSides(ResidualMaker):
    """For a fit that claims only its share of the rows below it."""

    def _scored(self, block: Block, own: Standardised, leverage: Floats, draws: Floats | None) -> _Scores:
        tau = self.solution.family.target_quantile
        assert tau is not None
        sides = (tau - (own.z < 0)) / math.sqrt(tau * (1 - tau))
        return _Scores(own.z, sides, sides, sides)

    def _pinned(self, z: Floats, leverage: Floats) -> Flags:
        return on_fit(z)


@dataclass(frozen=True)
class CountResiduals(ResidualMaker):
    """A count's residual is drawn from the step that the distribution function takes at it."""

    coarsest_scale = 2.0  # that of the log odds of an even chance; a rare event has a far wider one

    def _drawn(self, block: Block) -> Flags:
        return np.ones(block.size, bool)

    def _scored(self, block: Block, own: Standardised, leverage: Floats, draws: Floats | None) -> _Scores:
        assert draws is not None
        rows, y = self.solution.distribution(block), block.y
        assert isinstance(rows, CountDistribution)
        through, mass = rows.tail(y, -1), np.exp(rows.log_prob(y))
        below = np.maximum(through - mass, 0.0)
        raw = ndtri(below + draws * (through - below))
        least = -ndtri(np.minimum(np.minimum(through, 1 - below), 0.5))
        far = np.flatnonzero(~(np.minimum(through, 1 - below) > _FAR_TAIL) | ~np.isfinite(raw))
        if len(far):
            few = self.solution.distribution(block.take(far))
            ends = normal_scores(few, y[far] - 1), normal_scores(few, y[far])
            raw[far], least[far] = _drawn_between(*ends, draws[far]), _least_size(*ends)
        # Estimation moves the count's part of a residual, but not the part that was drawn.
        variance = rows.variance()
        moved = leverage * variance / (variance + _ROUNDING_VARIANCE)
        spread = np.sqrt(np.maximum(1 - moved, 1 - _PINNED) if self.training else 1 + moved)
        return _Scores(own.z, raw, raw / spread, own.z.copy(), least / np.maximum(spread, 1.0))


@dataclass(frozen=True)
class ContinuousResiduals(ResidualMaker):
    """A censored or rounded row's residual is drawn from the range in which the response is known to lie."""

    scores: NormalScores
    freedom: float  # the share of the variance that a maximum-likelihood scale keeps
    interpolating: bool  # the fit passes through as many rows as it has coefficients
    step: float  # to which the response was rounded, or 0
    doubt: NormalScores | None  # for new rows: Student's t, which allows for the error of the scale

    def _drawn(self, block: Block) -> Flags | None:
        if self.step:
            return np.ones(block.size, bool)
        return None if block.censored is None else block.censored != 0

    def _pinned(self, z: Floats, leverage: Floats) -> Flags:
        return on_fit(z) if self.interpolating else super()._pinned(z, leverage)

    def _scored(self, block: Block, own: Standardised, leverage: Floats, draws: Floats | None) -> _Scores:
        location, scale, z = own
        if self.step:
            assert draws is not None
            z = self._unrounded(block, own, draws)
        raw = self._normal(z, scale)
        score = self._restored(z, raw, leverage) if self.training else self._shrunk(z, scale, leverage)
        least = None
        if block.censored is not None:
            assert draws is not None
            hidden = np.flatnonzero(block.censored)
            scales = np.broadcast_to(scale, block.size)[hidden] if isinstance(scale, np.ndarray) else scale
            ends = []
            for end in Observation.of(block):
                bound = (end[hidden] - location[hidden]) / scales
                finite = np.where(np.isfinite(bound), bound, 0.0)
                normal = (
                    self._normal(finite, scales)
                    if self.training
                    else self._shrunk(finite, scales, leverage[hidden])
                )
                ends.append(np.where(np.isfinite(bound), normal, bound))
            least = np.minimum(np.abs(raw), np.abs(score))
            least[hidden] = _least_size(*ends)
            raw[hidden] = score[hidden] = _drawn_between(ends[0], ends[1], draws[hidden])
        return _Scores(z, raw, score, np.clip(raw, -_LARGEST_DEVIATION, _LARGEST_DEVIATION), least)

    def _normal(self, z: Floats, scale: Floats | float) -> Floats:
        """Return the normal scores, from the table unless the noise changes with each row's scale."""
        family = self.solution.family
        assert isinstance(family, ContinuousFamily)
        if isinstance(scale, np.ndarray) and family.noise_at(scale) is not self.scores.noise:
            return normal_scores(family.noise_at(scale), z)
        return self.scores(z)

    def _restored(self, z: Floats, raw: Floats, leverage: Floats) -> Floats:
        if self.interpolating:
            return self.scores(z * self.freedom)
        return np.asarray(raw * np.sqrt(self.freedom / np.maximum(1 - leverage, 1 - _PINNED)))

    def _shrunk(self, z: Floats, scale: Floats | float, leverage: Floats) -> Floats:
        """Return the scores of new rows, which shrink by as much as their prediction intervals widen."""
        median = self.scores.median
        score = self._normal(median + (z - median) / np.sqrt(1 / self.freedom + leverage), scale)
        return score if self.doubt is None else self.doubt(score)

    def _unrounded(self, block: Block, own: Standardised, draws: Floats) -> Floats:
        """Spread each value over its rounding interval, and take out the variance that this adds."""
        steps: Floats | float = self.step
        moves = self.step * (draws - 0.5)
        if self.solution.family.support is Support.POSITIVE:
            response = response_of(self.solution, block)
            steps = np.minimum(self.step / response, 1.0)
            moves = np.log1p(steps * (draws - 0.5))
        median, z = self.scores.median, own.z
        growth = np.sqrt(1 + np.square(steps / own.scale / self.scores.width()) * _ROUNDING_VARIANCE)
        spread = median + (z + moves / own.scale - median) / growth
        return np.asarray(spread if block.censored is None else np.where(block.censored, z, spread))


def _drawn_between(low: Floats, high: Floats, draws: Floats) -> Floats:
    """Return standard normal values between two ends. Working in the nearer tail keeps the digits."""
    flipped = low > -high
    near, far = np.where(flipped, -low, high), np.where(flipped, -high, low)
    shares = np.where(flipped, 1 - draws, draws)
    inside = ndtri_exp(np.logaddexp(np.log(shares) + log_ndtr(near), np.log1p(-shares) + log_ndtr(far)))
    return np.asarray(np.where(flipped, -inside, inside))


def _least_size(low: Floats, high: Floats) -> Floats:
    return np.clip(np.maximum(low, -high), 0.0, FARTHEST)
