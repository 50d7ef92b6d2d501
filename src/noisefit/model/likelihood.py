"""The log-likelihood of any family over a design: the chain rule from rows to coefficients, written once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.model.family import LOCATION, LOG_SCALE, Family, Predictors
from noisefit.model.observation import row_derivatives, row_log_likelihoods
from noisefit.noise import Shape
from noisefit.numerics import Floats
from noisefit.numerics.bordered import Bordered, compact_gram, compact_gram_and_sums
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram
from noisefit.numerics.threads import add

BLOCK_ROWS = 32_768  # longer blocks leave the cache, and shorter ones queue for the GIL

# The value, the gradient, the Hessian's block of the location and its further columns, and 1 on a collapse.
_Sums = tuple[float, Floats, Gram, Floats, int]


class ValueGradientHessian(NamedTuple):
    """A log-likelihood around one point."""

    value: float
    gradient: Floats
    hessian: Gram
    collapsed: bool = False  # some row's scale is down to the rounding of the data


def row_predictors(family: Family, block: Block, location: Floats, scale: Floats | float) -> Predictors:
    """Return the predictors of a block in working coordinates, given the scale of a row of weight 1."""
    linear = block.x.times(location)
    if block.offset is not None and not family.support.continuous:  # a count cannot have it subtracted
        linear += block.offset
    return Predictors(linear, weighted_scale(family, block, scale), block.trials)


def weighted_scale(family: Family, block: Block, scale: Floats | float) -> Floats | float:
    """Return each row's scale, given that of a row of weight 1."""
    return scale if block.weights is None else scale / block.weights**family.weight_power


def counted_sum(block: Block, values: Floats) -> float:
    """Return the sum over observations of a value for each row."""
    return float(values.sum() if block.counts is None else block.counts @ values)


