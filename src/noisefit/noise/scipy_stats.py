"""A continuous distribution of scipy.stats as a noise."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from noisefit.errors import NoisefitError
from noisefit.noise.base import Noise, floats
from noisefit.noise.shape import PositiveShape, Shape
from noisefit.numerics import Floats

PREFIX = "scipy."
PLACEMENT = {"loc": 0.0, "scale": 1.0}
TRIAL_SHAPES = (2.0, 0.5, 5.0)


@dataclass(frozen=True, eq=False, repr=False)
class ScipyNoise(Noise):
    """A distribution of scipy.stats. `arguments` holds its shapes (None to estimate), loc and scale."""

    family: Any
    arguments: dict[str, float | None]
    parameters: tuple[Shape, ...] = ()

    @property
    def name(self) -> str:
        return f"{PREFIX}{self.family.name}"

    @property
    def shape(self) -> Mapping[str, float | None]:
        return MappingProxyType({each.name: self.arguments[each.name] for each in self.parameters})

    def with_shape(self, values: Mapping[str, float | None]) -> Self:
        return replace(self, arguments={**self.arguments, **values})

    def spec(self) -> str:
        return self._call(self.arguments) if is_named(self.family, self.family.name) else super().spec()

    def __repr__(self) -> str:
        return self._call(self.arguments)

    def __eq__(self, other: object) -> bool:
        same_kind = isinstance(other, ScipyNoise) and type(other.family) is type(self.family)
        return same_kind and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def log_density(self, z: Floats) -> Floats:
        return self._evaluate(self.family.logpdf, z)

    def log_cdf(self, z: Floats) -> Floats:
        return self._evaluate(self.family.logcdf, z)

    def log_sf(self, z: Floats) -> Floats:
        return self._evaluate(self.family.logsf, z)

    def quantile(self, p: Floats) -> Floats:
        return self._evaluate(self.family.ppf, p)

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return floats(self.family.rvs(size=size, random_state=rng, **self._known))

    def mean(self) -> float | None:
        mean = float(self.family.mean(**self._known))
        return mean if math.isfinite(mean) else None

    @property
    def _known(self) -> dict[str, float | None]:
        return self.arguments | {name: self.stated(name) for name in self.shape}

    def _evaluate(self, method: Any, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return floats(method(values, **self._known))


def is_named(family: Any, name: str) -> bool:
    """Return whether `family` is the distribution that scipy.stats has under `name`."""
    return type(named_families().get(name)) is type(family)


def named_families() -> dict[str, Any]:
    import scipy.stats

    return {
        name: each for name, each in vars(scipy.stats).items() if isinstance(each, scipy.stats.rv_continuous)
    }


def shape_names(family: Any) -> list[str]:
    return (family.shapes or "").replace(",", " ").split()


def from_family(family: Any, stated: Mapping[str, object]) -> ScipyNoise:
    """Return the noise of a family with some arguments stated; its other shapes are to be estimated."""
    names = shape_names(family)
    known = {name: Shape(name).checked(value) for name, value in stated.items()}
    free = [name for name in names if name not in known]

    def on_real_line(values: Sequence[float]) -> bool:
        return bool(family.support(**known, **dict(zip(free, values, strict=True))) == (-np.inf, np.inf))

    trials = [values for values in product(TRIAL_SHAPES, repeat=len(free)) if on_real_line(values)]
    if not trials:
        raise NoisefitError(
            f"scipy.stats.{family.name} with {known or 'no arguments'} is not a distribution on the whole "
            "real line, as a noise must be. Check its arguments; for a positive response, model log(y)."
        )
    parameters = {name: Shape(name, ()) for name in names}
    for index, name in enumerate(free):
        starts = tuple(dict.fromkeys(values[index] for values in trials))
        signed = any(
            on_real_line((*values[:index], -values[index], *values[index + 1 :])) for values in trials
        )
        parameters[name] = Shape(name, (*starts[:2], -starts[0])) if signed else PositiveShape(name, starts)
    placement = {name: known[name] for name, usual in PLACEMENT.items() if known.get(name, usual) != usual}
    return ScipyNoise(
        family, {name: known.get(name) for name in names} | placement, tuple(parameters.values())
    )
