"""A model's parameters as named blocks. The table, tests, profiles and the model file all go by these."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block
from noisefit.model.family import Family
from noisefit.noise import Shape
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import Inverse

_LONGEST_STEP = 600.0  # of a coordinate whose exponential must not overflow


def root(variances: Floats) -> Floats:
    """Return square roots, and NaN for a negative variance, which a sandwich can give."""
    return np.asarray(np.sqrt(np.where(variances < 0, np.nan, variances)))


class ParameterBlock(ABC):
    """Parameters that belong together. Solvers move them in coordinates, and users see their values."""

    tested: ClassVar[bool] = False  # whether a value of 0 is a hypothesis that the table tests

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The name of each parameter in the table."""

    @property
    @abstractmethod
    def estimates(self) -> Floats:
        """The values as users know them."""

    @property
    @abstractmethod
    def coordinates(self) -> Floats:
        """The same point as a solver sees it."""

    @property
    def limit_notes(self) -> Mapping[str, str]:
        """For each parameter that is at the end of its range, a sentence on what that means."""
        return {}

    @abstractmethod
    def jacobian(self) -> Floats:
        """Return the derivatives of `estimates` by this block's variables in `Solution.covariance`."""

    def errors(self, covariance: Inverse) -> Floats:
        """Return the standard errors, from this block's part of `Solution.covariance`."""
        return np.asarray(np.abs(self.jacobian().diagonal()) * root(covariance.diagonal()))

    def bounds(self, reach: Floats) -> tuple[Floats, Floats]:
        """Return the ends of intervals that reach so far to first order, and stay within the limits."""
        return self.estimates - reach, self.estimates + reach

    def weights(self) -> Floats:
        """Return for each parameter the combination of the coordinates that decides it."""
        return np.eye(len(self.names))

    @abstractmethod
    def value(self, at: int, combination: float) -> float:
        """Return one parameter's value where its combination of the coordinates has this one."""


@dataclass(frozen=True)
class Coefficients(ParameterBlock):
    """The coefficients of a linear predictor. Its coordinates are `working / unit`."""

    columns: Sequence[str]  # of the design, aliased ones included
    basis: Basis
    working: Floats  # in the units of the predictor
    coef: Floats  # those of the kept terms, which a solver may know to more digits than `working` gives
    unit: float = 1.0  # any number of the order of the scale, which keeps variances from overflowing

    tested = True

    @classmethod
    def of(cls, columns: Sequence[str], basis: Basis, working: Floats, unit: float = 1.0) -> Self:
        return cls(columns, basis, working, basis.to_terms(working), unit)

    @cached_property
    def names(self) -> Sequence[str]:
        keep = self.basis.keep
        return self.columns if len(keep) == len(self.columns) else [self.columns[at] for at in keep]

    @property
    def estimates(self) -> Floats:
        return self.coef

    @property
    def coordinates(self) -> Floats:
        return self.working / self.unit

    def jacobian(self) -> Floats:
        return self.weights() * (self.basis.unit * self.unit)[:, None]

    def errors(self, covariance: Inverse) -> Floats:
        return self.basis.unit * self.unit * root(self.basis.mixed_variances(covariance))

    def weights(self) -> Floats:
        return self.basis.mix(np.eye(len(self.working)))

    def value(self, at: int, combination: float) -> float:
        shift = self.basis.y_shift if at == 0 and self.basis.origin is not None else 0.0
        return float(combination * self.basis.unit[at] * self.unit + shift)


class ScaleModel(ParameterBlock):
    """How each row's scale is set."""

    constant: float | None = None  # the scale of every row of weight 1, where they share one

    @property
    def columns_basis(self) -> Basis | None:
        """The working coordinates of `Block.scale_x`, where the scale has columns."""
        return None

    @abstractmethod
    def rows(self, block: Block, location: Floats) -> Floats | float:
        """Return the scales of a block in working coordinates, at weight 1, given the whole location."""

    def log_slopes(self, block: Block, location: Floats) -> Floats:
        """Return the derivatives of each row's log scale by the coordinates, as parameters by rows."""
        return np.ones((len(self.names), 1))


@dataclass(frozen=True)
class KnownScale(ScaleModel):
    """A scale that was stated, or 1 for a family that has none. It holds no parameter."""

    scale: float = 1.0

    @property
    def constant(self) -> float:  # type: ignore[override]
        return self.scale

    @property
    def names(self) -> Sequence[str]:
        return ()

    @property
    def estimates(self) -> Floats:
        return np.full(len(self.names), self.scale)

    @property
    def coordinates(self) -> Floats:
        return np.full(len(self.names), math.log(self.scale) if self.scale else -math.inf)

    def jacobian(self) -> Floats:
        return np.diag(self.estimates)

    def value(self, at: int, combination: float) -> float:
        return math.exp(combination)

    def rows(self, block: Block, location: Floats) -> float:
        return self.scale