@dataclass(frozen=True)
class Likelihood:
    """A function of theta = (location / spread, log scale coefficients, coordinates of the free shapes)."""

    family: Family  # None in its shape marks a free parameter
    spread: float
    width: int
    scale_width: int  # 0 for a known scale, and for a family without one
    known_scale: float | None = None
    log_resolution: float = -np.inf  # of the smallest scale that is more than rounding

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(each for each in self.family.parameters if self.family.shape[each.name] is None)

    @cached_property
    def free(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.shapes)

    @property
    def shape_at(self) -> int:
        return self.width + self.scale_width

    @property
    def size(self) -> int:
        return self.shape_at + len(self.shapes)

    def family_at(self, theta: Floats) -> Family:
        moved = zip(self.shapes, theta[self.shape_at :].tolist(), strict=True)
        return self.family.with_shape({each.name: each.value(coordinate) for each, coordinate in moved})

    def pack(self, location: Floats, log_scale: Floats, family: Family) -> Floats:
        coordinates = [each.coordinate(family.stated(each.name)) for each in self.shapes]
        return np.concatenate([location / self.spread, log_scale, coordinates])

    def predictors(self, block: Block, theta: Floats) -> Predictors:
        return row_predictors(
            self.family, block, theta[: self.width] * self.spread, self.unweighted_scale(block, theta)
        )

    def value(self, design: Design, theta: Floats) -> float:
        """Return the log-likelihood alone, in one pass."""
        family = self.family_at(theta)

        def summarise(block: Block) -> float:
            return counted_sum(block, row_log_likelihoods(family, block, self.predictors(block, theta)))

        return float(design.fold(summarise, add, block_rows=BLOCK_ROWS))

    def local(self, design: Design, theta: Floats) -> ValueGradientHessian:
        """Return the value and both derivatives, in one pass."""
        family = self.family_at(theta)
        value, gradient, location, beside, collapsed = design.fold(
            lambda block: self._summarise(block, theta, family),
            add,
            block_rows=max(BLOCK_ROWS, 64 * self.size),
        )
        return ValueGradientHessian(value, gradient, self._hessian(location, beside), bool(collapsed))

    def _hessian(self, location: Gram, beside: Floats) -> Gram:
        """Return the whole, from the location's block and the further columns down to the diagonal."""
        width = self.width
        cross, corner = beside[:width], np.where(self._above, beside[width:], beside[width:].T)
        if isinstance(location, Bordered):
            return location.extended(cross, corner)
        if width == self.size:
            return location
        hessian = np.empty((self.size, self.size))
        hessian[:width, :width], hessian[width:, width:] = location, corner
        hessian[:width, width:], hessian[width:, :width] = cross, cross.T
        return hessian

    def scores(self, block: Block, theta: Floats) -> list[tuple[Matrix, Floats]]:
        """Return the gradient of one observation of each row, as columns with a factor for each row."""
        predictors = self.predictors(block, theta)
        first = row_derivatives(self.family_at(theta), block, predictors, self.free).first
        ones, columns = block.x.ones_like(), self.scale_columns(block, theta)
        parts = [(block.x, first[LOCATION] * (self.spread / predictors.scale))]
        if self.scale_width:
            parts.append((ones if columns is None else columns, first[LOG_SCALE]))
        return parts + [(ones, first[name]) for name in self.free]

    def reference_information(self, design: Design, theta: Floats) -> tuple[Floats, Floats]:
        """Return the information on location and on log scale, if each row gave one unit in its own scale."""

        def summarise(block: Block) -> tuple[Floats, Floats]:
            counts = block.counts_or_ones()
            pull = self.spread / self.predictors(block, theta).scale
            scale = counts.sum().reshape(1, 1) if block.scale_x is None else block.scale_x.gram(counts)
            return block.x.gram(counts * pull * pull), scale

        location, scale = design.fold(summarise, add)
        return location, scale

    @cached_property
    def _above(self) -> np.ndarray:
        return np.tri(self.size - self.width, dtype=bool).T

    def scale_columns(self, block: Block, theta: Floats) -> Matrix | None:
        """Return the derivatives of each row's log scale by its coordinates, where rows differ in them."""
        return block.scale_x

    def scale_bends(self, block: Block, theta: Floats, weights: Floats) -> Floats | float:
        """Return the weighted sum of the second derivatives, which are 0 for a scale formula."""
        return 0.0

    def unweighted_scale(self, block: Block, theta: Floats) -> Floats | float:
        """Return the scale that each row would have at weight 1."""
        if not self.scale_width:
            return self.known_scale or 1.0
        if block.scale_x is None:
            return np.float64(np.exp(theta[self.width]))
        return np.exp(block.scale_x.times(theta[self.width : self.shape_at]))

    def _summarise(self, block: Block, theta: Floats, family: Family) -> _Sums:
        """Return a block's share of the value and both derivatives."""
        width = self.width
        gradient, beside = np.zeros(self.size), np.zeros((self.size, self.size - width))
        if not block.size:
            return 0.0, gradient, compact_gram(block.x), beside, 0
        unweighted = self.unweighted_scale(block, theta)
        predictors = row_predictors(family, block, theta[: self.width] * self.spread, unweighted)
        value, first, second = row_derivatives(family, block, predictors, self.free)
        if block.counts is not None:
            first = {name: term * block.counts for name, term in first.items()}
            second = {pair: term * block.counts for pair, term in second.items()}

        # The last parameters are shared by all rows: the shapes, and the log scale if it has no formula.
        scale_x = self.scale_columns(block, theta)
        constant_scale = self.scale_width > 0 and scale_x is None
        shared_names = [LOG_SCALE, *self.free] if constant_scale else list(self.free)
        shared = slice(self.size - len(shared_names), None)
        shared_columns, scale_columns = slice(shared.start - width, None), slice(self.scale_width)
        gradient[shared] = [first[name].sum() for name in shared_names]
        for at, name in enumerate(shared_names):
            row = shared.start + at
            beside[row, row - width :] = [second[name, other].sum() for other in shared_names[at:]]

        def with_shared(name: str) -> list[Floats]:
            return [first[name], *(second[name, other] for other in shared_names)]

        # Derivatives by the location come in units of the row's scale, and theta is in units of the spread.
        location, pull = slice(self.width), self.spread / predictors.scale
        by_row, by_all = (pull, 1.0) if isinstance(pull, np.ndarray) else (None, pull)
        vectors, bends = with_shared(LOCATION), second[LOCATION, LOCATION]
        if by_row is not None:
            vectors, bends = [vector * by_row for vector in vectors], bends * by_row * by_row
        gram, sums = compact_gram_and_sums(block.x, bends, vectors)
        gram, sums = gram * by_all**2, sums * by_all
        gradient[location], beside[location, shared_columns] = sums[0], sums[1:].T
        if scale_x is not None:
            scale = slice(self.width, self.shape_at)
            sums = scale_x.t_times(np.array(with_shared(LOG_SCALE)))
            gradient[scale], beside[scale, shared_columns] = sums[0], sums[1:].T
            beside[location, scale_columns] = block.x.cross(scale_x, second[LOCATION, LOG_SCALE] * pull)
            beside[scale, scale_columns] = scale_x.gram(second[LOG_SCALE, LOG_SCALE])
            beside[scale, scale_columns] += self.scale_bends(block, theta, first[LOG_SCALE])
        collapsed = self.scale_width > 0 and np.log(np.min(unweighted)) < self.log_resolution
        return counted_sum(block, value), gradient, gram, beside, int(collapsed)
