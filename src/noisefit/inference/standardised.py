"""Each row's residual, precision and leverage under a fit, for every family."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.support import Support
from noisefit.model.distribution import CountDistribution
from noisefit.model.family import LOCATION
from noisefit.model.observation import row_derivatives
from noisefit.numerics import Floats
from noisefit.solvers.solution import Solution

_LEAST_VARIANCE = 1e-150  # of a count that is all but certain; its inverse can still be squared


class Standardised(NamedTuple):
    """Rows as `location + scale * z` on the link's scale.

    For a count, z is the Pearson residual and the scale is that of the working response, as in iteratively
    reweighted least squares. So the same formulas for leverage and for score tests serve every family.
    """

    location: Floats  # in the coordinates of `Block.y`
    scale: Floats | float
    z: Floats


def standardised(solution: Solution, block: Block) -> Standardised:
    """Return the residuals of a block in working coordinates."""
    predictors = solution.predictors(block)
    location, scale, trials = predictors
    rows = solution.family.distribution(predictors)
    if not isinstance(rows, CountDistribution):
        return Standardised(location, scale, (block.y - location) / scale)
    deviation = np.sqrt(np.maximum(rows.variance(), _LEAST_VARIANCE))
    slope = np.maximum(
        solution.family.link.slope(location) * (1.0 if trials is None else trials), _LEAST_VARIANCE
    )
    return Standardised(location, deviation / slope, (block.y - rows.mean()) / deviation)


def centred_residuals(solution: Solution, block: Block) -> Floats:
    """Return z, or for a positive response, whose z is off centre, the score of the location."""
    if solution.family.support is not Support.POSITIVE:
        return standardised(solution, block).z
    return row_derivatives(solution.family, block, solution.predictors(block)).first[LOCATION]


def scale_unit(solution: Solution) -> float:
    """Return the scale of a row whose precision is 1."""
    return solution.scale.constant or solution.location.unit or 1.0


def precisions(solution: Solution, block: Block) -> Floats | None:
    """Return the weight of each row in the fit, times its count, or None if all are 1."""
    if solution.passes_through_every_row:
        return block.multipliers()
    continuous = solution.family.support.continuous
    scale = solution.row_scales(block) if continuous else standardised(solution, block).scale
    if not isinstance(scale, np.ndarray):
        return block.counts
    squares = np.square(scale_unit(solution) / scale)
    return np.asarray(block.times_counts(squares))


def leverages(solution: Solution, block: Block, scale: Floats | float, inverse: Floats) -> Floats:
    """Return the leverage of one observation a row, given the inverse Gram matrix under `precisions`."""
    distances = block.x.quadratic(inverse)
    if solution.passes_through_every_row:
        return block.times_weights(distances)
    if isinstance(scale, np.ndarray):
        distances *= np.square(scale_unit(solution) / scale)
    return distances
