"""The exact minimum of the pinball loss over data of any size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.design.fused import FusedFold
from noisefit.errors import FitError
from noisefit.numerics import EPSILON, Floats, Ints
from noisefit.numerics.symmetric import gram_of, invert
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.quantile.programme import approach, pinball_loss, rows_of, smallest
from noisefit.solvers.quantile.residuals import Fitted, Residuals, ResidualSummary, describe
from noisefit.solvers.quantile.simplex import Vertex, dither, minimise, stays_flat
from noisefit.solvers.quantile.survey import Centre, ReducedProblem, RowSampler, survey

MAX_PASSES = 60
_JITTER = 2.0**-44
_NEWTON_FROM_ROWS = 600
_PLAIN_PASSES = 4  # a fit that needs more is a hard one, and gets dearer passes
_STEPS_REMEMBERED = 4
_BAND_PER_DOUBT = 10  # so many of the nearest rows hold nearly all those on the wrong side


def sample_size(rows: int, width: int) -> int:
    """What a pass keeps. It grows with the rows only until it takes some megabytes."""
    return 2000 + 30 * width + min(int(6 * math.sqrt(rows * width)), 1_000_000 // (width + 10))


class Optimum(NamedTuple):
    fitted: Fitted
    residuals: Residuals
    unique: bool


@dataclass(frozen=True, slots=True)
class Search:
    """A design in working coordinates, with weights of order one, and what the quantiles share."""

    design: Design
    basis: Basis
    weight_unit: float  # the weights were divided by it
    sample: Block
    least_squares: Floats
    gram: Floats  # X'WX, with a trace of 1
    jitter: float
    blur: float = 0.0  # the rounding in the response, where it is what an earlier fit left

    @classmethod
    def of(cls, design: Design, start: LeastSquares, blur: float = 0.0) -> Search:
        used, width = design.tally.used, len(start.location)
        gathered = used <= 3 * sample_size(used, width) or not design.first(1).x.compiled
        if not gathered:
            design.expect_passes()
        sample = design.sample(used if gathered else sample_size(used, width) // 2).block
        if not sample.size:
            sample = next(block for block in design.blocks() if block.size)
        basis, location = start.basis, start.location.copy()
        if basis.origin is not None:  # one wild value takes the mean so far that the others lose their digits
            basis = replace(basis, y_shift=smallest(sample.y, sample.size // 2))
            location[0] += start.basis.y_shift - basis.y_shift
        unit = 1.0 if sample.weights is None else 2.0 ** round(math.log2(sample.weights.mean()))
        held = _working(OneBlock(sample, design.layout, design.tally), basis, unit)
        design, sample = held if gathered else _working(design, basis, unit), next(held.blocks())
        sizes = np.abs(sample.y[sample.y != 0])
        spread = start.variation.residual / math.sqrt(design.tally.nobs) / math.sqrt(unit) or 1.0
        typical = min(smallest(sizes, len(sizes) // 2), spread) if len(sizes) else spread
        return cls(design, basis, unit, sample, location, gram_of(start.inverse), _JITTER * typical, blur)

    def optimum(self, tau: float) -> Optimum:
        sample, tally, width = self.sample, self.design.tally, len(self.gram)
        centre, residuals = self._start(tau)
        picture = ReducedProblem.of(sample, np.full(sample.size, tally.used / sample.size), residuals, tau)
        if not width:
            census = ResidualSummary.planned(picture, Fitted(centre.anchor, 0.0, 0.0), tally.nobs)
            sums = self.design.fold(census.summarise, census.merge)
            return Optimum(census.fitted, census.result(self.design, sums), True)
        if sample.size < tally.used:
            return self._by_passes(picture, centre)
        programme = picture.programme
        programme.residuals += dither(sample.size) * (self.jitter / EPSILON)
        if sample.size >= _NEWTON_FROM_ROWS:
            programme = programme.moved(
                approach(programme, self.gram, _first_window(picture), _window(width))
            )
        vertex = minimise(programme)
        if vertex.rows is None:
            raise _unfinished()
        fitted = self._unjittered(sample, vertex.rows)
        return Optimum(fitted, describe(sample, fitted, tau, tally.nobs), _is_unique(sample, vertex, fitted))

    def _start(self, tau: float) -> tuple[Centre, Floats]:
        """Least squares or a constant, whichever suits the sample better, lifted to the quantile."""
        sample, rank = self.sample, int(tau * self.sample.size)
        multipliers, starts = sample.multipliers(), []
        for location in self.least_squares.copy(), np.zeros(len(self.least_squares)):
            residuals = sample.y - sample.x.times(location)
            if self.basis.origin is not None:
                lift = smallest(residuals, rank)
                location[0] += lift
                residuals -= lift
            starts.append((pinball_loss(residuals, multipliers, tau), location, residuals))
        _, location, residuals = min(starts, key=lambda start: start[0])
        return Centre(location, np.zeros(len(location)), self.jitter), residuals

    def _by_passes(self, picture: ReducedProblem, centre: Centre) -> Optimum:
        """Minimise each picture and take the next one there, until the vertex of one is that of the next.

        A picture has the true slope of the loss at its centre, so that proves the vertex optimal.
        """
        width, tau, tally = len(self.gram), picture.programme.tau, self.design.tally
        inverse = np.asarray(invert(self.gram))
        seen = picture.programme.x.gram(picture.programme.weights)
        shares = (inverse * seen).sum(axis=1) / seen.trace()
        even = np.abs(shares - 1).max() < 0.2  # a rare level is missing from the sample, or stands out in it
        inverse *= picture.programme.weights.sum() / max(seen.trace() * shares.sum(), 1.0)
        step = approach(picture.programme, self.gram, _first_window(picture), 4 * _window(width))
        vertex, picture, doubt = Vertex(step), picture.moved(step), math.inf
        steps: list[Floats] = []
        for number in range(MAX_PASSES):
            hard = number >= _PLAIN_PASSES
            size = int(sample_size(tally.used, width) * min(1 + max(number - _PLAIN_PASSES, 0) / 4, 4))
            if not (hard or doubt):  # this pass will most likely only confirm
                size = size // 4
            steps = [vertex.step, *(step / 4 for step in steps)][:_STEPS_REMEMBERED]
            centre, steep = centre.moved(vertex.step), _BAND_PER_DOUBT * doubt < size and not hard
            sieve = RowSampler.aimed(
                picture,
                size,
                steep,
                None if even and not hard else inverse,
                np.array(steps) if hard else None,
            )
            if vertex.rows is None:
                picture = survey(self.design, centre, tau, sieve, 3 * size, np.zeros(0, int), number)
                rows = None
            else:
                needed = picture.rows.positions()[vertex.rows]
                census = ResidualSummary.planned(
                    picture, self._unjittered(picture.rows, vertex.rows), tally.nobs
                )
                design = FusedFold(self.design, census.summarise, census.merge)
                picture = survey(design, centre, tau, sieve, 3 * size, needed, number)
                rows = picture.rows.positions().searchsorted(needed)
            vertex = self._improve(picture, rows, rough=not (steep or hard))
            if rows is not None and vertex.rows is not None and not vertex.pivots:
                unique = _is_unique(picture.rows, vertex, census.fitted)
                return Optimum(census.fitted, census.result(self.design, design.summary), unique)
            moved = picture.moved(vertex.step)
            picture, doubt = moved, picture.doubt(moved)
        raise _unfinished()

    def _improve(self, picture: ReducedProblem, rows: Ints | None, rough: bool) -> Vertex:
        """A `rough` step ends on a vertex only if that may well be the optimum, or if rows tie there."""
        programme, width = picture.programme, len(self.gram)
        if rows is not None:
            return minimise(programme, rows)
        step = approach(programme, self.gram, programme.x.size // 3, _window(width) * (4 if rough else 1))
        moved = picture.moved(step)
        if rough and picture.doubt(moved) and not _has_ties(picture.rows):
            return Vertex(step)
        vertex = minimise(moved.programme)
        return vertex._replace(step=step + vertex.step)

    def _unjittered(self, block: Block, rows: Ints) -> Fitted:
        """The vertex through these rows, for the response as it is."""
        basis, corner = self.basis, rows_of(block.x, rows)
        location = np.linalg.solve(corner, block.y[rows]).astype(float)
        residuals = block.y - block.x.times(location)
        rounding = 16 * EPSILON * float((np.abs(corner) @ np.abs(location)).max())
        tied = np.flatnonzero(np.abs(residuals) <= 1000 * rounding)
        if len(tied) > len(location) and residuals[tied].any():
            # The vertex's own rows may be nearly dependent. All the tied rows place it better.
            x = block.x.take(tied)
            step = np.linalg.lstsq(x.gram(), x.t_times(residuals[tied]))[0].astype(float)
            if np.abs(residuals[tied] - x.times(step)).max() <= rounding:
                location += step
        shifts = abs(basis.y_shift) + float(np.abs(basis.to_terms(location)) @ np.abs(basis.shift))
        return Fitted(location, rounding, 4 * rounding + 2 * EPSILON * shifts + 4 * self.jitter + self.blur)


def _is_unique(block: Block, vertex: Vertex, fitted: Fitted) -> bool:
    if vertex.flat is None:
        return True
    is_tied = fitted.residuals(block) == 0
    is_tied[vertex.rows] = False
    (tied,) = np.nonzero(is_tied)
    return not stays_flat(vertex.flat, block.x.take(tied), np.where(vertex.below[tied], -1.0, 1.0))


def _has_ties(block: Block) -> bool:
    some = block.y[:: max(block.size // 500, 1)]
    return 2 * len(np.unique(some)) < len(some)


def _working(design: Design, basis: Basis, weight_unit: float) -> Design:
    design = design.in_basis(basis)
    if weight_unit == 1:
        return design

    def convert(block: Block) -> Block:
        assert block.weights is not None
        return replace(block, weights=block.weights / weight_unit)

    return design.mapped(convert, design.layout)


def _window(width: int) -> int:
    return 4 * width + 40


def _first_window(picture: ReducedProblem) -> int:
    tau = picture.programme.tau
    return int(picture.rows.size * min(tau, 1 - tau))


def _unfinished() -> FitError:
    return FitError(
        "The search for the exact quantile fit did not end. Columns that are nearly collinear or weights of "
        "very different sizes can cause this: drop such a column, or cap the weights."
    )
