"""Gaussian noise whose rows are not independent: what prediction, checks and saving ask of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.model import Model
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.sources.base import Level


class RowEffects(NamedTuple):
    """What the dependence adds to the prediction of each row. Variances are multiples of sigma^2."""

    shift: Floats  # to the location: the effects of the row's groups, or what past residuals forecast
    x: Matrix  # the derivative of the shifted location by the working coefficients
    variance: Floats | float  # of the error in `shift`, if the coefficients were known
    unexplained: Floats | float  # of a new response, beyond the row's own noise: a new group, or a far future
    df: Floats | float  # of the t distribution for an interval around the row's mean
    response_df: Floats | float  # the same for an interval around its new response


class GroupEffects(NamedTuple):
    """The columns of `Fit.group_effects`, with a row for each term of each level."""

    level: Sequence[Level]
    term: Sequence[str]
    estimate: Floats
    se: Floats


class Dependence(ABC):
    """A fitted dependence between rows. Blocks and designs come in the fit's working coordinates."""

    kind: ClassVar[str]  # its name in a model file

    @property
    @abstractmethod
    def estimates(self) -> Mapping[str, float]:
        """The parameters by the names that `Fit.dependence` shows."""

    @property
    def absorbed_rank(self) -> int:
        """How many coefficients were estimated without being shown."""
        return 0

    @property
    def groupings(self) -> Sequence[str]:
        """The names that `group_effects` takes."""
        return ()

    @abstractmethod
    def describe(self) -> str:
        """A phrase for the summary's heading, such as "AR(2) along year"."""

    @abstractmethod
    def row_effects(self, block: Block, population: bool) -> RowEffects:
        """The effects on new rows. With `population`, every row counts as one of a new group."""

    def shift(self, block: Block, population: bool) -> Floats:
        """The shift of `row_effects` alone, which may cost far less."""
        return self.row_effects(block, population).shift

    def fitted_shift(self, block: Block) -> Floats:
        """What `Fit.fitted` adds to the location: group effects, but no past residuals."""
        return self.shift(block, population=False)

    @abstractmethod
    def whitened(self, design: Design) -> Design:
        """Rows whose residuals are independent, with the scale sigma / sqrt(weight), if the model holds."""

    @abstractmethod
    def draw(self, rows: Block, rng: np.random.Generator, population: bool) -> Floats:
        """One joint draw of what these rows' responses add to `x'location`, their own noise included."""

    def degrees_of_freedom(self, contrasts: Floats) -> Floats | None:
        """Satterthwaite's, for each row of weights on the working coefficients; None if all share one."""
        return None

    def group_effects(self, grouping: str) -> GroupEffects:
        """The effects of the levels of one of `groupings`."""
        raise KeyError(grouping)

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What `from_json` needs, as numbers, text, lists and arrays. It holds no rows."""

    @classmethod
    @abstractmethod
    def from_json(cls, saved: Mapping[str, Any], model: Model) -> Self:
        """Rebuild it. Damaged content may raise any plain error."""
