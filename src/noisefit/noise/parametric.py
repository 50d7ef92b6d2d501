"""A named distribution with shape parameters, each of which is stated or left to be estimated."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

from noisefit.errors import NoisefitError
from noisefit.noise.shape import Shape


class Parametric:
    """What a noise and a family of responses have in common."""

    parameters: tuple[Shape, ...] = ()  # each is an attribute too, None while it is to be estimated

    @property
    def name(self) -> str:
        """The name without any arguments."""
        return type(self).__name__

    @property
    def shape(self) -> Mapping[str, float | None]:
        """The value of each shape parameter, or None for one that is to be estimated."""
        return MappingProxyType({each.name: getattr(self, each.name) for each in self.parameters})

    def with_shape(self, values: Mapping[str, float | None]) -> Self:
        """Return a copy with some shape parameters replaced."""
        record: Any = self
        return dataclasses.replace(record, **values) if values else self

    def stated(self, name: str) -> float:
        """Return the value of a shape parameter, which must be known."""
        value = self.shape[name]
        if value is None:
            raise NoisefitError(
                f"The {name} of {self.name} noise is not known yet. State it, or use fit.noise."
            )
        return value

    def __str__(self) -> str:
        return self._call(self.shape, ".4g")

    def _call(self, arguments: Mapping[str, float | None], style: str = "") -> str:
        stated = ", ".join(
            f"{name}={value:{style}}" for name, value in arguments.items() if value is not None
        )
        return f"{self.name}({stated})" if stated else self.name
