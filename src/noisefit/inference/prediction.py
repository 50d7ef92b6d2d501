"""Errors, intervals, densities and draws for new rows, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.per_row import per_row
from noisefit.design.support import Support
from noisefit.inference.centres import CentrePredictor, PredictedRows, Slopes
from noisefit.inference.standard_errors import is_unidentified
from noisefit.inference.tails import critical_values
from noisefit.model.distribution import RowDistribution
from noisefit.model.family import Predictors
from noisefit.model.likelihood import weighted_scale
from noisefit.model.observation import row_log_likelihoods
from noisefit.model.parameters import root
from noisefit.numerics import Floats
from noisefit.solvers.solution import Solution


@dataclass(frozen=True)
class Predictor(CentrePredictor):
    """All that a fit says about new rows. A method gives a row of values for each quantity."""

    def confidence(self, level: float) -> Callable[[Block], list[Floats]]:
        """Return the function that gives `confidence_of` the rows of a block, whose mean must exist."""

        def compute(block: Block) -> list[Floats]:
            rows = self.centre_rows(block, errors=True)
            figures = self.confidence_of(rows, level)
            if self.needs_scale and np.isnan(figures[0]).any():
                self.existing_centre(rows)
            return figures

        return compute

    def confidence_of(self, rows: PredictedRows, level: float) -> list[Floats]:
        """Return the centre, its error and the ends of its interval, which is made on the link's scale."""
        error, slope = self.centre_error(rows)
        reach = error * critical_values(level, self.solution.df if rows.effects is None else rows.effects.df)
        ends = [self._centre(rows, rows.predictors.location + side * reach) for side in (-1, 1)]
        return [self._centre(rows), error * slope, *self._in_order(ends)]

    def centre_error(self, rows: PredictedRows) -> tuple[Floats, Floats | float]:
        """Return the error of the centre as a move of the location, and the centre's slope by that."""
        slope, slopes = self._centre_slopes(rows)
        return self._error(rows, slopes, strict=True), np.abs(slope)

    def prediction(self, level: float) -> Callable[[Block], list[Floats]]:
        """Return what gives the centre, its error and the interval of a new response."""

        def compute(block: Block) -> list[Floats]:
            rows = self.rows(block, errors=True)
            centre, (error, slope) = self._centre(rows), self.centre_error(rows)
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
        """Return the function that gives these quantiles of each row's fitted distribution."""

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

        takes_trials = self.solution.family.support is Support.BINARY

        def parts(block: Block) -> list[Floats]:
            rows = self.rows(block)
            location, scale, trials = rows.predictors
            more = [1.0 if trials is None else trials] if takes_trials else rows.bounds or ()
            return [np.broadcast_to(values, block.size) for values in (location, scale, *more)]

        table = per_row(design, parts)
        # Rows that are not used still take their draw, so that a gap does not change the others'.
        unused = np.flatnonzero(np.isnan(table[0]))
        table[:, unused] = 1.0
        predictors = Predictors(table[0], table[1], table[2] if takes_trials else None)
        with np.errstate(all="ignore"):
            bounds = (table[2], table[3]) if self.observed else None
            draws = self._recorded(self.solution.family, predictors, bounds).draw(rng)
        draws[unused] = np.nan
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

    @cached_property
    def _location_covariance(self) -> Floats:
        return self.solution.covariance[: self.solution.rank, : self.solution.rank].copy()

    def _error(self, rows: PredictedRows, slopes: Slopes | None, strict: bool) -> Floats:
        """Return the delta method's error of the location plus something with these slopes."""
        solution, x, unit = self.solution, rows.x, self.solution.location.unit
        variances = x.quadratic(self._location_covariance)
        others = np.nan_to_num(solution.covariance[solution.rank :])
        if slopes is not None and unit and len(others):
            gradient = self._by_others(rows, slopes) / unit
            shared = 2 * slopes.by_location * x.times(others[:, : x.width].copy())
            moved = shared + others[:, x.width :] @ gradient
            variances *= np.square(slopes.by_location)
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
