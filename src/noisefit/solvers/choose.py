"""The one place where a solver is chosen. It follows from what the family and the spec declare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from noisefit.design.blocks import Design, Layout
from noisefit.design.model import Model
from noisefit.model.family import Family
from noisefit.numerics import Floats
from noisefit.solvers.covariance.kinds import Covariance, settle_covariance
from noisefit.solvers.least_squares import solve as least_squares
from noisefit.solvers.least_squares.fit import fit_gaussian
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution


def is_least_squares(family: Family, layout: Layout) -> bool:
    simple = layout.scale_names is None and not layout.censored and layout.mean_scale is None
    return family.is_gaussian and simple


def covariance_for(asked: Covariance | None, family: Family, layout: Layout) -> Covariance:
    """Return what was asked or else the default, and refuse what has no meaning for this fit."""
    return settle_covariance(asked, family, is_least_squares(family, layout), layout.known_scale is not None)


def starting_point(design: Design, rounding: Floats | None = None) -> LeastSquares:
    """Return least squares, which also settles the rank and the working coordinates for every family."""
    # Counts show their own spread, so they need no spare rows.
    return least_squares.solve(design, rounding, spare_rows=design.layout.support.continuous)


def maximise(
    design: Design, family: Family, covariance: Covariance, start: LeastSquares, warm: Sequence[Solution] = ()
) -> Solution:
    """Return the maximum for independent rows. `warm` holds fits to the same rows, as further starts."""
    if is_least_squares(family, design.layout):
        return fit_gaussian(design, family, covariance, start)
    if family.pinball is not None:
        from noisefit.solvers.quantile import fit_quantile

        return fit_quantile(design, family, covariance, start)
    from noisefit.solvers.newton.fit import fit_smooth

    return fit_smooth(design, family, covariance, start, warm)


def dependent_solver(model: Model) -> Any:
    """Return the module for the model's dependence, with its `fit`, `profile_interval` and `DEPENDENCE`."""
    if model.spec.correlation:
        from noisefit.solvers.dependent import autoregression

        return autoregression
    if model.spec.mean.random:
        from noisefit.solvers.dependent import random_effects

        return random_effects
    from noisefit.solvers.dependent import absorbed

    return absorbed
