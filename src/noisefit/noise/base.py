"""What a noise is. Only `log_density` is required; everything else has a numerical default."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from noisefit.errors import NoisefitError
from noisefit.noise.derivatives import STEP, Derivatives, Z, differences, tail_from_density
from noisefit.noise.formulas import Formulas
from noisefit.noise.parametric import Parametric
from noisefit.noise.quadrature import EDGES, NEGLIGIBLE, HalfLine, log_sum
from noisefit.numerics import Floats

_INFORMATION_GRID = np.linspace(-8.0, 8.0, 401)
MASS_TOLERANCE = 1e-4  # quadrature across a corner of the density is about this good
_FOLLOWS_FROM_DENSITY = (
    *("quadratic", "pinball", "formulas", "corner", "fisher_information", "derivatives", "tail_derivatives"),
    *("cdf", "log_cdf", "log_sf", "quantile", "draw", "_log_tail", "_tail_by_shape"),
    *("mean", "is_centred", "partial_mean", "exponential_moment"),
)


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("noisefit.")


def floats(values: ArrayLike) -> Floats:
    return np.asarray(values, dtype=np.float64)


class Noise(Parametric, ABC):
    """The distribution of z in `y = x'coef + scale * z`. Its methods work elementwise on arrays.

    A noise of your own is a subclass that defines `log_density`: smooth, finite on the whole real line, and
    with its bulk around 0. Everything else follows numerically. To have a shape estimated, make the class a
    frozen dataclass with a field that defaults to None, and list a `Shape` of that name in `parameters`.

    Example:
        >>> import numpy as np
        >>> import noisefit as nf
        >>> class Secant(nf.Noise):
        ...     def log_density(self, z):
        ...         return -np.logaddexp(z, -z) - np.log(np.pi / 2)
        >>> Secant().cdf(np.array([0.0, 1.0])).round(3).tolist()
        [0.5, 0.776]
    """

    weight_power: ClassVar[float] = 0.5  # a row of weight w has scale / w**weight_power
    working: ClassVar[bool] = False  # a device for estimating, not a claim about the data

    def __init_subclass__(cls) -> None:
        """Keep a user's class that replaces a density from inheriting the shortcuts that followed from it."""
        super().__init_subclass__()

        def home(name: str) -> type:
            return next(kind for kind in cls.__mro__ if name in vars(kind))

        author = home("log_density")
        if is_ours(author):
            return
        for name in _FOLLOWS_FROM_DENSITY:
            owner = home(name)
            # On a class that is still being made, issubclass would write into its parent's cache.
            if author not in owner.__mro__ and (is_ours(owner) or "log_density" in vars(owner)):
                setattr(cls, name, vars(Noise)[name])

    @abstractmethod
    def log_density(self, z: Floats) -> Floats:
        """Return the log of the density, which must integrate to 1 over the real line."""

    @property
    def quadratic(self) -> bool:
        """Whether the log density is that of the standard normal, so that least squares maximises it."""
        return False

    @property
    def pinball(self) -> float | None:
        """The quantile whose pinball loss this noise implies, if it does."""
        return None

    def formulas(self) -> Formulas | None:
        """Return what `explain` shows. With None, it describes the loss by its values."""
        return None

    def spec(self) -> str:
        """Return the text that `noise=` turns back into this noise. A custom one raises NoisefitError."""
        raise NoisefitError(
            f"The noise {self.name} is Python code, and a model file never holds code. "
            "Use a built-in noise or a named scipy.stats distribution, or pickle the fit."
        )

    def is_centred(self) -> bool:
        """Return whether the mean is 0 at any shape near this one."""
        return False

    def widest(self) -> Noise:
        """Return the noise of the rows with the longest tails, where rows differ in their noise."""
        return self

    def density(self, z: Floats) -> Floats:
        """Return the density at z."""
        return np.exp(self.log_density(z))

    def cdf(self, z: Floats) -> Floats:
        """Return the probability of a value up to z."""
        return np.exp(self.log_cdf(z))

    def log_cdf(self, z: Floats) -> Floats:
        """Return log(cdf), accurately in the lower tail."""
        return self._log_tail(floats(z), -1)

    def log_sf(self, z: Floats) -> Floats:
        """Return log(1 - cdf), accurately in the upper tail."""
        return self._log_tail(floats(z), 1)

    def quantile(self, p: Floats) -> Floats:
        """Return the z below which the probability is p, and NaN for a p outside 0 to 1."""
        p = floats(p)
        z = np.select([p == 0, p == 1], [-np.inf, np.inf], np.nan)
        for side, chosen, mass in (-1, (p > 0) & (p <= 0.5), p), (1, (p > 0.5) & (p < 1), 1 - p):
            if chosen.any():
                z[chosen] = self._invert_tail(np.log(mass[chosen]), side)
        return z

    def remembered_quantile(self, p: float) -> Floats:
        """Return one quantile. Every block of rows asks for the same few, and some take a search."""
        if p not in self._quantiles:
            self._quantiles[p] = self.quantile(np.array([p]))
        return self._quantiles[p]

    @cached_property
    def _quantiles(self) -> dict[float, Floats]:
        return {}

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        """Return an array of the shape `size` with random values of z, drawn by the generator `rng`."""
        return self.quantile(rng.uniform(np.finfo(float).tiny, 1.0, size))

    def mean(self) -> float | None:
        """Return E[z], or None where it does not exist."""
        mean = math.exp(self._moments[1].total) - math.exp(self._moments[-1].total)
        return mean if math.isfinite(mean) else None

    def partial_mean(self, z: Floats) -> Floats:
        """Return the integral of t * density(t) from 0 to z."""
        z = floats(z)
        integral = np.full(z.shape, np.nan)
        for side, half in self._moments.items():
            chosen = side * z >= 0
            integral[chosen] = np.exp(half.inner(side * z[chosen]))
        return integral

    def clipped_mean(self, lower: Floats, upper: Floats) -> Floats:
        """Return E[clip(z, lower, upper)], which is infinite if a heavy tail has no bound."""
        lower, upper = floats(lower), floats(upper)
        below = np.where(np.isinf(lower), 0.0, lower) * self.cdf(lower)
        above = np.where(np.isinf(upper), 0.0, upper) * np.exp(self.log_sf(upper))
        with np.errstate(invalid="ignore"):
            return floats(below + above + self.partial_mean(upper) - self.partial_mean(lower))

    def exponential_moment(self, s: Floats) -> Floats:
        """Return E[exp(s z)], which is infinite where it does not exist."""
        rates, places = np.unique(floats(s), return_inverse=True)
        moments = np.zeros(len(rates))
        with np.errstate(over="ignore"):
            for z, masses in (half.nodes() for half in self._halves.values() if half.total > -np.inf):
                for index, rate in enumerate(rates):
                    terms = masses + rate * z
                    total = log_sum(terms)
                    moments[index] += np.inf if terms[-1] > total - NEGLIGIBLE / 2 else np.exp(total)
        return moments[places].reshape(np.shape(s))

    def fisher_information(self) -> float:
        """Return E[(d log density / dz)^2], the information of one row on its location."""
        return self._information_on(_INFORMATION_GRID, 1.0)

    def _information_on(self, grid: Floats, width: float) -> float:
        """Return the Fisher information by the trapezoid rule, on a grid of asinh(z / width)."""
        z = width * np.sinh(grid)
        with np.errstate(all="ignore"):
            value, first, _ = self.derivatives(z)
            terms = np.exp(value) * first[Z] ** 2 * np.hypot(width, z)
        return float(np.trapezoid(np.nan_to_num(terms, posinf=0.0), grid))

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        """Return the log density, with two derivatives by z and by the coordinates of the `free` shapes."""
        step = STEP * (1 + np.abs(z))
        return self._differences(lambda noise, moves: noise.log_density(z + moves * step), free, {Z: step})

    def tail_derivatives(self, z: Floats, side: int, free: Sequence[str] = ()) -> Derivatives:
        """Return the same as `derivatives` for `log_cdf` (side -1) or `log_sf` (side 1)."""
        return tail_from_density(self.derivatives(z, free), self._tail_by_shape(z, side, free), -side, Z)

    def _tail_by_shape(self, z: Floats, side: int, free: Sequence[str]) -> Derivatives:
        return self._differences(lambda noise, _: noise.log_sf(z) if side > 0 else noise.log_cdf(z), free, {})

    def _differences(
        self, function: Callable[[Noise, int], Floats], free: Sequence[str], steps: Mapping[str, Floats]
    ) -> Derivatives:
        shapes = {each.name: each for each in self.parameters if each.name in free}
        here = {name: each.coordinate(self.stated(name)) for name, each in shapes.items()}
        # Next to a floor the stencil stands a little off, and the result is carried back.
        lift = {name: max(each.floor + STEP - here[name], 0.0) for name, each in shapes.items()}

        def moved(moves: Mapping[str, int]) -> Floats:
            shifts = {name: lift[name] + STEP * moves.get(name, 0) for name in shapes}
            values = {
                name: shapes[name].value(max(here[name] + shift, shapes[name].floor))
                for name, shift in shifts.items()
                if shift
            }
            return function(self.with_shape(values), moves.get(Z, 0))

        value, first, second = differences(moved, {**steps, **dict.fromkeys(shapes, STEP)})
        if any(lift.values()):
            value = function(self, 0)
            for (one, other), bend in second.items():
                for name, lifted in {(one, other), (other, one)}:
                    first[name] = first[name] - lift.get(lifted, 0.0) * bend
        return Derivatives(value, first, second)

    def corner(self) -> float | None:
        """Return a point at which the log density has no derivative, by zooming in on its sharpest bend."""
        centre, kinks = 0.0, []
        for step in 1e-2, 1e-4, 1e-6:
            z = centre + step * np.arange(-600, 601)
            with np.errstate(all="ignore"):
                values = self.log_density(z)
                bends = np.nan_to_num(np.abs(np.diff(values, 2)) / step * np.exp(values[1:-1]))
            centre = float(z[1 + bends.argmax()])
            kinks.append(bends.max())
        return round(centre, 5) + 0.0 if kinks[2] > max(kinks[1] / 4, 1e-4) else None

    def check_density(self) -> None:
        """Raise NoisefitError unless the density integrates to 1."""
        _ = self._halves

    @cached_property
    def _halves(self) -> dict[int, HalfLine]:
        halves = {side: HalfLine(self.log_density, side) for side in (-1, 1)}
        log_mass = float(np.logaddexp(halves[-1].total, halves[1].total))
        if not abs(log_mass) < MASS_TOLERANCE:
            advice = (
                f"Subtract {log_mass:.12g} from log_density, or check" if math.isfinite(log_mass) else "Check"
            )
            raise NoisefitError(
                f"The density of the noise {self.name} integrates to exp({log_mass:.6g}), not 1. "
                f"{advice} that it is a log density with its bulk around 0."
            )
        return halves

    @cached_property
    def _moments(self) -> dict[int, HalfLine]:
        return {side: HalfLine(self.log_density, side, power=1) for side in self._halves}

    def _log_tail(self, z: Floats, side: int) -> Floats:
        """Return the log of the mass beyond z, toward the infinity that has the sign of `side`."""
        outward = side * z
        far, near = outward >= 0, outward < 0
        own, opposite = self._halves[side], self._halves[-side]
        tail = np.full(z.shape, np.nan)
        if far.any():
            tail[far] = own.outer(outward[far])
        if near.any():
            tail[near] = np.logaddexp(own.total, opposite.inner(-outward[near]))
        tail -= np.logaddexp(own.total, opposite.total)
        return floats(np.minimum(tail, 0.0))

    def _invert_tail(self, log_mass: Floats, side: int) -> Floats:
        from scipy.optimize.elementwise import find_root

        def excess(z: Floats, target: Floats) -> Floats:
            return np.maximum(self._log_tail(z, side) - target, -NEGLIGIBLE)

        grid = side * np.concatenate([-np.exp(EDGES[::-1]), np.exp(EDGES)])
        cell = np.searchsorted(-self._log_tail(grid, side), -log_mass).clip(1, len(grid) - 1)
        ends = np.sort([grid[cell - 1], grid[cell]], axis=0)
        root = find_root(excess, tuple(ends), args=(log_mass,), tolerances={"xrtol": 1e-14})
        return np.where(root.success, root.x, side * np.inf)
