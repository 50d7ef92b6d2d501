"""The exact minimum of the pinball loss over data of any size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.design.fused import FusedFold
from noisefit.errors import FitError
from noisefit.numerics import EPSILON, Floats, Ints
from noisefit.numerics.bordered import MANY_LEVELS, LowRank, compact_gram
from noisefit.numerics.symmetric import Gram, Inverse, invert, scaled
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.quantile.programme import (
    has_wide_factor,
    pinball_loss,
    rows_of,
    smallest,
    smoothed_newton,
)
from noisefit.solvers.quantile.reduction import ReducedProblem, RowSampler, TrialFit, reduce_rows
from noisefit.solvers.quantile.residuals import ExactFit, ResidualFold, ResidualSummary, summarise_residuals
from noisefit.solvers.quantile.simplex import Vertex, dither, minimise, solve_corner, stays_flat

MAX_PASSES = 60
_JITTER = 2.0**-44  # This share of a typical residual parts tied rows, and is well above their rounding.
_NEWTON_FROM_ROWS = 600  # On fewer rows, Newton steps cost more than the pivots that they save.
_PLAIN_PASSES = 4  # A fit that needs more passes is a hard one, and gets dearer ones.
_STEPS_REMEMBERED = 4
_ROWS_PER_MISPLACED = 10  # So many of the nearest rows hold nearly all those on the wrong side.
_EVEN_WITHIN = 0.2  # A rare level's share of a sample is further than this from its share of the data.
_HELD_SAMPLES = 3  # Data of up to this many samples' size is quicker to hold than to pass over.
_HELD_ROWS_PER_LEVEL = 100  # So is data with this many more rows for each level of a very wide factor.


def sample_size(rows: int, width: int) -> int:
    """Return how many rows a pass keeps. It grows with the rows only until it takes some megabytes."""
    return 2000 + 30 * width + min(int(6 * math.sqrt(rows * width)), 1_000_000 // (width + 10))


class Optimum(NamedTuple):
    """The minimum of the pinball loss at one quantile."""

    fitted: ExactFit
    residuals: ResidualSummary
    unique: bool
    vertex: Block  # the rows that decide the fit, one for each coefficient


@dataclass(frozen=True)
class QuantileSearch:
    """A design in working coordinates, with weights of order one, and what the quantiles share."""

    design: Design
    basis: Basis
    weight_unit: float  # the weights were divided by it
    sample: Block
    least_squares: Floats
    gram_inverse: Inverse  # of X'WX
    jitter: float
    response_rounding: float = 0.0  # the rounding in the response, where it is what an earlier fit left

    @classmethod
    def of(cls, design: Design, start: LeastSquares, response_rounding: float = 0.0) -> QuantileSearch:
        used, width = design.tally.used, len(start.location)
        levels = max(width - MANY_LEVELS, 0)
        most_held = _HELD_SAMPLES * sample_size(used, width) + _HELD_ROWS_PER_LEVEL * levels
        gathered = used <= most_held or not design.first(1).x.of_large_data
        if not gathered:
            design.expect_passes()
        sample = design.sample(used if gathered else sample_size(used, width) // 2).block
        if not sample.size:
            sample = next(block for block in design.blocks() if block.size)
        basis, location = start.basis, start.location.copy()
        if basis.origin is not None:  # One wild value takes the mean so far that the others lose digits.
            basis = replace(basis, y_shift=smallest(sample.y, sample.size // 2))
            location[0] += start.basis.y_shift - basis.y_shift
        unit = 1.0 if sample.weights is None else 2.0 ** round(math.log2(sample.weights.mean()))
        held = _working(OneBlock(sample, design.layout, design.tally), basis, unit)
        design, sample = held if gathered else _working(design, basis, unit), next(held.blocks())
        sizes = np.abs(sample.y[sample.y != 0])
        spread = start.variation.residual / math.sqrt(design.tally.nobs) / math.sqrt(unit) or 1.0
        typical = min(smallest(sizes, len(sizes) // 2), spread) if len(sizes) else spread
        inverse = start.inverse if unit == 1 else scaled(start.inverse, np.full(width, math.sqrt(unit)))
        return cls(design, basis, unit, sample, location, inverse, _JITTER * typical, response_rounding)

    @cached_property
    def gram_of_rows(self) -> Gram:
        """The matrix X'WX."""
        inverse = self.gram_inverse
        return inverse.inverse() if isinstance(inverse, LowRank) else np.asarray(invert(inverse))

    @cached_property
    def gram(self) -> Floats:
        """The matrix X'WX, written out and with a trace of 1."""
        return np.asarray(self.gram_of_rows * (1 / self.gram_of_rows.trace()))

    def optimum(self, tau: float) -> Optimum:
        sample, tally, width = self.sample, self.design.tally, len(self.gram_inverse)
        trial, residuals = self._start(tau)
        reduced = ReducedProblem.of(sample, np.full(sample.size, tally.used / sample.size), residuals, tau)
        if not width:
            residual_fold = ResidualFold.planned(reduced, ExactFit(trial.anchor, 0.0, 0.0), tally.nobs)
            sums = self.design.fold(residual_fold.summarise, residual_fold.merge)
            return Optimum(
                residual_fold.fitted,
                residual_fold.result(self.design, sums),
                True,
                sample.take(np.zeros(0, int)),
            )
        if sample.size < tally.used:
            return self._by_passes(reduced, trial)
        programme = reduced.programme
        programme.residuals += dither(sample.size) * (self.jitter / EPSILON)
        if sample.size >= _NEWTON_FROM_ROWS and not has_wide_factor(sample.x):
            programme = programme.moved(
                smoothed_newton(programme, self.gram, _first_smoothed_rows(reduced), _smoothed_rows(width))
            )
        vertex = minimise(programme)
        if vertex.rows is None:
            raise _unfinished()
        fitted = self._unjittered(sample, vertex.rows)
        return Optimum(
            fitted,
            summarise_residuals(sample, fitted, tau, tally.nobs),
            _is_unique(sample, vertex, fitted),
            sample.take(np.sort(vertex.rows)),
        )

    def _start(self, tau: float) -> tuple[TrialFit, Floats]:
        """Return the better of least squares and a constant, lifted to the quantile, and its residuals."""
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
        return TrialFit(location, np.zeros(len(location)), self.jitter), residuals

    def _by_passes(self, reduced: ReducedProblem, trial: TrialFit) -> Optimum:
        """Minimise a reduced problem and draw the next one there, until two have the same vertex.

        Each has the true slope of the loss at the fit where it was drawn, so that proves the vertex optimal.
        """
        width, tau, tally = len(self.gram_inverse), reduced.programme.tau, self.design.tally
        inverse = np.asarray(self.gram_inverse) * self.gram_of_rows.trace()
        seen = reduced.programme.x.gram(reduced.programme.weights)
        shares = (inverse * seen).sum(axis=1) / seen.trace()
        even = np.abs(shares - 1).max() < _EVEN_WITHIN
        inverse *= reduced.programme.weights.sum() / max(seen.trace() * shares.sum(), 1.0)
        step = smoothed_newton(
            reduced.programme, self.gram, _first_smoothed_rows(reduced), 4 * _smoothed_rows(width)
        )
        vertex, reduced, misplaced = Vertex(step), reduced.moved(step), math.inf
        steps: list[Floats] = []
        for number in range(MAX_PASSES):
            hard = number >= _PLAIN_PASSES
            size = int(sample_size(tally.used, width) * min(1 + max(number - _PLAIN_PASSES, 0) / 4, 4))
            if not (hard or misplaced):  # This pass will most likely only confirm.
                size = size // 4
            steps = [vertex.step, *(step / 4 for step in steps)][:_STEPS_REMEMBERED]
            trial, steep = trial.moved(vertex.step), _ROWS_PER_MISPLACED * misplaced < size and not hard
            sampler = RowSampler.aimed(
                reduced,
                size,
                steep,
                None if even and not hard else inverse,
                np.array(steps) if hard else None,
            )
            if vertex.rows is None:
                reduced = reduce_rows(self.design, trial, tau, sampler, 3 * size, np.zeros(0, int), number)
                rows = None
            else:
                needed = reduced.rows.positions()[vertex.rows]
                residual_fold = ResidualFold.planned(
                    reduced, self._unjittered(reduced.rows, vertex.rows), tally.nobs
                )
                design = FusedFold(self.design, residual_fold.summarise, residual_fold.merge)
                reduced = reduce_rows(design, trial, tau, sampler, 3 * size, needed, number)
                rows = reduced.rows.positions().searchsorted(needed)
            vertex = self._improve(reduced, rows, rough=not (steep or hard))
            if rows is not None and vertex.rows is not None and not vertex.pivots:
                unique = _is_unique(reduced.rows, vertex, residual_fold.fitted)
                return Optimum(
                    residual_fold.fitted,
                    residual_fold.result(self.design, design.summary),
                    unique,
                    reduced.rows.take(np.sort(rows)),
                )
            moved = reduced.moved(vertex.step)
            reduced, misplaced = moved, reduced.misplaced(moved)
        raise _unfinished()

    def _improve(self, reduced: ReducedProblem, rows: Ints | None, rough: bool) -> Vertex:
        """Return the next step. A `rough` one ends on a vertex only at a likely optimum, or among ties."""
        programme, width = reduced.programme, len(self.gram_inverse)
        if rows is not None:
            return minimise(programme, rows)
        step = smoothed_newton(
            programme, self.gram, programme.x.size // 3, _smoothed_rows(width) * (4 if rough else 1)
        )
        moved = reduced.moved(step)
        if rough and reduced.misplaced(moved) and not _has_ties(reduced.rows):
            return Vertex(step)
        vertex = minimise(moved.programme)
        return vertex._replace(step=step + vertex.step)

    def _unjittered(self, block: Block, rows: Ints) -> ExactFit:
        """Return the vertex through these rows, for the response as it is."""
        basis, corner = self.basis, rows_of(block.x, rows)
        location = solve_corner(corner, block.y[rows])
        residuals = block.y - block.x.times(location)
        rounding = 16 * EPSILON * float((np.abs(corner) @ np.abs(location)).max())
        tied = np.flatnonzero(np.abs(residuals) <= 1000 * rounding)
        if len(tied) > len(location) and residuals[tied].any():
            # The vertex's own rows may be nearly dependent. All the tied rows place it better.
            x = block.x.take(tied)
            products = x.t_times(residuals[tied])
            if has_wide_factor(x):
                step = invert(compact_gram(x)) @ products
            else:
                step = np.linalg.lstsq(x.gram(), products)[0].astype(float)
            if np.abs(residuals[tied] - x.times(step)).max() <= rounding:
                location += step
        shifts = abs(basis.y_shift) + float(np.abs(basis.to_terms(location)) @ np.abs(basis.shift))
        return ExactFit(
            location, rounding, 4 * rounding + 2 * EPSILON * shifts + 4 * self.jitter + self.response_rounding
        )


def _is_unique(block: Block, vertex: Vertex, fitted: ExactFit) -> bool:
    if vertex.flat is None:
        return True
    is_tied = fitted.residuals(block) == 0
    is_tied[vertex.rows] = False
    (tied,) = np.nonzero(is_tied)
    return not stays_flat(vertex.flat, block.x.take(tied), np.where(vertex.below[tied], -1.0, 1.0))


def _has_ties(block: Block) -> bool:
    """Return whether most responses, among about 500 of them, repeat another."""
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


def _smoothed_rows(width: int) -> int:
    """Return over how many rows the last Newton step rounds the corner of the loss."""
    return 4 * width + 40


def _first_smoothed_rows(reduced: ReducedProblem) -> int:
    tau = reduced.programme.tau
    return int(reduced.rows.size * min(tau, 1 - tau))


def _unfinished() -> FitError:
    return FitError(
        "The search for the exact quantile fit did not end. Columns that are nearly collinear or weights of "
        "very different sizes can cause this: drop such a column, or cap the weights."
    )
