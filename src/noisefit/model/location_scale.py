"""The family of `y = location + scale * z`, for any noise z, and the same on the log of y."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from noisefit.design.support import Support
from noisefit.model.family import LOCATION, LOG_SCALE, ContinuousFamily, Family, Predictors
from noisefit.model.links import IDENTITY
from noisefit.noise import Formulas, Noise
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.numerics import Floats


class LocationScale(ContinuousFamily):
    """The chain rule from a noise's derivatives by z to those by location and log scale."""

    noise: Noise

    def noise_at(self, scale: Floats | float) -> Noise:
        return self.noise

    def formulas(self) -> Formulas | None:
        return self.noise.formulas()

    def location_information(self, predictors: Predictors) -> Floats:
        return np.array([self.noise.fisher_information()])

    def derivatives(self, y: Floats, predictors: Predictors, free: Sequence[str] = ()) -> Derivatives:
        z = _standardised(y, predictors)
        found = _by_predictors(self.noise.derivatives(z, free), z, free)
        # A density, unlike a probability, is divided by the scale.
        found.first[LOG_SCALE] -= 1
        return found._replace(value=found.value - np.log(predictors.scale))

    def tail_derivatives(
        self, y: Floats, predictors: Predictors, side: int, free: Sequence[str] = ()
    ) -> Derivatives:
        z = _standardised(y, predictors)
        return _by_predictors(self.noise.tail_derivatives(z, side, free), z, free)


@dataclass(frozen=True)
class Additive(LocationScale):
    """Noise that is added to the response itself. It takes its name and its shapes from that noise."""

    noise: Noise

    support = Support.REAL
    link = IDENTITY

    def __post_init__(self) -> None:
        noise = self.noise
        vars(self).update(
            parameters=noise.parameters,
            weight_power=noise.weight_power,
            quadratic=noise.quadratic,
            pinball=noise.pinball,
            target_quantile=(noise.pinball or float(noise.cdf(np.zeros(1))[0])) if noise.working else None,
        )

    @cached_property
    def location_is_mean(self) -> bool:  # type: ignore[override]
        return self.noise.is_centred()

    @property
    def name(self) -> str:
        return self.noise.name

    @property
    def option(self) -> Noise | Family:
        return self.noise

    @property
    def shape(self) -> Mapping[str, float | None]:
        return self.noise.shape

    def with_shape(self, values: Mapping[str, float | None]) -> Self:
        return type(self)(self.noise.with_shape(values)) if values else self

    def spec(self) -> str:
        return self.noise.spec()

    def __str__(self) -> str:
        return str(self.noise)


class LogLocationScale(LocationScale):
    """Noise that is added to log(y): an accelerated failure time model."""

    support = Support.POSITIVE
    meaning = "the location of log(y)"
    ratio = "time ratio"
    location_is_mean = False


def _standardised(y: Floats, predictors: Predictors) -> Floats:
    z = y - predictors.location
    z *= 1 / predictors.scale
    return z


def _by_predictors(by_z: Derivatives, z: Floats, free: Sequence[str]) -> Derivatives:
    """z falls by 1 when the location rises by a scale, and by z when the log scale rises by 1."""
    by_location = -by_z.first[Z]
    mixed = by_z.second[Z, Z] * z
    mixed += by_z.first[Z]
    first = {LOCATION: by_location, LOG_SCALE: by_location * z}
    second = {
        (LOCATION, LOCATION): by_z.second[Z, Z],
        (LOCATION, LOG_SCALE): mixed,
        (LOG_SCALE, LOG_SCALE): mixed * z,
    }
    for name in free:
        first[name] = by_z.first[name]
        second[LOCATION, name] = -by_z.second[Z, name]
        second[LOG_SCALE, name] = second[LOCATION, name] * z
    second.update({pair: by_z.second[pair] for pair in combinations_with_replacement(free, 2)})
    return Derivatives(by_z.value, first, second)
