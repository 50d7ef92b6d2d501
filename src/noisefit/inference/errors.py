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
    matrix = _mixed(basis, estimate.covariance[:rank, :rank])
    if estimate.blind is not None:
        undefined = _blind_terms(basis, estimate.blind)
        matrix[undefined] = matrix[:, undefined] = np.nan
    return basis.unit * estimate.spread, matrix


def coef_errors(estimate: Estimate) -> Floats:
    basis, rank = estimate.basis, len(estimate.location)
    variances = _mixed_diagonal(basis, estimate.covariance[:rank, :rank])
    if estimate.blind is not None:
        variances[_blind_terms(basis, estimate.blind)] = np.nan
    return basis.unit * estimate.spread * root(variances)


def scale_coef_errors(estimate: Estimate) -> Floats:
    basis = estimate.scale_basis
    assert basis is not None
    own = estimate.log_scale_part
    return basis.unit * root(_mixed(basis, estimate.covariance[own, own]).diagonal())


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
    return _mixed_diagonal(basis, beyond_rounding(blind)) > 0


def beyond_rounding(blind: Floats) -> Floats:
    excess: Floats = blind.copy()
    excess.flat[:: len(blind) + 1] -= _BLIND_SHARE * blind.trace()
    return excess


def root(variances: Floats) -> Floats:
    """NaN for a negative variance, which two-way clustering can give."""
    return np.asarray(np.sqrt(np.where(variances < 0, np.nan, variances)))


def _mixed_diagonal(basis: Basis, covariance: Floats) -> Floats:
    if basis.rotation is not None:
        return _mixed(basis, covariance).diagonal().copy()
    variances = covariance.diagonal().copy()
    if basis.origin is not None:
        variances[0] = basis.origin @ covariance @ basis.origin
    return variances


def _mixed(basis: Basis, covariance: Floats) -> Floats:
    return basis.mix(basis.mix(covariance).T)
