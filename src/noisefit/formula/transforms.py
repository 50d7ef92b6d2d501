"""Functions of a column that learn from all its rows: center, scale, poly and bs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from noisefit.errors import DataError, FormulaError, quoted
from noisefit.numerics import Floats
from noisefit.numerics.passes import Passes, extent, quantiles, total
from noisefit.numerics.threads import add

MAX_DEGREE = 30
MAX_SPLINE_COLUMNS = 200
_NO_NEW_DIRECTION = 1e-9


@dataclass(frozen=True)
class Transform(ABC):
    """Its fields after `text` are the function's options.

    What it learns is a list of `state_size` numbers.
    """

    text: str

    @property
    def width(self) -> int | None:
        """How many numbered columns it gives; None for a single plain one."""
        return None

    @property
    @abstractmethod
    def state_size(self) -> int: ...

    @abstractmethod
    def learn(self) -> Passes[list[float]]: ...

    @abstractmethod
    def apply(self, x: Floats, state: Sequence[float]) -> Floats: ...

    def _require_whole(self, option: str, least: int, most: int) -> None:
        value = getattr(self, option)
        if type(value) is not int or not least <= value <= most:
            raise FormulaError(
                f"In {quoted(self.text)}, {option} must be a whole number from {least} to {most}."
            )

    def _require_range(self, least: float, most: float) -> float:
        if not least < most:
            raise DataError(f"{quoted(self.text)} needs a column that varies, but every value is {least:g}.")
        return most - least


@dataclass(frozen=True)
class Center(Transform):
    @property
    def state_size(self) -> int:
        return 1

    def learn(self) -> Passes[list[float]]:
        return [(yield from extent()).mean]

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        return x - state[0]


@dataclass(frozen=True)
class Scale(Transform):
    @property
    def state_size(self) -> int:
        return 2

    def learn(self) -> Passes[list[float]]:
        size, mean, least, most = yield from extent()
        span = self._require_range(least, most)
        squares = yield (lambda x, counts: total(((x - mean) / span) ** 2, counts)), add
        return [mean, span * math.sqrt(squares / (size - 1))]

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        return (x - state[0]) / state[1]


@dataclass(frozen=True)
class Poly(Transform):
    """Orthonormal polynomials by their three-term recurrence (Stieltjes), or plain powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        self._require_whole("degree", 1, MAX_DEGREE)
        if type(self.raw) is not bool:
            raise FormulaError(f"In {quoted(self.text)}, raw must be True or False.")

    @property
    def width(self) -> int:
        return self.degree

    @property
    def state_size(self) -> int:
        return 0 if self.raw else 2 * self.degree + 4

    def learn(self) -> Passes[list[float]]:
        """The mean and the range; then for each degree from 0, the norm and the centre of its polynomial."""
        if self.raw:
            return []
        size, mean, least, most = yield from extent()
        state = [mean, self._require_range(least, most), math.sqrt(size), 0.0]

        def sums(x: Floats, counts: Floats | None) -> tuple[float, float]:
            squares = _polynomials(x, [*state, 1.0, 0.0])[-1] ** 2
            return total(squares, counts), total(squares * (x - mean) / state[1], counts)

        for degree in range(1, self.degree + 1):
            squares, moment = yield sums, add
            if squares < _NO_NEW_DIRECTION**2:
                raise DataError(
                    f"{quoted(self.text)} needs more distinct values than its degree, and there are only "
                    f"{degree}. Lower the degree."
                )
            state += [math.sqrt(squares), moment / squares]
        return state

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        if self.raw:
            return np.array([x**power for power in range(1, self.degree + 1)]).T
        return _polynomials(x, state)[1:].T


def _polynomials(x: Floats, state: Sequence[float]) -> Floats:
    norms, centres = state[2::2], state[3::2]
    x = (x - state[0]) / state[1]
    rows = np.empty((len(norms), len(x)))
    rows[0] = 1 / norms[0]
    for k in range(1, len(norms)):
        earlier = norms[k - 1] * rows[k - 2] if k > 1 else 0.0
        rows[k] = ((x - centres[k - 1]) * rows[k - 1] - earlier) / norms[k]
    return rows


@dataclass(frozen=True)
class Spline(Transform):
    """B-splines without the first. Beyond the bounds the end polynomials go on, as in R."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    degree: int = 3
    lower_bound: float | None = None
    upper_bound: float | None = None

    def __post_init__(self) -> None:
        self._require_whole("degree", 1, MAX_DEGREE)
        if self.df is not None:
            self._require_whole("df", self.degree, MAX_SPLINE_COLUMNS)
        if isinstance(self.knots, Real):
            object.__setattr__(self, "knots", (self.knots,))
        listed = self.knots is None or (type(self.knots) is tuple and self.df is None)
        bounds = (self.lower_bound, self.upper_bound)
        if not listed or self.width > MAX_SPLINE_COLUMNS or any(isinstance(b, str | tuple) for b in bounds):
            raise FormulaError(
                f"In {quoted(self.text)}, give either df or a list such as knots=[1, 2], for at most "
                f"{MAX_SPLINE_COLUMNS} columns. The bounds must be numbers."
            )

    @property
    def width(self) -> int:
        return self.df or self.degree + len(self.knots or ())

    @property
    def state_size(self) -> int:
        return self.width - self.degree + 2

    def learn(self) -> Passes[list[float]]:
        """The bounds with the knots between them."""
        size, _, least, most = yield from extent()
        least = least if self.lower_bound is None else self.lower_bound
        most = most if self.upper_bound is None else self.upper_bound
        self._require_range(least, most)
        inner = np.sort(self.knots or ())
        if self.df:
            inner = yield from quantiles(np.linspace(0, 1, self.state_size)[1:-1], size)
        if len(inner) and not least <= inner[0] <= inner[-1] <= most:
            raise DataError(f"The knots of {quoted(self.text)} must lie between {least:g} and {most:g}.")
        # Ties can put a knot on a bound, which would leave a piece of no length there.
        inside = inner[(inner > least) & (inner < most)]
        inner = np.where(inner == least, least + (inside.min(initial=most) - least) / 8, inner)
        inner = np.where(inner == most, most - (most - inside.max(initial=least)) / 8, inner)
        return [float(least), *inner.tolist(), float(most)]

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        from scipy.interpolate import BSpline

        knots = np.pad(state, self.degree, mode="edge")
        return np.asarray(
            BSpline.construct_fast(knots, np.eye(self.width + 1, self.width, -1), self.degree)(x)
        )


TRANSFORMS: dict[str, type[Transform]] = {"center": Center, "scale": Scale, "poly": Poly, "bs": Spline}
