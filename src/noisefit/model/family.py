"""What a family of responses is: how a row's distribution follows from its linear predictors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from noisefit.design.support import Support
from noisefit.model.distribution import CountDistribution, RowDistribution, ShiftedNoise
from noisefit.model.links import LOG, Link
from noisefit.noise import Formulas, Noise
from noisefit.noise.derivatives import Derivatives
from noisefit.noise.parametric import Parametric
from noisefit.noise.parse import numeric_arguments
from noisefit.numerics import Floats, Ints

LOCATION, LOG_SCALE = "location", "log_scale"  # the linear predictors, as variables of derivatives
_PROBES = np.array([-2.0, -0.3, 0.0, 1.0, 3.0])


class Predictors(NamedTuple):
    """What a model says of each row, in the coordinates of `Block.y`."""

    location: Floats
    scale: Floats | float = 1.0
    trials: Floats | None = None

    def take(self, rows: Ints) -> Predictors:
        scale = self.scale if isinstance(self.scale, float) else self.scale[rows]
        return Predictors(self.location[rows], scale, None if self.trials is None else self.trials[rows])


class Family(Parametric, ABC):
    """The distribution of a response, given its predictors. A positive response is described by its log."""

    label: ClassVar[str]  # what `noise=` calls it
    support: ClassVar[Support]
    linear_predictors: ClassVar[tuple[str, ...]]
    link: Link = LOG
    meaning: str = ""  # of `x'coef`, for the summary's heading
    ratio: str = "ratio"  # what the exponential of a coefficient is called
    weight_power: float = 0.5  # a row of weight w has scale / w**weight_power

    quadratic: bool = False  # least squares maximises it
    pinball: float | None = None  # the quantile whose pinball loss it implies
    target_quantile: float | None = None  # it is only a device for estimating this quantile
    location_is_mean: bool = True  # the mean is the inverse link of the location, whatever the scale

    @property
    def name(self) -> str:
        return self.label

    @property
    def is_gaussian(self) -> bool:
        """Whether the response itself is Gaussian. A log-normal one is quadratic too, but in its log."""
        return self.quadratic and self.support is Support.REAL

    @property
    def option(self) -> Noise | Family:
        """What `Fit.noise` shows, and `noise=` takes."""
        return self

    @classmethod
    def from_arguments(cls, text: str, inside: str) -> Self:
        """Return the family that `text` spells, given what stands between its brackets."""
        shapes = {each.name: each for each in cls.parameters}
        stated: Mapping[str, float] = numeric_arguments(text, inside, list(shapes))
        return cls(**{name: shapes[name].checked(value) for name, value in stated.items()})

    def spec(self) -> str:
        """Return the text that `parse_family` turns back into this family."""
        return self._call(self.shape)

    def location_information(self, predictors: Predictors) -> Floats:
        """Return each row's expected information on its location, in units of its scale."""
        # The curvature at the mean is the expected one wherever the curvature is linear in the response.
        mean = self.distribution(predictors).mean()
        return -self.derivatives(mean, predictors).second[LOCATION, LOCATION]

    def matching(self, other: Family) -> Self | None:
        """Return this family with its free shapes filled in so that it is `other`, if it can be."""
        free = (each for each in self.parameters if self.shape[each.name] is None)
        values = {each.name: other.shape.get(each.name, each.neutral) for each in free}
        if None in values.values() or self.support is not other.support:
            return None
        family, y, predictors = self.with_shape(values), np.ones(len(_PROBES)), Predictors(_PROBES, 0.7)
        own, others = (each.distribution(predictors).log_prob(y) for each in (family, other))
        return family if np.allclose(own, others) else None

    @abstractmethod
    def formulas(self) -> Formulas | None:
        """Return what `explain` shows: in z for location and scale, and otherwise in y and the mean mu."""

    @abstractmethod
    def distribution(self, predictors: Predictors) -> RowDistribution:
        """Return the distribution of each row's `Block.y`."""

    @abstractmethod
    def derivatives(self, y: Floats, predictors: Predictors, free: Sequence[str] = ()) -> Derivatives:
        """Return each row's log-likelihood, with derivatives by the predictors and the `free` shapes.

        The location is measured in units of the row's scale, so that no choice of units can overflow.
        """


class ContinuousFamily(Family):
    """A response, or its log, that is the location plus the scale times a noise. It may be censored."""

    linear_predictors = (LOCATION, LOG_SCALE)

    @abstractmethod
    def noise_at(self, scale: Floats | float) -> Noise:
        """Return the distribution of z in rows of this scale."""

    def distribution(self, predictors: Predictors) -> ShiftedNoise:
        return ShiftedNoise(self.noise_at(predictors.scale), predictors.location, predictors.scale)

    @abstractmethod
    def tail_derivatives(
        self, y: Floats, predictors: Predictors, side: int, free: Sequence[str] = ()
    ) -> Derivatives:
        """Return the same as `derivatives` for the probability below y (side -1) or above it (side 1)."""


class CountFamily(Family):
    """A response of whole numbers, whose spread follows from its mean."""

    linear_predictors = (LOCATION,)

    @abstractmethod
    def distribution(self, predictors: Predictors) -> CountDistribution: ...

    @abstractmethod
    def empirical_location(self, y: Floats, trials: Floats | None) -> Floats:
        """Return a finite location that suits each row alone, from which a search can start."""
