"""One likelihood on one set of rows: its working coordinates, where to start, and how to search."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Design, OneBlock
from noisefit.model.family import ContinuousFamily, CountFamily, Family
from noisefit.model.likelihood import Likelihood
from noisefit.model.mean_scale import HeldMeanLikelihood
from noisefit.noise.free_shapes import starting_shapes
from noisefit.noise.shape import Shape, Slant
from noisefit.numerics import Floats
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.symmetric import Inverse
from noisefit.solvers.newton.ascent import Objective, Point, Status, maxima, multistart, newton
from noisefit.solvers.newton.slant import BOTH_SIGNS, WEAK, Centring, SlantSearch
from noisefit.solvers.newton.starts import (
    count_start,
    dense_half,
    outline,
    quartiles,
    residuals,
    trimmed_locations,
    typical_size,
)

SAMPLE_ROWS = 2000
SAMPLE_ROWS_PER_TERM = 25
_PART_SHARE = 12
_PART_STEPS = 4
_PART_CELLS = 1 << 20
_USUAL_SCALE = 0.5  # for a start, where the noise itself depends on the scale
_LONG_STEP = 1e-4
CONTENDING = 3.0  # a maximum this close to the best on the sample may be the best on all rows
SMALL_MARGIN = 5.0  # on few rows a quadratic says little of where a search ends
RESOLUTION = 2.0**-46  # a few dozen roundings of the response
# Decrements per row. Parameters and standard errors are good to about their square roots.
TIGHT, ROUGH, SAMPLED = 1e-18, 1e-12, 1e-5


@dataclass(frozen=True)
class LikelihoodProblem:
    """A likelihood with its rows, and the samples on which a search of many rows begins."""

    design: Design  # in working coordinates
    sample: OneBlock  # the design itself, if that is small
    part: Design | None  # a larger sample
    likelihood: Likelihood
    basis: Basis
    scale_basis: Basis | None
    log_weight: float  # what a typical row's weight takes off its log scale
    inverse_gram: Inverse | None = None  # of X'WX, up to a factor, where that is at hand

    @classmethod
    def of(
        cls,
        design: Design,
        family: Family,
        basis: Basis,
        scale_basis: Basis | None,
        spread: float | None = None,
    ) -> LikelihoodProblem:
        """Return the problem. Its coordinates follow the bulk of y, or with `spread` an earlier fit's."""
        layout = design.layout
        width = len(basis.keep)
        scale_width = int(layout.known_scale is None and layout.support.continuous)
        if scale_basis is not None:
            scale_width = len(scale_basis.keep)
        design.expect_passes()
        rows = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_TERM * (width + scale_width))
        small = design.tally.used <= 2 * rows
        # On the way from the sample to all rows, steps on a part of them save passes over the whole.
        stride = min(design.tally.used // _PART_SHARE, _PART_CELLS // (width + scale_width + 4)) // rows
        part = design.sample(stride * rows) if stride > 2 else None
        if part is None:
            sample = design.sample(2 * rows if small else rows)
        else:
            strata = np.arange(part.block.size // stride)
            sample = OneBlock(part.block.take(((strata + uniform_hash(strata)) * stride).astype(int)), layout)
        y, weights = sample.block.y, sample.block.weights
        centre = quartiles(y)[1]
        if not layout.support.continuous:
            basis, spread = replace(basis, y_shift=0.0), 1.0
        elif spread is None and basis.origin is not None:
            basis = replace(basis, y_shift=centre)  # a mean that an outlier has moved would round y away
        log_weight = 0.0 if weights is None else math.log(quartiles(weights)[1]) / 2
        variation = typical_size(y - centre)
        resolution = RESOLUTION * (abs(centre) + variation) or np.finfo(float).tiny
        likelihood = Likelihood(
            family,
            spread or variation or abs(centre) or 1.0,
            width,
            scale_width,
            layout.known_scale,
            math.log(resolution) + log_weight,
        )
        sample = OneBlock(next(sample.in_basis(basis, scale_basis).blocks()), layout)
        working = sample if small else design.in_basis(basis, scale_basis)
        return cls(
            working,
            sample,
            part and part.in_basis(basis, scale_basis),
            likelihood,
            basis,
            scale_basis,
            log_weight,
        )

    @property
    def scale_varies(self) -> bool:
        return self.scale_basis is not None or isinstance(self.likelihood, HeldMeanLikelihood)

    @cached_property
    def forgives_outliers(self) -> bool:
        """Whether the noise's pull on a row can fade with distance, so that there may be several maxima."""
        return any(forgiving for _, _, forgiving in self._start_shapes)

    @cached_property
    def _start_shapes(self) -> list[tuple[Family, Floats, bool]]:
        family = self.likelihood.family
        if not isinstance(family, ContinuousFamily):
            return []
        families = map(family.with_shape, starting_shapes(family, few_rows=self.design is self.sample))
        return [(each, *found) for each in families if (found := outline(each.noise_at(_USUAL_SCALE)))]

    def widened(self, scale: Floats, factor: float) -> Floats:
        """Return the coordinates of a scale that is so many times as large in every row."""
        if isinstance(self.likelihood, HeldMeanLikelihood):
            return self.likelihood.scale.moved(scale).widened(factor).point
        return scale + self._widening * math.log(factor)

    @cached_property
    def slant_at(self) -> int | None:
        """The place of an estimated slant among the coordinates."""
        shapes = enumerate(self.likelihood.shapes, self.likelihood.shape_at)
        return next((at for at, each in shapes if isinstance(each, Slant)), None)

    @cached_property
    def _widening(self) -> Floats:
        """The log scale coefficients that come closest to 1 in every row."""
        columns = self.sample.block.scale_x
        if columns is None or self.design.layout.scale_has_intercept:
            return np.eye(1, self.likelihood.scale_width).ravel()
        return np.linalg.lstsq(columns.table().T, np.ones(columns.size))[0].astype(float)

    @cached_property
    def centring(self) -> Centring | None:
        """The centred coordinates of a slant, where location and scale both have an intercept."""
        likelihood, layout = self.likelihood, self.design.layout
        has_level = likelihood.scale_width and (layout.scale_names is None or layout.scale_has_intercept)
        if (
            self.slant_at is None
            or not (layout.has_intercept and has_level)
            or isinstance(likelihood, HeldMeanLikelihood)
        ):
            return None
        return Centring(likelihood.width, self.slant_at, math.log(likelihood.spread) + self.log_weight)

    def objective(self, design: Design, precision: float) -> Objective:
        """Return the likelihood of these rows, to be maximised to a decrement of `precision` per row."""
        likelihood = self.likelihood
        scale, shape = slice(likelihood.width, likelihood.shape_at), slice(likelihood.shape_at, None)
        lower, upper, stride = (np.full(likelihood.size, value) for value in (-np.inf, np.inf, np.inf))
        lower[shape] = [max(each.floor, -each.reach) for each in likelihood.shapes]
        upper[shape] = [each.reach for each in likelihood.shapes]
        stride[scale], stride[shape] = 2.0, [each.stride for each in likelihood.shapes]
        out_of_overflow = np.zeros(likelihood.size)
        out_of_overflow[scale] = 2 * self._widening
        return Objective(
            partial(likelihood.local, design),
            lower,
            upper,
            stride,
            out_of_overflow,
            precision * design.tally.nobs,
        )

    def search(self, location: Floats) -> list[Point]:
        """Return the ends of all searches, given the least-squares coefficients."""
        starts = self.starts(location)
        if self.design is not self.sample:
            contenders, signs = self._from_sample(starts)
            ends = self.refine(self._nearer(contenders), signs)
            if maxima(ends):
                return ends
        return self.refine(starts, BOTH_SIGNS)

    def refine(self, starts: Sequence[Floats], signs: Container[int] = ()) -> list[Point]:
        """Search on all rows. `signs` are those of the slant's limits to try in any case."""
        small = self.design is self.sample
        # Under censoring, a rough end could not be told from a coefficient that drifts to infinity.
        objective = self.objective(self.design, TIGHT if small or self.design.layout.censored else ROUGH)
        margin = SMALL_MARGIN if small else 0.0
        if self.slant_at is None:
            ends = multistart(objective, starts, margin)
            # Where few rows carry the information, as with rare events, a gain that is small for each row
            # can still be a long step.
            if (
                any(np.abs(best.step).max(initial=0.0) > _LONG_STEP for best in maxima(ends)[:1])
                and not small
            ):
                tight = self.objective(self.design, TIGHT)
                ends = multistart(tight, [end.theta for end in maxima(ends)], margin)
        else:
            search = SlantSearch(objective, self.slant_at, self.design.tally.nobs, self.centring)
            ends = search.everywhere(starts, margin, signs)
        return [
            end._replace(status=Status.STUCK) if end.status is Status.MAXIMUM and self.runaway(end) else end
            for end in ends
        ]

    def runaway(self, point: Point) -> Shape | None:
        """Return a shape parameter that only the end of its range has stopped."""
        shapes = enumerate(self.likelihood.shapes, self.likelihood.shape_at)
        return next((each for at, each in shapes if abs(point.theta[at]) == each.reach), None)

    def _from_sample(self, starts: Sequence[Floats]) -> tuple[list[Floats], list[int]]:
        """Return the starts for all rows, and the signs of the slant's limits that are worth a try."""
        objective, at = self.objective(self.sample, SAMPLED), self.slant_at
        search = None if at is None else SlantSearch(objective, at, self.sample.tally.nobs, self.centring)
        found = maxima(
            search.moderate(starts, CONTENDING) if search else multistart(objective, starts, CONTENDING)
        )
        contenders = [end.theta for end in found if end.value > found[0].value - CONTENDING]
        if search and found and abs(slant := contenders[0][search.at]) < WEAK:
            # The sample cannot tell the sign of a weak slant, and Newton's method cannot cross zero.
            # By chance alone, the slant is of the order of the sixth root of 1 / rows.
            slant = max(abs(slant) * (self.sample.tally.used / self.design.tally.used) ** (1 / 6), 0.1)
            contenders = [search.with_slant(contenders[0], sign * slant) for sign in BOTH_SIGNS]
        # Rows outside the sample may be outliers, which a noise at the light end of its range cannot bear.
        contenders = [np.where(theta == objective.lower, theta + 0.01, theta) for theta in contenders]
        return contenders, search.promising_signs(found[0]) if search and found else []

    def _nearer(self, contenders: list[Floats]) -> list[Floats]:
        """Return a lone maximum of the sample, moved on by Newton's steps on a larger part of the rows."""
        if self.part is None or len(contenders) != 1:
            return contenders
        objective = self.objective(self.part, SAMPLED)
        for point in islice(newton(objective, contenders[0]), _PART_STEPS):
            # Closer than a standard error, a step only follows the part's own noise.
            if point.concave and point.decrement < 2 * len(point.theta):
                moved = point.theta + point.step
                return (
                    [moved] if ((objective.lower < moved) & (moved < objective.upper)).all() else contenders
                )
        return contenders

    def starts(self, location: Floats) -> list[Floats]:
        """Return for each starting shape the location and scale that match the quartiles of the residuals."""
        likelihood, block = self.likelihood, self.sample.block
        if isinstance(family := likelihood.family, CountFamily):
            family = family.with_shape(starting_shapes(family)[0])
            return [likelihood.pack(count_start(family, block), np.empty(0), family)]
        # A scale formula can forgive a far row too, by widening there.
        forgiving = [each for each in self._start_shapes if each[2] or self.scale_basis is not None]
        trimmed = trimmed_locations(block, location) if forgiving else []
        starts = []
        for centre, shapes in [(location, self._start_shapes), *((each, forgiving) for each in trimmed)]:
            errors = residuals(block, centre)
            low, middle, high = (centre is not location and dense_half(errors)) or quartiles(errors)
            width = high - low or typical_size(errors) or likelihood.spread
            for family, (first, second, third), _ in shapes:
                scale = likelihood.known_scale or width / (third - first)
                moved = centre.copy()
                if self.basis.origin is not None:
                    moved[0] += (middle - second * scale) * math.exp(-self.log_weight)
                starts.append(likelihood.pack(moved, self._widening * math.log(scale), family))
        return starts
