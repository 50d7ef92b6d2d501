"""Standard errors of the parameters as users know them, from an estimate in working coordinates."""

from __future__ import annotations

import numpy as np

from noisefit.design.basis import Basis
from noisefit.model.parameters import root
from noisefit.numerics import Flags, Floats
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.solution import Solution

_UNIDENTIFIED_SHARE = 1e-10


def coef_covariance(solution: Solution) -> tuple[Floats, Floats]:
    """Return units u and a matrix M with covariance u M u: variances can overflow where errors do not."""
    basis, rank = solution.basis, solution.rank
    matrix = basis.mixed_covariance(solution.covariance[:rank, :rank])
    undefined = matrix.diagonal() < 0
    if solution.unidentified_directions is not None:
        undefined |= _unidentified_terms(basis, solution.unidentified_directions)
    matrix[undefined] = matrix[:, undefined] = np.nan
    return basis.unit * solution.location.unit, matrix


def standard_errors(solution: Solution) -> Floats:
    """Return those of all parameters, in the order of their blocks."""
    parts = solution.parameters.parts()
    errors = np.concatenate([block.errors(solution.covariance_of(part)) for block, part in parts])
    if solution.unidentified_directions is not None:
        errors[: solution.rank][_unidentified_terms(solution.basis, solution.unidentified_directions)] = (
            np.nan
        )
    return errors


def coef_errors(solution: Solution) -> Floats:
    errors = solution.location.errors(solution.covariance_of(slice(solution.rank)))
    if solution.unidentified_directions is not None:
        errors[_unidentified_terms(solution.basis, solution.unidentified_directions)] = np.nan
    return errors


def negative_variances(solution: Solution) -> Flags:
    """Flag the terms on which a sandwich has no evidence, other than those that the solver has named."""
    basis, rank = solution.basis, solution.rank
    negative = basis.mixed_variances(solution.covariance_of(slice(rank))) < 0
    return (
        negative
        if solution.unidentified_directions is None
        else negative & ~_unidentified_terms(basis, solution.unidentified_directions)
    )


def scale_errors(solution: Solution) -> Floats:
    """Return those of the scale, or of the parameters of its model."""
    return solution.scale.errors(solution.covariance_of(solution.scale_part))


def shape_errors(solution: Solution) -> Floats:
    return root(solution.compact_covariance.diagonal()[solution.scale_part.stop :])


def is_unidentified(solution: Solution, rows: Matrix) -> Flags:
    """Flag the combinations of the working coefficients that have no standard error."""
    if solution.unidentified_directions is None:
        return np.zeros(rows.size, dtype=bool)
    return rows.quadratic(beyond_rounding(solution.unidentified_directions)) > 0


def _unidentified_terms(basis: Basis, directions: Floats) -> Flags:
    return basis.mixed_variances(beyond_rounding(directions)) > 0


def beyond_rounding(directions: Floats) -> Floats:
    excess: Floats = directions.copy()
    excess.flat[:: len(directions) + 1] -= _UNIDENTIFIED_SHARE * directions.trace()
    return excess
