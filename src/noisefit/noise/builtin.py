"""What the noises that come with noisefit share."""

from __future__ import annotations

from typing import ClassVar

from noisefit.noise.base import Noise, floats, is_ours
from noisefit.numerics import Floats


class BuiltIn(Noise):
    """A frozen dataclass that a model file may name."""

    label: ClassVar[str]

    def __post_init__(self) -> None:
        for each in self.parameters:
            value = getattr(self, each.name)
            if value is not None or not each.starts:
                object.__setattr__(self, each.name, each.checked(value))

    @property
    def name(self) -> str:
        return type(self).__name__ if is_custom(self) else self.label

    def corner(self) -> float | None:
        return None

    def spec(self) -> str:
        if is_custom(self):  # a user's subclass may change anything
            return super().spec()
        return self._call(self.shape)


class Symmetric(BuiltIn):
    """A noise that is symmetric about zero."""

    def log_sf(self, z: Floats) -> Floats:
        return self.log_cdf(-floats(z))

    def mean(self) -> float | None:
        return 0.0

    def is_centred(self) -> bool:
        return self.mean() is not None


def is_custom(noise: Noise) -> bool:
    """Return whether its class is the user's own, be it a subclass of one of ours."""
    return not is_ours(type(noise))
