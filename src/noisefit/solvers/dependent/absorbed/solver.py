"""The fit with absorbed effects, and its profile intervals."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Design
from noisefit.design.model import Model
from noisefit.errors import DataError, FitError, NoisefitError, unknown
from noisefit.model.location_scale import Additive
from noisefit.noise import Gaussian
from noisefit.numerics import Floats
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import Sandwich
from noisefit.solvers.dependent.absorbed.effects import AbsorbedEffects
from noisefit.solvers.dependent.absorbed.robust import (
    HiddenDecisions,
    effects_leverage,
    nested_factors,
    sample_size,
)
from noisefit.solvers.dependent.absorbed.within import Within, solve_within, swept_design
from noisefit.solvers.least_squares.fit import LEVERAGE_POWER, Scales, gaussian_sandwich, gaussian_solution
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution


def fit(design: Design, model: Model, covariance: Covariance, pooled: LeastSquares) -> Solution:
    """Return the fit with a dummy for every level of the absorbed factors, showing only the slopes.

    `pooled` is the solution without the effects.
    """
    absorbed = model.spec.mean.absorbed
    within = solve_within(design, absorbed, pooled.rounding)
    start, rank, nobs = within.start, within.equations.rank, design.tally.nobs
    within.equations.release()
    if nobs <= rank + len(start.location):
        raise DataError(
            f"No residual degrees of freedom: {nobs:,} rows cannot show the noise around {rank:,} absorbed "
            f"effects and {len(start.location):,} slopes. Absorb factors whose levels have several rows."
        )
    scales, robust = Scales.of(design, start, rank), None
    if scales.scale and not covariance.trusts_model:
        robust = _sandwich(design.in_basis(start.basis), within, scales, covariance)
    effects = AbsorbedEffects(
        factors=within.factors,
        listed=tuple(":".join(names) for names in absorbed),
        equations=within.equations,
        rank=rank,
        table=within.effects,
        location=start.location,
        origin=_origin(start.basis),
        y_shift=start.basis.y_shift,
        sigma=scales.sigma,
        df=scales.df if robust is None or math.isinf(robust.df) else robust.df,
        inverse=np.asarray(start.inverse),
        classical=covariance.trusts_model,
        total_root=within.total_root,
    )
    return replace(gaussian_solution(design, Additive(Gaussian()), start, scales, robust), dependence=effects)


def _origin(basis: Basis) -> Floats:
    origin = -basis.shift * basis.unit
    return origin if basis.rotation is None else origin @ basis.rotation


def _sandwich(working: Design, within: Within, scales: Scales, covariance: Covariance) -> Sandwich:
    nested = {name: nested_factors(working, within, name) for name in covariance.clusters}
    crossed = [name for name, factors in nested.items() if len(factors) < len(within.factors.groupings)]
    size = None
    if covariance.kind in ("HC1", "cluster"):
        size = sample_size(within, scales.nobs, sorted(set().union(*nested.values())))
    leverage = effects_leverage(within, working.tally.used) if covariance.kind in LEVERAGE_POWER else None
    hidden = HiddenDecisions(
        swept_design(working, within.factors, within.effects), within, covariance, crossed
    )
    robust = gaussian_sandwich(hidden.design, within.start, scales, covariance, size, leverage)
    return replace(robust, unidentified=robust.unidentified.joined(*hidden.found(working)))


def profile_interval(
    design: Design, model: Model, solution: Solution, name: str, level: float
) -> tuple[float, float]:
    """Return the likelihood-ratio interval of a slope or of "scale". It needs no pass over the rows."""
    from scipy.special import lambertw

    from noisefit.solvers.dependent.gls_solution import deviance_rise

    effects, parameters, scale = solution.dependence, solution.parameters.by_name(), solution.scale.constant
    assert isinstance(effects, AbsorbedEffects)
    if name not in parameters:
        raise NoisefitError(unknown("estimated parameter", name, parameters))
    if not scale:
        raise FitError("The fit passes through every row, so the likelihood has no profile.")
    nobs, rise, parameter = design.tally.nobs, deviance_rise(level), parameters[name]
    if parameter.block is solution.location:
        weights = solution.location.weights()[parameter.at]
        squared_reach = nobs * math.expm1(rise / nobs) if solution.scale.names else rise
        reach = scale * math.sqrt(squared_reach * (weights @ effects.inverse @ weights))
        centre, unit = weights @ solution.location.working, solution.location.unit
        return parameter.value((centre - reach) / unit), parameter.value((centre + reach) / unit)
    # With r the square of the estimate over the bound, the deviance rises by nobs (r - 1 - log r).
    large, small = (-lambertw(-math.exp(-1 - rise / nobs), branch).real for branch in (-1, 0))
    return scale / math.sqrt(large), scale / math.sqrt(small)
