"""The fitted distribution of new rows, its centre, and how that centre moves with the parameters."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block
from noisefit.design.support import Support
from noisefit.errors import DataError, NoisefitError, row_label
from noisefit.formula.response import Response, ResponseStep
from noisefit.model.dependence import RowEffects
from noisefit.model.distribution import RowDistribution, ShiftedNoise
from noisefit.model.family import Family, Predictors
from noisefit.model.likelihood import weighted_scale
from noisefit.model.mean_scale import MeanScale
from noisefit.model.parameters import ScaleFormula
from noisefit.model.recorded import Bounds, Recorded
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.solution import Solution

_STEP = 1e-4  # of central differences, in coordinates of order one

Statistic = Callable[[Family, Predictors], Floats]


class PredictedRows(NamedTuple):
    """New rows as the model sees them. Their location is whole: it includes the offset and group effects."""

    block: Block  # in working coordinates
    predictors: Predictors
    bounds: Bounds | None
    effects: RowEffects | None = None

    @property
    def x(self) -> Matrix:
        """The derivative of the location by the working coefficients."""
        return self.block.x if self.effects is None else self.effects.x


class Slopes(NamedTuple):
    """How a prediction moves with the log scale and with each free shape, as moves of the location."""

    by_scale: Floats
    by_shapes: list[Floats]
    by_location: Floats | float = 1.0  # it is not 1 where the scale follows the location


class CentreGradient(NamedTuple):
    """Each row's centre, and its derivatives by the variables of `Solution.covariance`."""

    centre: Floats
    by_location: Floats  # times a row of `PredictedRows.x`, it gives those by the location's coordinates
    by_others: Floats  # the scale's coordinates and the shapes, as parameters by rows


