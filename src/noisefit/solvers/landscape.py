"""One likelihood on one set of rows: its working coordinates, where to start, and how to search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.likelihood import Likelihood
from noisefit.noise import Noise
from noisefit.noise.parse import starting_shapes
from noisefit.noise.shape import Slant
from noisefit.numerics import Floats
from noisefit.solvers.newton import Point, Problem, race, summits
from noisefit.solvers.slant import WEAK, Centring, SlantSearch

SAMPLE_ROWS = 2000
SAMPLE_ROWS_PER_TERM = 25
RIVAL = 3.0  # a summit this close to the best on the sample may be the best on all rows
SMALL_MARGIN = 5.0  # on few rows a quadratic says little of where a climb ends
RESOLUTION = 2.0**-46  # a few dozen roundings of the response
# Decrements per row. Parameters and standard errors are good to about their square roots.
TIGHT, ROUGH, SAMPLED = 1e-18, 1e-12, 1e-5
_GRID = np.sinh(np.linspace(-5.0, 5.0, 201))


@dataclass(frozen=True)
class Landscape:
    design: Design  # in working coordinates
    sample: OneBlock  # the design itself, if that is small
    likelihood: Likelihood
    basis: Basis
    scale_basis: Basis | None
    log_weight: float  # what a typical row's weight takes off its log scale

    @classmethod
    def of(
        cls,
        design: Design,
        noise: Noise,
        basis: Basis,
        scale_basis: Basis | None,
        spread: float | None = None,
    ) -> Landscape:
        """Given a `spread`, the coordinates are those of an earlier fit. Otherwise they follow the bulk of y."""
        layout = design.layout
        width = len(basis.keep)
        scale_width = int(layout.known_scale is None) if scale_basis is None else len(scale_basis.keep)
        design.expect_passes()
        rows = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_TERM * (width + scale_width))
        small = design.tally.used <= 2 * rows
        sample = design.sample(2 * rows if small else rows)
        y, weights = sample.block.y, sample.block.weights
        centre = _quartiles(y)[1]
        if spread is None and basis.origin is not None:
            basis = replace(basis, y_shift=centre)  # a mean that an outlier has moved would round y away
        log_weight = 0.0 if weights is None else math.log(_quartiles(weights)[1]) / 2
        variation = _typical_size(y - centre)
        resolution = RESOLUTION * (abs(centre) + variation) or np.finfo(float).tiny
        likelihood = Likelihood(
            noise,
            spread or variation or abs(centre) or 1.0,
            width,
            scale_width,
            layout.known_scale,
            math.log(resolution) + log_weight,
        )
        sample = OneBlock(next(sample.in_basis(basis, scale_basis).blocks()), layout)
        working = sample if small else design.in_basis(basis, scale_basis)
        return cls(working, sample, likelihood, basis, scale_basis, log_weight)

    @cached_property
    def slant_at(self) -> int | None:
        shapes = enumerate(self.likelihood.shapes, self.likelihood.shape_at)
        return next((at for at, each in shapes if isinstance(each, Slant)), None)

    @cached_property
    def _widening(self) -> Floats:
        """The log scale coefficients that come closest to 1 in every row."""
        columns = self.sample.block.scale_x
        if columns is None or self.design.layout.scale_has_intercept:
            return np.eye(1, self.likelihood.scale_width)[0]
        return np.linalg.lstsq(columns.table().T, np.ones(columns.size))[0].astype(float)

    @cached_property
    def centring(self) -> Centring | None:
        likelihood, layout = self.likelihood, self.design.layout
        has_level = likelihood.scale_width and (layout.scale_names is None or layout.scale_has_intercept)
        if self.slant_at is None or not (layout.has_intercept and has_level):
            return None
        return Centring(likelihood.width, self.slant_at, math.log(likelihood.spread) + self.log_weight)

    def problem(self, design: Design, precision: float) -> Problem:
        likelihood = self.likelihood
        scale, shape = slice(likelihood.width, likelihood.shape_at), slice(likelihood.shape_at, None)
        lower, upper, stride = (np.full(likelihood.size, value) for value in (-np.inf, np.inf, np.inf))
        lower[shape] = [max(each.floor, -each.reach) for each in likelihood.shapes]
        upper[shape] = [each.reach for each in likelihood.shapes]
        stride[scale], stride[shape] = 2.0, [each.stride for each in likelihood.shapes]
        relief = np.zeros(likelihood.size)
        relief[scale] = 2 * self._widening
        return Problem(
            partial(likelihood.local, design), lower, upper, stride, relief, precision * design.tally.nobs
        )

    def search(self, location: Floats) -> list[Point]:
        """The ends of all climbs, given the least-squares coefficients."""
        starts = self._starts(location)
        if self.design is not self.sample:
            ends = self.refine(self._from_sample(starts))
            if summits(ends):
                return ends
        return self.refine(starts)

    def refine(self, starts: Sequence[Floats]) -> list[Point]:
        """Climb on all rows."""
        small = self.design is self.sample
        # Under censoring, a rough end could not be told from a coefficient that drifts to infinity.
        problem = self.problem(self.design, TIGHT if small or self.design.layout.censored else ROUGH)
        margin = SMALL_MARGIN if small else 0.0
        if self.slant_at is None:
            return race(problem, starts, margin)
        return SlantSearch(problem, self.slant_at, self.design.tally.nobs, self.centring).everywhere(
            starts, margin
        )

    def _from_sample(self, starts: Sequence[Floats]) -> list[Floats]:
        problem, at = self.problem(self.sample, SAMPLED), self.slant_at
        if at is None:
            found = summits(race(problem, starts, RIVAL))
        else:
            found = summits(
                SlantSearch(problem, at, self.sample.tally.nobs, self.centring).moderate(starts, RIVAL)
            )
        rivals = [end.theta for end in found if end.value > found[0].value - RIVAL]
        if at is not None and rivals and abs(rivals[0][at]) < WEAK:
            # The sample cannot tell the sign of a weak slant, and Newton's method cannot cross zero.
            slant = max(
                abs(rivals[0][at]) * (self.sample.tally.used / self.design.tally.used) ** (1 / 6), 0.1
            )
            search = SlantSearch(problem, at, self.sample.tally.nobs, self.centring)
            rivals = [search.with_slant(rivals[0], sign * slant) for sign in (1, -1)]
        # Rows outside the sample may be outliers, which a noise at the light end of its range cannot bear.
        return [np.where(theta == problem.lower, theta + 0.01, theta) for theta in rivals]

    def _starts(self, location: Floats) -> list[Floats]:
        """For each starting shape, the location and scale that match the quartiles of the residuals."""
        likelihood, block = self.likelihood, self.sample.block
        residuals = _weighted(block, block.y - block.x.times(location))
        low, middle, high = _quartiles(residuals)
        width = high - low or _typical_size(residuals) or likelihood.spread
        starts = []
        for shape in starting_shapes(likelihood.noise):
            noise = likelihood.noise.with_shape(shape)
            with np.errstate(all="ignore"):
                density = np.nan_to_num(np.exp(noise.log_density(_GRID)))
            mass = np.cumsum((density[1:] + density[:-1]) * np.diff(_GRID))
            if not mass[-1] > 0:
                continue
            first, second, third = np.interp(mass[-1] * np.array([0.25, 0.5, 0.75]), mass, _GRID[1:])
            scale = likelihood.known_scale or width / (third - first)
            moved = location.copy()
            if self.basis.origin is not None:
                moved[0] += (middle - second * scale) * math.exp(-self.log_weight)
            starts.append(likelihood.pack(moved, self._widening * math.log(scale), noise))
        return starts


def _weighted(block: Block, residuals: Floats) -> Floats:
    return residuals if block.weights is None else residuals * np.sqrt(block.weights)


def _quartiles(values: Floats) -> list[float]:
    ordered, last = np.sort(values), len(values) - 1
    return [float(ordered[at]) for at in (last // 4, last // 2, last - last // 4)]


def _typical_size(values: Floats) -> float:
    """The median size of the values that are not zero."""
    sizes = np.abs(values[values != 0])
    return _quartiles(sizes)[1] if len(sizes) else 0.0
