"""Standard errors of the parameters as users know them, from an estimate in working coordinates."""

from __future__ import annotations

import numpy as np

from noisefit.design.basis import Basis
from noisefit.numerics import Flags, Floats
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.estimate import Estimate

_BLIND_SHARE = 1e-10


def coef_covariance(estimate: Estimate) -> tuple[Floats, Floats]:
    """Units u and a matrix M, the covariance being u M u: variances can overflow where errors do not."""
    basis, rank = estimate.basis, len(estimate.location)
    matrix = basis.mixed_covariance(estimate.covariance[:rank, :rank])
    undefined = matrix.diagonal() < 0
    if estimate.blind is not None:
        undefined |= _blind_terms(basis, estimate.blind)
    matrix[undefined] = matrix[:, undefined] = np.nan
    return basis.unit * estimate.spread, matrix


def coef_errors(estimate: Estimate) -> Floats:
    basis, rank = estimate.basis, len(estimate.location)
    variances = basis.mixed_variances(estimate.covariance[:rank, :rank])
    if estimate.blind is not None:
        variances[_blind_terms(basis, estimate.blind)] = np.nan
    return basis.unit * estimate.spread * root(variances)


def negative_variances(estimate: Estimate) -> Flags:
    """The terms on which a sandwich has no evidence, other than those that the solver has named."""
    basis, rank = estimate.basis, len(estimate.location)
    negative = basis.mixed_variances(estimate.covariance[:rank, :rank]) < 0
    return negative if estimate.blind is None else negative & ~_blind_terms(basis, estimate.blind)


def scale_coef_errors(estimate: Estimate) -> Floats:
    basis = estimate.scale_basis
    assert basis is not None
    own = estimate.log_scale_part
    return basis.unit * root(basis.mixed_covariance(estimate.covariance[own, own]).diagonal())


def scale_error(estimate: Estimate) -> float | None:
    """None where the scale was known, or has a formula."""
    if estimate.scale is None or not len(estimate.log_scale):
        return None
    return estimate.scale * float(root(estimate.covariance.diagonal())[len(estimate.location)])


def shape_errors(estimate: Estimate) -> Floats:
    return root(estimate.covariance.diagonal()[estimate.log_scale_part.stop :])


def is_blind(estimate: Estimate, rows: Matrix) -> Flags:
    """Which combinations of the working coefficients have no standard error."""
    if estimate.blind is None:
        return np.zeros(rows.size, dtype=bool)
    return rows.quadratic(beyond_rounding(estimate.blind)) > 0


def _blind_terms(basis: Basis, blind: Floats) -> Flags:
    return basis.mixed_variances(beyond_rounding(blind)) > 0


def beyond_rounding(blind: Floats) -> Floats:
    excess: Floats = blind.copy()
    excess.flat[:: len(blind) + 1] -= _BLIND_SHARE * blind.trace()
    return excess


def root(variances: Floats) -> Floats:
    """NaN for a negative variance, which a sandwich can give."""
    return np.asarray(np.sqrt(np.where(variances < 0, np.nan, variances)))
