"""What every solver returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design
from noisefit.model.dependence import Dependence
from noisefit.model.distribution import RowDistribution
from noisefit.model.family import Family, Predictors
from noisefit.model.likelihood import Likelihood, counted_sum, row_predictors, weighted_scale
from noisefit.model.mean_scale import HeldMeanLikelihood, MeanScale
from noisefit.model.observation import row_log_likelihoods
from noisefit.model.parameters import Coefficients, Parameters, ScaleModel, Shapes
from noisefit.model.slant_profile import SlantProfile
from noisefit.numerics import Floats
from noisefit.numerics.bordered import LowRank
from noisefit.numerics.symmetric import Inverse, symmetrised
from noisefit.numerics.threads import add

EXACT_FIT = "The fit passes through every row, so the scale and the standard errors are 0."


@dataclass(frozen=True, slots=True)
class Variation:
    """The roots of the weighted sums of squares of a least-squares fit; roots, so that none overflows."""

    explained: float  # about the mean, or about zero without an intercept
    residual: float


class Adjusted(NamedTuple):
    """The shape and the scale that allow for the estimated coefficients, as sigma does in least squares."""

    family: Family
    scale: ScaleModel


class CensoredCounts(NamedTuple):
    """The observations that are not exact."""

    below: int = 0
    above: int = 0
    inside: int = 0


class _DenseOnRequest:
    """The field `Solution.covariance`. It reads as a dense matrix, which is made when it is first read."""

    def __set__(self, solution: Solution, matrix: Inverse) -> None:
        # A model file holds one triangle, and a loaded fit must agree to the last bit.
        vars(solution)["_covariance"] = matrix if isinstance(matrix, LowRank) else symmetrised(matrix)

    def __get__(self, solution: Solution | None, owner: type) -> Floats:
        if solution is None:
            raise AttributeError("covariance")  # which tells `dataclass` that the field has no default
        held = vars(solution)
        if isinstance(held["_covariance"], LowRank) and "_dense" not in held:
            held["_dense"] = symmetrised(np.asarray(held["_covariance"]))
        dense: Floats = held.get("_dense", held["_covariance"])
        return dense


@dataclass(frozen=True)
class Solution:
    """A maximum of the likelihood, in working coordinates.

    `covariance` is that of the blocks of `parameters`, in order. A shape at its limit has NaN in it.
    """

    family: Family  # with every shape parameter filled in
    location: Coefficients
    scale: ScaleModel
    covariance: _DenseOnRequest = _DenseOnRequest()
    loglik: float  # type: ignore[misc]  # the field before it has no default either
    free_shape: tuple[str, ...] = ()
    df: float = np.inf  # of the t distribution that tests and intervals use
    term_df: Floats | None = None  # each coefficient's own, where they differ; `df` is then the least
    hac_lags: int | None = None  # where the covariance chose them
    adjusted: Adjusted | None = None
    dependence: Dependence | None = None
    at_boundary: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    censored: CensoredCounts = CensoredCounts()  # noqa: RUF009
    root_sums_of_squares: Variation | None = None  # where the loss is squared error
    unidentified_directions: Floats | None = None  # U: c'location has no standard error unless c'Uc is 0
    slant_profile: SlantProfile | None = None  # where the slant is weak or steep

    @property
    def compact_covariance(self) -> Inverse:
        """The covariance as the solver gave it, which with a wide factor is diagonal plus low rank."""
        compact: Inverse = vars(self)["_covariance"]
        return compact

    def covariance_of(self, part: slice) -> Inverse:
        """Return the covariance of some neighbouring parameters, without making a compact one dense."""
        whole = self.compact_covariance
        return (
            LowRank(whole.base[part], whole.columns[part])
            if isinstance(whole, LowRank)
            else whole[part, part]
        )

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.location, self.scale, Shapes(self.family, self.free_shape))

    @property
    def basis(self) -> Basis:
        return self.location.basis

    @property
    def rank(self) -> int:
        """The number of coefficients of the location that are shown."""
        return len(self.location.working)

    @property
    def location_count(self) -> int:
        """The number of coefficients of the location, with those that were absorbed."""
        return self.rank + (self.dependence.absorbed_rank if self.dependence else 0)

    @property
    def parameter_count(self) -> int:
        variances = len(self.dependence.estimates) if self.dependence else 0
        return self.location_count + len(self.scale.names) + len(self.free_shape) + variances

    @property
    def passes_through_every_row(self) -> bool:
        return self.scale.constant == 0

    @property
    def stated_family(self) -> Family:
        """The family as it was asked for, without the shapes that were estimated."""
        return self.family.with_shape(dict.fromkeys(self.free_shape))

    @property
    def scale_part(self) -> slice:
        """Where the scale's parameters stand in `covariance`."""
        return slice(self.rank, self.rank + len(self.scale.names))

    @property
    def likelihood(self) -> Likelihood:
        """The function that independent rows give, which is highest at `parameters.coordinates`."""
        width = len(self.scale.names)
        if isinstance(self.scale, MeanScale):
            return HeldMeanLikelihood(
                self.stated_family, self.location.unit, self.rank, width, scale=self.scale, held=self.location
            )
        known = None if width else self.scale.constant
        return Likelihood(self.stated_family, self.location.unit, self.rank, width, known)

    def working(self, design: Design) -> Design:
        """Return the same rows in this solution's coordinates."""
        return design.in_basis(self.basis, self.scale.columns_basis)

    def predictors(self, block: Block) -> Predictors:
        """Return the location and the scale of each row of a block in working coordinates."""
        predictors = row_predictors(self.family, block, self.location.working, self.scale.constant or 0.0)
        if self.scale.constant is not None:
            return predictors
        whole = predictors.location + (self.basis.y_shift + (0.0 if block.offset is None else block.offset))
        return predictors._replace(scale=weighted_scale(self.family, block, self.scale.rows(block, whole)))

    def row_scales(self, block: Block) -> Floats | float:
        """Return the scale of each row of a block in working coordinates."""
        if self.scale.constant is None:
            return self.predictors(block).scale
        return weighted_scale(self.family, block, self.scale.constant)

    def distribution(self, block: Block) -> RowDistribution:
        """Return the distribution of `block.y`, for a block of independent rows in working coordinates."""
        return self.family.distribution(self.predictors(block))

    def log_likelihood(self, design: Design) -> float:
        """Return that of independent rows in working coordinates."""

        def summarise(block: Block) -> float:
            return counted_sum(block, row_log_likelihoods(self.family, block, self.predictors(block)))

        return float(design.fold(summarise, add))

    def degrees_of_freedom(self, contrasts: Floats) -> Floats:
        """Return those of the t distribution for each row of weights on the working coefficients."""
        own = self.dependence.degrees_of_freedom(contrasts) if self.dependence else None
        return np.full(len(contrasts), self.df) if own is None else own
