"""What a fit says about new rows. Each function takes one block and gives a row of values per quantity."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design
from noisefit.design.per_row import per_row
from noisefit.design.support import Support
from noisefit.errors import DataError, NoisefitError, row_label
from noisefit.formula.response import Response, ResponseStep
from noisefit.inference.standard_errors import is_unidentified
from noisefit.inference.tails import critical_values
from noisefit.model.dependence import RowEffects
from noisefit.model.distribution import RowDistribution, ShiftedNoise
from noisefit.model.family import Family, Predictors
from noisefit.model.likelihood import weighted_scale
from noisefit.model.observation import row_log_likelihoods
from noisefit.model.parameters import root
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


@dataclass(frozen=True)
class Predictor:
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
    def needs_scale(self) -> bool:
        """Whether the prediction depends on a row's scale, weight or trials."""
        return not self.follows_link and self.solution.family.target_quantile is None

    @property
    def shows_gaps(self) -> bool:
        """Whether the prediction is NaN or infinite wherever a term is."""
        solution = self.solution
        additive = solution.family.support is Support.REAL and solution.dependence is None
        return additive and not (self.response or self.observed) and solution.basis.aliases is None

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
        return self._existing_centre(self._centre_rows(block, errors=False))

    def centre_of(self, predictors: Predictors) -> Floats:
        """Return the same for rows with these predictors. It is NaN where there is no mean."""
        return self._statistic(None)(self.solution.family, predictors)

    def confidence(self, level: float) -> Callable[[Block], list[Floats]]:
        """Return what gives the centre, its error and its interval, which is made on the link's scale."""

        def compute(block: Block) -> list[Floats]:
            rows = self._centre_rows(block, errors=True)
            error, slope = self._centre_error(rows)
            reach = error * critical_values(
                level, self.solution.df if rows.effects is None else rows.effects.df
            )
            ends = [self._centre(rows, rows.predictors.location + side * reach) for side in (-1, 1)]
            return [self._existing_centre(rows), error * slope, *self._in_order(ends)]

        return compute

    def prediction(self, level: float) -> Callable[[Block], list[Floats]]:
        """Return what gives the centre, its error and the interval of a new response."""

        def compute(block: Block) -> list[Floats]:
            rows = self.rows(block, errors=True)
            centre, (error, slope) = self._centre(rows), self._centre_error(rows)
            if not self.solution.family.support.continuous:
                ends = self._count_bounds(rows, level)
            else:
                latent = self._pivotal_bounds if self._is_pivotal else self._continuous_bounds
                own = error if self.follows_link else self._error(rows, None, strict=True)
                ends = self._in_order([self._record(end, rows.bounds) for end in latent(rows, level, own)])
            se = error * slope if self.follows_link else np.where(np.isnan(centre), np.nan, error * slope)
            if block.trials is not None and self.follows_link:  # the bounds are of successes
                centre, se = centre * block.trials, se * block.trials
            return [centre, se, *ends]

        return compute

    def quantiles(self, probs: Floats) -> Callable[[Block], list[Floats]]:
        def compute(block: Block) -> list[Floats]:
            distribution = self.distribution(block)
            return [distribution.quantile(p) for p in probs.tolist()]

        return compute

    def log_density(self, block: Block) -> Floats:
        """Return each row's share of the log-likelihood, so a probability for a censored row."""
        family, predictors = self.solution.family, self.rows(block, errors=True).predictors
        if block.offset is not None and family.support.continuous:
            predictors = predictors._replace(location=predictors.location - block.offset)
        logs = row_log_likelihoods(family, block, predictors)
        if self.response is not None:
            slopes = self.response.log_slopes(np.asarray(block.columns[self.response.column], dtype=float))
            logs += slopes if block.censored is None else np.where(block.censored, 0.0, slopes)
        return logs

    def draws(self, design: Design, rng: np.random.Generator) -> Floats:
        """Return a draw for each row, from one stream of random numbers however the rows are split."""
        if self.solution.dependence is not None:
            return self._joint_draws(design, rng)

        def parts(block: Block) -> list[Floats]:
            rows = self.rows(block)
            location, scale, trials = rows.predictors
            given = [location, scale, 1.0 if trials is None else trials, *(rows.bounds or ())]
            return [np.broadcast_to(values, block.size) for values in given]

        table = per_row(design, parts)
        used, draws = ~np.isnan(table[0]), np.full(table.shape[1], np.nan)
        # Rows that are not used still take their draw, so that a gap does not change the others'.
        location, scale, trials, *bounds = np.where(used, table, 1.0)
        with np.errstate(all="ignore"):
            rows = Predictors(location, scale, trials), (bounds[0], bounds[1]) if bounds else None
            draws[used] = self._recorded(self.solution.family, *rows).draw(rng)[used]
        return draws

    def _joint_draws(self, design: Design, rng: np.random.Generator) -> Floats:
        dependence = self.solution.dependence
        assert dependence is not None
        independent = replace(self, solution=replace(self.solution, dependence=None))
        with np.errstate(all="ignore"):
            rows = independent.rows(Block.stack(list(design.blocks())), scaled=False)
            latent = rows.predictors.location + dependence.draw(rows.block, rng, self.population)
            draws = np.full(design.tally.seen, np.nan)
            draws[rows.block.positions()] = self._record(latent, None)
        return draws

    def _centre_rows(self, block: Block, errors: bool) -> PredictedRows:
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

    def _existing_centre(self, rows: PredictedRows) -> Floats:
        centres = self._centre(rows)
        if self.needs_scale and (np.isnan(centres) & np.isfinite(rows.predictors.location)).any():
            where = " on the original scale" if self.response else ""
            raise NoisefitError(
                f"The mean does not exist{where}: the tails of {self.solution.family} noise are too heavy. "
                "For the median, pass center='median'."
            )
        return centres

    def _centre_error(self, rows: PredictedRows) -> tuple[Floats, Floats | float]:
        """Return the error of the centre as a move of the location, and the centre's slope by that."""
        family, location = self.solution.family, rows.predictors.location
        if self.follows_link:
            return self._error(rows, None, strict=True), family.link.slope(location)
        if not family.support.continuous:  # the median of a count moves in steps, so it has no slope
            return self._error(rows, None, strict=True), math.nan
        slope: Floats | float = 1.0
        if self.undone or self.observed:
            step = _STEP * self.solution.location.unit
            slope = np.nan_to_num(
                (self._centre(rows, location + step) - self._centre(rows, location - step)) / (2 * step)
            )
        if not self.needs_scale:
            slopes = None
        elif self.probability is not None or not (self.undone or self.observed):
            slopes = self._latent_slopes(rows, self.probability)
        else:
            by_scale, by_shapes = self._slopes(self._statistic(rows.bounds), rows.predictors)
            by_scale, *by_shapes = (
                np.where(slope == 0, 0.0, each / slope) for each in (by_scale, *by_shapes)
            )
            slopes = Slopes(by_scale, by_shapes)
        return self._error(rows, slopes, strict=True), np.abs(slope)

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

    @cached_property
    def _location_covariance(self) -> Floats:
        return self.solution.covariance[: self.solution.rank, : self.solution.rank].copy()

    def _error(self, rows: PredictedRows, slopes: Slopes | None, strict: bool) -> Floats:
        """Return the delta method's error of the location plus something with these slopes."""
        solution, x, unit = self.solution, rows.x, self.solution.location.unit
        variances = x.quadratic(self._location_covariance)
        others = np.nan_to_num(solution.covariance[solution.rank :])
        if slopes is not None and unit and len(others):
            gradient = np.zeros((len(others), x.size))
            width = len(solution.scale.names)
            gradient[:width] = (
                solution.scale.log_slopes(rows.block, rows.predictors.location) * slopes.by_scale
            )
            for at, slope in enumerate(slopes.by_shapes, width):
                gradient[at] = slope
            gradient /= unit
            moved = 2 * x.times(others[:, : x.width].copy()) + others[:, x.width :] @ gradient
            variances += np.einsum("ji,ji->i", gradient, moved)
        if rows.effects is not None and unit:
            variances += (
                rows.effects.variance * (self._adjustment * (solution.scale.constant or 0.0) / unit) ** 2
            )
        if strict and solution.unidentified_directions is not None:
            variances[is_unidentified(solution, x)] = np.nan
        return unit * root(variances)

    @cached_property
    def _is_pivotal(self) -> bool:
        """Whether a new response, less its location and over its estimated error, has a t distribution."""
        solution = self.solution
        plain = solution.scale.constant is not None and not any(solution.censored)
        return solution.adjusted is not None and solution.adjusted.family.quadratic and plain

    @cached_property
    def _adjustment(self) -> float:
        """The factor by which a maximum-likelihood scale is too small, for the freedom that the fit took."""
        solution = self.solution
        if solution.adjusted is not None and solution.scale.constant:
            return (solution.adjusted.scale.constant or 0.0) / solution.scale.constant
        return math.sqrt(self.nobs / (self.nobs - solution.location_count)) if solution.scale.names else 1.0

    def _pivotal_bounds(self, rows: PredictedRows, level: float, error: Floats) -> list[Floats]:
        location, scale, _ = rows.predictors
        reach = critical_values(level, self.solution.df if rows.effects is None else rows.effects.response_df)
        half = reach * _hypot(scale * self._adjustment, error, self.solution.location.unit)
        return [location - half, location + half]

    def _adjusted_distribution(self, rows: PredictedRows, location: Floats) -> RowDistribution:
        """Return the distribution at the scale and the shape that allow for the estimated coefficients."""
        family, scale = self.solution.family, rows.predictors.scale * self._adjustment
        if (adjusted := self.solution.adjusted) is not None:
            family = adjusted.family
            scale = weighted_scale(
                family, rows.block, adjusted.scale.rows(rows.block, rows.predictors.location)
            )
        return family.distribution(Predictors(location, scale, rows.predictors.trials))

    def _continuous_bounds(self, rows: PredictedRows, level: float, error: Floats) -> list[Floats]:
        """Each quantile moves outward from the median by its own error of estimation."""
        solution, ends = self.solution, []
        median = solution.family.distribution(rows.predictors._replace(location=np.zeros(1))).quantile(0.5)
        adjusted, reach = self._adjusted_distribution(rows, np.zeros(1)), critical_values(level, solution.df)
        for side in -1, 1:
            probability = 0.5 + side * level / 2
            distance = adjusted.quantile(probability) - adjusted.quantile(0.5)
            doubt = reach * self._error(rows, self._latent_slopes(rows, probability), strict=False)
            ends.append(
                rows.predictors.location + median + side * _hypot(distance, doubt, solution.location.unit)
            )
        return ends

    def _count_bounds(self, rows: PredictedRows, level: float) -> list[Floats]:
        """Each quantile moves outward from the mean by the mean's error of estimation, in whole steps."""
        location, ends = rows.predictors.location, []
        counts = self._adjusted_distribution(rows, location)
        mean = counts.mean()
        reach = critical_values(level, self.solution.df) * self._error(rows, None, strict=False)
        for side in -1, 1:
            moved = self._adjusted_distribution(rows, location + side * reach)
            probability = 0.5 + side * level / 2
            quantile, farthest = counts.quantile(probability), moved.quantile(probability)
            widened = np.rint(mean + side * np.hypot(quantile - mean, moved.mean() - mean))
            ends.append(np.clip(widened, *(quantile, farthest)[::side]))
        return ends


def has_mean(solution: Solution) -> bool:
    """Return whether the response has a mean, at least in a row of ordinary scale."""
    predictor = Predictor(solution, 0)
    if predictor.follows_link:
        return True
    scale = solution.scale.constant
    typical = Predictors(np.zeros(1), min(solution.location.unit, 0.5) if scale is None else scale)
    return bool(np.isfinite(predictor.centre_of(typical)).all())


def _hypot(a: Floats | float, b: Floats, unit: float) -> Floats:
    """This is several times faster than np.hypot, and as safe for values of the order of `unit`."""
    unit = unit or 1.0
    return np.asarray(unit * np.sqrt(np.square(a / unit) + np.square(b / unit)))


def _working(block: Block, x: Matrix, basis: Basis) -> Matrix:
    if basis.aliases is not None and (broken := (np.abs(x.times(basis.aliases)) > 1).any(axis=0)).any():
        raise DataError(
            f"The fit cannot predict {row_label(block.positions()[broken.argmax()])}: its value depends on "
            "an aliased term, on which the training rows said nothing. See fit.aliased, and leave that row "
            "or term out."
        )
    return basis.apply(x)