@dataclass(frozen=True)
class CentrePredictor:
    """Predicts the mean of each row, or a quantile in its place. `Predictor` adds errors and intervals."""

    solution: Solution
    nobs: int
    response: Response | None = None  # a transformation of the response, to be undone
    observed: bool = False  # clip at the censoring bounds
    median: bool = False  # in place of the mean
    population: bool = False  # every row is of a new group

    @cached_property
    def probability(self) -> float | None:
        """That of the quantile which is predicted, or None for the mean."""
        return 0.5 if self.median else self.solution.family.target_quantile

    @cached_property
    def undone(self) -> Response | None:
        """The steps from the response's units to the scale of the location."""
        if self.solution.family.support is not Support.POSITIVE:
            return self.response
        column, steps = self.response or ("", [])
        return Response(column, [*steps, ResponseStep("log")])

    @cached_property
    def follows_link(self) -> bool:
        """Whether the prediction is the inverse link of the location, whatever the scale."""
        family = self.solution.family
        if self.response or self.observed:
            return False
        return family.target_quantile is not None or (family.location_is_mean and not self.median)

    @property
    def is_linear(self) -> bool:
        """Whether the prediction is the location itself."""
        return self.follows_link and self.solution.family.support is Support.REAL

    @property
    def needs_scale(self) -> bool:
        """Whether the prediction depends on a row's scale, weight or trials."""
        return not self.follows_link and self.solution.family.target_quantile is None

    @property
    def shows_gaps(self) -> bool:
        """Whether the prediction is NaN or infinite wherever a term is."""
        solution = self.solution
        additive = solution.family.support is Support.REAL and solution.dependence is None
        return additive and not (self.response or self.observed) and solution.basis.aliases is None

    def ignoring_aliases(self) -> Self:
        """Return a predictor that takes any row, for callers that find out themselves which are estimable."""
        solution, scale = self.solution, self.solution.scale
        location = replace(solution.location, basis=replace(solution.basis, aliases=None))
        if isinstance(scale, ScaleFormula):
            scale = replace(scale, basis=replace(scale.basis, aliases=None))
        return replace(self, solution=replace(solution, location=location, scale=scale))

    def rows(self, block: Block, scaled: bool = True, errors: bool = False) -> PredictedRows:
        """Return the predictors of a block. Only with `errors` are the variances of group effects found."""
        solution, scale_basis = self.solution, self.solution.scale.columns_basis
        working = replace(block, x=_working(block, block.x, solution.basis))
        if scale_basis is not None and block.scale_x is not None:
            working.scale_x = _working(block, block.scale_x, scale_basis)
        location = working.x.times(solution.location.working)
        location += solution.basis.y_shift if block.offset is None else block.offset + solution.basis.y_shift
        effects = None
        if solution.dependence is not None and errors:
            effects = solution.dependence.row_effects(working, self.population)
            location += effects.shift
        elif solution.dependence is not None:
            location += solution.dependence.shift(working, self.population)
        scale = (
            weighted_scale(solution.family, block, solution.scale.rows(working, location)) if scaled else 0.0
        )
        if effects is not None and scaled:
            scale = np.sqrt(scale**2 + effects.unexplained * (solution.scale.constant or 0.0) ** 2)
        bounds = None
        if self.observed and block.lower_bound is not None and block.upper_bound is not None:
            bounds = block.lower_bound, block.upper_bound
        return PredictedRows(working, Predictors(location, scale, block.trials), bounds, effects)

    def distribution(self, block: Block) -> RowDistribution:
        """Return each row's fitted distribution, in the units that are predicted."""
        rows = self.rows(block, errors=True)
        return self._recorded(self.solution.family, rows.predictors, rows.bounds)

    def centre(self, block: Block) -> Floats:
        """Return the mean, or the quantile that is predicted in its place."""
        return self.existing_centre(self.centre_rows(block))

    def centre_of(self, predictors: Predictors) -> Floats:
        """Return the same for rows with these predictors. It is NaN where there is no mean."""
        return self._statistic(None)(self.solution.family, predictors)

    def gradient(self, rows: PredictedRows) -> CentreGradient:
        """Return the centres of these rows with their derivatives."""
        slope, slopes = self._centre_slopes(rows)
        by_location = slope * self.solution.location.unit * (1.0 if slopes is None else slopes.by_location)
        by_others = np.empty((0, rows.x.size)) if slopes is None else slope * self._by_others(rows, slopes)
        return CentreGradient(
            self.existing_centre(rows), np.broadcast_to(by_location, rows.x.size), by_others
        )

    def centre_rows(self, block: Block, errors: bool = False) -> PredictedRows:
        """Return `rows` with no more than the centre needs."""
        # The mean of a transformed response takes in the spread between groups, too.
        return self.rows(block, self.needs_scale, errors or self.needs_scale)

    def _recorded(self, family: Family, predictors: Predictors, bounds: Bounds | None) -> RowDistribution:
        latent = family.distribution(predictors)
        return Recorded(latent, bounds, self.undone) if isinstance(latent, ShiftedNoise) else latent

    def _record(self, latent: Floats, bounds: Bounds | None) -> Floats:
        clipped = latent if bounds is None else np.clip(latent, *bounds)
        return clipped if self.undone is None else self.undone.undo(clipped)

    def _in_order(self, ends: list[Floats]) -> list[Floats]:
        return ends if self.undone is None or self.undone.rising else ends[::-1]

    def _statistic(self, bounds: Bounds | None) -> Statistic:
        def of(family: Family, predictors: Predictors) -> Floats:
            if self.follows_link:
                return family.link.inverse(predictors.location)
            if family.target_quantile is not None:
                return self._record(predictors.location, bounds)
            distribution = self._recorded(family, predictors, bounds)
            return (
                distribution.mean() if self.probability is None else distribution.quantile(self.probability)
            )

        return of

    def _centre(self, rows: PredictedRows, location: Floats | None = None) -> Floats:
        predictors = rows.predictors if location is None else rows.predictors._replace(location=location)
        return self._statistic(rows.bounds)(self.solution.family, predictors)

    def existing_centre(self, rows: PredictedRows) -> Floats:
        """Return the centres, after refusing a mean that does not exist."""
        centres = self._centre(rows)
        if self.needs_scale and (np.isnan(centres) & np.isfinite(rows.predictors.location)).any():
            where = " on the original scale" if self.response else ""
            raise NoisefitError(
                f"The mean does not exist{where}: the tails of {self.solution.family} noise are too heavy. "
                "For the median, pass center='median'."
            )
        return centres

    def _centre_slopes(self, rows: PredictedRows) -> tuple[Floats | float, Slopes | None]:
        """Return the centre's slope by the location, and its other slopes if it has any."""
        family, location = self.solution.family, rows.predictors.location
        if self.follows_link:
            return family.link.slope(location), None
        if not family.support.continuous:  # The median of a count moves in steps, so it has no slope.
            return math.nan, None
        step = _STEP * self.solution.location.unit
        slope: Floats | float = 1.0
        if self.undone or self.observed:
            lower, higher = (self._centre(rows, location + side * step) for side in (-1, 1))
            slope = np.nan_to_num((higher - lower) / (2 * step))
        if not self.needs_scale:
            return slope, None
        if self.probability is not None or not (self.undone or self.observed):
            slopes = self._latent_slopes(rows, self.probability)
        else:
            by_scale, by_shapes, _ = self._slopes(self._statistic(rows.bounds), rows.predictors)
            by_scale, *by_shapes = (
                np.where(slope == 0, 0.0, each / slope) for each in (by_scale, *by_shapes)
            )
            slopes = Slopes(by_scale, by_shapes)
        if isinstance(scale := self.solution.scale, MeanScale):
            narrower, wider = (scale.rows(rows.block, location + side * step) for side in (-1, 1))
            growth = np.log(wider / narrower) / (2 * step)
            slopes = slopes._replace(by_location=1 + slopes.by_scale * growth)
        return slope, slopes

    def _by_others(self, rows: PredictedRows, slopes: Slopes) -> Floats:
        """Return the slopes by the scale's coordinates and the shapes, as parameters by rows."""
        scale = self.solution.scale
        width = len(scale.names)
        gradient = np.zeros((width + len(slopes.by_shapes), rows.x.size))
        gradient[:width] = scale.log_slopes(rows.block, rows.predictors.location) * slopes.by_scale
        for at, slope in enumerate(slopes.by_shapes, width):
            gradient[at] = slope
        return gradient

    def _latent_slopes(self, rows: PredictedRows, probability: float | None) -> Slopes:
        """Return those of a quantile or the mean on the link's scale, which the location only shifts."""

        def statistic(family: Family, predictors: Predictors) -> Floats:
            latent = family.distribution(predictors)
            return np.nan_to_num(latent.mean() if probability is None else latent.quantile(probability))

        return self._slopes(statistic, rows.predictors._replace(location=np.zeros(1)))

    def _slopes(self, statistic: Statistic, predictors: Predictors) -> Slopes:
        family = self.solution.family
        narrower, wider = (
            statistic(family, predictors._replace(scale=predictors.scale * math.exp(side * _STEP)))
            for side in (-1, 1)
        )
        by_shapes = [
            (statistic(higher, predictors) - statistic(lower, predictors)) * per_unit
            for lower, higher, per_unit in self._neighbours
        ]
        return Slopes((wider - narrower) / (2 * _STEP), by_shapes)

    @cached_property
    def _neighbours(self) -> list[tuple[Family, Family, float]]:
        """For each free shape, the families a step to either side, and 1 over the distance between them."""
        family, neighbours = self.solution.family, []
        for shape in self.solution.parameters.shapes.kinds:
            if math.isinf(value := family.stated(shape.name)):
                neighbours.append((family, family, 0.0))
                continue
            ends = [max(shape.coordinate(value) + side * _STEP, shape.floor) for side in (-1, 1)]
            lower, higher = (family.with_shape({shape.name: shape.value(end)}) for end in ends)
            neighbours.append((lower, higher, 1 / ((ends[1] - ends[0]) * shape.slope(value))))
        return neighbours


def _working(block: Block, x: Matrix, basis: Basis) -> Matrix:
    broken = np.zeros(0, bool) if basis.aliases is None else (np.abs(x.times(basis.aliases)) > 1).any(axis=0)
    if broken.any():
        raise DataError(
            f"The fit cannot predict {row_label(block.positions()[broken.argmax()])}: its value depends on "
            "an aliased term, on which the training rows said nothing. See fit.aliased, and leave that row "
            "or term out."
        )
    return basis.apply(x)
