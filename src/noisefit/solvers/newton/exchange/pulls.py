"""How hard each row pulls on the fit, which tells the outliers from the rows that hold it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.family import LOCATION, Family, Predictors
from noisefit.model.observation import row_derivatives
from noisefit.numerics import Flags, Floats
from noisefit.solvers.newton.problem import LikelihoodProblem

TIE = 1e-5  # log-likelihoods this close are equal, as those at either of a level's two rows are
LITTLE_WEIGHT = 0.15
WITHIN_REACH = 3.0  # what the other parameters may add to the log-likelihood once they have moved too


class Pulls(NamedTuple):
    predictors: Predictors
    z: Floats
    weights: Floats  # those of reweighted least squares, in units of the row's scale
    bends: Floats  # the second derivatives by the location

    @property
    def outlying(self) -> Flags:
        return self.bends > 0


def pulls_of(family: Family, block: Block, predictors: Predictors) -> Pulls:
    _, first, second = row_derivatives(family, block, predictors)
    z, bends = (block.y - predictors.location) / predictors.scale, second[LOCATION, LOCATION]
    weights = np.where(bends > 0, np.abs(first[LOCATION] / z), np.maximum(-bends, first[LOCATION] / z))
    return Pulls(predictors, z, np.where(np.isfinite(weights), weights, np.abs(bends)), bends)


def full_weight_of(family: Family) -> float:
    return float(family.location_information(Predictors(np.zeros(1)))[0])


def moved(problem: LikelihoodProblem, theta: Floats, steps: Floats) -> list[Floats]:
    """Return the point after each step of the coefficients, which is in the response's units."""
    width, spread = problem.likelihood.width, problem.likelihood.spread
    return [np.append(theta[:width] + step / spread, theta[width:]) for step in steps]
