"""Shape parameters, and the coordinates in which a solver moves them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from noisefit.errors import NoisefitError, quoted


@dataclass(frozen=True)
class Shape:
    """A shape parameter of a noise, which may be any finite number.

    Args:
        name: The noise's attribute that holds the value, or None while it is to be estimated.
        starts: The values from which a fit searches. With none, the parameter must be stated.
    """

    name: str
    starts: tuple[float, ...] = (0.0,)

    allowed: ClassVar[str] = "a finite number"
    floor: ClassVar[float] = -math.inf  # a coordinate at which the noise is still regular
    reach: ClassVar[float] = 9.0  # beyond this coordinate the parameter has run away
    stride: ClassVar[float] = 1.0  # the longest step of the coordinate
    starts_on_many_rows: ClassVar[int | None] = None  # how many of the first are enough then
    neutral: ClassVar[float | None] = None  # the value at which the noise is a simpler one
    limit_note: ClassVar[str] = ""  # what it means that the estimate is infinite

    def accepts(self, value: float) -> bool:
        """Return whether the parameter may have this value."""
        return math.isfinite(value)

    def coordinate(self, value: float) -> float:
        """Return the number that a fit moves in place of the value."""
        return math.asinh(value)

    def value(self, coordinate: float) -> float:
        """Return the value at a coordinate."""
        return math.sinh(coordinate)

    def slope(self, value: float) -> float:
        """Return the derivative of the value by its coordinate."""
        return math.hypot(1.0, value)

    def checked(self, value: object) -> float:
        """Return a stated value as a float, or raise NoisefitError if it is not allowed."""
        if isinstance(value, bool) or not isinstance(value, Real) or not self.accepts(float(value)):
            raise NoisefitError(f"The noise's {self.name} must be {self.allowed}, not {quoted(value)}.")
        return float(value)


@dataclass(frozen=True)
class PositiveShape(Shape):
    """A shape parameter above zero. It takes the same arguments as `Shape`, and a fit moves its log."""

    starts: tuple[float, ...] = (1.0,)

    allowed = "a finite number above 0"

    def accepts(self, value: float) -> bool:
        return 0 < value < math.inf

    def coordinate(self, value: float) -> float:
        return math.log(value)

    def value(self, coordinate: float) -> float:
        return math.exp(coordinate)

    def slope(self, value: float) -> float:
        return value


class Probability(Shape):
    """A stated probability, such as the quantile that a fit estimates."""

    allowed = "a number between 0 and 1, such as 0.9"

    def accepts(self, value: float) -> bool:
        return 0 < value < 1


class DegreesOfFreedom(Shape):
    """The degrees of freedom. They move as 1/df, in which the Gaussian limit is an ordinary point."""

    allowed = "a number above 0"
    floor = 0.0
    reach = 10.0
    stride = 0.5
    starts_on_many_rows = 2  # there, light tails are no maximum of their own
    neutral = math.inf
    limit_note = (
        "The tails are no heavier than Gaussian ones, so df is at its limit, inf, and has no standard error."
    )

    def accepts(self, value: float) -> bool:
        return value > 0

    def coordinate(self, value: float) -> float:
        return 1 / value

    def value(self, coordinate: float) -> float:
        return 1 / coordinate if coordinate else math.inf

    def slope(self, value: float) -> float:
        return -value * value


class InverseDispersion(DegreesOfFreedom):
    """A count's theta. It moves as log(1 + 1/theta), in which the Poisson limit is an ordinary point."""

    reach = 20.0
    stride = 2.0
    limit_note = (
        "The counts vary no more than Poisson ones, so theta is at its limit, inf, and has no standard error."
    )

    def coordinate(self, value: float) -> float:
        return math.log1p(1 / value)

    def value(self, coordinate: float) -> float:
        return 1 / math.expm1(coordinate) if coordinate else math.inf

    def slope(self, value: float) -> float:
        return -value * (value + 1)


class Slant(Shape):
    """Azzalini's slant: at either infinity the density is cut off at zero."""

    allowed = "a number"
    reach = math.asinh(1e15)
    neutral = 0.0
    limit_note = (
        "The slant alpha is at its limit: the noise is cut off at zero and the line runs along the edge of "
        "the data. Standard errors of the coefficients are undefined there (NaN). Use profile_interval, or "
        "state a finite alpha."
    )

    def accepts(self, value: float) -> bool:
        return not math.isnan(value)
