"""Functions of a column that learn from all its rows, or give several columns."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from noisefit.errors import DataError, FormulaError, quoted
from noisefit.formula.arguments import is_number
from noisefit.formula.operators import exact_zeros
from noisefit.numerics import Floats
from noisefit.numerics.passes import Passes, extent, quantiles, total, within
from noisefit.numerics.threads import add

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

MAX_DEGREE = 30
MAX_SPLINE_COLUMNS = 200
MAX_HARMONICS = MAX_SPLINE_COLUMNS // 2
# A polynomial of this norm, over a column scaled to a range of 1, is only rounding.
_NO_NEW_DIRECTION = 1e-9
# A knot that ties with a bound moves this share of the way to the next knot, as in R.
_INWARD_SHARE = 1 / 8


@dataclass(frozen=True)
class Transform(ABC):
    """A function of one column. Its fields after `text` are the function's options.

    What it learns is a list of `state_size` numbers.
    """

    text: str

    @property
    def width(self) -> int | None:
        """The number of its numbered columns, or None for a single plain one."""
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
class Centre(Transform):
    @property
    def state_size(self) -> int:
        return 1

    def learn(self) -> Passes[list[float]]:
        return [(yield from extent()).mean]

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        return x - state[0]


@dataclass(frozen=True)
class Standardise(Transform):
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
        """Learn the mean and the range, and for each degree from 0 its polynomial's norm and centre."""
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
    """Piecewise polynomials. Their state is the two bounds with the knots between them."""

    df: int | None = None
    knots: tuple[float, ...] | None = None

    def _check_knots(self, least_df: int, bounds: Sequence[object]) -> None:
        if self.df is not None:
            self._require_whole("df", least_df, MAX_SPLINE_COLUMNS)
        if self.knots is not None and not isinstance(self.knots, tuple):
            object.__setattr__(self, "knots", (self.knots,))
        numbers = [*(self.knots or ()), *(bound for bound in bounds if bound is not None)]
        has_both = self.df is not None and self.knots is not None
        if has_both or (self.width or 0) > MAX_SPLINE_COLUMNS or not all(map(is_number, numbers)):
            raise FormulaError(
                f"In {quoted(self.text)}, give either df or a list such as knots=[1, 2], for at most "
                f"{MAX_SPLINE_COLUMNS} columns. The knots and bounds must be numbers."
            )

    def _learn_knots(self, size: float, least: float, most: float) -> Passes[list[float]]:
        self._require_range(least, most)
        inner = np.sort(self.knots or ())
        if self.df:
            inner = yield from quantiles(np.linspace(0, 1, self.state_size)[1:-1], size)
        if len(inner) and not least <= inner[0] <= inner[-1] <= most:
            raise DataError(f"The knots of {quoted(self.text)} must lie between {least:g} and {most:g}.")
        # Ties can put a knot on a bound, which would leave a piece of no length there.
        inside = inner[(inner > least) & (inner < most)]
        inner = np.where(inner == least, least + (inside.min(initial=most) - least) * _INWARD_SHARE, inner)
        inner = np.where(inner == most, most - (most - inside.max(initial=least)) * _INWARD_SHARE, inner)
        return [float(least), *inner.tolist(), float(most)]


@dataclass(frozen=True)
class BasisSpline(Spline):
    """B-splines without the first. Beyond the bounds the end polynomials go on, as in R."""

    degree: int = 3
    lower_bound: float | None = None
    upper_bound: float | None = None

    def __post_init__(self) -> None:
        self._require_whole("degree", 1, MAX_DEGREE)
        self._check_knots(self.degree, (self.lower_bound, self.upper_bound))

    @property
    def width(self) -> int:
        return self.df or self.degree + len(self.knots or ())

    @property
    def state_size(self) -> int:
        return self.width - self.degree + 2

    def learn(self) -> Passes[list[float]]:
        size, _, least, most = yield from extent()
        least = least if self.lower_bound is None else self.lower_bound
        most = most if self.upper_bound is None else self.upper_bound
        return (yield from self._learn_knots(size, least, most))

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        return np.asarray(_splines(state, self.degree)(x))


