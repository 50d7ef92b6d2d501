"""What a fit says about new rows. Each function takes one block and gives a row of values per quantity."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design
from noisefit.design.encode import LOWER, UPPER, Encoded
from noisefit.errors import DataError, NoisefitError, row_label
from noisefit.formula.evaluate import all_finite
from noisefit.formula.response import Response
from noisefit.inference.means import Bounds, mean_of
from noisefit.inference.standard_errors import is_blind, root
from noisefit.inference.tails import critical_value
from noisefit.model.likelihood import row_log_likelihoods
from noisefit.noise import Noise
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.solution import Solution

_STEP = 1e-4


def per_row(design: Design, compute: Callable[[Block], Any], linear: bool = False) -> Floats:
    """Quantities by rows of the data, with NaN for a row that is not used.

    `linear` says that a NaN or an infinity in any term shows in the first quantity, which saves a search.
    """
    size = design.rows.size if isinstance(design, Encoded) and design.in_memory else None
    # Threads can write straight into the result. Other processes must send their pieces.
    result = None if size is None else np.empty((len(_quantities(compute, design.first(1))), size))

    def summarise(block: Block) -> list[Floats]:
        values = _quantities(compute, block)
        if result is None and block.kept is None:
            return [np.asarray(values)]
        end = block.start + block.span
        whole = np.empty((len(values), block.span)) if result is None else result[:, block.start : end]
        if block.kept is not None:
            whole[:] = np.nan
        for row, quantity in zip(whole, values, strict=True):
            row[slice(None) if block.kept is None else block.kept] = quantity
        return [whole]

    pieces = design.fold(
        summarise, list.__iadd__, finite=(lambda done: all_finite(done[0][0])) if linear else None
    )
    return np.concatenate(pieces, axis=1) if result is None else result


def _quantities(compute: Callable[[Block], Any], block: Block) -> Any:
    with np.errstate(all="ignore"):
        values = compute(block)
    return values if isinstance(values, list) else np.atleast_2d(np.asarray(values, dtype=float))


class _Rows(NamedTuple):
    x: Matrix  # in working coordinates, as is the next
    scale_x: Matrix | None
    location: Floats
    scale: Floats | float
    bounds: Bounds | None


class _Point(NamedTuple):
    """A point of the noise, such as its mean, and its derivatives by the free shapes."""

    value: float
    slopes: Floats


@dataclass(frozen=True)
class Predictor:
    solution: Solution
    nobs: int
    response: Response | None = None  # to be undone
    observed: bool = False  # clip at the censoring bounds

    @cached_property
    def centre(self) -> _Point:
        """The noise's mean, NaN if it has none, or the quantile of a working noise."""
        return self._point(lambda noise: 0.0 if noise.working else noise.mean())

    @cached_property
    def _of_location(self) -> Floats:
        rank = len(self.solution.location)
        return self.solution.covariance[:rank, :rank].copy()

    @property
    def plain(self) -> bool:
        """Whether predictions are linear in the location."""
        return self.solution.noise.working or not (self.response or self.observed)

    @property
    def shows_gaps(self) -> bool:
        """Whether the mean is NaN or infinite wherever a term is."""
        return not (self.response or self.observed) and self.solution.basis.aliases is None

    @property
    def mean_needs_scale(self) -> bool:
        return not self.plain or bool(self.centre.value or self.centre.slopes.any())

    def mean(self, block: Block) -> Floats:
        rows = self._rows(block, self.mean_needs_scale)
        return self._existing_mean(rows)

    def confidence(self, level: float) -> Callable[[Block], list[Floats]]:
        reach = critical_value(level, self.solution.df)

        def compute(block: Block) -> list[Floats]:
            rows = self._rows(block, self.mean_needs_scale)
            error, slope = self._mean_error(rows)
            ends = [self._mean(rows, rows.location + side * reach * error) for side in self._sides]
            return [self._existing_mean(rows), error * slope, *ends]

        return compute

    def prediction(self, level: float) -> Callable[[Block], list[Floats]]:
        """Exact for least squares. Otherwise each quantile moves outward by its own estimation error."""
        solution = self.solution
        reach, exact = critical_value(level, solution.df), solution.variation is not None
        points = [] if exact else [self._quantile(p) for p in (0.5 - level / 2, 0.5, 0.5 + level / 2)]
        # A maximum-likelihood scale is too small by the freedom that the coefficients took.
        inflation = (
            math.sqrt(self.nobs / (self.nobs - len(solution.location))) if len(solution.log_scale) else 1.0
        )

        def compute(block: Block) -> list[Floats]:
            rows = self._rows(block)
            error, slope = self._mean_error(rows)
            if exact:
                own = error if self.plain else self._error(rows, 0.0, [], True)
                half = reach * _hypot(rows.scale * inflation, own, solution.spread)
                ends = [rows.location - half, rows.location + half]
            else:
                median, ends = rows.location + rows.scale * points[1].value, []
                for side, point in (-1, points[0]), (1, points[2]):
                    distance = rows.scale * inflation * (point.value - points[1].value)
                    doubt = reach * self._point_error(rows, point, False)
                    ends.append(median + side * _hypot(distance, doubt, solution.spread))
            ends = [self._shown(end, rows.bounds) for end in ends[:: self._sides[1]]]
            mean = self._mean(rows, rows.location)
            return [
                mean,
                error * slope if self.plain else np.where(np.isnan(mean), np.nan, error * slope),
                *ends,
            ]

        return compute

    def quantiles(self, probs: Floats) -> Callable[[Block], Floats]:
        z = self.solution.noise.quantile(probs if self._sides[1] > 0 else 1 - probs)[:, None]

        def compute(block: Block) -> Floats:
            rows = self._rows(block)
            return self._shown(rows.location + z * rows.scale, rows.bounds)

        return compute

    def log_density(self, block: Block) -> Floats:
        """Each row's share of the log-likelihood, so a probability for a censored row."""
        solution = self.solution
        rows = self._rows(block)
        working = replace(block, x=rows.x, scale_x=rows.scale_x, y=block.y - solution.basis.y_shift)
        log_scale = solution.log_scale if solution.scale is None else float(np.log(solution.scale))
        logs = row_log_likelihoods(working, solution.noise, solution.location, log_scale)
        if self.response is not None:
            slopes = self.response.log_slopes(np.asarray(block.columns[self.response.column], dtype=float))
            logs += slopes if block.censored is None else np.where(block.censored, 0.0, slopes)
        return logs

    def draws(self, design: Design, rng: np.random.Generator) -> Floats:
        """One stream of random numbers, so that a seed gives the same draws however the rows are split."""

        def parts(block: Block) -> list[Floats]:
            rows = self._rows(block)
            return [rows.location, np.broadcast_to(rows.scale, block.size), *(rows.bounds or ())]

        location, scale, *bounds = per_row(design, parts)
        with np.errstate(all="ignore"):
            draws = location + scale * self.solution.noise.draw(rng, len(location))
            return self._shown(draws, (bounds[0], bounds[1]) if bounds else None)

    @property
    def _sides(self) -> tuple[int, int]:
        return (-1, 1) if self.response is None or self.response.rising else (1, -1)

    def _rows(self, block: Block, scaled: bool = True) -> _Rows:
        solution = self.solution
        x, scale_x = _working(block, block.x, solution.basis), None
        if solution.scale_basis is not None and block.scale_x is not None:
            scale_x = _working(block, block.scale_x, solution.scale_basis)
        location = x.times(solution.location)
        location += solution.basis.y_shift if block.offset is None else block.offset + solution.basis.y_shift
        scale = solution.row_scales(replace(block, scale_x=scale_x)) if scaled else 0.0
        bounds: Any = (block.columns[LOWER], block.columns[UPPER]) if self.observed else None
        return _Rows(x, scale_x, location, scale, bounds)

    def _shown(self, values: Floats, bounds: Bounds | None) -> Floats:
        values = values if bounds is None else np.clip(values, *bounds)
        return values if self.response is None else self.response.undo(values)

    def _mean(
        self, rows: _Rows, location: Floats, stretch: float = 1.0, noise: Noise | None = None
    ) -> Floats:
        if self.plain:
            shift = self.centre.value
            return self._shown(location + rows.scale * shift if shift else location, rows.bounds)
        scale = np.broadcast_to(rows.scale * stretch, len(location))
        means = mean_of(noise or self.solution.noise, location, scale, rows.bounds, self.response)
        return np.where(np.isfinite(means), means, np.nan)

    def _existing_mean(self, rows: _Rows) -> Floats:
        means = self._mean(rows, rows.location)
        if self.mean_needs_scale and (np.isnan(means) & np.isfinite(rows.location)).any():
            where, option = (" on the original scale", ", original_scale=True") if self.response else ("", "")
            raise NoisefitError(
                f"The mean does not exist{where}: the tails of {self.solution.noise} noise are too heavy. "
                f"For the median, use predict_quantiles(data, [0.5]{option})."
            )
        return means

    def _mean_error(self, rows: _Rows) -> tuple[Floats, Floats | float]:
        """The error of the mean as a move of the location, and the mean's slope by the location."""
        if not (self.response or self.observed):
            return self._point_error(rows, self.centre, True), 1.0
        at, step = rows.location, _STEP * self.solution.spread
        slope = np.nan_to_num((self._mean(rows, at + step) - self._mean(rows, at - step)) / (2 * step))
        by_scale = (self._mean(rows, at, math.exp(_STEP)) - self._mean(rows, at, math.exp(-_STEP))) / (
            2 * _STEP
        )
        by_shapes = self._shape_slopes(lambda noise: self._mean(rows, at, noise=noise))
        by_scale, *by_shapes = (np.where(slope == 0, 0.0, each / slope) for each in (by_scale, *by_shapes))
        return self._error(rows, by_scale, by_shapes, True), np.abs(slope)

    def _point_error(self, rows: _Rows, point: _Point, strict: bool) -> Floats:
        if not (point.value or point.slopes.any()):
            return self._error(rows, 0.0, [], strict)
        return self._error(
            rows, rows.scale * point.value, [rows.scale * slope for slope in point.slopes], strict
        )

    def _error(self, rows: _Rows, by_scale: Floats | float, by_shapes: list[Any], strict: bool) -> Floats:
        """The delta method for the location plus something with these slopes by log(scale) and the shapes."""
        solution, x = self.solution, rows.x
        rank, variances = x.width, x.quadratic(self._of_location)
        others = np.nan_to_num(solution.covariance[rank:])
        if solution.spread and len(others) and (by_shapes or np.any(by_scale)):
            slopes, width = np.zeros((len(others), x.size)), len(solution.log_scale)
            slopes[:width] = by_scale if rows.scale_x is None else rows.scale_x.table() * by_scale
            for at, slope in enumerate(by_shapes, width):
                slopes[at] = slope
            slopes /= solution.spread
            moved = 2 * x.times(others[:, :rank].copy()) + others[:, rank:] @ slopes
            variances += np.einsum("ji,ji->i", slopes, moved)
        if strict and solution.unidentified_directions is not None:
            variances[is_blind(solution, x)] = np.nan
        return solution.spread * root(variances)

    def _quantile(self, p: float) -> _Point:
        return self._point(lambda noise: noise.quantile(np.array([p]))[0])

    def _point(self, of: Callable[[Noise], float | None]) -> _Point:
        def value(noise: Noise) -> float:
            return math.nan if (found := of(noise)) is None else float(found)

        return _Point(value(self.solution.noise), np.nan_to_num(self._shape_slopes(value)))

    def _shape_slopes(self, of: Callable[[Noise], Any]) -> list[Any]:
        noise, slopes = self.solution.noise, []
        for shape in (shape for shape in noise.parameters if shape.name in self.solution.free_shape):
            value = noise.stated(shape.name)
            if math.isinf(value):
                slopes.append(0.0)
                continue
            ends = [max(shape.coordinate(value) + side * _STEP, shape.floor) for side in (-1, 1)]
            low, high = (of(noise.with_shape({shape.name: shape.value(end)})) for end in ends)
            slopes.append((high - low) / ((ends[1] - ends[0]) * shape.slope(value)))
        return slopes


def _hypot(a: Floats | float, b: Floats, unit: float) -> Floats:
    """Several times faster than np.hypot, and as safe for values of the order of `unit`."""
    unit = unit or 1.0
    return np.asarray(unit * np.sqrt(np.square(a / unit) + np.square(b / unit)))


def _working(block: Block, x: Matrix, basis: Basis) -> Matrix:
    if basis.aliases is not None:
        for row in np.flatnonzero((np.abs(x.times(basis.aliases)) > 1).any(axis=0))[:1]:
            raise DataError(
                f"The fit cannot predict {row_label(block.positions()[row])}: its value depends on an "
                "aliased term, on which the training rows said nothing. See fit.aliased, and leave that row "
                "or term out."
            )
    return basis.apply(x)
