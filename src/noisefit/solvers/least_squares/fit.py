"""The likelihood and the covariance of a least-squares solution."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.model.family import Family
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import Inverse, with_corner
from noisefit.solvers.covariance.evidence import FULL_LEVERAGE, Unidentified, leverage
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import CANCELLED, SampleSize, Sandwich, sandwich
from noisefit.solvers.covariance.scores import Scores
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import EXACT_FIT, Adjusted, Solution

LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}
# Columns whose origin lies within so many spreads of their means are well conditioned without a shift.
_NEAR_ORIGIN = 30.0


class Scales(NamedTuple):
    """The scale of a least-squares fit, as the likelihood and as the tests need it."""

    scale: float  # by maximum likelihood
    sigma: float  # allowing for the estimated coefficients
    df: float
    nobs: int
    known: bool

    @classmethod
    def of(cls, design: Design, start: LeastSquares, absorbed_rank: int = 0) -> Scales:
        nobs, known, residual = design.tally.nobs, design.layout.known_scale, start.variation.residual
        if known is not None:
            return cls(known, known, math.inf, nobs, True)
        df = nobs - len(start.location) - absorbed_rank
        return cls(residual / math.sqrt(nobs), residual / math.sqrt(df), float(df), nobs, False)

    def inverse_information(self, start: LeastSquares) -> Inverse:
        """Return the inverse information of the coefficients over sigma, and of an estimated log(scale)."""
        return with_corner(start.inverse, [] if self.known else [0.5 / self.nobs])


def fit_gaussian(design: Design, family: Family, covariance: Covariance, start: LeastSquares) -> Solution:
    """Return the fit whose coefficients are those of `start`."""
    scales, robust = Scales.of(design, start), None
    if scales.scale and not covariance.trusts_model:
        robust = gaussian_sandwich(design.in_basis(start.basis), start, scales, covariance)
        if _intercept_cancels(start, robust):
            start = _unshifted(start)
            robust = gaussian_sandwich(design.in_basis(start.basis), start, scales, covariance)
    return gaussian_solution(design, family, start, scales, robust)


def gaussian_solution(
    design: Design, family: Family, start: LeastSquares, scales: Scales, robust: Sandwich | None
) -> Solution:
    """Return the solution, with the classical covariance unless a sandwich is given."""
    scale, nobs = scales.scale, scales.nobs
    standardised = start.variation.residual / scale if scales.known else math.sqrt(nobs)
    misfit = standardised * standardised if scales.known else nobs
    log_scale = math.log(scale) if scale else -math.inf
    if robust is None:
        notes = () if scale else (EXACT_FIT,)
        robust = Sandwich(np.asarray(scales.inverse_information(start)), math.inf, Unidentified(None, notes))
    scale_kind = KnownScale if scales.known else ConstantScale
    return Solution(
        family=family,
        location=Coefficients(design.layout.names, start.basis, start.location, start.coef, scales.sigma),
        scale=scale_kind(scale),
        adjusted=Adjusted(family, scale_kind(scales.sigma)),
        covariance=robust.matrix,
        loglik=(start.log_weights - misfit - nobs * math.log(2 * math.pi)) / 2 - nobs * log_scale,
        df=scales.df if math.isinf(robust.df) else robust.df,
        hac_lags=robust.lags,
        notes=robust.unidentified.notes,
        root_sums_of_squares=start.variation,
        unidentified_directions=robust.unidentified.directions,
    )


def gaussian_sandwich(
    working: Design,
    start: LeastSquares,
    scales: Scales,
    covariance: Covariance,
    size: SampleSize | None = None,
    absorbed_leverage: Callable[[Block], Floats] | None = None,
) -> Sandwich:
    """Return the sandwich of a design in working coordinates. The last two allow for absorbed effects."""
    location, power = start.location, LEVERAGE_POWER.get(covariance.kind)
    inverse = np.asarray(start.inverse) if power else np.empty(0)

    def scores(block: Block) -> Scores:
        residuals = block.y - block.x.times(location)
        residuals /= scales.sigma
        pulls = block.times_weights(residuals)
        of_scale = []
        if not scales.known:
            of_scale = [(block.x.ones_like(), pulls * residuals * (scales.sigma / scales.scale) ** 2 - 1)]
        if power:
            leverages = leverage(block, inverse)
            if absorbed_leverage is not None:
                leverages += absorbed_leverage(block)
            pulls = pulls / (1 - leverages) ** power
            pulls[leverages > FULL_LEVERAGE] = 0.0
        return [(block.x, pulls), *of_scale]

    return sandwich(working, scales.inverse_information(start), scores, covariance, len(location), size)


def _intercept_cancels(start: LeastSquares, robust: Sandwich) -> bool:
    """Return whether the intercept is so precise beside the slopes that the shifts lose its variance."""
    basis, rank = start.basis, len(start.location)
    origin = basis.origin
    if origin is None or basis.rotation is not None or not basis.shift.any():
        return False
    own = robust.matrix[:rank, :rank]
    summed = (np.abs(origin) @ np.sqrt(np.abs(own.diagonal()))) ** 2
    return bool(np.abs(origin).max() < _NEAR_ORIGIN and abs(origin @ own @ origin) < CANCELLED * summed)


def _unshifted(start: LeastSquares) -> LeastSquares:
    """Return the same solution in coordinates of which the intercept is one."""
    basis, rank = start.basis, len(start.location)
    plain = replace(basis, shift=np.zeros(rank), origin=np.eye(1, rank)[0])
    inverse = basis.mixed_covariance(np.asarray(start.inverse))
    return replace(start, basis=plain, location=basis.mix(start.location), inverse=inverse)