@dataclass(frozen=True)
class NaturalSpline(Spline):
    """Cubic splines that go on as straight lines beyond the bounds, in the basis of R's `ns`."""

    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.bounds is not None and not (isinstance(self.bounds, tuple) and len(self.bounds) == 2):
            raise FormulaError(f"In {quoted(self.text)}, the bounds must be a pair such as [0, 10].")
        self._check_knots(1, self.bounds or ())

    @property
    def width(self) -> int:
        return self.df or 1 + len(self.knots or ())

    @property
    def state_size(self) -> int:
        return self.width + 1

    def learn(self) -> Passes[list[float]]:
        """Values beyond stated bounds do not count towards the knots."""
        if self.bounds is None:
            size, _, least, most = yield from extent()
            return (yield from self._learn_knots(size, least, most))
        least, most = sorted(self.bounds)
        inside = yield from within(least, most, extent())
        if not inside.size:
            raise DataError(f"No value lies between the bounds of {quoted(self.text)}. Widen them.")
        return (yield from within(least, most, self._learn_knots(inside.size, least, most)))

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        least, most = state[0], state[-1]
        # On a range of 1 the curvatures neither overflow nor vanish, whatever the column's unit.
        knots, x = (np.array(state) - least) / (most - least), (x - least) / (most - least)
        curvatures = _splines(knots, 3)([0.0, 1.0], 2)
        straight_at_bounds = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]
        splines = _splines(knots, 3, straight_at_bounds)
        inside = np.clip(x, 0.0, 1.0)
        values: Floats = splines(inside)
        beyond = np.flatnonzero(np.abs(x - inside) > 0)
        values[beyond] += (x - inside)[beyond, None] * splines(inside[beyond], 1)
        return values


def _splines(knots: Sequence[float] | Floats, degree: int, mixing: Floats | None = None) -> BSpline:
    """Return the B-splines but the first, or the combinations of them in the columns of `mixing`."""
    from scipy.interpolate import BSpline

    count = len(knots) + degree - 1
    weights = np.eye(count, count - 1, -1)
    weights = weights if mixing is None else weights @ mixing
    return BSpline.construct_fast(np.pad(knots, degree, mode="edge"), weights, degree)


@dataclass(frozen=True)
class Fourier(Transform):
    """The sine and the cosine of each of the first k harmonics of a period."""

    period: float | None = None
    k: int = 1

    def __post_init__(self) -> None:
        self._require_whole("k", 1, MAX_HARMONICS)
        if self.period is None or not is_number(self.period) or self.period <= 0:
            raise FormulaError(
                f"In {quoted(self.text)}, the period must be a number above 0, as in fourier(t, 12, 2). "
                "For dates it is in days."
            )

    @property
    def width(self) -> int:
        return 2 * self.k

    @property
    def state_size(self) -> int:
        return 0

    def learn(self) -> Passes[list[float]]:
        yield from ()
        return []

    def apply(self, x: Floats, state: Sequence[float]) -> Floats:
        assert self.period is not None
        rows = np.empty((self.width, len(x)))
        for harmonic in range(1, self.k + 1):
            turns = x * harmonic / self.period
            angle = 2 * math.pi * (x * harmonic % self.period / self.period)
            # The rounding of x, not that of the reduced angle, decides which values are zero.
            rows[2 * harmonic - 2] = exact_zeros(np.sin(angle), 2 * math.pi * turns)
            rows[2 * harmonic - 1] = exact_zeros(np.cos(angle), 2 * math.pi * turns)
        return rows.T


TRANSFORMS: dict[str, type[Transform]] = {
    "center": Centre,
    "scale": Standardise,
    "poly": Poly,
    "bs": BasisSpline,
    "ns": NaturalSpline,
    "fourier": Fourier,
}