@dataclass(frozen=True)
class ConstantScale(KnownScale):
    """One estimated scale, whose coordinate is its log."""

    @property
    def names(self) -> Sequence[str]:
        return ("scale",)

    def bounds(self, reach: Floats) -> tuple[Floats, Floats]:
        factor = np.exp(np.minimum(reach / (self.scale or 1.0), _LONGEST_STEP))
        return self.scale / factor, self.scale * factor


@dataclass(frozen=True)
class ScaleFormula(Coefficients, ScaleModel):
    """A linear model for the log of the scale."""

    @cached_property
    def names(self) -> Sequence[str]:
        return [f"scale:{name}" for name in self.terms]

    @property
    def columns_basis(self) -> Basis:
        return self.basis

    @property
    def terms(self) -> Sequence[str]:
        return [self.columns[at] for at in self.basis.keep]

    def rows(self, block: Block, location: Floats) -> Floats:
        assert block.scale_x is not None
        return np.exp(block.scale_x.times(self.working))

    def log_slopes(self, block: Block, location: Floats) -> Floats:
        assert block.scale_x is not None
        return block.scale_x.table()


@dataclass(frozen=True)
class Shapes(ParameterBlock):
    """The estimated shape parameters of a family. Their covariance is that of their values."""

    family: Family
    free: tuple[str, ...]

    @property
    def names(self) -> Sequence[str]:
        return self.free

    @cached_property
    def kinds(self) -> list[Shape]:
        return [each for each in self.family.parameters if each.name in self.free]

    @property
    def estimates(self) -> Floats:
        return np.array([self.family.stated(name) for name in self.free])

    @property
    def coordinates(self) -> Floats:
        return np.array([each.coordinate(self.family.stated(each.name)) for each in self.kinds])

    def jacobian(self) -> Floats:
        return np.eye(len(self.free))

    def bounds(self, reach: Floats) -> tuple[Floats, Floats]:
        ends = np.full((len(self.free), 2), np.nan)
        for at, (shape, value) in enumerate(zip(self.kinds, self.estimates.tolist(), strict=True)):
            if math.isfinite(reach[at]):
                step = min(reach[at] / abs(shape.slope(value)), _LONGEST_STEP)
                ends[at] = sorted(self.value(at, shape.coordinate(value) + side * step) for side in (-1, 1))
        return ends[:, 0], ends[:, 1]

    def value(self, at: int, combination: float) -> float:
        return self.kinds[at].value(max(combination, self.kinds[at].floor))


class Parameter(NamedTuple):
    """One parameter of a block, whose coordinates stand at `part` among all."""

    block: ParameterBlock
    part: slice
    at: int

    @property
    def place(self) -> int:
        return int(self.part.start) + self.at

    def value(self, combination: float) -> float:
        return self.block.value(self.at, combination)


class Parameters(NamedTuple):
    """The blocks, in the order of `Solution.covariance`."""

    location: Coefficients
    scale: ScaleModel
    shapes: Shapes

    def parts(self) -> Iterator[tuple[ParameterBlock, slice]]:
        """Yield each block with its place among the coordinates."""
        first = 0
        for block in self:
            yield block, slice(first, first + len(block.names))
            first += len(block.names)

    @property
    def coordinates(self) -> Floats:
        return np.concatenate([block.coordinates for block in self])

    def by_name(self) -> dict[str, Parameter]:
        """A term keeps its name, and a noise parameter that has the same one gets "noise:" in front."""
        named: dict[str, Parameter] = {}
        for block, part in self.parts():
            for at, name in enumerate(block.names):
                named[f"noise:{name}" if name in named else name] = Parameter(block, part, at)
        return named

    def weights(self) -> Floats:
        """Return for each parameter the combination of all coordinates that decides it."""
        return self._block_diagonal([block.weights() for block in self])

    def jacobian(self) -> Floats:
        """Return the derivatives of all estimates by the variables of `Solution.covariance`."""
        return self._block_diagonal([block.jacobian() for block in self])

    def _block_diagonal(self, matrices: Sequence[Floats]) -> Floats:
        whole = np.zeros((sum(map(len, matrices)),) * 2)
        for (_, part), matrix in zip(self.parts(), matrices, strict=True):
            whole[part, part] = matrix
        return whole
