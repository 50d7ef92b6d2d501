"""From rows that are ready and a family to the record of their fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from noisefit.design.dataset import Prepared
from noisefit.design.series import refuse_unordered_dates
from noisefit.inference.fitted import Fingerprint, Fitted
from noisefit.model.family import Family
from noisefit.solvers.choose import (
    covariance_for,
    dependent_solver,
    is_least_squares,
    maximise,
    starting_point,
)
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution


def fit_prepared(
    prepared: Prepared,
    family: Family,
    asked: Covariance | None,
    start: LeastSquares | None = None,
    warm: Sequence[Solution] = (),
) -> Fitted:
    """Return the fit. Fits to the same rows and terms can share `start`, and be `warm` starts."""
    design, model = prepared.design, prepared.model
    spec = model.spec
    one_pass = is_least_squares(family, design.layout)
    covariance = covariance_for(asked, family, design.layout)
    if covariance.kind == "hac":
        covariance = replace(covariance, order=spec.order, group=spec.group)
    if (spec.correlation or covariance.kind == "hac") and spec.order is None:
        refuse_unordered_dates(prepared.dataset, model, spec.group)
    if spec.dependent or not one_pass or not covariance.trusts_model:
        design.expect_passes()
    start = start or starting_point(design, prepared.rounding)
    if spec.dependent:
        solution = dependent_solver(model).fit(design, model, covariance, start)
    else:
        solution = maximise(design, family, covariance, start, warm)
    if solution.hac_lags is not None:
        covariance = replace(covariance, lags=solution.hac_lags)
    return Fitted(model, solution, covariance, design.tally, Fingerprint.of(start))
