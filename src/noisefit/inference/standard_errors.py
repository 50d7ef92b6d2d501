"""Standard errors of the parameters as users know them, from an estimate in working coordinates."""

from __future__ import annotations

import numpy as np

from noisefit.design.basis import Basis
from noisefit.numerics import Flags, Floats
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.solution import Solution

_BLIND_SHARE = 1e-10


def coef_covariance(solution: Solution) -> tuple[Floats, Floats]:
    """Units u and a matrix M, the covariance being u M u: variances can overflow where errors do not."""
    basis, rank = solution.basis, len(solution.location)
    matrix = basis.mixed_covariance(solution.covariance[:rank, :rank])
    undefined = matrix.diagonal() < 0
    if solution.unidentified_directions is not None:
        undefined |= _blind_terms(basis, solution.unidentified_directions)
    matrix[undefined] = matrix[:, undefined] = np.nan
    return basis.unit * solution.spread, matrix


def coef_errors(solution: Solution) -> Floats:
    basis, rank = solution.basis, len(solution.location)
    variances = basis.mixed_variances(solution.covariance[:rank, :rank])
    if solution.unidentified_directions is not None:
        variances[_blind_terms(basis, solution.unidentified_directions)] = np.nan
    return basis.unit * solution.spread * root(variances)


def negative_variances(solution: Solution) -> Flags:
    """The terms on which a sandwich has no evidence, other than those that the solver has named."""
    basis, rank = solution.basis, len(solution.location)
    negative = basis.mixed_variances(solution.covariance[:rank, :rank]) < 0
    return (
        negative
        if solution.unidentified_directions is None
        else negative & ~_blind_terms(basis, solution.unidentified_directions)
    )


def scale_coef_errors(solution: Solution) -> Floats:
    basis = solution.scale_basis
    assert basis is not None
    own = solution.log_scale_part
    return basis.unit * root(basis.mixed_covariance(solution.covariance[own, own]).diagonal())


def scale_error(solution: Solution) -> float | None:
    """None where the scale was known, or has a formula."""
    if solution.scale is None or not len(solution.log_scale):
        return None
    return solution.scale * float(root(solution.covariance.diagonal())[len(solution.location)])


def shape_errors(solution: Solution) -> Floats:
    return root(solution.covariance.diagonal()[solution.log_scale_part.stop :])


def is_blind(solution: Solution, rows: Matrix) -> Flags:
    """Which combinations of the working coefficients have no standard error."""
    if solution.unidentified_directions is None:
        return np.zeros(rows.size, dtype=bool)
    return rows.quadratic(beyond_rounding(solution.unidentified_directions)) > 0


def _blind_terms(basis: Basis, blind: Floats) -> Flags:
    return basis.mixed_variances(beyond_rounding(blind)) > 0


def beyond_rounding(blind: Floats) -> Floats:
    excess: Floats = blind.copy()
    excess.flat[:: len(blind) + 1] -= _BLIND_SHARE * blind.trace()
    return excess


def root(variances: Floats) -> Floats:
    """NaN for a negative variance, which a sandwich can give."""
    return np.asarray(np.sqrt(np.where(variances < 0, np.nan, variances)))
