"""Scales that follow the mean: a power of it, or a floor and a constant relative error."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.likelihood import Likelihood
from noisefit.model.parameters import Coefficients, ScaleModel, root
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Inverse


@dataclass(frozen=True)
class MeanScale(ScaleModel):
    """Two coordinates give the scale in `unit`s, as a function of the mean over `typical_mean`."""

    point: Floats
    unit: float
    typical_mean: float

    label: ClassVar[str]
    needs_one_sign: ClassVar[bool] = False
    may_vanish: ClassVar[bool] = False  # a coordinate of 0 is the end of its range

    @property
    def coordinates(self) -> Floats:
        return self.point

    @property
    def estimates(self) -> Floats:
        return np.array([self.value(at, each) for at, each in enumerate(self.weights() @ self.point)])

    @property
    def limit_notes(self) -> Mapping[str, str]:
        ended = (
            name for name, each in zip(self.names, self.point, strict=True) if self.may_vanish and not each
        )
        return {
            name: f"{name} is at its limit, 0: the other part explains all of the scale." for name in ended
        }

    def errors(self, covariance: Inverse) -> Floats:
        return root((self.jacobian() @ covariance @ self.jacobian().T).diagonal())

    def moved(self, point: Floats) -> Self:
        return replace(self, point=point)

    def canonical(self, point: Floats) -> Floats:
        """Return the point that is shown, among those that give the same scale."""
        return point

    @abstractmethod
    def trial_points(self) -> list[Floats]:
        """Return points of several shapes, from which a search can start."""

    @abstractmethod
    def widened(self, factor: float) -> Self:
        """Return the scale that is so many times as large in every row."""

    def log_bends(self, slopes: Floats, location: Floats, weights: Floats) -> Floats:
        """Return the weighted sum of the second derivatives of the rows' log scales, given the first."""
        return np.zeros((2, 2))


@dataclass(frozen=True)
class PowerScale(MeanScale):
    """The scale a * |mean|^k. Its coordinates are the log scale at the typical mean, and k."""

    label = "power"
    needs_one_sign = True

    @property
    def names(self) -> Sequence[str]:
        return "scale:a", "scale:k"

    def weights(self) -> Floats:
        return np.array([[1.0, -math.log(self.typical_mean)], [0.0, 1.0]])

    def value(self, at: int, combination: float) -> float:
        return float(combination if at else self.unit * np.exp(combination))

    def jacobian(self) -> Floats:
        return np.asarray(self.weights() * np.array([[self.estimates[0]], [1.0]]))

    def bounds(self, reach: Floats) -> tuple[Floats, Floats]:
        a, k = self.estimates
        factor = np.exp(reach[0] / a)
        return np.array([a / factor, k - reach[1]]), np.array([a * factor, k + reach[1]])

    def rows(self, block: Block, location: Floats) -> Floats:
        return np.asarray(self.unit * np.exp(self.point @ self.log_slopes(block, location)))

    def log_slopes(self, block: Block, location: Floats) -> Floats:
        return np.array([np.ones(len(location)), np.log(np.abs(location / self.typical_mean))])

    def trial_points(self) -> list[Floats]:
        return [np.array([0.0, k]) for k in (0.0, 0.5, 1.0)]

    def widened(self, factor: float) -> Self:
        return self.moved(self.point + np.array([math.log(factor), 0.0]))


@dataclass(frozen=True)
class RelativeScale(MeanScale):
    """The scale sqrt(a^2 + (b * mean)^2). Coordinates have either sign, so 0 is an ordinary point."""

    label = "relative"
    may_vanish = True

    @property
    def names(self) -> Sequence[str]:
        return "scale:a", "scale:b"

    def value(self, at: int, combination: float) -> float:
        return float(max(combination, 0.0) * self.jacobian()[at, at])

    def jacobian(self) -> Floats:
        return np.diag([self.unit, self.unit / self.typical_mean])

    def bounds(self, reach: Floats) -> tuple[Floats, Floats]:
        return np.maximum(self.estimates - reach, 0.0), self.estimates + reach

    def rows(self, block: Block, location: Floats) -> Floats:
        return np.asarray(self.unit * np.sqrt(np.square(self.point) @ self._squares(location)))

    def log_slopes(self, block: Block, location: Floats) -> Floats:
        return self._shares(location) * self.point[:, None]

    def log_bends(self, slopes: Floats, location: Floats, weights: Floats) -> Floats:
        return np.diag(self._shares(location) @ weights) - 2 * (slopes * weights) @ slopes.T

    def trial_points(self) -> list[Floats]:
        return [np.array([floor, 1.0]) for floor in (0.003, 0.03, 0.3, 1.0, 3.0, 10.0)]

    def widened(self, factor: float) -> Self:
        return self.moved(self.point * factor)

    def canonical(self, point: Floats) -> Floats:
        return np.abs(point)

    def _squares(self, location: Floats) -> Floats:
        return np.array([np.ones(len(location)), np.square(location / self.typical_mean)])

    def _shares(self, location: Floats) -> Floats:
        squares = self._squares(location)
        return np.asarray(squares / (np.square(self.point) @ squares))


MEAN_SCALE_KINDS: Mapping[str, type[MeanScale]] = {kind.label: kind for kind in (PowerScale, RelativeScale)}


@dataclass(frozen=True, kw_only=True)
class HeldMeanLikelihood(Likelihood):
    """The scale follows the mean of earlier coefficients, so it cannot pull on the present ones."""

    scale: MeanScale
    held: Coefficients
    floor: float = 0.0  # early in a search, a mean counts as no smaller than this

    def means(self, block: Block) -> Floats:
        means = block.x.times(self.held.working)
        means += self.held.basis.y_shift if block.offset is None else block.offset + self.held.basis.y_shift
        return np.hypot(means, self.floor) if self.floor else means

    def scale_columns(self, block: Block, theta: Floats) -> Matrix:
        return block.x.like(self._at(theta).log_slopes(block, self.means(block)).T)

    def unweighted_scale(self, block: Block, theta: Floats) -> Floats | float:
        return self._at(theta).rows(block, self.means(block))

    def scale_bends(self, block: Block, theta: Floats, weights: Floats) -> Floats:
        scale, means = self._at(theta), self.means(block)
        return scale.log_bends(scale.log_slopes(block, means), means, weights)

    def _at(self, theta: Floats) -> MeanScale:
        return self.scale.moved(theta[self.width : self.shape_at])
