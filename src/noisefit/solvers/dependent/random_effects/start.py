"""Where the search starts: coordinates for each term, and values of theta in them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from noisefit.errors import FitError, quoted
from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import inverse_root
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns
from noisefit.solvers.dependent.random_effects.parameters import TermAxes, VarianceParameters, lower_triangle
from noisefit.solvers.dependent.random_effects.sums import GroupSums

_ALIASED = 1e-12  # the share of a column's sum of squares that the term's earlier columns must leave
_LEAST_VARIANCE = 0.1  # of a start, since the gradient vanishes at 0
_BEYOND, _NEAR_ZERO = 2.0, 0.01  # what other starts add to a large theta, and take for a small one
_RANKS_TRIED = 3


def standard_coordinates(groupings: Sequence[GroupedColumns], sums: GroupSums) -> VarianceParameters:
    """Return coordinates in which each term's Z'WZ of the average level is the identity."""
    terms = []
    for at, (columns, own) in enumerate(zip(groupings, sums.own_couplings, strict=True)):
        average = own.blocks.sum(axis=0) / len(own.blocks)
        for place, (term, part) in enumerate(zip(columns.terms, columns.slices, strict=True)):
            span = columns.span(part)
            gram = span.T @ average @ span
            try:
                root = inverse_root(gram)
            except np.linalg.LinAlgError:
                root = None
            if root is None or (root.diagonal() ** 2 * gram.diagonal()).max() * _ALIASED > 1:
                raise FitError(
                    f"In the random term {quoted(term.label)}, one column is zero or depends on the others "
                    "in the used rows. Remove it."
                )
            terms.append(TermAxes(at, place, span @ root.T, np.ones(len(gram))))
    return VarianceParameters(groupings, terms)


def centred_on(
    parameters: VarianceParameters, covariances: Sequence[Floats]
) -> tuple[VarianceParameters, Floats]:
    """Return coordinates along the principal axes of each term's covariance, and the theta to start from.

    The largest axis comes first, so a covariance that is singular has its zeros in the triangle's last rows.
    """
    terms, triangles = [], []
    for term, covariance in zip(parameters.terms, covariances, strict=True):
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances[::-1], _LEAST_VARIANCE)
        terms.append(TermAxes(term.grouping, term.term, term.axes @ axes[:, ::-1], np.sqrt(1 + variances)))
        triangles.append(np.diag(np.sqrt(variances)))
    turned = VarianceParameters(parameters.groupings, terms)
    return turned, turned.theta_of(triangles)


def other_starts(parameters: VarianceParameters, start: Floats, imbalance: float) -> list[Floats]:
    """Return a start whose variances even the weakest level can see, and one near each lower rank."""
    large = np.maximum(start, math.asinh(math.sqrt(imbalance))) + _BEYOND
    rows = np.concatenate([lower_triangle(len(term.sizes))[0] for term in parameters.terms])
    singular = [np.where(rows < rank, start, _NEAR_ZERO) for rank in range(min(rows.max() + 1, _RANKS_TRIED))]
    return [np.where(parameters.diagonal, theta, 0.0) for theta in (large, *singular)]
