"""The exact minimum of the pinball loss over data of any size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.errors import FitError
from noisefit.numerics import Floats, Ints
from noisefit.solvers.normal_equations import EPSILON, LeastSquares
from noisefit.solvers.quantile.programme import approach, pinball_loss, rows_of, smallest, stored
from noisefit.solvers.quantile.simplex import Vertex, minimise, stays_flat
from noisefit.solvers.quantile.survey import Centre, Picture, Sieve, survey

MAX_PASSES = 60
_JITTER = 2.0**-44
_NEWTON_FROM_ROWS = 600
_PLAIN_PASSES = 3  # a fit that needs more is a hard one, and gets dearer passes
_STEPS_REMEMBERED = 4


def sample_size(width: int) -> int:
    return 4000 + 40 * width


def gathered_size(width: int) -> int:
    """Up to so many rows are held at once."""
    return 4 * sample_size(width)


class Optimum(NamedTuple):
    location: Floats
    unique: bool
    rounding: float  # of a residual, as it is computed
    resolution: float  # residuals closer than this may have been equal before the data was rounded
    rows: Block  # a sample that is dense near the fit
    stands_for: Floats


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

    @classmethod
    def of(cls, design: Design, start: LeastSquares) -> Search:
        used, width = design.tally.used, len(start.location)
        if used > gathered_size(width):
            design.expect_passes()
            sample = design.sample(sample_size(width)).block
        else:
            sample = design.sample(used).block
            design = OneBlock(replace(sample, x=stored(sample.x)), design.layout, design.tally)
        if not sample.size:
            sample = next(block for block in design.blocks() if block.size)
        basis, location = start.basis, start.location.copy()
        if basis.origin is not None:  # one wild value takes the mean so far that the others lose their digits
            basis = replace(basis, y_shift=smallest(sample.y, sample.size // 2))
            location[0] += start.basis.y_shift - basis.y_shift
        unit = 1.0 if sample.weights is None else 2.0 ** round(math.log2(sample.weights.mean()))
        design = working(design, basis, unit)
        if not isinstance(design, OneBlock):
            sample = working(OneBlock(replace(sample, x=stored(sample.x)), design.layout), basis, unit).first(
                sample.size
            )
        else:
            sample = design.block
        sizes = np.abs(sample.y[sample.y != 0])
        spread = start.variation.residual / math.sqrt(design.tally.nobs) / math.sqrt(unit) or 1.0
        typical = min(smallest(sizes, len(sizes) // 2), spread) if len(sizes) else spread
        gram = np.linalg.inv(start.inverse / start.inverse.trace()) if width else start.inverse
        return cls(design, basis, unit, sample, location, gram / (gram.trace() or 1.0), _JITTER * typical)

    def optimum(self, tau: float) -> Optimum:
        sample, width = self.sample, len(self.least_squares)
        stands_for = np.full(sample.size, self.design.tally.used / sample.size)
        if not width:
            return Optimum(self.least_squares, True, 0.0, 0.0, sample, stands_for)
        centre, residuals = self._start(tau)
        picture = Picture.of(sample, stands_for, residuals, centre, tau)
        if sample.size < self.design.tally.used:
            return self._by_passes(picture, centre)
        programme = picture.programme
        if sample.size >= _NEWTON_FROM_ROWS:
            programme = programme.moved(
                approach(programme, self.gram, _first_window(picture), _window(width))
            )
        vertex = minimise(programme)
        if vertex.rows is None:
            raise _unfinished()
        return self._finish(picture._replace(programme=programme), vertex)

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

    def _by_passes(self, picture: Picture, centre: Centre) -> Optimum:
        """Minimise each picture and take the next one there, until the vertex of one is that of the next.

        A picture has the true slope of the loss at its centre, so that proves the vertex optimal.
        """
        width, tau, used = len(centre.anchor), picture.programme.tau, self.design.tally.used
        inverse = np.linalg.inv(self.gram)
        seen = picture.programme.x.gram(picture.programme.weights)
        inverse *= picture.programme.weights.sum() / np.sum(inverse * seen)
        even = _spans_evenly(seen, self.gram)
        vertex = Vertex(approach(picture.programme, self.gram, _first_window(picture), 4 * _window(width)))
        steps: list[Floats] = []
        for number in range(MAX_PASSES):
            hard = number >= _PLAIN_PASSES
            size = min(2 * sample_size(width) * (1 + max(number - _PLAIN_PASSES, 0)), 16 * sample_size(width))
            size = min(size, used // 2)
            steps = [vertex.step, *(step / 4 for step in steps)][:_STEPS_REMEMBERED]
            centre = centre.moved(vertex.step)
            picture = picture._replace(programme=picture.programme.moved(vertex.step))
            sieve = Sieve.aimed(
                picture, size, None if even and not hard else inverse, np.array(steps) if hard else None
            )
            needed = np.zeros(0, int) if vertex.rows is None else picture.rows.positions()[vertex.rows]
            picture = survey(self.design, centre, tau, sieve, 3 * size, needed, number)
            rows = picture.rows.positions().searchsorted(needed) if len(needed) else None
            vertex = self._improve(picture, rows, rough=number == 0)
            if rows is not None and vertex.rows is not None and not vertex.pivots:
                return self._finish(picture, vertex)
        raise _unfinished()

    def _improve(self, picture: Picture, rows: Ints | None, rough: bool) -> Vertex:
        programme, width = picture.programme, len(self.gram)
        if rows is not None:
            return minimise(programme, rows)
        step = approach(programme, self.gram, programme.x.size // 3, _window(width))
        moved = programme.moved(step)
        crossed = np.signbit(moved.residuals) != np.signbit(programme.residuals)
        if rough and (picture.stands_for[crossed] > 1).any():
            return Vertex(step)
        vertex = minimise(moved)
        return vertex._replace(step=step + vertex.step)

    def _finish(self, picture: Picture, vertex: Vertex) -> Optimum:
        """The same vertex for the response as it is, without the jitter."""
        assert vertex.rows is not None
        rows, basis = picture.rows, self.basis
        corner = rows_of(rows.x, vertex.rows)
        location = np.linalg.solve(corner, rows.y[vertex.rows]).astype(float)
        residuals = rows.y - rows.x.times(location)
        rounding = 16 * EPSILON * float((np.abs(corner) @ np.abs(location)).max())
        shifts = abs(basis.y_shift) + float(np.abs(basis.to_terms(location)) @ np.abs(basis.shift))
        resolution = 4 * rounding + 2 * EPSILON * shifts + 4 * self.jitter
        tied = np.flatnonzero(np.abs(residuals) <= 1000 * rounding)
        if len(tied) > len(location) and residuals[tied].any():
            # The vertex's own rows may be nearly dependent. All the tied rows place it better.
            x = rows.x.take(tied)
            step = np.linalg.lstsq(x.gram(), x.t_times(residuals[tied]))[0]
            polished = residuals - rows.x.times(step)
            if np.abs(polished[tied]).max() <= rounding:
                location, residuals = location + step, polished
        unique = vertex.flat is None
        if vertex.flat is not None:
            is_tied = np.abs(residuals) <= resolution
            is_tied[vertex.rows] = False
            tied = np.flatnonzero(is_tied)
            unique = not stays_flat(vertex.flat, rows.x.take(tied), np.where(vertex.below[tied], -1.0, 1.0))
        return Optimum(location, unique, rounding, resolution, rows, picture.stands_for)


def working(design: Design, basis: Basis, weight_unit: float) -> Design:
    design = design.in_basis(basis)
    if weight_unit == 1:
        return design

    def convert(block: Block) -> Block:
        assert block.weights is not None
        return replace(block, weights=block.weights / weight_unit)

    return design.mapped(convert, design.layout)


def _window(width: int) -> int:
    return 4 * width + 40


def _first_window(picture: Picture) -> int:
    tau = picture.programme.tau
    return int(picture.rows.size * min(tau, 1 - tau))


def _spans_evenly(seen: Floats, gram: Floats) -> bool:
    """Whether a sample shows every direction about as the data does. A rare level is missing from it."""
    shares = np.linalg.solve(gram, seen / seen.trace()).diagonal()
    return bool(np.abs(shares - 1).max() < 0.15)


def _unfinished() -> FitError:
    return FitError(
        "The search for the exact quantile fit did not end. Columns that are nearly collinear or weights of "
        "very different sizes can cause this: drop such a column, or cap the weights."
    )
