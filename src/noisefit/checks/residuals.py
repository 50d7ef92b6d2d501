"""Quantile residuals: standard normal for every noise, if the model is true (Dunn and Smyth, 1996)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from noisefit.checks.scores import NormalScores
from noisefit.design.blocks import Block
from noisefit.noise import Noise
from noisefit.numerics import Flags, Floats
from noisefit.numerics.hashing import mix_bits, uniform_hash
from noisefit.solvers.solution import Solution

_ON_FIT = 1e-7  # in units of the scale
_PINNED = 0.99  # the leverage from which a residual says nothing of the noise


class Rows(NamedTuple):
    block: Block  # in working coordinates
    counts: Floats
    usable: Floats  # the counts, but 0 where the fit had to pass through the row
    location: Floats  # less the offset and the basis's shift
    scale: Floats | float
    z: Floats
    raw: Floats  # the quantile residual; for a working noise, the standardised side of the fit
    score: Floats  # the same, allowing for what estimation did to this row
    leverage: Floats

    def fitted(self) -> Floats:
        return self.location if self.block.offset is None else self.location + self.block.offset


def standardised(solution: Solution, block: Block) -> tuple[Floats, Floats | float, Floats]:
    """Each row's location, scale and z."""
    location, scale = block.x.times(solution.location.working), solution.row_scales(block)
    return location, scale, (block.y - location) / scale


def on_fit(z: Floats) -> Flags:
    return np.abs(z) < _ON_FIT


def share_below_fit(noise: Noise) -> float:
    return noise.pinball or float(noise.cdf(np.zeros(1))[0])


def precisions(solution: Solution, block: Block) -> Floats | None:
    """Counts over squared scales, in units of the spread; None for all ones."""
    if solution.scale.constant is not None and block.weights is None:
        return block.counts
    scales = solution.row_scales(block) if solution.scale.constant != 0 else np.ones(block.size)
    squares = np.asarray(((solution.scale.constant or solution.location.unit or 1.0) / scales) ** 2)
    return squares if block.counts is None else squares * block.counts


@dataclass(frozen=True)
class Residuals:
    """Turns a block into rows. It holds no data, so it can travel."""

    solution: Solution
    scores: NormalScores
    inverse: Floats  # x' inverse x, times the row's precision, is its leverage
    nobs: int  # of the fit
    training: bool
    interpolating: bool  # the fit passes through as many rows as it has coefficients
    step: float  # to which the response was rounded, or 0
    copies: int  # the most random draws that stand for one counted row
    doubt: NormalScores | None  # for new rows: Student's t, which allows for the error of the scale

    def __call__(self, block: Block) -> Rows:
        solution = self.solution
        block, draws = self._with_draws(block)
        counts = np.ones(block.size) if block.counts is None else block.counts
        location, scale, z = standardised(solution, block)
        leverage = block.x.quadratic(self.inverse)
        if isinstance(scale, np.ndarray):
            leverage *= ((solution.scale.constant or solution.location.unit) / scale) ** 2
        pinned = on_fit(z) if self.interpolating else (leverage > _PINNED) & self.training
        if self.step:
            assert draws is not None
            z = self._unrounded(block, z, self.step / scale, draws)
        if solution.noise.working:
            raw = score = self._sides(z)
            pinned = on_fit(z)
        else:
            raw = self.scores(z)
            score = self._shrunk(z, leverage) if not self.training else self._restored(z, raw, leverage)
        if block.censored is not None:
            assert draws is not None
            hidden = np.flatnonzero(block.censored)
            side, bound = block.censored[hidden], (raw if self.training else score)[hidden]
            beyond = ndtri_exp(np.log(draws[hidden]) + log_ndtr(-side * bound))
            raw[hidden] = score[hidden] = -side * beyond
        usable = counts
        if pinned.any():
            usable = np.where(pinned, 0.0, counts)
            raw[pinned] = score[pinned] = 0.0
        return Rows(block, counts, usable, location, scale, z, raw, score, leverage)

    @property
    def _freedom(self) -> float:
        """A maximum-likelihood scale is too small by the freedom that the coefficients took."""
        return 1 - self.solution.rank / self.nobs if len(self.solution.scale.names) else 1.0

    def _restored(self, z: Floats, raw: Floats, leverage: Floats) -> Floats:
        if self.interpolating:
            return self.scores(z * self._freedom)
        return np.asarray(raw * np.sqrt(self._freedom / np.maximum(1 - leverage, 1 - _PINNED)))

    def _shrunk(self, z: Floats, leverage: Floats) -> Floats:
        """As prediction intervals are widened."""
        median = self.scores.median
        score = self.scores(median + (z - median) / np.sqrt(1 / self._freedom + leverage))
        return score if self.doubt is None else self.doubt(score)

    def _sides(self, z: Floats) -> Floats:
        tau = share_below_fit(self.solution.noise)
        return np.asarray((tau - (z < 0)) / math.sqrt(tau * (1 - tau)))

    def _unrounded(self, block: Block, z: Floats, step: Floats | float, draws: Floats) -> Floats:
        """Spread each value over its rounding interval, and take out the variance that this adds."""
        median = self.scores.median
        growth = np.sqrt(1 + np.square(step / self.scores.width()) / 12)
        spread = median + (z + step * (draws - 0.5) - median) / growth
        return np.asarray(spread if block.censored is None else np.where(block.censored, z, spread))

    def _with_draws(self, block: Block) -> tuple[Block, Floats | None]:
        """A repeatable draw for each row. A counted row is split, so that it does not rest on one draw."""
        if not self.step and block.censored is None:
            return block, None
        draws = uniform_hash(mix_bits(block.positions()))  # not the draws that chose the sample
        if block.counts is None:
            return block, draws
        random = True if self.step else block.censored != 0
        copies = np.where(random, np.minimum(block.counts, self.copies), 1).astype(np.intp)
        rows = np.repeat(np.arange(block.size), copies)
        turns = np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]
        split = replace(block.take(rows), counts=(block.counts / copies)[rows])
        return split, (turns + draws[rows]) / copies[rows]
